"""Probes of a session's life and its settings. They touch only sessions that they made."""

from pathlib import Path

from ..harness.driver import NO_SUCH, Driver
from ..rules.settings import option_id, values_of
from ..traffic.events import Exchange
from ..traffic.raw import Json, dig, objects, string, strings

_MOST_PAGES = 20
_MOST_OPTIONS = 10
_SAVED_ID = "session-id"


async def load(d: Driver, session: str, purpose: str = "load.succeeds") -> Exchange:
    params = d.setup_params(d.stage.folders.get(session), sessionId=session)
    if d.version == 1:
        call = await d.call("session/load", params, purpose)
    else:
        call = await d.call("session/resume", params | {"replayFrom": {"type": "start"}}, purpose)
    await d.settle()
    return call


async def list_all(d: Driver, purpose: str, folder: Path | None = None) -> list[str]:
    """Return the ids. Always filter, which keeps the user's own sessions out of the report."""
    params, found = {"cwd": str(folder or d.folder)}, []
    for _ in range(_MOST_PAGES):
        page = (await d.call("session/list", params, purpose)).result
        found += strings(page.get("sessions"), "sessionId")
        cursor = page.get("nextCursor")
        if type(cursor) is not str or cursor == params.get("cursor"):
            break
        params = params | {"cursor": cursor}
    return found


async def _close(d: Driver, session: str, purpose: str = "close.succeeds") -> bool:
    return (
        d.t.offers("close") and (await d.call("session/close", {"sessionId": session}, purpose)).ok
    )


async def history(d: Driver) -> None:
    session, text = await d.start(), d.prompts.text
    if not (d.t.offers("load") or d.t.offers("resume")):
        return
    for label in ("first", "second"):
        await d.turn(session, f"{text} (This is the {label} message.)", "prompt.text")
    await d.settle()
    if d.t.offers("resume"):
        await _close(d, session)
        params = d.setup_params(sessionId=session)
        if (await d.call("session/resume", params, "resume.succeeds")).ok:
            await d.turn(session, f"{text} (This follows a resume.)", "resume.usable")
            await d.settle()
        await d.call("session/resume", d.setup_params(sessionId=NO_SUCH), "resume.unknown-session")
    if d.t.offers("load"):
        await _close(d, session)
        if (await load(d, session)).ok:
            await d.turn(session, f"{text} (This follows a load.)", "load.usable")
        await load(d, f"{NO_SUCH}-2", "load.unknown-session")
        if d.version == 2:
            params = d.setup_params(sessionId=session, replayFrom={"type": "_yesterday"})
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
    if await _close(d, session):
        await _close(d, session, "close.repeatable")
        await d.turn(session, d.prompts.text, "close.frees-session")
        if offers("title") and offers("list") and session in await list_all(d, "step"):
            await d.call("session/set_title", here | {"title": "Closed"}, "title.inactive-session")
    if offers("delete") and (await d.call("session/delete", here, "delete.succeeds")).ok:
        d.created.remove(session)
        await d.call("session/delete", here, "delete.repeatable")
        if offers("list"):
            await list_all(d, "step")


async def _set_option(d: Driver, session: str, name: str, value: object, purpose: str) -> None:
    params: Json = {"sessionId": session, "configId": name, "value": value}
    if isinstance(value, bool) or d.version == 2:
        params["type"] = "boolean" if isinstance(value, bool) else "id"
    await d.call("session/set_config_option", params, purpose)


async def settings(d: Driver) -> None:
    """Put back what was changed, since an agent may keep it, and send no prompt meanwhile."""
    session = await d.start()
    offered = d.t.sent[-1].result
    if (mode := dig(offered, "modes.currentModeId")) in strings(
        dig(offered, "modes.availableModes"), "id"
    ):
        for name, purpose in ((NO_SUCH, "mode.unknown-refused"), (mode, "mode.can-be-set")):
            await d.call("session/set_mode", {"sessionId": session, "modeId": name}, purpose)
    options = objects(offered.get("configOptions"))
    for option in options:
        if type(current := option.get("currentValue")) is bool:
            await _set_option(d, session, option_id(option), current, "config.boolean-can-be-set")
    selects = [each for each in options if each.get("currentValue") in values_of(each)]
    # A model can cost more and a mode can allow more, so they are the last choices.
    selects.sort(key=lambda each: {"model": 1, "mode": 2}.get(string(each.get("category")), 0))
    for option in selects[:1]:
        name, current = option_id(option), string(option["currentValue"])
        await _set_option(d, session, name, current, "config.can-be-set")
        await _set_option(d, session, NO_SUCH, current, "config.unknown-option")
        for other in [value for value in values_of(option) if value != current][:1]:
            await _set_option(d, session, name, other, "step")
        await _set_option(d, session, name, current, "step")
    for option in selects[:_MOST_OPTIONS]:
        await _set_option(d, session, option_id(option), NO_SUCH, "config.unknown-value")
        if d.t.sent[-1].ok:
            await _set_option(d, session, option_id(option), option["currentValue"], "step")
    if d.t.offers("directories"):
        extra = [str(d.workspace("extra"))]
        await d.try_session("session.additional-directories", additionalDirectories=extra)
        await d.try_session("session.relative-directory", additionalDirectories=[NO_SUCH])
    text = {"type": "text", "text": "Be brief."}
    for feature, name, block, purpose in (
        ("system prompt", "append", text, "session.system-prompt"),
        ("system prompt override", "override", text, "session.system-prompt-override"),
        ("system prompt", "_interleave", text, "session.system-prompt-mode"),
        ("system prompt", "append", {"type": "_hologram"}, "session.system-prompt-block"),
    ):
        if d.t.offers(feature):
            await d.try_session(purpose, systemPrompt={"mode": name, "content": [block]})
