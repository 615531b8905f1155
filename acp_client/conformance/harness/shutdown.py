"""The end of every probe: tidying up, closing the agent's input, and seeing what is left."""

from contextlib import suppress

import psutil
import trio

from ...base.text import excerpt
from ...base.threads import poll
from ...process.listing import ListedProcess, list_processes
from ...transport.agent_process import AgentProcess
from ..traffic.events import CONNECTION_ENDED
from .driver import Abandoned, Driver

_PATIENCE = 5  # times a client's wait: several agents share the machine, and some need 5 s alone


async def tidy(d: Driver) -> None:
    """Delete the probe's sessions, so that they do not fill the user's history."""
    if d.t.offers("delete") and not any(turn.end is None for turn in d.t.turns):
        d.owed = False
        with suppress(Abandoned):
            for session in dict.fromkeys(d.created):
                await d.wait(
                    await d.send("session/delete", {"sessionId": session}, "step", d.setup.quick)
                )


async def shut_down(d: Driver, *, abandoned: bool) -> None:
    process = d.process
    if d.connection.error is not None:
        for call in d.t.sent:
            if not call.is_settled:
                call.given_up = CONNECTION_ENDED
    if process and d.t.handshake:
        if d.connection.error is None:
            d.note("process.stays-up", None)
            if not abandoned:
                with d.wire.hiding_the_end():
                    await _close_input(d, process)
                if process.returncode is not None:  # take its last output
                    await d.until(lambda: False, d.limits.exit_status_seconds)
        elif d.owed and process.returncode is not None:
            d.note("process.stays-up", process.describe())
    if d.t.received and (d.connection.error is not None or not d.wire.mid_line):
        # Only a whole message counts: an agent that exits may well be cut off in mid-line.
        unended = d.wire.mid_line and d.t.events[-1] is d.t.received[-1]
        d.note("transport.final-newline", unended and "No newline follows it.", d.t.received[-1])


async def _close_input(d: Driver, process: AgentProcess) -> None:
    in_turn = any(turn.end is None and turn.call.purpose == "step" for turn in d.t.turns)
    family = _family(await list_processes(), process.pid, [])
    d.t.hang_up()
    process.close_input()
    seconds = _PATIENCE * d.limits.exit_seconds
    with trio.move_on_after(seconds):
        await poll(lambda: process.returncode is not None)
    code = process.returncode
    rule = "process.exits-during-turn" if in_turn else "process.exits-on-end-of-input"
    d.note(rule, code is None and f"It was still running {seconds:g} s after its stdin closed.")
    if code is None:
        return
    if not in_turn:
        d.note("process.exit-status", code != 0 and process.describe())
    left = _family(await list_processes(), process.pid, family)
    # A child that is merely slower than its parent to see its own input end is no leftover.
    with trio.move_on_after(d.limits.exit_status_seconds):
        await poll(lambda: not any(member.is_alive() for member in left))
    names = [_name(member) for member in left if member.is_alive()]
    if family:
        d.note("process.no-leftovers", bool(names) and f"Still running: {', '.join(names)}.")


def _family(
    everyone: list[ListedProcess], pid: int | None, before: list[ListedProcess]
) -> list[ListedProcess]:
    """Find the agent's processes. A launcher may have cleared the variable that marks them."""
    known = {member.process for member in before}
    marker = {name for m in before if m.process.pid == pid for name in m.markers[-1:]}
    found = [
        member
        for member in everyone
        if pid in (member.process.pid, member.session)
        or member.process in known
        or marker.intersection(member.markers)
    ]
    for parent in found:
        found += [m for m in everyone if m.parent == parent.process.pid and m not in found]
    return found


def _name(member: ListedProcess) -> str:
    try:
        return f"{excerpt(member.process.name())} (pid {member.process.pid})"
    except (psutil.Error, OSError):
        return f"pid {member.process.pid}"
