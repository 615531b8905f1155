"""The subcommands that run turns for a person or a pipe."""
