"""Loading and resuming: whether history comes back whole, once, and in its place.

In v2 a load is a resume with `replayFrom`.
"""

from collections.abc import Iterator
from itertools import dropwhile

from ...errors import INVALID_PARAMS, NOT_FOUND
from ...protocol.raw import show, string, strings
from ..traffic.events import AGENT_KINDS, HISTORY_KINDS, TOOL_KINDS, USER_KINDS, Event, Replay, Turn
from ..traffic.transcript import Transcript
from .base import ORDERED, Area, Findings

load = Area("load", page="session-setup", needs="load")
resume = Area("resume", page="session-setup", needs="resume")

_MOST_COMPARED = 50  # turns of one session, and loads of it, which keeps judging linear


def _squeezed(text: str) -> str:
    """Agents trim and rejoin text when they store it, so white space is not compared."""
    return "".join(text.split())


def _text(events: list[Event], kinds: tuple[str, ...]) -> str:
    """Join messages: a chunk appends to its message, and a whole one replaces it."""
    messages: dict[str, list[str]] = {}
    for event in events:
        if event.kind in kinds and "content" in event.update:
            pieces = messages.setdefault(event.message_id, [])
            if not event.kind.endswith("_chunk"):
                pieces.clear()
            pieces.append(event.text)
    return _squeezed("".join(piece for pieces in messages.values() for piece in pieces))


def _prompt(turn: Turn) -> str:
    return _squeezed("".join(strings(turn.call.params.get("prompt"), "text")[:1]))


def _loads(t: Transcript) -> Iterator[tuple[Replay, list[Event], list[Turn]]]:
    """Yield each load with what it replayed, late or not, and the turns that it should have."""
    compacted = {event.session for event in t.updates("compaction_update")}
    for replay in t.replays[:_MOST_COMPARED]:
        if replay.asked and replay.call.ok and replay.session not in compacted:
            earlier = t.turns_of[replay.session][: replay.earlier][-_MOST_COMPARED:]
            # Commands, refusals and cancelled turns need not be kept.
            kept = [x for x in earlier if x.stop_reason == "end_turn" and _prompt(x)[:1] != "/"]
            if kept:
                yield replay, replay.updates + replay.late, kept


load.accepts("must", "succeeds", "Loading succeeds. Implement it, or drop it.", "session/load")
load.shape("result-shape", "The `session/load` result matches", "session/load result", only=1)
load.accepts(
    "should",
    "after-restart",
    "A session can be loaded by a new process. Save it by the end of each turn.",
)
load.accepts(
    "must", "usable", "A loaded session takes prompts. Register it as a live session under its id."
)
load.refuses(
    "should",
    "unknown-session",
    NOT_FOUND,
    "Loading an unknown session gets -32002. Do not make up an empty one.",
    page="error",
)


# A v2 agent owes only the history that it retains.
@load.rule("must", v2="should")
def user_messages(t: Transcript) -> Findings:
    """The replay has every prompt. Send each as a user message."""
    for replay, events, turns in _loads(t):
        replayed = _text(events, USER_KINDS)
        for turn in turns:
            lost = _prompt(turn) not in replayed
            yield replay.call.last, lost and f"The prompt on line {_line(turn)} is missing."


@load.rule("must", v2="should")
def agent_messages(t: Transcript) -> Findings:
    """The replay has the agent's answers. Store the text that you stream."""
    for replay, events, turns in _loads(t):
        replayed = _text(events, AGENT_KINDS)
        for turn in turns:
            # Status lines are streamed but not stored, so one surviving piece is enough.
            pieces = [_squeezed(e.text) for e in turn.updates if e.kind in AGENT_KINDS]
            if longest := sorted(filter(None, pieces), key=len)[-10:]:
                lost = not any(piece in replayed for piece in longest)
                yield replay.call.last, lost and f"The answer to line {_line(turn)} is missing."


@load.rule("should")
def faithful_text(t: Transcript) -> Findings:
    """A replayed answer has all the text that was streamed. Do not shorten or rewrite it."""
    for replay, events, turns in _loads(t):
        if replayed := _text(events, AGENT_KINDS):
            for turn in turns:
                changed = _text(turn.updates, AGENT_KINDS) not in replayed
                yield replay.call.last, changed and f"The answer to line {_line(turn)} differs."


@load.rule("must")
def in_order(t: Transcript) -> Findings:
    """Prompts are replayed in the order they were made. Send the oldest first."""
    for replay, events, turns in _loads(t):
        replayed, position = _text(events, USER_KINDS), 0
        prompts = [_prompt(turn) for turn in turns]
        if len(set(prompts)) > 1 and all(replayed.count(prompt) == 1 for prompt in prompts):
            for prompt in prompts:
                found = replayed.index(prompt)
                yield replay.call.last, found < position and "A later prompt comes first."
                position = found


@load.rule("should")
def no_duplicates(t: Transcript) -> Findings:
    """Nothing is replayed twice. Do not add replayed updates to the stored history."""
    for replay, events, turns in _loads(t):
        if t.sessions[replay.session].method == "session/new" and replay.earlier == len(turns):
            replayed, made = _text(events, USER_KINDS), "".join(map(_prompt, turns))
            for turn in turns:
                if len(prompt := _prompt(turn)) >= 20:
                    again = replayed.count(prompt) > made.count(prompt)
                    yield replay.call.last, again and f"The prompt on line {_line(turn)} repeats."


def _ids(events: list[Event], kinds: tuple[str, ...], key: str) -> set[str]:
    return {string(event.update.get(key)) for event in events if event.kind in kinds} - {""}


@load.rule("should")
def tool_calls(t: Transcript) -> Findings:
    """The replay has the tool calls. They are part of the conversation: store them too."""
    for replay, events, turns in _loads(t):
        made = sum(len(_ids(turn.updates, TOOL_KINDS, "toolCallId")) for turn in turns)
        if made:
            count = len(_ids(events, TOOL_KINDS, "toolCallId"))
            yield replay.call.last, count < made and f"{count} of {made} were replayed."


@load.rule("must", on=ORDERED, at="sessionUpdate")
def replay_before_result(t: Transcript) -> Findings:
    """The result follows the last replayed update. Wait for each to be written before answering."""
    for replay, events, _ in _loads(t):
        late = set(replay.late)
        for event in events:
            if event.kind in HISTORY_KINDS:
                yield event, event in late and f"{event.kind} follows the result."


@load.rule("should", page="schema")
def no_notices(t: Transcript) -> Findings:
    """Notices are not replayed. They are for the moment, so leave them out of the history."""
    for replay, events, turns in _loads(t):
        if shown := {text for turn in turns for text in _ids(turn.updates, ("notice",), "title")}:
            again = shown & _ids(events, ("notice",), "title")
            yield replay.call.last, bool(again) and f"{show(min(again))} was replayed."


@load.rule("should", at="method")
def no_side_effects(t: Transcript) -> Findings:
    """Replay runs no tools. Send the stored updates, without asking or doing anything again."""
    acts = ("session/request_permission", "fs/write_text_file", "terminal/create")
    loading: set[str] = set()
    loads = {replay.call.request for replay in t.replays if replay.asked}
    for event in t.events if loads else ():
        if event in loads:
            loading.add(event.session)
        elif event.session in loading and event.inbound:
            if event.form == "response":
                loading.remove(event.session)
            yield event, event.method in acts and f"{event.method} was called during replay."


@load.rule("should", only=2)
def message_ids_kept(t: Transcript) -> Findings:
    """A replayed prompt keeps its `messageId`. Clients merge history by id, so store it."""
    for replay, events, turns in _loads(t):
        if replayed := _ids(events, USER_KINDS, "messageId"):
            for turn in turns:
                given = string(turn.call.result.get("messageId"))
                yield replay.call.last, given not in replayed and f"{show(given)} is missing."


def _of_kind(replay: Replay, kind: str) -> list[Event]:
    return [event for event in replay.updates if event.kind == kind]


@load.rule("must", only=2, page="schema", on=ORDERED)
def marker(t: Transcript) -> Findings:
    """One `replay_complete` comes before the result. Send it even if there is no history."""
    for replay in t.replays:
        if replay.asked and replay.call.ok:
            count = len(_of_kind(replay, "replay_complete"))
            yield replay.call.last, count != 1 and f"There were {count}."


@load.rule("must", only=2, page="schema", on=ORDERED)
def snapshot_after_marker(t: Transcript) -> Findings:
    """The current state follows `replay_complete`. Before it, a state is only history."""
    for replay in t.replays:
        markers, states = _of_kind(replay, "replay_complete"), _of_kind(replay, "state_update")
        if replay.call.ok and markers and states:
            yield markers[0], states[-1].index < markers[0].index and "No state follows it."


load.refuses(
    "must",
    "unknown-cursor",
    INVALID_PARAMS,
    "An unsupported or malformed `replayFrom` gets -32602. Do not replay from elsewhere instead.",
    only=2,
    page="schema",
)


@load.rule("must", only=2, at="sessionUpdate")
def refusal_replays_nothing(t: Transcript) -> Findings:
    """A resume that is refused replays nothing. Check `replayFrom` before sending any history."""
    for replay in t.replays:
        if replay.call.purpose == "load.unknown-cursor" and replay.call.code == INVALID_PARAMS:
            kinds = (*USER_KINDS, "replay_complete")
            old = next((event for event in replay.updates if event.kind in kinds), None)
            yield old or replay.call.last, old is not None and f"{old.kind} was sent."


def _history(replay: Replay) -> list[Event]:
    """From the first prompt to the marker. Before that, live updates may still be arriving."""
    markers = _of_kind(replay, "replay_complete")
    begun = dropwhile(lambda event: event.kind not in USER_KINDS, replay.updates)
    return [event for event in begun if markers and event.index < markers[0].index]


@load.rule("should", only=2, on=ORDERED, at="sessionUpdate")
def only_history(t: Transcript) -> Findings:
    """States, notices and suggestions wait for `replay_complete`. All before it is history."""
    for replay in t.replays:
        for event in _history(replay):
            live = event.kind in ("state_update", "notice", "prompt_suggestions_update")
            yield event, live and f"{event.kind} comes before the marker."


@load.rule("should", only=2, at="sessionUpdate")
def chunks_have_a_start(t: Transcript) -> Findings:
    """A replayed message starts with a whole update, even an empty one. A client that still has
    the message would otherwise append the chunks to it."""
    for replay in t.replays:
        begun = set()
        for event in _history(replay):
            key = event.kind.removesuffix("_chunk"), event.message_id
            if event.message_id and key not in begun:
                yield event, event.kind != key[0] and f"No {key[0]} comes before this chunk."
            begun.add(key)


resume.accepts(
    "must", "succeeds", "`session/resume` succeeds. Implement it, or drop it.", "session/resume"
)
resume.shape("result-shape", "The `session/resume` result matches", "session/resume result")
resume.accepts(
    "must", "usable", "A resumed session takes prompts. Register it as a live session under its id."
)
resume.accepts(
    "should",
    "active-session",
    "A session that is still open can be resumed. Keep it as it is, and report its state.",
    only=2,
)
resume.refuses(
    "should",
    "unknown-session",
    NOT_FOUND,
    "Resuming an unknown session gets -32002. Do not make up an empty one.",
    page="error",
)


@resume.rule("must", at="sessionUpdate")
def no_replay(t: Transcript) -> Findings:
    """A plain resume replays nothing. The client has the history already."""
    for replay in t.replays:
        if not replay.asked and replay.call.ok:
            # Work that is still running may report itself, but only history has user messages.
            turns = t.turns_of[replay.session]
            idle = replay.earlier > 0 and turns[replay.earlier - 1].end is not None
            kinds = (*USER_KINDS, *AGENT_KINDS) if idle and t.version == 1 else USER_KINDS
            old = next((event for event in replay.updates if event.kind in kinds), None)
            yield old or replay.call.last, old is not None and f"{old.kind} was replayed."


@resume.rule("must", only=2, page="schema")
def no_marker(t: Transcript) -> Findings:
    """A plain resume has no `replay_complete`. Send it only for `replayFrom`."""
    for replay in t.replays:
        if not replay.asked and replay.call.ok:
            yield replay.call.last, bool(_of_kind(replay, "replay_complete")) and "It has one."


@resume.rule("must", only=2, page="schema", on=ORDERED)
def snapshot(t: Transcript) -> Findings:
    """A `state_update` comes before the result. Send one on every resume, with replay or not."""
    for replay in t.replays:
        if replay.call.ok:
            yield replay.call.last, not _of_kind(replay, "state_update") and "There was none."


@resume.rule("note", only=2, on=ORDERED)
def session_info(t: Transcript) -> Findings:
    """A resume reports the session's title and time. Send `session_info_update` first."""
    for replay in t.replays:
        if replay.call.ok:
            told = _of_kind(replay, "session_info_update")
            yield replay.call.last, not told and "There was none."


def _line(turn: Turn) -> int:
    return turn.call.request.index + 1
