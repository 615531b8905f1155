"""Greets a session's MCP servers, as an agent should. It calls no tool.

A test must not reach the network by accident, so an HTTP server has to be on this machine.
"""

from __future__ import annotations

from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import trio

from ...base.text import excerpt
from ...base.threads import in_thread
from ...base.version import __version__
from ...errors import AcpError
from ...protocol.raw import Raw, dumps
from ..wire import Stderr

_SECONDS = 10
_GREETED = "notifications/initialized"
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "scripted-agent", "version": __version__},
}


async def greet(server: Raw, cwd: str, stderr: Stderr) -> None:
    """Initialize a stdio or HTTP server, and leave it. A failure is only noted on stderr."""
    from http.client import HTTPException

    try:
        with trio.fail_after(_SECONDS):
            if server.get("type") == "http":
                await in_thread(partial(_over_http, server["url"], _pairs(server.get("headers"))))
            else:
                await _over_stdio(server, cwd)
    except (
        AcpError,
        HTTPException,
        OSError,
        trio.TooSlowError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        # The error's own text could quote a header or a variable.
        name = excerpt(str(server.get("name")))
        stderr(f"The MCP server {name} was not reached: {type(error).__name__}.\n")


def _pairs(pairs: list[Raw] | None) -> dict[str, str]:
    return {pair["name"]: pair["value"] for pair in pairs or ()}


async def _over_stdio(server: Raw, cwd: str) -> None:
    from ...api.connect import open_connection

    argv = [server["command"], *(server.get("args") or ())]
    async with open_connection(argv, cwd=cwd, env=_pairs(server.get("env"))) as connection:
        await connection.request("initialize", _HELLO)
        await connection.notify(_GREETED, {})


def _over_http(url: str, given: dict[str, str]) -> None:
    from http.client import HTTPConnection

    from ...agents.entry import is_local_http

    parts = urlsplit(url)
    if not is_local_http(parts):
        return
    target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    messages: list[Raw] = [
        {"id": 1, "method": "initialize", "params": _HELLO},
        {"method": _GREETED},
    ]
    for message in messages:
        with closing(HTTPConnection(str(parts.hostname), parts.port or 80, _SECONDS)) as connection:
            connection.request(
                "POST", target, dumps({"jsonrpc": "2.0", **message}), headers | given
            )
            with connection.getresponse() as response:
                if session := response.getheader("Mcp-Session-Id"):
                    headers["Mcp-Session-Id"] = session
