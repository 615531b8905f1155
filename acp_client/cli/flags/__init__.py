"""The flags that subcommands share, and the class that each is made from."""
