"""`python -m acp_client` is the `acp-client` command."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="acp-client")
