"""Where a known agent needs something other than what the protocol says, and why."""

import attrs


@attrs.frozen
class Quirks:
    reason: str = ""
    missing_reads_empty: bool = False
    """Answer a read of a missing file with empty text, not with -32002."""


_BY_AGENT_NAME = {
    "gemini-cli": Quirks(
        "It reads a file before it creates it, and gives up if that read gets an error.",
        missing_reads_empty=True,
    ),
}


def quirks_of(agent_name: str) -> Quirks:
    """Look up the name that the agent gave in `initialize`."""
    return _BY_AGENT_NAME.get(agent_name, Quirks())
