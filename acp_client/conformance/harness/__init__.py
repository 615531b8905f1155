"""The client that probes drive an agent with."""
