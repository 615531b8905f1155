"""Probes of a session's life. They touch only sessions that they made."""

from pathlib import Path

from ...errors import METHOD_NOT_FOUND, NOT_FOUND
from ...protocol.raw import strings
from ..harness.driver import NO_SUCH, Driver
from ..traffic.events import Exchange

_MOST_PAGES = 20
_SAVED_ID = "session-id"


async def load(d: Driver, session: str, purpose: str = "load.succeeds") -> Exchange:
    params = d.setup_params(d.stage.folders.get(session), sessionId=session)
    if d.version == 1:
        call = await d.call("session/load", params, purpose)
    else:
        call = await d.call("session/resume", params | {"replayFrom": {"type": "start"}}, purpose)
    await d.settle()
    return call


async def list_all(
    d: Driver, purpose: str, folder: Path | None = None, archived: str | None = None
) -> list[str]:
    """Return the ids. Always filter, which keeps the user's own sessions out of the report."""
    params = {"cwd": str(folder or d.folder)} | ({"archived": archived} if archived else {})
    found = []
    for _ in range(_MOST_PAGES):
        page = (await d.call("session/list", params, purpose)).result
        found += strings(page.get("sessions"), "sessionId")
        cursor = page.get("nextCursor")
        if type(cursor) is not str or cursor == params.get("cursor"):
            break
        params = params | {"cursor": cursor}
    return found


async def close(d: Driver, session: str, purpose: str = "close.succeeds") -> bool:
    if not d.t.offers("close"):
        return False
    return (await d.call("session/close", {"sessionId": session}, purpose)).ok


async def history(d: Driver) -> None:
    session, text = await d.start(), d.prompts.text
    if not (d.t.offers("load") or d.t.offers("resume")):
        return
    for label in ("first", "second"):
        await d.turn(session, f"{text} (This is the {label} message.)", "prompt.text")
    await d.settle()
    is_open = True
    if d.t.offers("resume"):
        params = d.setup_params(sessionId=session)
        if d.version == 2:
            await d.call("session/resume", params, "resume.active-session")
        await close(d, session)
        if is_open := (await d.call("session/resume", params, "resume.succeeds")).ok:
            await d.turn(session, f"{text} (This follows a resume.)", "resume.usable")
            await d.settle()
        await d.call("session/resume", d.setup_params(sessionId=NO_SUCH), "resume.unknown-session")
    if d.t.offers("load"):
        if is_open:
            await close(d, session)
        if (await load(d, session)).ok:
            await d.turn(session, f"{text} (This follows a load.)", "load.usable")
            if d.t.updates("cursor_update"):
                await load(d, session)
        await load(d, f"{NO_SUCH}-2", "load.unknown-session")
        for cursor in ({"type": "_yesterday"}, "start") if d.version == 2 else ():
            params = d.setup_params(sessionId=session, replayFrom=cursor)
            await d.call("session/resume", params, "load.unknown-cursor")
        if d.process and any(turn.completed for turn in d.t.turns):
            d.created.remove(session)
            (d.folder / _SAVED_ID).write_text(session, "utf-8", "replace")


async def restart(d: Driver) -> None:
    if (saved := d.folder / _SAVED_ID).exists():
        await d.initialize()
        d.created.append(saved.read_text("utf-8"))
        await load(d, d.created[0], "load.after-restart")


async def catalogue(d: Driver) -> None:
    session, offers = await d.start(), d.t.offers
    here = {"sessionId": session}
    if offers("title"):
        await d.call("session/set_title", here | {"title": ""}, "title.empty")
        await d.call("session/set_title", here | {"title": "A chosen title"}, "title.succeeds")
        ghost = {"sessionId": NO_SUCH, "title": "A title"}
        await d.call("session/set_title", ghost, "title.unknown-session")
    if offers("list") or offers("title"):
        await d.turn(session, d.prompts.text, "prompt.text")
        await d.settle()
    if offers("list"):
        for folder in (d.folder, d.folder, d.workspace("other")):
            await d.new_session(folder)
        await list_all(d, "list.succeeds")
        await list_all(d, "list.empty", d.workspace("empty"))
        await d.call("session/list", {"cwd": str(d.folder), "cursor": NO_SUCH}, "list.bad-cursor")
        if d.version == 2:
            await d.call("session/list", {"cwd": NO_SUCH}, "list.relative-filter")
    if is_closed := await close(d, session):
        for gone in (session, NO_SUCH):
            await close(d, gone, "close.repeatable")
        await d.turn(session, d.prompts.text, "close.frees-session")
        if offers("title") and offers("list") and session in await list_all(d, "step"):
            await d.call("session/set_title", here | {"title": "Closed"}, "title.inactive-session")
    if offers("delete"):
        await _delete(d, session, is_closed)


async def _delete(d: Driver, session: str, is_closed: bool) -> None:
    call = await d.call("session/delete", {"sessionId": session}, "delete.succeeds")
    if is_closed and call.code == NOT_FOUND:
        call.purpose = "delete.repeatable"  # an agent may forget a session as it closes it
    elif not call.ok:
        if d.version == 1 and not is_closed and call.code not in (None, METHOD_NOT_FOUND):
            call.purpose = "step"  # v1 leaves it to the agent whether an open one can be deleted
        return
    d.created.remove(session)
    for gone in (session, NO_SUCH):
        await d.call("session/delete", {"sessionId": gone}, "delete.repeatable")
    if d.t.offers("list"):
        await list_all(d, "step")
    if d.version == 2:
        params = d.setup_params(sessionId=session)
        await d.call("session/resume", params, "delete.cannot-be-resumed")
