"""Child sessions: how they are announced, related and stopped."""

from collections import Counter
from itertools import pairwise, takewhile

from ...errors import INVALID_PARAMS
from ...protocol.raw import Raw, dig, items, objects, show, string
from ..traffic.events import AGENT_KINDS, THOUGHT_KINDS, USER_KINDS, Event
from ..traffic.transcript import Transcript
from .base import ORDERED, Area, Fault, Findings, relative
from .catalogue import listed
from .settings import values_of
from .tools import contents

subagent = Area("subagent", page="subagents")

_UPDATE = "subagent_update"
_MESSAGES = ("session_message", "session_message_chunk")


def _child(event: Event) -> str:
    return string(event.update.get("sessionId"))


def child_states(t: Transcript, child: str) -> list[tuple[Event, object]]:
    """The live states of a child, as its parent mirrors them or as it reports them itself."""
    return [
        (event, event.update.get("state") if event.kind == _UPDATE else event.update)
        for event in t.live(_UPDATE, "state_update")
        if (_child(event) if event.kind == _UPDATE else event.session) == child
        and event.update.get("state")
    ]


def _unknown_at(t: Transcript, event: Event, session: str) -> Fault:
    announced = t.children.get(session)
    known = session in t.sessions or (announced and announced.index < event.index)
    return not known and f"{show(session)} has not been announced."


subagent.shape("update-shape", "`subagent_update` matches", _UPDATE)
subagent.shape("message-shape", "Messages between sessions match", *_MESSAGES)
subagent.gate(
    "gate", "Subagents are reported", "subagents", lambda t: t.updates(_UPDATE, *_MESSAGES), only=1
)
subagent.gate(
    "content-gate",
    "A tool call refers to a session",
    "subagents",
    lambda t: [event for event, _ in contents(t, "session")],
    only=1,
    kind="session",
)


@subagent.rule("must", page="schema", on=ORDERED, at="sessionId")
def announced_first(t: Transcript) -> Findings:
    """A child is announced before its own traffic. Send `subagent_update` on its parent first."""
    for event in t.received if t.children else ():
        if event.session in t.children and event.form != "response" and not event.replayed:
            yield event, _unknown_at(t, event, event.session)


@subagent.rule("must", page="schema", on=ORDERED, at="senderSessionId recipientSessionId")
def messages_name_known_sessions(t: Transcript) -> Findings:
    """A message names a child only after its announcement. Send `subagent_update` first."""
    for event in t.live("session_message"):
        for key in ("senderSessionId", "recipientSessionId"):
            if (named := string(event.update.get(key))) in t.children:
                yield event, _unknown_at(t, event, named)


@subagent.rule("should", v2="must", page="schema", at="sessionId")
def content_names_known_session(t: Transcript) -> Findings:
    """A tool call refers only to a known session. Announce the child first."""
    for event, item in contents(t, "session"):
        if not event.replayed:
            yield event, _unknown_at(t, event, string(item.get("sessionId")))


@subagent.rule("should", at="sessionId")
def id_is_fresh(t: Transcript) -> Findings:
    """A child's id is not that of an ordinary session, or its parent's. Generate a new one."""
    for event in t.updates(_UPDATE):
        setup = t.sessions.get(_child(event))
        taken = _child(event) == event.session or (setup and setup.method == "session/new")
        yield event, bool(taken) and f"{show(_child(event))} is taken."


@subagent.rule("should", at="sessionId")
def one_parent(t: Transcript) -> Findings:
    """A child has one parent. Send all its `subagent_update`s on that session."""
    for event in t.updates(_UPDATE):
        if first := t.children.get(_child(event)):
            moved = first.session != event.session
            yield event, moved and f"Its parent was {show(first.session)}."


@subagent.rule("must", page="overview", at="cwd additionalDirectories")
def absolute_paths(t: Transcript) -> Findings:
    """A child's folders are absolute. Resolve them against the parent's `cwd`."""
    for event in t.updates(_UPDATE):
        paths = [event.update.get("cwd"), *items(event.update.get("additionalDirectories"))]
        if any(paths):
            yield event, relative(*paths)


@subagent.rule("should", needs="list", at="sessionId")
def unlisted(t: Transcript) -> Findings:
    """Children are not in `session/list`. They are reached through their parent."""
    for event, entry in listed(t) if t.children else ():
        name = string(entry.get("sessionId"))
        yield event, name in t.children and f"{show(name)} is listed."


@subagent.rule("note", at="state")
def stop_reported(t: Transcript) -> Findings:
    """A child that has stopped is reported as stopped. Send `idle`, or `unknown` if you lose it."""
    if all(turn.end for turn in t.turns):
        for child in list(t.children)[:100]:
            for event, state in child_states(t, child)[-1:]:
                yield event, dig(state, "state") == "running" and "It is still shown as running."


subagent.refuses(
    "should",
    "takes-no-prompt",
    INVALID_PARAMS,
    "A prompt sent to a child gets -32602. Only its parent directs it.",
)
subagent.refuses(
    "must",
    "cannot-be-removed",
    None,
    "Closing or deleting a child is an error. It ends with its parent.",
)
subagent.observes(
    "should",
    "cancel-stops-child",
    "Cancelling a child that allows it makes the child idle. Stop it, and report `cancelled`.",
)


@subagent.rule("should", at="stopReason")
def cancel_spares_parent(t: Transcript) -> Findings:
    """Cancelling a child leaves its parent running. Give the child its own abort handle."""
    if any(event.session in t.children for event in t.named("session/cancel", inbound=False)):
        for turn in t.turns:
            if turn.call.purpose == "subagent.cancel" and turn.completed and not turn.cancel:
                yield turn.last, turn.stop_reason == "cancelled" and "The parent was cancelled."


@subagent.rule("should", needs="load")
def announced_again_on_load(t: Transcript) -> Findings:
    """A load announces the session's children again. The client forgets them when it loads."""
    for replay in t.replays[:100]:
        if replay.asked and replay.call.ok:
            again = {_child(e) for e in (*replay.updates, *replay.late) if e.kind == _UPDATE}
            for child, first in t.children.items():
                if first.session == replay.session and first.index < replay.call.request.index:
                    yield replay.call.last, child not in again and f"{show(child)} is missing."


def _messages(t: Transcript) -> dict[tuple[str, str], tuple[Event, Raw]]:
    """Each view of a message between sessions, with all its patches applied."""
    views: dict[tuple[str, str], tuple[Event, Raw]] = {}
    for event in t.updates("session_message"):
        key = event.session, event.message_id
        views[key] = event, views.get(key, (event, {}))[1] | event.update
    return views


@subagent.rule("should", at="recipientSessionId")
def message_ends(t: Transcript) -> Findings:
    """A message goes between two sessions, and is reported on one of them. Check the three ids."""
    for event, view in _messages(t).values():
        sender, recipient = view.get("senderSessionId"), view.get("recipientSessionId")
        if sender and recipient:
            yield event, sender == recipient and f"{show(sender)} is both ends."
            yield event, event.session not in (sender, recipient) and "Its session is neither end."


@subagent.rule("should", at="recipientMessageId")
def message_links_agree(t: Transcript) -> Findings:
    """The two views of a message name each other. Give each the id that the other has."""
    views = _messages(t)
    for event, view in views.values():
        other = string(view.get("recipientSessionId")), string(view.get("recipientMessageId"))
        if other in views and (back := views[other][1].get("senderMessageId")):
            is_sent = event.session == view.get("senderSessionId")
            yield event, is_sent and back != event.message_id and f"The other names {show(back)}."


@subagent.rule("should", at="sessionUpdate")
def task_is_not_the_users(t: Transcript) -> Findings:
    """A child's task is not shown as the user's message. Report it as a `session_message`."""
    begun = set()
    for event in t.live(*USER_KINDS, *AGENT_KINDS, *THOUGHT_KINDS) if t.children else ():
        if event.session in t.children and event.session not in begun:
            begun.add(event.session)
            yield event, event.kind in USER_KINDS and f"The child begins with {event.kind}."


@subagent.rule("should", at="options")
def options_are_fixed(t: Transcript) -> Findings:
    """A child's select lists only its current value. The client cannot change it."""
    for event in t.updates("config_option_update"):
        for option in objects(event.update.get("configOptions")) * (event.session in t.children):
            yield event, len(values_of(option)) > 1 and f"{show(option.get('name'))} has choices."


@subagent.rule("should", only=2, at="state")
def state_mirrored(t: Transcript) -> Findings:
    """A child's state is also reported on its parent. Send it in `subagent_update` too."""
    for child in list(t.children)[:100] if all(turn.end for turn in t.turns) else ():
        states = [(event, dig(state, "state")) for event, state in child_states(t, child)]
        mirrored = {string(name) for event, name in states if event.kind == _UPDATE}
        for event, name in states:
            if event.kind != _UPDATE:
                yield event, string(name) not in mirrored and f"{show(name)} was not mirrored."


@subagent.rule("should", only=2, on=ORDERED, at="state")
def mirror_keeps_up(t: Transcript) -> Findings:
    """Both copies of a child's state precede its next one. A late copy would undo the newer."""
    for child in list(t.children)[:100]:
        changes: dict[str, list[tuple[object, Event]]] = {_UPDATE: [], "state_update": []}
        for event, state in child_states(t, child):
            path, name = changes[event.kind], dig(state, "state")
            if not path or path[-1][0] != name:
                path.append((name, event))
        pairs = takewhile(
            lambda pair: pair[0][0] == pair[1][0], zip(*changes.values(), strict=False)
        )
        copies = [sorted((a, b), key=lambda event: event.index) for (_, a), (_, b) in pairs]
        for (_, late), (newer, _) in pairwise(copies):
            yield late, late.index > newer.index and "A newer state came before this copy."


@subagent.rule("should", only=2, on=ORDERED, page="session-setup")
def replay_marker(t: Transcript) -> Findings:
    """A replayed child gets one `replay_complete` of its own. Send it even without history."""
    for replay in t.replays[:100]:
        if replay.asked and replay.call.ok:
            during = t.events[replay.call.request.index : replay.call.last.index]
            markers = Counter(event.session for event in during if event.kind == "replay_complete")
            for child in dict.fromkeys(_child(event) for event in during if event.kind == _UPDATE):
                yield (
                    replay.call.last,
                    markers[child] != 1 and f"{show(child)} got {markers[child]}.",
                )
