"""What only v2 has: receipts, session state, background work and the agent's own terminals."""

from collections.abc import Iterator

from ...errors import INVALID_PARAMS, REQUEST_CANCELLED
from ...protocol.raw import dig, objects, show, string, strings
from ..traffic.events import AGENT_KINDS, TOOL_KINDS, USER_KINDS, Event, Turn
from ..traffic.transcript import STOPPERS, Transcript, id_key
from .base import ORDERED, Area, Findings, relative
from .elicitation import CREATE
from .tools import FINAL, PERMISSION, contents
from .turns import RACE_SECONDS, not_base64

receipt = Area("receipt", page="schema", only=2)
state = Area("state", page="schema", only=2)
background = Area("background", page="schema", only=2)
display = Area("display", page="schema", only=2)
stop = Area("stop", page="schema", only=2)

_ITEM_IDS = ("toolCallId", "terminalId", "sessionId")
_TERMINAL = ("terminal_update", "terminal_output_chunk")


def _echoes(t: Transcript) -> Iterator[tuple[Turn, list[Event]]]:
    found: dict[tuple[str, str], list[Event]] = {}
    for event in t.live(*USER_KINDS):
        found.setdefault((event.session, event.message_id), []).append(event)
    for turn in t.turns:
        if turn.end and (name := string(turn.call.result.get("messageId"))):
            yield turn, found.get((turn.session, name), [])


@receipt.rule("must", at="messageId")
def echoed(t: Transcript) -> Findings:
    """An accepted prompt is echoed as a user message. Give it the `messageId` of the result."""
    for turn, echoes in _echoes(t):
        yield turn.call.last, not echoes and "No user message has this id."


@receipt.rule("should", at="content")
def echo_has_prompt(t: Transcript) -> Findings:
    """The echo has the prompt's text. Clients show it in place of their own copy."""
    for turn, echoes in _echoes(t):
        sent = "".join(strings(turn.call.params.get("prompt"), "text")[:1]).strip()
        if echoes and sent:
            changed = sent not in "".join(event.text for event in echoes)
            yield echoes[0], changed and "The text differs."


@receipt.rule("must", at="messageId")
def id_unique(t: Transcript) -> Findings:
    """Each prompt gets a new `messageId`. Generate one when you insert the message."""
    seen = set()
    for turn in t.turns:
        if name := string(turn.call.result.get("messageId")):
            yield turn.call.last, (turn.session, name) in seen and f"{show(name)} is in use."
            seen.add((turn.session, name))


@receipt.rule("must")
def does_not_wait(t: Transcript) -> Findings:
    """The result comes on insertion, not when the work is done. Answer first, then run."""
    for turn in t.turns:
        work = [event for event in turn.updates if event.kind in (*AGENT_KINDS, *TOOL_KINDS)]
        if turn.call.ok and work and not turn.queued:
            waited = turn.call.last.t - work[0].t
            yield turn.call.last, waited > RACE_SECONDS and f"It came {waited:.1f} s into the work."


receipt.refuses(
    "should",
    "empty-prompt",
    INVALID_PARAMS,
    "A prompt without blocks gets -32602. There is no message to insert.",
)
receipt.refuses(
    "must",
    "bad-key",
    INVALID_PARAMS,
    "An empty or overlong `idempotencyKey` gets -32602. Do not treat it as left out.",
)


@receipt.rule("must", at="messageId")
def retry_is_idempotent(t: Transcript) -> Findings:
    """A retry with the same key gets the first `messageId`. Remember keys with their messages."""
    first: dict[tuple[str, str], object] = {}
    for call in t.calls("session/prompt"):
        key = call.request.session, string(call.params.get("idempotencyKey"))
        if call.purpose == "receipt.key-reused" and call.code == INVALID_PARAMS:
            continue  # it noticed that the prompt differs
        if key[1] and key in first and call.response:
            given = call.result.get("messageId")
            yield call.last, given != first[key] and f"{show(first[key])} became {show(given)}."
        elif call.ok:
            first[key] = call.result.get("messageId")


@receipt.rule("must", page="prompt-lifecycle", at="messageId")
def key_is_free(t: Transcript) -> Findings:
    """A key is free in another session, and after a refusal. Record it for one session, and only
    once the message is in."""
    echoed = {(event.session, event.message_id) for event in t.live(*USER_KINDS)}
    for call in t.probed("receipt.key-is-free"):
        new = (call.request.session, string(call.result.get("messageId"))) in echoed
        yield call.last, not new and ("It was taken for a retry." if call.ok else call.outcome)


receipt.observes(
    "should",
    "key-kept-private",
    "An `idempotencyKey` never comes back in a message. Keep it out of the history.",
    page="prompt-lifecycle",
)


@receipt.rule("must", page="prompt-lifecycle", at="sessionUpdate")
def refused_is_not_inserted(t: Transcript) -> Findings:
    """A prompt that gets an error is not echoed. Refuse it before inserting it; after that, fail
    with the stop reason `error`."""
    for turn in t.turns:
        if turn.call.response and not turn.call.ok and not turn.overlaps:
            echo = next((event for event in turn.updates if event.kind in USER_KINDS), None)
            yield echo or turn.last, echo is not None and f"It was echoed, but {turn.call.outcome}"


@receipt.rule("should", page="prompt-lifecycle")
def during_work(t: Transcript) -> Findings:
    """A prompt sent during work is not rejected. Insert it, or hold it and its response."""
    for turn in t.turns:
        if turn.queued and turn.call.response:
            stopped = turn.cancel and turn.cancel.index < turn.call.response.index
            yield turn.call.response, not (turn.call.ok or stopped) and turn.call.outcome


@receipt.rule("must")
def held_prompt_cancelled(t: Transcript) -> Findings:
    """A cancel answers a held prompt with -32800. Do not leave it waiting, or fail it otherwise."""
    for turn in t.turns:
        call = turn.call
        if turn.queued and turn.cancel and call.is_settled and not call.ok:
            refused_at_once = call.response and call.response.index < turn.cancel.index
            if not refused_at_once:
                yield call.last, call.code != REQUEST_CANCELLED and call.outcome


def _states(turn: Turn) -> Iterator[tuple[Event, object]]:
    return ((e, e.update.get("state")) for e in turn.updates if e.kind == "state_update")


state.shape(
    "shape", "`state_update` and `replay_complete` match", "state_update", "replay_complete"
)


@state.rule("must", at="state")
def running_reported(t: Transcript) -> Findings:
    """Work is reported as `running` before it ends. Without that, `idle` looks like a repeat."""
    for turn in t.turns:
        worked = any(event.kind in AGENT_KINDS for event in turn.updates)
        if turn.end and turn.call.ok and worked and not turn.queued:
            yield turn.end, not turn.active and "The session never left idle."


@state.rule("should", at="stopReason")
def idle_has_reason(t: Transcript) -> Findings:
    """The `idle` that ends work has a stop reason. Say `end_turn` if nothing went wrong."""
    for turn in t.turns:
        if turn.end and turn.end.kind:
            yield turn.end, not turn.stop_reason and "It has no stopReason."


@state.rule("should", at="error")
def error_is_described(t: Transcript) -> Findings:
    """The stop reason `error` comes with an `error` object. The user has nothing else to go on."""
    for event in t.live("state_update"):
        if event.update.get("stopReason") == "error":
            yield event, not event.update.get("error") and "It has none."


@state.rule("should", at="method")
def requires_action_reported(t: Transcript) -> Findings:
    """Waiting for permission is reported as `requires_action`. Send it when you ask."""
    for turn in t.turns:
        asked = [request for request in turn.requests if request.method == PERMISSION]
        if asked and turn.end:
            told = any(name == "requires_action" for _, name in _states(turn))
            yield asked[0].request, not told and "The state did not change."


@state.rule("must", at="sessionUpdate")
def running_again(t: Transcript) -> Findings:
    """Work that resumes is reported as `running` again. Send it when the answer arrives."""
    for turn in t.turns:
        answers = [each.response.index for each in turn.requests if each.response]
        last = None
        for event, name in _states(turn):
            last = event if name == "requires_action" else last if name == "idle" else None
        if answers and turn.stop_reason == "end_turn":
            since = max(last.index, *answers) if last else len(t.events)
            said = next(
                (e for e in turn.updates if e.index > since and e.kind in AGENT_KINDS), None
            )
            yield said or turn.last, bool(said) and "The session still shows requires_action."


@state.rule("should", at="sessionUpdate")
def no_answer_while_idle(t: Transcript) -> Findings:
    """A turn's answer precedes its `idle`. Report `running` before any further foreground work."""
    for turn in t.turns:
        if turn.completed and not turn.cancel and not dig(turn.last.update, "background"):
            after = next((e for e in turn.late if e.kind in ("state_update", *AGENT_KINDS)), None)
            late = after is not None and after.kind in AGENT_KINDS
            yield after or turn.last, late and "The session is idle."


@background.rule("must", at="background")
def always_listed(t: Transcript) -> Findings:
    """An agent that reports `background` does so in every state. Send `[]` when there is none."""
    reporting = set()
    for event in t.updates("state_update"):
        if event.update.get("background") is not None:
            reporting.add(event.session)
        if event.session in reporting:
            yield event, event.update.get("background") is None and "It is left out."


def _work(t: Transcript) -> Iterator[tuple[Event, set[str], dict[str, bool]]]:
    """Yield each snapshot's items, and whether each item announced so far has ended."""
    ended: dict[str, dict[str, bool]] = {}
    for event in t.updates(
        "state_update", "tool_call_update", "terminal_update", "subagent_update"
    ):
        known, update = ended.setdefault(event.session, {}), event.update
        if event.kind == "subagent_update":  # nothing on the wire says when one may leave the list
            known[string(update.get("sessionId"))] = True
        elif event.kind != "state_update":
            name = string(update.get("toolCallId", update.get("terminalId")))
            over = update.get("status") in FINAL or update.get("exitStatus") is not None
            known[name] = known.get(name, False) or over
        elif type(listed := update.get("background")) is list:
            work = objects(listed)
            yield event, {name for key in _ITEM_IDS for name in strings(work, key)}, known


@background.rule("must", at="toolCallId terminalId sessionId")
def announced_first(t: Transcript) -> Findings:
    """Background work is announced before it is listed. Send the item's own update first."""
    for event, names, known in _work(t):
        for name in sorted(names):
            yield event, name not in known and f"{show(name)} is unknown."


@background.rule("must", at="background")
def ended_before_removal(t: Transcript) -> Findings:
    """Work is reported as ended before it leaves the list. Send its exit or final status first."""
    before: dict[str, set[str]] = {}
    for event, names, known in _work(t):
        # Foreground work that waits on an item takes it off the list, though it has not ended.
        gone = before.get(event.session, set()) - names
        for name in sorted(gone) if event.update.get("state") == "idle" else ():
            yield event, known.get(name) is False and f"{show(name)} has not ended."
        before[event.session] = names


display.shape("shape", "Terminal updates and output match", *_TERMINAL)


@display.rule("must", at="data")
def base64_output(t: Transcript) -> Findings:
    """Terminal output is base64. Encode each chunk's bytes by themselves."""
    for event in t.updates(*_TERMINAL):
        if data := event.update.get("data") or dig(event.update, "output.data"):
            yield event, not_base64(data)


@display.rule("must", at="cwd")
def absolute_cwd(t: Transcript) -> Findings:
    """The `cwd` of a terminal or a command to approve is absolute. Resolve it first."""
    found = [(event, event.update.get("cwd")) for event in t.updates("terminal_update")]
    found += [(event, dig(event.params, "subject.cwd")) for event in t.named(PERMISSION)]
    return ((event, relative(cwd)) for event, cwd in found if cwd is not None)


@display.rule("should", at="terminalId")
def terminal_exists(t: Transcript) -> Findings:
    """A terminal in a tool call is described by some update. Send `terminal_update` for it."""
    known = {string(event.update.get("terminalId")) for event in t.updates(*_TERMINAL)}
    for event, item in contents(t, "terminal"):
        name = string(item.get("terminalId"))
        yield event, name not in known and f"There is no terminal {show(name)}."


@display.rule("should", at="sessionUpdate")
def no_output_after_exit(t: Transcript) -> Findings:
    """A terminal's output precedes its exit status. Drain the output first."""
    exited = set()
    for event in t.live(*_TERMINAL):
        key = event.session, string(event.update.get("terminalId"))
        if event.kind == "terminal_output_chunk":
            yield event, key in exited and "The terminal has exited."
        elif event.update.get("exitStatus") is not None:
            exited.add(key)


stop.shape(
    "result-shape", "Cancel results match", "tool_call/cancel result", "terminal/cancel result"
)
for _name, _what, _sign in (
    ("tool", "tool call", "a final status"),
    ("terminal", "terminal", "`exitStatus`"),
):
    stop.accepts(
        "must",
        f"{_name}-accepted",
        f"A {_what} with `capabilities.cancel` can be cancelled. Implement it, or drop that.",
    )
    stop.observes(
        "should", f"{_name}-confirmed", f"Cancelling a {_what} is confirmed. Report {_sign}."
    )
    stop.refuses(
        "should",
        f"{_name}-finished",
        None,
        f"Cancelling a {_what} that has ended is an error. A result promises a further update.",
    )
    stop.refuses(
        "should",
        f"{_name}-unknown",
        None,
        f"Cancelling an unknown {_what} is an error. A result means that the request was accepted.",
    )


@stop.rule("note", at="capabilities")
def capability_withdrawn(t: Transcript) -> Findings:
    """Finished work no longer offers `cancel`. Clear `capabilities` in the final update."""
    offered: dict[tuple[str, str], bool] = {}
    ends: dict[tuple[str, str], Event] = {}
    for event in t.live("tool_call_update", "terminal_update"):
        update = event.update
        key = event.session, string(update.get("toolCallId", update.get("terminalId")))
        if "capabilities" in update and (
            key in offered or dig(update, "capabilities.cancel") == {}
        ):
            offered[key] = dig(update, "capabilities.cancel") is not None
        if update.get("status") in FINAL or update.get("exitStatus") is not None:
            ends[key] = event
    for key, still in offered.items():
        if key in ends:
            yield ends[key], still and f"{show(key[1])} still offers it."


def _withdrawn(t: Transcript, method: str) -> Findings:
    withdrawn = {id_key(event.params.get("requestId")) for event in t.named("$/cancel_request")}
    for turn in t.turns:
        if turn.stop_reason == "cancelled" and not dig(turn.last.update, "background"):
            for each in turn.requests:
                named = id_key(each.request.message["id"]) in withdrawn
                left_open = each.response is None or each.response.index > turn.last.index
                if each.method == method and turn.cancel and (named or left_open):
                    yield each.request, not named and "No $/cancel_request named it."


@stop.rule("must", at="id")
def permission_withdrawn(t: Transcript) -> Findings:
    """A cancelled turn withdraws its permission requests. Send `$/cancel_request` for each."""
    return _withdrawn(t, PERMISSION)


@stop.rule("must", at="id")
def elicitation_withdrawn(t: Transcript) -> Findings:
    """A cancelled turn withdraws its elicitations. Send `$/cancel_request` for each."""
    return _withdrawn(t, CREATE)


@stop.rule("must", on=ORDERED, at="state")
def idle_before_close(t: Transcript) -> Findings:
    """A close, delete or archive reports the cancelled `idle` before its result. Wait for the work
    to stop."""
    closes = {call.request: call for call in t.calls(*STOPPERS) if call.ok}
    for turn in t.turns:
        if turn.cancel in closes and turn.cancel and turn.end and turn.end.kind:
            early = closes[turn.cancel].last.index < turn.end.index
            yield turn.end, early and "It follows the result."
