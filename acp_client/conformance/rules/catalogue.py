"""Listing, closing, deleting and naming sessions."""

from datetime import datetime

from ...errors import AUTH_REQUIRED, INVALID_PARAMS, NOT_FOUND
from ...protocol.raw import Raw, dig, is_inside, items, objects, show, string, strings
from ..traffic.events import HISTORY_KINDS, Event
from ..traffic.transcript import Transcript
from .base import ORDERED, Area, Findings, not_refused, relative, repeated
from .sessions import bad_time

listing = Area("list", page="session-list", needs="list")
close = Area("close", page="session-setup", needs="close")
delete = Area("delete", page="session-delete", needs="delete")
title = Area("title", page="schema", needs="title")


def listed(t: Transcript) -> list[tuple[Event, Raw]]:
    calls = t.calls("session/list")
    return [(call.last, entry) for call in calls for entry in objects(call.result.get("sessions"))]


def _listings(t: Transcript, purpose: str) -> list[Raw] | None:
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
listing.refuses(
    "should",
    "relative-filter",
    None,
    "A relative `cwd` filter is refused. It would depend on where the agent happened to start.",
    only=2,
)


@listing.rule("should", page="error")
def bad_cursor_code(t: Transcript) -> Findings:
    """The error for an invalid cursor is -32602. Catch the failure to decode it."""
    for call in t.probed("list.bad-cursor"):
        if call.code not in (None, AUTH_REQUIRED):
            yield call.last, call.code != INVALID_PARAMS and not_refused(call, INVALID_PARAMS)


@listing.rule("must", at="cwd additionalDirectories")
def absolute_paths(t: Transcript) -> Findings:
    """A listed session's folders are absolute. Store them as the client gave them."""
    for event, entry in listed(t):
        yield event, relative(entry.get("cwd"), *items(entry.get("additionalDirectories")))


@listing.rule("should", at="cwd")
def cwd_filter(t: Transcript) -> Findings:
    """The `cwd` filter is honoured. Leave out the sessions of other folders."""
    for call in t.calls("session/list"):
        if call.ok and (wanted := string(call.params.get("cwd"))):
            for cwd in strings(call.result.get("sessions"), "cwd"):
                # Only v2 says that a folder below the filter is another one.
                fits = is_inside(cwd, wanted) and (t.version == 1 or is_inside(wanted, cwd))
                yield call.last, not fits and f"{show(cwd)} is another folder."


@listing.rule("should", at="sessions")
def includes_sessions(t: Transcript) -> Findings:
    """A session that has had a turn is listed. Save it by the end of that turn."""
    if (entries := _listings(t, "list.succeeds")) is not None:
        last = t.probed("list.succeeds")[-1].last
        for turn in t.turns:
            if turn.completed and turn.last.index < last.index:
                missing = turn.session not in strings(entries, "sessionId")
                yield last, missing and f"{show(turn.session)} is missing."


@listing.rule("should", at="sessionId")
def no_duplicates(t: Transcript) -> Findings:
    """A session is listed once, across all pages. Merge live and stored sessions by id."""
    if entries := _listings(t, "list.succeeds"):
        yield t.probed("list.succeeds")[-1].last, repeated(strings(entries, "sessionId"))


@listing.rule("should", at="nextCursor")
def cursor_advances(t: Transcript) -> Findings:
    """Following `nextCursor` moves on. Leave it out on the last page."""
    for call in t.calls("session/list"):
        if call.ok and (cursor := call.params.get("cursor")) is not None:
            yield call.last, call.result.get("nextCursor") == cursor and "The cursor came back."


@listing.rule("should", at="updatedAt")
def timestamps(t: Transcript) -> Findings:
    """A listed `updatedAt` is an ISO 8601 time. Write it as 2026-01-31T12:00:00Z."""
    for event, entry in listed(t):
        if given := entry.get("updatedAt"):
            yield event, bad_time(given)


@listing.rule("should", only=2, page="schema", at="sessions")
def newest_first(t: Transcript) -> Findings:
    """The most recently active session comes first. Sort by `updatedAt`, descending."""
    for call in t.calls("session/list"):
        given = strings(call.result.get("sessions"), "updatedAt")
        if len(given) > 1 and not any(map(bad_time, given)):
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
    "Closing a closed or unknown session succeeds. The client's aim is met: return `{}`.",
)
close.refuses(
    "should",
    "frees-session",
    None,
    "A closed session takes no prompt. Answer -32002 until it is loaded or resumed.",
)


@close.rule("should", v2="must", on=ORDERED, at="sessionUpdate method")
def silent_afterwards(t: Transcript) -> Findings:
    """A closed session sends no more output. Stop its work before answering."""
    closed: dict[str, Event] = {}
    for event in t.events:
        if event.method == "session/close" and event.inbound and "result" in event.message:
            closed[event.session] = event
            yield event, None
        elif not event.inbound and event.form == "request":
            closed.pop(event.session, None)
        elif event.session in closed and event.inbound and event.form != "response":
            banned = event.kind in HISTORY_KINDS or (t.version == 2 and event.method[:1] != "_")
            yield event, banned and f"{event.kind or event.method} follows the close."


delete.accepts(
    "must", "succeeds", "`session/delete` succeeds. Implement it, or drop it.", "session/delete"
)
delete.shape("result-shape", "The `session/delete` result matches", "session/delete result")
delete.accepts(
    "should",
    "repeatable",
    "Deleting a deleted or unknown session succeeds. The client's aim is met: return `{}`.",
)
delete.refuses(
    "must",
    "cannot-be-resumed",
    NOT_FOUND,
    "Resuming a deleted session gets -32002. Remove it from memory and from storage.",
    only=2,
)


@delete.rule("should", at="sessionId")
def unlisted(t: Transcript) -> Findings:
    """A deleted session is no longer listed. Remove it from memory and from storage."""
    gone: set[str] = set()
    for call in t.calls("session/delete", "session/list"):
        if call.method == "session/delete" and (call.ok or call.code == NOT_FOUND):
            gone.add(call.request.session)
        elif call.ok and gone and call.method == "session/list":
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


@title.rule("should", at="title")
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


@title.rule("should", at="title")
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
