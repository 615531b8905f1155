"""Probes of archiving, forking and initial options, for agents that advertise them."""

from ...protocol.raw import Raw, objects, show, string
from ..harness.driver import NO_SUCH, Driver
from ..rules.settings import current_values, option_id, values_of
from .sessions import close, list_all
from .settings import entry, safest_selects, set_option
from .turns import busy, remove_during


async def archive(d: Driver) -> None:
    await d.initialize()
    if not (d.t.offers("archive") and d.t.offers("list")):
        return
    session = await d.new_session()
    await d.turn(session, d.prompts.text, "prompt.text")
    await d.settle()
    is_listed = session in await list_all(d, "step")
    for method, archived in (("session/archive", True), ("session/unarchive", False)):
        if not (await d.call(method, {"sessionId": session}, "archive.succeeds")).ok:
            return
        await d.call(method, {"sessionId": session}, "archive.repeatable")
        await d.call(method, {"sessionId": NO_SUCH}, "archive.unknown-session")
        for view, holds_it in ((None, not archived), ("only", archived), ("include", True)):
            found = await list_all(d, "archive.filters", archived=view)
            if is_listed and d.t.sent[-1].ok:
                where = f"{'missing from' if holds_it else 'in'} the {view or 'default'} view"
                fault = (session in found) != holds_it and f"After {method}, it is {where}."
                d.note("archive.takes-effect", fault, d.t.sent[-1].last)
    await list_all(d, "archive.unknown-filter", archived="_sometimes")
    if d.version == 2:
        session = await d.new_session()
        await remove_during(d, await busy(d, session), "session/archive", "archive.succeeds")
    if d.t.offers("delete") and (await d.call("session/delete", {"sessionId": session})).ok:
        d.created.remove(session)
        await list_all(d, "archive.filters", archived="include")


async def fork(d: Driver) -> None:
    await d.initialize()
    if not d.t.offers("fork"):
        return
    source = await d.new_session()
    await d.turn(source, d.prompts.text, "prompt.text")
    await d.settle()
    if copy := await d.try_session("fork.succeeds", method="session/fork", sessionId=source):
        await d.turn(copy, d.prompts.text, "fork.usable")
        for purpose, params in (
            ("fork.unknown-session", {"sessionId": NO_SUCH}),
            ("fork.unknown-cursor", {"sessionId": source, "cursorId": NO_SUCH}),
        ):
            await d.try_session(purpose, None, "session/fork", **params)
        if d.t.offers("list") and await close(d, source) and source in await list_all(d, "step"):
            await d.try_session("fork.inactive-source", method="session/fork", sessionId=source)


async def options(d: Driver) -> None:
    """No prompt is sent, so a session with other settings does nothing with them."""
    await d.initialize()
    if not d.t.offers("options"):
        return
    offered = (await d.call("session/options", {"cwd": str(d.folder)}, "options.succeeds")).result
    await d.settle()
    if d.t.offers("list"):
        await list_all(d, "step")
    if any(map(d.t.offers, ("load", "resume", "fork"))):
        ghost = {"cwd": str(d.folder), "sessionId": NO_SUCH}
        await d.call("session/options", ghost, "options.unknown-session")
    selects = safest_selects(offered)
    name = option_id(selects[0]) if selects else NO_SUCH
    value = selects[0]["currentValue"] if selects else NO_SUCH
    for purpose, entries in (
        ("malformed-entry", [{"value": value}]),
        ("malformed-entry", [entry(d, name, value) | {"value": 42}]),
        ("duplicate-entry", [entry(d, name, value)] * 2),
        ("unusable-entry", [entry(d, NO_SUCH, value)]),
        ("unusable-entry", [entry(d, name, NO_SUCH)]),
    ):
        await d.try_session(f"options.{purpose}", configOptions=entries)
    for other in [each for each in values_of(selects[0]) if each != value][:1] if selects else ():
        chosen = [entry(d, name, other)]
        if session := await d.try_session("options.applied", configOptions=chosen):
            await _compare(d, session, d.t.sent[-1].result, name)
            await set_option(d, session, name, value)  # the agent may keep the choice


async def _compare(d: Driver, session: str, setup: Raw, changed: str) -> None:
    """Set another option to what it is, which makes the agent show all of them again."""
    await d.settle()
    others = [o for o in objects(setup.get("configOptions")) if option_id(o) != changed]
    if others and not any(e.session == session for e in d.t.updates("config_option_update")):
        call = await set_option(d, session, option_id(others[0]), others[0].get("currentValue"))
        said, now = (current_values(each).get(changed) for each in (setup, call.result))
        if string(now):
            fault = said != now and f"The set-up result said {show(said)}, but it is {show(now)}."
            d.note("options.result-is-true", fault, call.last)
