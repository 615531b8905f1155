"""Probes of modes, options and what a session can be set up with."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...agents.asking import asking_mode
from ...errors import NotSupported
from ...protocol.raw import Raw, dig, objects, string, strings
from ..harness.driver import NO_SUCH, Driver
from ..rules.settings import option_id, option_lists, values_of
from ..traffic.events import Exchange

_MOST_OPTIONS = 10


def entry(d: Driver, name: str, value: object) -> Raw:
    """Say that an option has a value, as this version does."""
    kind = (
        {"type": "boolean"} if isinstance(value, bool) else {"type": "id"} if d.version == 2 else {}
    )
    return {"configId": name, "value": value, **kind}


async def set_option(
    d: Driver, session: str, name: str, value: object, purpose: str = "step"
) -> Exchange:
    params = {"sessionId": session, **entry(d, name, value)}
    return await d.call("session/set_config_option", params, purpose)


def safest_selects(result: Raw) -> list[Raw]:
    """A model can cost more and a mode can allow more, so they are the last choices."""
    selects = [
        o for o in objects(result.get("configOptions")) if o.get("currentValue") in values_of(o)
    ]
    return sorted(selects, key=lambda o: {"model": 1, "mode": 2}.get(string(o.get("category")), 0))


async def asking_session(d: Driver, folder: Path | None = None, **extra: Any) -> str:
    """Make a session for a prompt that uses tools. Most agents start in a mode that never asks."""
    session = await d.new_session(folder, **extra)
    result, greeting = d.t.sent[-1].result, d.t.greeting
    option = next((o for o in safest_selects(result) if o.get("category") == "mode"), {})
    current = option.get("currentValue") or dig(result, "modes.currentModeId")
    offered = values_of(option) or strings(dig(result, "modes.availableModes"), "id")
    name = string(dig(greeting, "agentInfo.name") or dig(greeting, "info.name"))
    mode = None
    with suppress(NotSupported):  # then the rules about permission may go unexercised
        mode = asking_mode(name, string(current), offered)
    if mode and option:
        await set_option(d, session, option_id(option), mode)
    elif mode:
        await d.call("session/set_mode", {"sessionId": session, "modeId": mode})
    return session


async def show_options(d: Driver, session: str) -> None:
    """Set one to what it is, and make each other request whose result lists the options."""
    latest = [options for _, owner, options in option_lists(d.t) if owner == session][-1:]
    for option in safest_selects({"configOptions": latest and latest[0]})[:1]:
        await set_option(d, session, option_id(option), option["currentValue"])
    if d.t.offers("options"):
        await d.call("session/options", {"cwd": str(d.folder)})
    if d.t.offers("fork"):
        await d.try_session("step", method="session/fork", sessionId=session)
    if d.t.offers("resume"):
        await d.call("session/resume", d.setup_params(sessionId=session))


async def settings(d: Driver) -> None:
    """Put back what was changed, since an agent may keep it, and send no prompt meanwhile."""
    session = await d.start()
    offered = d.t.sent[-1].result
    if (mode := dig(offered, "modes.currentModeId")) in strings(
        dig(offered, "modes.availableModes"), "id"
    ):
        for name, purpose in ((NO_SUCH, "mode.unknown-refused"), (mode, "mode.can-be-set")):
            await d.call("session/set_mode", {"sessionId": session, "modeId": name}, purpose)
        ghost = {"sessionId": NO_SUCH, "modeId": mode}
        await d.call("session/set_mode", ghost, "error.unknown-session")
    options = objects(offered.get("configOptions"))
    for option in options:
        if type(current := option.get("currentValue")) is bool:
            await set_option(d, session, option_id(option), current, "config.boolean-can-be-set")
    selects = safest_selects(offered)
    for option in selects[:1]:
        name, current = option_id(option), string(option["currentValue"])
        await set_option(d, session, name, current, "config.can-be-set")
        await set_option(d, session, NO_SUCH, current, "config.unknown-option")
        for other in [value for value in values_of(option) if value != current][:1]:
            await set_option(d, session, name, other)
        await set_option(d, session, name, current)
        await set_option(d, NO_SUCH, name, current, "error.unknown-session")
    for option in selects[:_MOST_OPTIONS]:
        await set_option(d, session, option_id(option), NO_SUCH, "config.unknown-value")
        if d.t.sent[-1].ok:
            await set_option(d, session, option_id(option), option["currentValue"])
    for changed, witness in list(pairwise(selects))[:1]:
        same = session, option_id(witness), witness["currentValue"]
        await set_option(d, *same)
        await set_option(d, session, option_id(changed), NO_SUCH)
        await set_option(d, *same, "config.refusal-changes-nothing")
        await set_option(d, session, option_id(changed), changed["currentValue"])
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
