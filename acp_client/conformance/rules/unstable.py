"""Sessions that are archived, forked or set up with options. The schema marks these unstable."""

from ...errors import INVALID_PARAMS, NOT_FOUND
from ...protocol.raw import objects, show, string, strings
from ..traffic.transcript import Transcript
from .base import Area, Findings
from .settings import current_values

archive = Area("archive", page="session-list", needs="archive")
fork = Area("fork", page="schema", needs="fork")
options = Area("options", page="session-config-options", needs="options")

_ARCHIVING = ("session/archive", "session/unarchive")


@archive.rule("must", only=1, at="archive")
def needs_list(t: Transcript) -> Findings:
    """An agent that archives also lists. Advertise `list`: it is the only way back."""
    if t.handshake:
        yield t.handshake.last, not t.offers("list") and "It does not advertise list."


archive.accepts(
    "must",
    "succeeds",
    "A session can be archived, and brought back. Implement both, or drop the capability.",
    "session/archive",
)
archive.shape("result-shape", "Archiving results match", *(f"{m} result" for m in _ARCHIVING))
archive.accepts(
    "must", "repeatable", "Archiving or unarchiving twice succeeds. The client's aim is met."
)
archive.refuses(
    "must",
    "unknown-session",
    None,
    "Archiving or unarchiving an unknown session is an error. Look the session up first.",
)
archive.accepts(
    "must", "filters", "`session/list` takes each `archived` filter. Implement all three."
)
archive.refuses(
    "must",
    "unknown-filter",
    INVALID_PARAMS,
    "An unsupported `archived` filter gets -32602. Do not fall back on the default view.",
)
archive.observes(
    "must",
    "takes-effect",
    "An archived session leaves the default list for the archived one, until it is unarchived."
    " Store the flag, and filter by it.",
    at="sessions",
)


@archive.rule("must", at="sessionId")
def flag_listed(t: Transcript) -> Findings:
    """Each listed session says whether it is `archived`. Send the flag when it is false too."""
    for call in t.calls("session/list"):
        wanted = {"only": [True], "include": [True, False]}.get(
            string(call.params.get("archived")), [False]
        )
        for entry in objects(call.result.get("sessions")):
            given, name = entry.get("archived"), show(entry.get("sessionId"))
            yield call.last, given not in wanted and f"{name} has archived: {show(given)}."


fork.accepts(
    "must", "succeeds", "`session/fork` succeeds. Implement it, or drop it.", "session/fork"
)
fork.shape("result-shape", "The `session/fork` result matches", "session/fork result")
fork.accepts("must", "usable", "A fork takes prompts at once. Register it as a live session.")
fork.accepts(
    "should",
    "inactive-source",
    "A closed session that is still listed can be forked. Look among the stored sessions too.",
    v2="must",
    page="error",
)
fork.refuses(
    "should",
    "unknown-session",
    NOT_FOUND,
    "Forking an unknown session gets -32002. Do not make up an empty one.",
    v2="must",
    page="error",
)
# Forks are older than cursors, and an SDK of that time drops the field unseen.
fork.refuses(
    "should",
    "unknown-cursor",
    INVALID_PARAMS,
    "A fork at an unknown cursor gets -32602. Do not fork the whole session instead.",
    page="prompt-turn",
)

options.accepts(
    "must", "succeeds", "`session/options` succeeds. Implement it, or drop it.", "session/options"
)
options.shape("result-shape", "The `session/options` result matches", "session/options result")


@options.rule("must", at="sessionUpdate sessions")
def no_side_effects(t: Transcript) -> Findings:
    """`session/options` makes no session and sends no update. Work the answer out without one."""
    for call in t.probed("options.succeeds"):
        # The probe asks, and lists, before it has any session.
        until = next((c.request.index for c in t.calls("session/new")), len(t.events))
        for event in t.events[call.request.index : until]:
            listed = event.method == "session/list" and event.message.get("result")
            if event.kind:
                yield event, f"{event.kind} was sent."
            elif type(listed) is dict and strings(listed.get("sessions"), "sessionId"):
                yield event, "A session has appeared in an empty folder."
        yield call.last, None


options.refuses(
    "must",
    "unknown-session",
    None,
    "Asking for an unknown session's options is an error. Answer -32002, not the defaults.",
)
options.refuses(
    "must",
    "malformed-entry",
    INVALID_PARAMS,
    "An initial option that breaks the schema gets -32602. Validate the entries first.",
)
options.refuses(
    "must",
    "duplicate-entry",
    INVALID_PARAMS,
    "An option that is given twice at set-up gets -32602. Do not let the last one win.",
)
options.accepts(
    "must",
    "unusable-entry",
    "An initial option that cannot be applied does not fail the set-up. Skip it.",
)


@options.rule("note", at="configOptions")
def applied(t: Transcript) -> Findings:
    """A listed value that is given at set-up is in force. Apply it before answering."""
    for call in t.probed("options.applied"):
        now = current_values(call.result)
        for entry in objects(call.params.get("configOptions")) if call.ok else ():
            given = now.get(string(entry.get("configId")))
            yield call.last, given != entry.get("value") and f"The option is {show(given)}."


@options.rule("should", at="sessionUpdate")
def applied_quietly(t: Transcript) -> Findings:
    """Initial options cause no update of the settings. The result carries the values."""
    for call in t.probed("options.applied"):
        session = call.result.get("sessionId")
        until = next((c.request.index for c in t.sent if c.request.index > call.last.index), None)
        for event in t.events[call.request.index : until]:
            early = event.kind == "current_mode_update" and event.index < call.last.index
            if event.session == session and (early or event.kind == "config_option_update"):
                yield event, f"{event.kind} was sent."
        yield call.last, None


options.observes(
    "must",
    "result-is-true",
    "The set-up result shows the values that the session has. Build it after applying them.",
    at="configOptions",
)
