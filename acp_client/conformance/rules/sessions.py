"""Creating, naming, listing, closing and deleting sessions, and their MCP servers."""

from datetime import datetime

from ...errors import AUTH_REQUIRED, INVALID_PARAMS, NOT_FOUND
from ..traffic.events import HISTORY_KINDS, Event
from ..traffic.raw import Json, dig, is_inside, items, objects, show, string, strings
from ..traffic.transcript import Transcript
from .base import LINES, ORDERED, Area, Fault, Findings, relative, repeated

session = Area("session", page="session-setup")
mcp = Area("mcp", page="session-setup", needs="stdio MCP", on=LINES)
listing = Area("list", page="session-list", needs="list")
close = Area("close", page="session-setup", needs="close")
delete = Area("delete", page="session-delete", needs="delete")
title = Area("title", page="schema", needs="title")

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


@session.rule("must")
def id_unique(t: Transcript) -> Findings:
    """Each new session has a new id. Generate a random one."""
    for call in t.calls("session/new"):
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


@session.rule("must")
def updates_name_a_session(t: Transcript) -> Findings:
    """An update names a session that exists. Use the id that the client was given."""
    return _of_known_session(t, t.named("session/update"))


@session.rule("must")
def requests_name_a_session(t: Transcript) -> Findings:
    """A request names a session that exists. Use the id that the client was given."""
    return _of_known_session(t, [request.request for request in t.asked])


@session.rule("must", page="architecture")
def concurrent_turns(t: Transcript) -> Findings:
    """Turns sent to two sessions at once both end. Run them side by side, or queue one."""
    for turn in t.turns:
        if turn.call.purpose == "session.concurrent-turns" and turn.is_settled:
            lost = turn.end is None or turn.stop_reason == "cancelled"
            yield turn.last, lost and f"One was lost: {turn.call.given_up or 'it was cancelled'}."


session.observes(
    "must",
    "cwd-honoured",
    "A relative path is resolved against the session's `cwd`. Do not use the folder where the"
    " process started.",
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


def _bad_time(value: object) -> Fault:
    try:
        if isinstance(value, str):
            datetime.fromisoformat(value)
    except ValueError:
        return f"{show(value)} is not an ISO 8601 time."
    return None


@session.rule("should", page="session-list")
def info_timestamp(t: Transcript) -> Findings:
    """An update's `updatedAt` is an ISO 8601 time. Write it as 2026-01-31T12:00:00Z."""
    for event in t.updates("session_info_update"):
        if given := event.update.get("updatedAt"):
            yield event, _bad_time(given)


mcp.accepts(
    "must", "stdio-accepted", "A stdio MCP server is accepted. Every v1 agent has to support them."
)
mcp.observes(
    "should",
    "stdio-connected",
    "A stdio MCP server is started and initialized. Connect by the end of the first turn.",
)
mcp.observes(
    "should",
    "literal-args",
    "An MCP server gets its `args` as they are. Start it without a shell.",
)
mcp.observes(
    "should", "environment", "An MCP server gets its `env`. Lay the variables over your own."
)
mcp.accepts(
    "must",
    "http-accepted",
    "An advertised HTTP MCP server is accepted. Implement it, or drop the capability.",
    needs="HTTP MCP",
)
mcp.observes(
    "should",
    "http-connected",
    "An HTTP MCP server is contacted. Connect by the end of the first turn.",
    needs="HTTP MCP",
)
mcp.observes(
    "should",
    "http-headers",
    "An HTTP MCP server gets its `headers`. Send them with every request.",
    needs="HTTP MCP",
)
mcp.refuses(
    "must",
    "unknown-transport",
    INVALID_PARAMS,
    "An MCP server of an unsupported type gets -32602. Do not skip it silently.",
    only=2,
    page="schema",
    needs="sessions",
)
mcp.observes(
    "should",
    "secrets-off-the-wire",
    "MCP environment and header values never come back in a message. Redact server settings.",
)
mcp.observes(
    "should",
    "secrets-out-of-logs",
    "MCP environment and header values never reach stderr. Redact requests before logging them.",
    on=("stdio", "recording"),
)


def listed(t: Transcript) -> list[tuple[Event, Json]]:
    calls = t.calls("session/list")
    return [(call.last, entry) for call in calls for entry in objects(call.result.get("sessions"))]


def _listings(t: Transcript, purpose: str) -> list[Json] | None:
    """Join the pages of a probe's listing, if it got to the last one."""
    pages = t.probed(purpose)
    if pages and pages[-1].ok and pages[-1].result.get("nextCursor") is None:
        return [entry for page in pages for entry in objects(page.result.get("sessions"))]
    return None


listing.accepts(
    "must", "succeeds", "`session/list` succeeds. Implement it, or drop it.", "session/list"
)
listing.shape("result-shape", "The `session/list` result matches", "session/list result")
listing.accepts(
    "must", "empty", "A filter that matches nothing succeeds. Return an empty `sessions` array."
)
listing.refuses(
    "should",
    "bad-cursor",
    None,
    "An invalid cursor is an error. Answer -32602, rather than starting again from the top.",
)


@listing.rule("should", page="error")
def bad_cursor_code(t: Transcript) -> Findings:
    """The error for an invalid cursor is -32602. Catch the failure to decode it."""
    for call in t.probed("list.bad-cursor"):
        if call.code not in (None, AUTH_REQUIRED):
            yield call.last, call.code != INVALID_PARAMS and call.outcome


@listing.rule("must")
def absolute_paths(t: Transcript) -> Findings:
    """A listed session's folders are absolute. Store them as the client gave them."""
    for event, entry in listed(t):
        yield event, relative(entry.get("cwd"), *items(entry.get("additionalDirectories")))


@listing.rule("should")
def cwd_filter(t: Transcript) -> Findings:
    """The `cwd` filter is honoured. Leave out the sessions of other folders."""
    for call in t.calls("session/list"):
        if call.ok and (wanted := string(call.params.get("cwd"))):
            others = [
                c for c in strings(call.result.get("sessions"), "cwd") if not is_inside(c, wanted)
            ]
            yield call.last, bool(others) and f"{len(others)} session(s) are from other folders."


@listing.rule("should")
def includes_sessions(t: Transcript) -> Findings:
    """A session that has had a turn is listed. Save it by the end of that turn."""
    if (entries := _listings(t, "list.succeeds")) is not None:
        last = t.probed("list.succeeds")[-1].last
        for turn in t.turns:
            if turn.completed and turn.last.index < last.index:
                missing = turn.session not in strings(entries, "sessionId")
                yield last, missing and f"{show(turn.session)} is missing."


@listing.rule("should")
def no_duplicates(t: Transcript) -> Findings:
    """A session is listed once, across all pages. Merge live and stored sessions by id."""
    if entries := _listings(t, "list.succeeds"):
        yield t.probed("list.succeeds")[-1].last, repeated(strings(entries, "sessionId"))


@listing.rule("should")
def cursor_advances(t: Transcript) -> Findings:
    """Following `nextCursor` moves on. Leave it out on the last page."""
    for call in t.calls("session/list"):
        if call.ok and (cursor := call.params.get("cursor")) is not None:
            yield call.last, call.result.get("nextCursor") == cursor and "The cursor came back."


@listing.rule("should")
def timestamps(t: Transcript) -> Findings:
    """A listed `updatedAt` is an ISO 8601 time. Write it as 2026-01-31T12:00:00Z."""
    for event, entry in listed(t):
        if given := entry.get("updatedAt"):
            yield event, _bad_time(given)


@listing.rule("should", only=2, page="schema")
def newest_first(t: Transcript) -> Findings:
    """The most recently active session comes first. Sort by `updatedAt`, descending."""
    for call in t.calls("session/list"):
        given = strings(call.result.get("sessions"), "updatedAt")
        if len(given) > 1 and not any(map(_bad_time, given)):
            times = [datetime.fromisoformat(text) for text in given]
            if len({time.tzinfo is None for time in times}) == 1:
                yield call.last, times != sorted(times, reverse=True) and "An older one is first."


close.accepts(
    "must", "succeeds", "`session/close` succeeds. Implement it, or drop it.", "session/close"
)
close.shape("result-shape", "The `session/close` result matches", "session/close result")
close.accepts(
    "should",
    "repeatable",
    "Closing a closed session succeeds. The client's aim is met, so return an empty result.",
)
close.refuses(
    "should",
    "frees-session",
    None,
    "A closed session takes no prompt. Answer -32002 until it is loaded or resumed.",
)


@close.rule("should", v2="must", on=ORDERED)
def silent_afterwards(t: Transcript) -> Findings:
    """A closed session sends no more output. Stop its work before answering."""
    closed: dict[str, Event] = {}
    for event in t.events:
        if event.method == "session/close" and event.inbound and "result" in event.message:
            closed[event.session] = event
            yield event, None
        elif not event.inbound and event.form == "request":
            closed.pop(event.session, None)
        elif event.kind in HISTORY_KINDS and event.session in closed:
            yield event, f"{event.kind} follows the close."


delete.accepts(
    "must", "succeeds", "`session/delete` succeeds. Implement it, or drop it.", "session/delete"
)
delete.shape("result-shape", "The `session/delete` result matches", "session/delete result")
delete.accepts(
    "should",
    "repeatable",
    "Deleting a deleted session succeeds. The client's aim is met, so return an empty result.",
)


@delete.rule("should")
def unlisted(t: Transcript) -> Findings:
    """A deleted session is no longer listed. Remove it from memory and from storage."""
    gone: set[str] = set()
    for call in t.calls("session/delete", "session/list"):
        if call.ok and call.method == "session/delete":
            gone.add(call.request.session)
        elif call.ok and gone:
            left = gone.intersection(strings(call.result.get("sessions"), "sessionId"))
            yield call.last, bool(left) and f"{show(min(left))} is still listed."


title.accepts(
    "must",
    "succeeds",
    "`session/set_title` succeeds. Implement it, or drop it.",
    "session/set_title",
)
title.shape("result-shape", "The `session/set_title` result matches", "session/set_title result")
title.refuses(
    "should",
    "unknown-session",
    NOT_FOUND,
    "Naming an unknown session gets -32002. Look the session up before storing anything.",
)
title.refuses(
    "should",
    "empty",
    INVALID_PARAMS,
    "An empty title gets -32602. Check it after trimming it, and keep the old one.",
)
title.accepts(
    "should",
    "inactive-session",
    "A closed session that is still listed can be named. Look among the stored sessions too.",
)


@title.rule("should")
def stored(t: Transcript) -> Findings:
    """The title that was returned is the one listed. Store it before answering."""
    titles: dict[str, object] = {}
    for call in t.calls("session/set_title", "session/list"):
        if call.ok and call.method == "session/set_title":
            titles[call.request.session] = call.result.get("title")
        for entry in objects(call.result.get("sessions")):
            if wanted := titles.get(string(entry.get("sessionId"))):
                given = entry.get("title")
                yield call.last, given != wanted and f"{show(wanted)} is listed as {show(given)}."


@title.rule("should")
def not_overwritten(t: Transcript) -> Findings:
    """A generated title does not replace the user's. Remember that the user chose it."""
    titles: dict[str, object] = {}
    for event in t.events:
        if event.method == "session/set_title":
            titles.pop(event.session, None)
            if chosen := event.inbound and dig(event.message, "result.title"):
                titles[event.session] = chosen
        elif event.kind == "session_info_update" and event.session in titles:
            given = event.update.get("title", titles[event.session])
            changed = given != titles[event.session] and not event.replayed
            yield event, changed and f"The title became {show(given)}."
        elif event.method == "session/prompt" and event.inbound and event.session in titles:
            yield event, None
