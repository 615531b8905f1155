"""The subcommand that runs a file of prompts."""
