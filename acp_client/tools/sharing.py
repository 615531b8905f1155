"""For an agent that offers each session's MCP servers to all its sessions in that folder.

A request does not say whose it is. The agent reports each call in its session, though, so that is
looked for, and a session only ever runs the functions that it was given itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from ..base.runtime import Runtime
from ..engine.session import Session
from .naming import spellings
from .server import Server

_REPORT_SECONDS = 2
_OVERTAKING_SECONDS = 0.1
_LOOK_SECONDS = 0.005


def at_work(sessions: Iterable[Session], cwd: Path) -> list[Session]:
    return [each for each in sessions if each.turn is not None and each.workspace.cwd == cwd]


async def caller_of(
    runtime: Runtime,
    sessions: Iterable[Session],
    server: Server,
    name: str,
    arguments: object,
    function_of: Callable[[Session], object],
) -> Session | None:
    """Return the session that made this call, or None if that cannot be told."""
    titles, give_up_at = spellings(server.name, name), runtime.now() + _REPORT_SECONDS
    functions = [function_of(session) for session in at_work(sessions, server.cwd)]
    if any(function != functions[0] for function in functions):
        # This request may have overtaken its own report, and must not be taken for another's.
        await _pause(runtime, _OVERTAKING_SECONDS)
    while runtime.now() < give_up_at:
        busy = at_work(sessions, server.cwd)
        reports = [
            (session, key)
            for session in busy
            for call in session.state.history.tool_calls.values()
            if call.is_open and call.first_title in titles and call.raw_input == arguments
            if (key := (session.id, call.tool_call_id)) not in server.served
        ]
        if reports:
            server.served.add(reports[0][1])
            first = function_of(reports[0][0])
            if all(function_of(session) == first for session, _ in reports):
                return reports[0][0]
            server.served.update(key for _, key in reports)
            return None
        if len(busy) < 2:
            return busy[0] if busy else server.session
        await _pause(runtime, _LOOK_SECONDS)
    return None


async def _pause(runtime: Runtime, seconds: float) -> None:
    await runtime.wait(runtime.waiter(), lambda: False, runtime.now() + seconds)
