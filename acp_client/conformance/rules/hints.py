"""Prompt suggestions, cursors and skills. The schema marks these unstable."""

from collections.abc import Iterator
from itertools import pairwise

from ...errors import INVALID_PARAMS
from ...protocol.raw import Raw, dig, obj, objects, show, string, strings
from ..traffic.events import AGENT_KINDS, THOUGHT_KINDS, Event, Replay
from ..traffic.transcript import Transcript
from .base import Area, Findings
from .settings import command_lists

suggestion = Area("suggestion", page="prompt-turn")
cursor = Area("cursor", page="prompt-turn")
skill = Area("skill", page="slash-commands", only=2)

_SUGGESTIONS, _CURSOR = "prompt_suggestions_update", "cursor_update"
_BLOCK_GATES = {"image": "image", "audio": "audio", "resource": "embeddedContext"}
_ANCHORS = {
    "user_message": "messageId",
    "agent_message": "messageId",
    "agent_thought": "messageId",
    "session_message": "messageId",
    "tool_call": "toolCallId",
    "compaction": "compactionId",
}

suggestion.gate(
    "gate", "Prompts are suggested", "session.promptSuggestions", lambda t: t.updates(_SUGGESTIONS)
)
suggestion.shape("shape", f"`{_SUGGESTIONS}` matches", _SUGGESTIONS)


def _suggested(t: Transcript) -> Iterator[tuple[Event, list[Raw]]]:
    for event in t.updates(_SUGGESTIONS):
        for each in objects(event.update.get("suggestions")):
            yield event, objects(each.get("prompt"))


@suggestion.rule("must", at="type")
def content_gate(t: Transcript) -> Findings:
    """A suggestion holds only text, links, and blocks that the client named. Leave others out."""
    for event, blocks in _suggested(t) if t.handshake else ():
        for kind in strings(blocks, "type"):
            gate = _BLOCK_GATES.get(kind)
            unasked = gate and not t.client_offers(f"session.promptSuggestions.{gate}")
            yield event, bool(unasked) and f"The client did not ask for {show(kind)} blocks."


@suggestion.rule("must", at="suggestions")
def not_blank(t: Transcript) -> Findings:
    """A suggestion is a prompt that can be sent. To withdraw them all, send an empty list."""
    for event, blocks in _suggested(t):
        blank = all(b.get("type") == "text" and not string(b.get("text")).strip() for b in blocks)
        yield event, blank and "One has no content."


@suggestion.rule("must")
def replaced(t: Transcript) -> Findings:
    """Suggestions are replaced or withdrawn once a prompt is taken. They answer the last turn."""
    for turns in t.turns_of.values():
        for earlier, turn in pairwise(turns):
            old = [e for e in (*earlier.updates, *earlier.late) if e.kind == _SUGGESTIONS]
            # The update may trail the turn, so wait for the client to have gone on.
            over = turn.completed and not turn.overlaps and turn is not turns[-1]
            if old and old[-1].update.get("suggestions") and over and turn.follows_directly:
                new = any(e.kind == _SUGGESTIONS for e in (*turn.updates, *turn.late))
                yield turn.last, not new and "Those of the turn before still stand."


@suggestion.rule("should", page="session-setup", at="sessionUpdate")
def not_replayed(t: Transcript) -> Findings:
    """Suggestions are not replayed. A loaded session starts with none."""
    for replay in t.replays if t.updates(_SUGGESTIONS) else ():
        if replay.asked and replay.call.ok:
            again = (e for e in replay.updates if e.kind == _SUGGESTIONS)
            event = next((e for e in again if e.update.get("suggestions")), None)
            yield event or replay.call.last, event is not None and "They came before the result."


cursor.gate(
    "gate", "Cursors are announced", "session.cursors", lambda t: t.updates(_CURSOR), only=1
)
cursor.shape("shape", f"`{_CURSOR}` matches", _CURSOR)


def _anchor(event: Event) -> tuple[str, str, str]:
    anchor = obj(event.update.get("anchor"))
    kind = string(anchor.get("type"))
    return kind, string(anchor.get(_ANCHORS.get(kind, ""))), string(anchor.get("position"))


@cursor.rule("must", at="anchor")
def fixed_anchor(t: Transcript) -> Findings:
    """A cursor has its anchor from the first, and never moves. Use a new id for a new place."""
    loads = {replay.call.request for replay in t.replays if replay.asked}
    places: dict[str, dict[str, object]] = {}
    seen = set()
    for event in t.events if t.updates(_CURSOR) else ():
        if event in loads:  # ids of messages may change in a replay
            places.pop(event.session, None)
        elif event.kind == _CURSOR:
            name, known = string(event.update.get("cursorId")), places.setdefault(event.session, {})
            if event.update.get("anchor") is None:
                yield event, (event.session, name) not in seen and f"{show(name)} has no anchor."
            else:
                moved = known.setdefault(name, _anchor(event)) != _anchor(event)
                yield event, moved and f"{show(name)} has moved."
            seen.add((event.session, name))


@cursor.rule("must", at="messageId toolCallId compactionId")
def anchor_known(t: Transcript) -> Findings:
    """A cursor's anchor names something that was reported. Send that first, with its id."""
    reported = set()
    for event in t.named("session/update") if t.updates(_CURSOR) and t.handshake else ():
        kind = event.kind.removesuffix("_chunk").removesuffix("_update")
        if event.kind == _CURSOR:
            kind, name, _ = _anchor(event)
            setup = t.sessions.get(event.session)
            # A resumed or forked session has a past that this connection did not see.
            if kind in _ANCHORS and setup and setup.method in ("session/new", "session/load"):
                unknown = (event.session, kind, name) not in reported
                yield event, unknown and f"There is no {kind} {show(name)}."
        elif key := _ANCHORS.get(kind):
            reported.add((event.session, kind, event.message_id or string(event.update.get(key))))


def _cursors(replay: Replay) -> Iterator[Event]:
    return (e for e in replay.updates if e.kind == _CURSOR and all(_anchor(e)))


@cursor.rule("should", needs="load", page="session-setup", at="cursorId")
def id_kept(t: Transcript) -> Findings:
    """A place has the same cursor id in every replay. Store the id, or derive it from the place."""
    names: dict[tuple[str, ...], object] = {}
    for replay in t.replays:
        now = {(replay.session, *_anchor(event)): event for event in _cursors(replay)}
        for place, event in now.items():
            given = event.update.get("cursorId")
            if place in names:
                yield event, given != names[place] and f"It was {show(names[place])}."
            names[place] = given


def _skill_lists(t: Transcript) -> list[Event]:
    return [event for event, _, each in command_lists(t) if "skill" in strings(each, "type")]


skill.gate("gate", "Skills are listed", "session.commands.skill", _skill_lists, kind="skill")


@skill.rule("must", at="availableCommands")
def advertised(t: Transcript) -> Findings:
    """An agent that lists skills takes them in prompts. Advertise `session.prompt.skill`."""
    for event in _skill_lists(t) if t.handshake else ():
        yield event, not t.offers("skills") and "It is not advertised."


skill.refuses(
    "must",
    "unknown-refused",
    INVALID_PARAMS,
    "A prompt that names an unknown skill gets -32602. Look it up before inserting the message.",
    needs="skills",
)


@skill.rule("should", page="content", at="type")
def only_from_the_user(t: Transcript) -> Findings:
    """A skill block appears only in user messages. Name the skill in text instead."""
    for event in t.updates(*AGENT_KINDS, *THOUGHT_KINDS, "tool_call_update"):
        blocks = event.blocks if b'"skill"' in event.line else []
        kinds = [dig(block, "content.type") or block.get("type") for block in blocks]
        yield event, "skill" in kinds and f'{event.kind} has a "skill" block.'
