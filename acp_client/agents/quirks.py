"""Where a known agent needs something other than what the protocol says, and why."""

from typing import NamedTuple


class Quirks(NamedTuple):
    missing_reads_empty: bool = False
    """Answer a read of a missing file with empty text, not with -32002."""
    asking_mode: str | None = None
    """The mode in which it asks before it edits or runs a command."""
    stricter_modes: tuple[str, ...] = ()
    """Modes that allow less than that one, besides those that any agent's name gives away."""
    asks_by_variable: bool = False
    """None of its modes asks. It is told to in its environment."""
    shares_mcp_servers: bool = False
    """All its sessions in one folder are offered the MCP servers of each."""


_BY_AGENT_NAME = {
    # "dontAsk" refuses whatever the user's settings have not approved.
    "@agentclientprotocol/claude-agent-acp": Quirks(
        asking_mode="default", stricter_modes=("dontAsk",)
    ),
    "@agentclientprotocol/codex-acp": Quirks(asking_mode="read-only"),
    # It reads a file before it creates it, and gives up if that read gets an error.
    "gemini-cli": Quirks(missing_reads_empty=True, asking_mode="default"),
    "OpenCode": Quirks(shares_mcp_servers=True, asks_by_variable=True),
    "qwen-code": Quirks(asking_mode="default"),
}


def quirks_of(agent_name: str) -> Quirks:
    """Look up the name that the agent gave in `initialize`."""
    return _BY_AGENT_NAME.get(agent_name, Quirks())
