"""Probes of prompts, and of stopping them."""

import base64
import io
import secrets
import wave
from itertools import pairwise

from ...protocol.raw import Raw
from ..harness.driver import INPUT_FILE, NO_SUCH, Driver
from ..rules.turns import RACE_SECONDS
from ..traffic.events import OUTPUT_KINDS, Turn
from ..traffic.fields import holding
from .sessions import load

_RED_SQUARE = (
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAIAAAD8GO2jAAAAJ0lEQVR42u3NsQkAAAjAsP7/tF7hIASy"
    "p6lTCQQCgUAgEAgEgi/BAjLD/C5w/SM9AAAAAElFTkSuQmCC"
)
_TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
_FIRST_OUTPUT_SECONDS = 5
_SECOND_TRY_SECONDS = 1
_STREAM_SECONDS = 0.2
_CANCEL_SECONDS = 60


def _silence() -> str:
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(4000))
    return base64.b64encode(data.getvalue()).decode()


async def prompts(d: Driver) -> None:
    first, text = await d.start(), d.prompts.text
    await d.turn(first, text, "prompt.text")
    await d.settle()
    await d.turn(first, text, "prompt.second-turn")
    await d.notify("session/cancel", {"sessionId": first})
    await d.settle()
    await d.turn(first, text, "cancel.idle-is-harmless")
    meta = {"traceparent": _TRACEPARENT, "example.com/note": {"list": [1, None]}}
    if second := await d.try_session("extension.meta-accepted", _meta=meta):
        for turn in [
            await d.begin(each, text, "session.concurrent-turns") for each in (first, second)
        ]:
            await d.finish(turn)
        await d.turn(second, text, "extension.meta-accepted", _meta=meta)
    if d.version == 2:
        await d.try_session("extension.bad-meta-ignored", _meta="no object")
    await d.settle()


async def content(d: Driver) -> None:
    session, text = await d.start(), d.prompts.text
    uri = (d.workspace() / INPUT_FILE).as_uri()
    blocks: dict[str, Raw] = {
        "embedded context": {"type": "resource", "resource": {"uri": uri, "text": "Hello."}},
        "image": {"type": "image", "mimeType": "image/png", "data": _RED_SQUARE},
        "audio": {"type": "audio", "mimeType": "audio/wav", "data": _silence()},
    }
    await d.turn(session, text, "prompt.text")
    link = {"type": "resource_link", "name": INPUT_FILE, "uri": uri}
    await d.turn(session, text, "prompt.resource-link", link)
    for feature, block in blocks.items():
        if d.t.offers(feature):
            await d.turn(session, text, f"prompt.{feature.replace(' ', '-')}", block)
        elif d.version == 2:
            await d.turn(session, text, "prompt.unadvertised-block", block)
    if d.version == 2 and d.t.offers("embedded context"):
        empty = {"type": "resource", "resource": {"uri": uri}}
        await d.turn(session, text, "prompt.empty-resource", empty)
    if d.version == 2:
        purpose = "skill.unknown-refused" if d.t.offers("skills") else "prompt.unadvertised-block"
        blocks_first = [{"type": "skill", "name": NO_SUCH}, {"type": "text", "text": text}]
        await d.turn(session, text, purpose, prompt=blocks_first)
    await d.turn(session, text, "prompt.unknown-block", {"type": "_hologram"})


async def busy(d: Driver, session: str, purpose: str = "step") -> Turn:
    """Begin a long turn, and return once it is under way or over."""
    turn = await d.begin(session, d.prompts.busy, purpose)
    await d.during(
        turn, lambda: any(e.kind in OUTPUT_KINDS for e in turn.updates), _FIRST_OUTPUT_SECONDS
    )
    return turn


async def stop(d: Driver, turn: Turn, **extra: Raw) -> None:
    """Cancel a turn, and wait for a time that its chatter does not extend."""
    if turn.end is None:
        await d.notify("session/cancel", {"sessionId": turn.session, **extra})
        d.stage.stop_holding()
        if d.version == 1:  # in v2 it is for the agent to withdraw what is open
            d.stage.release()
        await ended(d, turn)
    await d.finish(turn)
    d.stage.release()


async def ended(d: Driver, turn: Turn) -> None:
    seconds = min(_CANCEL_SECONDS, d.setup.timeouts.silence.seconds)
    if not await d.until(lambda: turn.end, seconds):
        d.give_up(turn.call, f"it was still running after {seconds:g} s")


def _streamed(turn: Turn) -> bool:
    """Say whether output came for long enough to cancel it. One pause may be a busy machine."""
    times = [event.t for event in turn.updates if event.kind in OUTPUT_KINDS]
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    return sum(gaps[:-1]) >= _STREAM_SECONDS


async def cancel(d: Driver) -> None:
    session = await d.start()
    turn = await busy(d, session)
    await stop(d, turn)
    await d.settle()
    if turn.cancel and turn.stop_reason != "cancelled":
        turn = await busy(d, session, "cancel.again")
        await d.during(turn, lambda: False, _SECOND_TRY_SECONDS)
        await stop(d, turn)
        await d.settle()
        if not turn.cancel and _streamed(turn):  # over before that moment, but not at once
            turn = await busy(d, session, "cancel.again")
            await stop(d, turn)
            await d.settle()
    if turn.cancel:
        await d.turn(session, d.prompts.text, "cancel.session-usable")


async def interrupt(d: Driver) -> None:
    first, second = await d.start(), await d.new_session()
    turn = await busy(d, first)
    other = await d.begin(second, d.prompts.text, "cancel.own-session-only")
    if turn.end:
        other.call.purpose = "step"
    await stop(d, turn, _meta={"traceparent": _TRACEPARENT})
    await d.finish(other)
    turn = await busy(d, first)
    if not turn.call.response:
        await d.notify("$/cancel_request", {"requestId": turn.call.request.message["id"]})
        await d.during(turn, lambda: False, RACE_SECONDS)
    await stop(d, turn)
    if d.t.offers("close"):
        await remove_during(d, await busy(d, second), "session/close", "close.succeeds")
    if d.version == 2 and d.t.offers("delete"):
        await remove_during(d, await busy(d, first), "session/delete", "delete.succeeds")


async def remove_during(d: Driver, turn: Turn, method: str, purpose: str) -> None:
    call = await d.send(method, {"sessionId": turn.session}, purpose)
    await ended(d, turn)
    await d.finish(turn)
    await d.wait(call)
    await d.settle()


async def hang_up(d: Driver) -> None:
    """Leave a turn running, for the shutdown that follows every probe."""
    if d.process:
        await busy(d, await d.start())


async def keys(d: Driver) -> None:
    session, text, key = await d.start(), d.prompts.text, secrets.token_hex(12)
    await d.turn(session, text, idempotencyKey=key)
    for purpose, said in (("step", text), ("receipt.key-reused", f"{text} (Again.)")):
        await d.call("session/prompt", d.prompt_params(session, said, idempotencyKey=key), purpose)
    other = await d.new_session()
    for bad in ("", "k" * 256):
        await d.turn(other, text, "receipt.bad-key", idempotencyKey=bad)
    empty = {"sessionId": other, "prompt": [], "idempotencyKey": key}
    if (await d.call("session/prompt", empty, "receipt.empty-prompt")).ok:
        other = await d.new_session()
    await d.turn(other, text, "receipt.key-is-free", idempotencyKey=key)
    await load(d, session, "step")
    leak = next((event for event in d.t.received if key.encode() in event.line), None)
    fault = leak is not None and holding(
        leak.message, lambda text: key in text, "The key came back."
    )
    d.note("receipt.key-kept-private", fault, leak)


async def queue(d: Driver) -> None:
    session = await d.start()
    turn = await busy(d, session)
    withdrawn = await d.begin(session, d.prompts.text)
    await d.until(lambda: withdrawn.call.response, d.limits.replay_settle_seconds)
    if not withdrawn.call.response:
        await d.notify("$/cancel_request", {"requestId": withdrawn.call.request.message["id"]})
        await d.until(lambda: withdrawn.call.response, d.limits.replay_settle_seconds)
    held = await d.begin(session, d.prompts.text)
    await d.until(lambda: held.call.response, d.limits.replay_settle_seconds)
    await stop(d, turn)
    await d.wait(withdrawn.call)
    await d.wait(held.call)
