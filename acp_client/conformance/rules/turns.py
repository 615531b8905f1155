"""Prompt turns, their messages, and stopping them."""

import base64
from collections.abc import Iterator
from itertools import takewhile

from ...errors import INVALID_PARAMS, METHOD_NOT_FOUND
from ...protocol.raw import dig, show, string
from ..traffic.events import AGENT_KINDS, OUTPUT_KINDS, THOUGHT_KINDS, USER_KINDS, Event, Turn
from ..traffic.transcript import Transcript
from .base import Area, Fault, Findings

prompt = Area("prompt", page="prompt-turn")
message = Area("message", page="content")
cancel = Area("cancel", page="prompt-turn")

RACE_SECONDS = 2
"""A turn that ends this soon after a cancel may have ended before the agent read it."""
_LONG_SILENCE_SECONDS = 60
_MESSAGE_KINDS = (*USER_KINDS, *AGENT_KINDS, *THOUGHT_KINDS)

prompt.accepts(
    "must", "text", "A text prompt is accepted. Every agent has to support it.", "session/prompt"
)
prompt.shape("result-shape", "The `session/prompt` result matches", "session/prompt result")
prompt.accepts(
    "must",
    "second-turn",
    "A session takes another prompt after a turn. Clear the busy state before ending the turn.",
)
prompt.accepts(
    "must",
    "resource-link",
    "A prompt with a `resource_link` is accepted. Every agent has to support it.",
    page="content",
)
for _name, _block in (
    ("image", "an image"),
    ("audio", "audio"),
    ("embedded context", "a resource"),
):
    prompt.accepts(
        "should",
        _name.replace(" ", "-"),
        f"A prompt with {_block} is accepted if advertised. Handle it, or drop the capability.",
        needs=_name,
        page="content",
    )
prompt.refuses(
    "should",
    "unknown-block",
    INVALID_PARAMS,
    "A block of an unsupported type gets -32602. Do not drop part of what the user sent.",
    v2="must",
    page="schema",
)
prompt.refuses(
    "must",
    "unadvertised-block",
    INVALID_PARAMS,
    "A block of a type that was not advertised gets -32602. Advertise the type, or refuse it.",
    only=2,
    page="content",
)
prompt.refuses(
    "should",
    "empty-resource",
    INVALID_PARAMS,
    "A resource with neither text nor blob gets -32602. Validate blocks against the schema.",
    only=2,
    needs="embedded context",
    page="content",
)


@prompt.rule("must")
def ends(t: Transcript) -> Findings:
    """A turn comes to an end. Give a stop reason (v1) or report `idle` (v2) on every path."""
    for turn in t.turns:
        if turn.call.owed and not turn.cancel and turn.is_settled:
            yield turn.last, not turn.end and turn.hung


@prompt.rule("should", at="stopReason")
def cancelled_only_on_request(t: Transcript) -> Findings:
    """A turn that nobody cancelled does not end as `cancelled`. Use `end_turn` or an error."""
    last_word = next((event.index for event in reversed(t.events) if not event.inbound), 0)
    for turn in t.turns:
        # Many agents take a refusal, or a second prompt, as the user's wish to stop.
        if turn.completed and not (turn.cancel or turn.requests) and not turn.overlaps:
            cancelled = turn.stop_reason == "cancelled"
            # A recording does not show the client closing the agent's input.
            if not (cancelled and t.medium == "recording" and last_word < turn.last.index):
                yield turn.last, cancelled and "The client sent no cancel."


@prompt.rule("note")
def says_something(t: Transcript) -> Findings:
    """A finished turn has shown the user something. Stream the answer as message updates."""
    for turn in t.turns:
        if turn.stop_reason == "end_turn" and not turn.cancel and not turn.overlaps:
            silent = not any(e.kind in OUTPUT_KINDS for e in (*turn.updates, *turn.late))
            yield turn.last, silent and "It had no message or tool call."


def _late(turn: Turn) -> tuple[Event, Fault]:
    # In v2 the agent may begin new work by itself, and says so first.
    late = takewhile(
        lambda e: e.kind != "state_update" or e.update.get("state") == "idle", turn.late
    )
    event = next((event for event in late if event.kind in OUTPUT_KINDS), None)
    if event is None:
        return turn.last, None
    return event, f"{event.kind} came {(event.t - turn.last.t) * 1000:.0f} ms after the end."


@prompt.rule("should", only=1, at="sessionUpdate")
def output_before_result(t: Transcript) -> Findings:
    """A turn's output precedes its result. Wait for updates to be written before answering."""
    if not t.children:  # with subagents, a parent may work on after its result
        yield from (_late(turn) for turn in t.turns if turn.completed and not turn.cancel)


@prompt.rule("note")
def longest_silence(t: Transcript) -> Findings:
    """A turn is never silent for 60 s. Report progress, since clients time out on silence."""
    for turn in t.turns:
        if turn.end and not turn.queued:
            seconds, event = longest_gap(turn)
            yield event, seconds > _LONG_SILENCE_SECONDS and f"{seconds:.0f} s passed before this."


def longest_gap(turn: Turn) -> tuple[float, Event]:
    """Find a turn's longest silence and what ended it, leaving out waits for the client."""
    steps = [(event, 0) for event in (*turn.updates, turn.last)]
    for request in turn.requests:
        steps += [(request.request, 1), *([(request.response, -1)] if request.response else [])]
    longest, before, owed = (0.0, turn.last), turn.call.request.t, 0
    for event, change in sorted(steps, key=lambda step: step[0].index):
        if not owed and event.t - before > longest[0]:
            longest = event.t - before, event
        before, owed = event.t, owed + change
    return longest


message.shape("agent-shape", "The agent's messages match", *AGENT_KINDS)
message.shape("thought-shape", "Thoughts match", *THOUGHT_KINDS)
message.shape("user-shape", "Echoed and replayed user messages match", *USER_KINDS)


def not_base64(data: object) -> Fault:
    try:
        if isinstance(data, str):
            base64.b64decode(data, validate=True)
    except ValueError:
        return "The data is not base64."
    return None


def _blocks(t: Transcript, marker: bytes) -> Iterator[tuple[Event, dict[str, object]]]:
    for event in t.updates(*_MESSAGE_KINDS):
        if marker in event.line:
            yield from ((event, block) for block in event.blocks)


@message.rule("must", at="data blob")
def base64_data(t: Transcript) -> Findings:
    """Image, audio and blob data is base64. Send the bare encoding, not a `data:` URL."""
    for event, block in (*_blocks(t, b'"data"'), *_blocks(t, b'"blob"')):
        if data := block.get("data") or dig(block, "resource.blob"):
            yield event, not_base64(data)


@message.rule("should", at="uri")
def links_are_uris(t: Transcript) -> Findings:
    """A resource's `uri` has a scheme. Write a file as file:///path."""
    for event, block in _blocks(t, b'"uri"'):
        if uri := string(block.get("uri") or dig(block, "resource.uri")):
            bare = len(uri.partition(":")[0]) < 2 or ":" not in uri
            yield event, bare and f"{show(uri)} is not a URI."


@message.rule("should", page="prompt-turn", at="messageId")
def id_not_reused(t: Transcript) -> Findings:
    """A new turn's answer has a new `messageId`. With an old one, clients join the two."""
    owners: dict[tuple[str, str], Turn] = {}
    for turn in t.turns:
        for event in turn.updates if not turn.queued else ():
            if event.kind == "agent_message_chunk" and (given := event.message_id):
                old = owners.setdefault((turn.session, given), turn) is not turn
                yield event, old and f"{show(given)} belongs to an earlier turn."


@message.rule("note", page="prompt-turn", at="messageId")
def chunks_share_id(t: Transcript) -> Findings:
    """The chunks of one message share its `messageId`. A new id starts a new message."""
    for turn in t.turns:
        run: list[str] = []
        for event in turn.updates:
            run = [*run[-3:], event.message_id] if event.kind == "agent_message_chunk" else []
            if len(run) == 4 and event.message_id:
                yield event, len(set(run)) == 4 and "Four chunks in a row have four ids."


def _stopped(t: Transcript, method: str = "session/cancel") -> Iterator[Turn]:
    for turn in t.turns:
        if turn.cancel and turn.cancel.method == method and not turn.queued:
            yield turn


def _saw_cancel(turn: Turn) -> bool:
    """Say whether the turn cannot have ended by itself before the agent read the cancel."""
    assert turn.cancel and turn.end
    sent = turn.cancel.index
    blocked = any(
        each.method == "session/request_permission"
        and each.request.index < sent < (each.response.index if each.response else sent + 1)
        for each in turn.requests
    )
    # A probe tries again after losing a race. Nobody loses two.
    return blocked or turn.call.purpose == "cancel.again" or _delay(turn) > RACE_SECONDS


def _delay(turn: Turn) -> float:
    return turn.end.t - turn.cancel.t if turn.end and turn.cancel else 0


def _wrong_ending(turn: Turn) -> Findings:
    if turn.stop_reason == "cancelled":
        yield turn.last, None
    elif turn.end and _saw_cancel(turn):
        how = f"ended as {show(turn.stop_reason)}" if turn.call.ok else "failed"
        yield turn.end, f"The turn {how}, {_delay(turn):.2f} s after the cancel."


@cancel.rule("must", at="stopReason error")
def stop_reason(t: Transcript) -> Findings:
    """A cancelled turn ends as `cancelled`. Note the cancel, and look when the work stops."""
    for turn in _stopped(t):
        if turn.completed:
            yield from _wrong_ending(turn)


@cancel.rule("must", at="stopReason error")
def not_an_error(t: Transcript) -> Findings:
    """A cancelled turn does not end in an error. Catch the abort, and say `cancelled`."""
    for turn in _stopped(t):
        if turn.completed:
            yield turn.last, None
        elif turn.call.ok or t.version == 1:  # a v2 prompt may be cancelled before it goes in
            yield from _wrong_ending(turn)


@cancel.rule("must")
def ends_turn(t: Transcript) -> Findings:
    """A cancelled turn ends. Read input while a turn runs, and stop waiting on its requests."""
    for turn in _stopped(t):
        if turn.is_settled:
            yield turn.last, not turn.end and turn.hung


@cancel.rule("should")
def latency(t: Transcript) -> Findings:
    """A cancel takes effect within 2 s. Abort model calls and tools, rather than waiting."""
    for turn in _stopped(t):
        if turn.end:
            yield turn.end, _delay(turn) > RACE_SECONDS and f"It took {_delay(turn):.1f} s."


@cancel.rule("must", at="sessionUpdate")
def no_late_output(t: Transcript) -> Findings:
    """A cancelled turn's output precedes its end. Stop the stream first, and then answer."""
    for turn in _stopped(t):
        background = t.children or dig(turn.last.update, "background")
        if turn.stop_reason == "cancelled" and not background:
            yield _late(turn)


cancel.accepts(
    "must",
    "session-usable",
    "A session takes a prompt after a cancel. Reset the abort state when the turn ends.",
)


def _undisturbed(t: Transcript, purpose: str, fault: str) -> Findings:
    for turn in t.turns:
        if turn.call.purpose == purpose and turn.completed:
            yield turn.last, turn.stop_reason == "cancelled" and not turn.cancel and fault


@cancel.rule("should", at="stopReason")
def idle_is_harmless(t: Transcript) -> Findings:
    """A cancel between turns does not touch the next one. Ignore it when nothing is running."""
    return _undisturbed(t, "cancel.idle-is-harmless", "The next turn was cancelled.")


@cancel.rule("must", at="stopReason")
def own_session_only(t: Transcript) -> Findings:
    """A cancel leaves other sessions alone. Keep one abort handle for each session."""
    return _undisturbed(t, "cancel.own-session-only", "Another session's turn was cancelled.")


cancel.answers(
    "should",
    "unknown-session",
    "A cancel for an unknown session is harmless. Ignore it: there is no way to report an error.",
)


@cancel.rule("must", needs="close", page="session-setup", at="stopReason error")
def on_close(t: Transcript) -> Findings:
    """Closing a session cancels its turn. Do all that `session/cancel` does, then free it."""
    return _cancelled_by(t, "session/close")


@cancel.rule("must", only=2, page="session-delete", at="stopReason")
def on_removal(t: Transcript) -> Findings:
    """Deleting or archiving a session cancels its turn. Do all that `session/close` does first."""
    yield from _cancelled_by(t, "session/delete")
    yield from _cancelled_by(t, "session/archive")


def _cancelled_by(t: Transcript, method: str) -> Findings:
    refused = {call.request for call in t.calls(method) if call.code == METHOD_NOT_FOUND}
    for turn in _stopped(t, method):
        if turn.cancel in refused:
            continue
        if not turn.end and turn.call.given_up:
            yield turn.last, turn.hung
        elif turn.call.ok or t.version == 1:
            yield from _wrong_ending(turn)
