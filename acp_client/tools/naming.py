"""Names our MCP servers, and tells whether a reported call is to one of their tools.

The model knows our server's name, and can put it in a command, an argument or a description, any
of which may become a title. So only what the agent itself fills in counts here.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable

from ..protocol.raw import dig
from ..state.entries import ToolCallState

_SPELLINGS = ("mcp__{}__{}", "mcp_{}_{}", "{}__{}", "{}_{}", "{}/{}")
_NEVER_MCP = ("execute", "edit", "delete", "move")
# They announce each call with its tool's name for a title.
_NAME_IS_FIRST_TITLE = ("OpenCode", "fast-agent-acp")
_SALT = os.urandom(16)


def server_name(owners: Iterable[object]) -> str:
    """Return a name that no config file can have foreseen.

    In one process the same objects give the same name, so that a restored session's history still
    holds, and the sessions of a batch share the model's cache.
    """
    identities = repr([id(owner) for owner in owners]).encode()
    return "py" + hashlib.blake2s(identities, digest_size=3, key=_SALT).hexdigest()


def spellings(server: str, tool: str) -> list[str]:
    return [spelling.format(server, tool) for spelling in _SPELLINGS]


def tool_called(
    call: ToolCallState, announcer: str | None, server: str, tools: Iterable[str]
) -> str | None:
    """Return which of `server`'s tools this surely is a call to, if any.

    `announcer` is the agent's name, or None if the call is known only from a permission request.
    """
    if dig(call.meta, "is_mcp_tool_call") is True:  # codex
        named = dig(call.raw_input, "server"), dig(call.raw_input, "tool")
    elif call.kind in _NEVER_MCP:
        return None
    elif gemini := dig(call.meta, "gemini-cli.mcp"):
        named = dig(gemini, "server_name"), dig(gemini, "tool_name")
    else:
        name = call.name or dig(call.meta, "claudeCode.toolName") or dig(call.meta, "toolName")
        if not name and announcer in _NAME_IS_FIRST_TITLE:
            name = call.first_title
        return next((tool for tool in tools if name in spellings(server, tool)), None)
    return next((tool for tool in tools if named == (server, tool)), None)
