"""The subcommands that record, replay and judge an agent's traffic."""
