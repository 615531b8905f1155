"""The little of MCP that a server of tools needs, with and without its handshake. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.version import __version__
from ..errors import METHOD_NOT_FOUND, RpcError
from ..protocol.raw import Raw, dig
from .function import Tool

CALL = "tools/call"
CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
LIST_CHANGED = "notifications/tools/list_changed"
COMPLETE = {"resultType": "complete"}
"""In each result. The versions that have a handshake pass over it."""

_WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_WITHOUT = ["2026-07-28"]
_UNCACHED = {**COMPLETE, "cacheScope": "private", "ttlMs": 0}
# Without this, claude shows its model only the names.
_UP_FRONT = {"_meta": {"anthropic/alwaysLoad": True}}


def answer(method: object, params: Raw, tools: Sequence[Tool]) -> Raw:
    """Return the result of any request but a call, or raise `RpcError`."""
    match method:
        case "initialize":
            wanted = params.get("protocolVersion")
            return {
                "protocolVersion": wanted if wanted in _WITH_HANDSHAKE else _WITH_HANDSHAKE[-1],
                "serverInfo": {"name": "acp-client", "version": __version__},
                "capabilities": {"tools": {"listChanged": True}},
                **_introduction(tools),
            }
        case "server/discover":
            return {
                "supportedVersions": _WITHOUT,
                "capabilities": {"tools": {}},
                **_introduction(tools),
                **_UNCACHED,
            }
        case "tools/list":
            return {"tools": [tool.listing | _UP_FRONT for tool in tools], **_UNCACHED}
        case "ping":
            return {}
    raise RpcError(METHOD_NOT_FOUND, "Method not found")


def _introduction(tools: Sequence[Tool]) -> Raw:
    """codex shows its model nothing else of a server, until the model searches for a tool."""
    names = ", ".join(tool.name for tool in tools)
    return {"instructions": f"Tools that the user provides for this task: {names}."}


def progress_token(params: Raw) -> str | int | None:
    token = dig(params, "_meta.progressToken")
    return token if isinstance(token, str | int) else None
