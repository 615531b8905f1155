"""Creating sessions."""

from datetime import datetime

from ...protocol.raw import show, string
from ..traffic.events import Event
from ..traffic.transcript import Transcript
from .base import ORDERED, Area, Fault, Findings

session = Area("session", page="session-setup")

session.accepts(
    "must",
    "new",
    "`session/new` succeeds. If it needs a sign-in, answer -32000.",
    "session/new",
    needs="sessions",
)
session.shape("result-shape", "The `session/new` result matches", "session/new result")
session.accepts(
    "must",
    "second",
    "One connection can have several sessions. Keep state for each session id.",
    page="architecture",
)


@session.rule("must", at="sessionId")
def id_unique(t: Transcript) -> Findings:
    """Each new session has a new id. Generate a random one."""
    for call in t.calls("session/new", "session/fork"):
        if given := string(call.result.get("sessionId")):
            yield call.last, t.sessions[given] is not call and f"{show(given)} is in use."


def _of_known_session(t: Transcript, events: list[Event]) -> Findings:
    # Updates may precede the result that names their session, so a cut can hide that result.
    if all(call.response for call in t.calls("session/new", "session/fork")):
        known = {*t.sessions, *t.children, *t.turns_of}
        for event in events:
            if event.session:
                unknown = event.session not in known
                yield event, unknown and f"There is no session {show(event.session)}."


@session.rule("must", at="sessionId")
def updates_name_a_session(t: Transcript) -> Findings:
    """An update names a session that exists. Use the id that the client was given."""
    return _of_known_session(t, t.named("session/update"))


@session.rule("must", at="sessionId")
def requests_name_a_session(t: Transcript) -> Findings:
    """A request names a session that exists. Use the id that the client was given."""
    return _of_known_session(t, [request.request for request in t.asked])


@session.rule("must", page="architecture", at="stopReason")
def concurrent_turns(t: Transcript) -> Findings:
    """Turns sent to two sessions at once both end. Run them side by side, or queue one."""
    for turn in t.turns:
        if turn.call.purpose == "session.concurrent-turns" and turn.is_settled:
            cancelled = turn.stop_reason == "cancelled" and "One was cancelled."
            yield turn.last, cancelled if turn.end else turn.hung


@session.rule("should", only=2, on=ORDERED, at="sessionUpdate method")
def quiet_before_result(t: Transcript) -> Findings:
    """A new session asks nothing and lists no settings before its result. Put options and
    commands in the result: the client does not know the session yet."""
    early = t.updates("config_option_update", "available_commands_update")
    for event in early + [request.request for request in t.asked]:
        if (setup := t.sessions.get(event.session)) and setup.method == "session/new":
            is_early = event.index < setup.last.index
            yield event, is_early and f"{event.kind or event.method} came first."


session.observes(
    "must",
    "cwd-honoured",
    "A relative path is resolved against the session's `cwd`. Do not use the folder where the"
    " process started.",
    at="path",
)
session.accepts(
    "must",
    "additional-directories",
    "Advertised `additionalDirectories` are accepted. Implement them, or drop the capability.",
    needs="directories",
)
session.refuses(
    "should",
    "relative-directory",
    None,
    "A relative additional directory is refused. Check each as you do `cwd`.",
    needs="directories",
)
session.accepts(
    "must",
    "system-prompt",
    "A text system prompt in `append` mode is accepted. The capability promises that much.",
    needs="system prompt",
    page="schema",
)
session.accepts(
    "must",
    "system-prompt-override",
    "An advertised `override` mode is accepted. Implement it, or drop the capability.",
    needs="system prompt override",
    page="schema",
)
session.refuses(
    "must",
    "system-prompt-mode",
    None,
    "A system prompt in an unsupported mode fails the request. Never treat it as `append`.",
    needs="system prompt",
    page="schema",
)
session.refuses(
    "must",
    "system-prompt-block",
    None,
    "A system prompt with an unsupported block fails the request. Never apply only part of it.",
    needs="system prompt",
    page="schema",
)
session.shape("info-shape", "`session_info_update` matches", "session_info_update")


def bad_time(value: object) -> Fault:
    try:
        if isinstance(value, str):
            datetime.fromisoformat(value)
    except ValueError:
        return f"{show(value)} is not an ISO 8601 time."
    return None


@session.rule("should", page="session-list", at="updatedAt")
def info_timestamp(t: Transcript) -> Findings:
    """An update's `updatedAt` is an ISO 8601 time. Write it as 2026-01-31T12:00:00Z."""
    for event in t.updates("session_info_update"):
        if given := event.update.get("updatedAt"):
            yield event, bad_time(given)
