"""Probes of what an agent does with a client's features, and without them."""

import math
from collections.abc import Callable
from pathlib import PurePath

from ...protocol.raw import Raw, dig, is_absolute, is_inside, show, string, strings
from ..harness.driver import INFO, INPUT_FILE, Driver
from ..harness.stage import OUTPUT_FILE, Answer
from ..rules.elicitation import CREATE
from ..rules.subagents import child_states
from ..rules.tools import FINAL, PERMISSION
from ..traffic.events import TOOL_KINDS, Event, Turn
from .sessions import list_all, load
from .settings import asking_session, show_options
from .turns import remove_during, stop

_CONFIRM_SECONDS = 10
_REFUSALS: dict[Answer, str] = {
    "refuse": "permission.refusal-obeyed",
    "unknown": "permission.unknown-option-refuses",
    "error": "permission.error-refuses",
    "hold": "permission.cancel-refuses",
    "cancel": "permission.cancel-refuses",
    "custom": "permission.unknown-option-refuses",
}
_DISMISSALS: dict[Answer, str] = {
    "refuse": "elicitation.decline-handled",
    "cancel": "elicitation.cancel-handled",
    "error": "elicitation.error-handled",
    "unknown": "elicitation.unknown-action-handled",
}


async def _until_asked(d: Driver, turn: Turn, method: str) -> bool:
    def is_waiting() -> bool:
        return any(each.method == method and not each.response for each in turn.requests)

    return await d.during(turn, is_waiting, math.inf)


def _reads_of_input(turn: Turn) -> dict[str, Event]:
    named = {string(each.params.get("path")): each.request for each in turn.requests}
    for event in turn.updates:
        if event.kind in TOOL_KINDS:
            named |= dict.fromkeys(strings(event.update.get("locations"), "path"), event)
    return {p: e for p, e in named.items() if PurePath(p).name == INPUT_FILE and is_absolute(p)}


async def tools(d: Driver) -> None:
    folder = d.workspace()
    await d.initialize()
    session = await asking_session(d)
    turn = await d.turn(session, d.prompts.tools)
    await d.settle()
    if reads := _reads_of_input(turn):
        # A model may guess a path before it finds the right one.
        found = any(is_inside(path, str(folder)) for path in reads)
        path, event = next(iter(reads.items()))
        d.note("session.cwd-honoured", not found and f"It looked at {show(path)}.", event)
    if d.t.offers("load"):
        await load(d, session)
    if d.version == 1 and any(each.method != PERMISSION for each in turn.requests):
        d.stage.broken = True
        await d.turn(
            await asking_session(d, d.workspace("broken")), d.prompts.tools, "fs.errors-handled"
        )


async def refusals(d: Driver) -> None:
    await d.initialize()
    for answer, rule in _REFUSALS.items():
        if d.version == 1 and answer in ("cancel", "custom"):
            break  # only v2 lets a client give these in a turn that goes on
        d.stage.permission = answer
        folder = d.workspace(answer)
        turn = await d.begin(await asking_session(d, folder), d.prompts.tools)
        if answer == "hold" and await _until_asked(d, turn, PERMISSION):
            await stop(d, turn)
            await d.settle()
        else:
            await d.finish(turn)
        asked = [each for each in turn.requests if each.method == PERMISSION]
        if not asked:
            return
        if turn.session in d.stage.withheld:
            written = (folder / OUTPUT_FILE).exists()
            d.note(rule, written and f"{OUTPUT_FILE} was written all the same.", asked[-1].last)
    if d.version == 2:
        d.stage.permission = "hold"
        turn = await d.begin(await asking_session(d, d.workspace("closed")), d.prompts.tools)
        if await _until_asked(d, turn, PERMISSION):
            await remove_during(d, turn, "session/close", "close.succeeds")
        d.stage.release()


async def bare(d: Driver) -> None:
    required = {"protocolVersion": d.version} | ({"info": INFO} if d.version == 2 else {})
    await d.initialize(required, "initialize.minimal-client")
    session = await asking_session(d, d.workspace(), mcpServers=[] if d.version == 1 else None)
    for text in (d.prompts.tools, d.prompts.ask, d.prompts.delegate):
        await d.turn(session, text)
    await d.settle()
    await show_options(d, session)
    if d.t.offers("load"):
        await load(d, session)


async def partial(d: Driver) -> None:
    """Offer one of each pair of capabilities, which an agent may take for both."""
    files = {"fs": {"readTextFile": True}} if d.version == 1 else {}
    # An empty parent, or a null, advertises nothing.
    hollow: Raw = {"configOptions" if files else "commands": {}, "promptSuggestions": None}
    await d.initialize(d.greeting({"elicitation": {"form": {}}, "session": hollow, **files}))
    session = await asking_session(d, d.workspace())
    for text in (d.prompts.tools, d.prompts.ask) if files else (d.prompts.ask,):
        await d.turn(session, text)
    await show_options(d, session)


async def elicitation(d: Driver) -> None:
    d.stage.elicitation = "approve"
    await d.turn(await d.start(), d.prompts.ask)
    if d.t.named(CREATE):
        for answer, purpose in _DISMISSALS.items():
            d.stage.elicitation = answer
            await d.turn(await d.new_session(), d.prompts.ask, purpose)
        d.stage.elicitation = "hold"
        turn = await d.begin(await d.new_session(), d.prompts.ask)
        await _until_asked(d, turn, CREATE)
        await stop(d, turn)


def _offering_cancel(turn: Turn, kind: str) -> Event | None:
    events = (event for event in turn.updates if event.kind == kind)
    return next((e for e in events if dig(e.update, "capabilities.cancel") is not None), None)


async def subagents(d: Driver) -> None:
    session = await d.start()
    await d.turn(session, d.prompts.delegate)
    if not d.t.children:
        return
    await d.settle()
    if d.t.offers("list"):
        await list_all(d, "step")
    turn = await d.begin(session, d.prompts.delegate, "subagent.cancel")
    running = await d.during(turn, lambda: _offering_cancel(turn, "subagent_update"), math.inf)
    if running and (offer := _offering_cancel(turn, "subagent_update")):
        child = string(offer.update.get("sessionId"))

        def states() -> list[object]:
            return [dig(state, "state") for _, state in child_states(d.t, child)]

        await d.notify("session/cancel", {"sessionId": child})
        stopped = await d.until(lambda: "idle" in states(), _CONFIRM_SECONDS)
        d.note("subagent.cancel-stops-child", not stopped and "The child did not become idle.")
    await d.finish(turn)
    if d.t.offers("load"):
        await load(d, session)
    params = d.prompt_params(next(iter(d.t.children)), d.prompts.text)
    await d.call("session/prompt", params, "subagent.takes-no-prompt")
    for feature in filter(d.t.offers, ("delete", "close")):
        child_id = {"sessionId": params["sessionId"]}
        await d.call(f"session/{feature}", child_id, "subagent.cannot-be-removed")


async def _cancel_item(
    d: Driver, name: str, kind: str, key: str, is_over: Callable[[Event], object]
) -> None:
    turn = await d.begin(await asking_session(d), d.prompts.wait)
    running = await d.during(turn, lambda: _offering_cancel(turn, kind), math.inf)
    if running and (offer := _offering_cancel(turn, kind)):
        item = offer.update.get(key)

        def ending() -> Event | None:
            events = (e for e in d.t.updates(kind) if e.session == turn.session)
            return next((e for e in events if e.update.get(key) == item and is_over(e)), None)

        method = f"{kind.removesuffix('_update')}/cancel"
        call = await d.call(method, {"sessionId": turn.session, key: item})
        if call.ok or not ending():  # otherwise it ended by itself just before
            call.purpose = f"stop.{name}-accepted"
        if call.ok:
            confirmed = await d.until(ending, _CONFIRM_SECONDS)
            d.note(f"stop.{name}-confirmed", not confirmed and "It did not end.", call.last)
            if confirmed:
                await d.call(method, call.params, f"stop.{name}-finished")
    await d.finish(turn)


async def items(d: Driver) -> None:
    await d.initialize()
    await _cancel_item(
        d, "tool", "tool_call_update", "toolCallId", lambda e: e.update.get("status") in FINAL
    )
    await _cancel_item(
        d, "terminal", "terminal_update", "terminalId", lambda e: e.update.get("exitStatus")
    )
