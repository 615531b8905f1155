"""The subcommands that list agents, their capabilities and their sessions."""
