"""Error objects, and the right code for each refusal."""

from ...errors import AUTH_REQUIRED, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FOUND
from ...protocol.raw import Raw, dig, obj, show, string
from ..traffic.events import Event
from ..traffic.fields import Flaw
from ..traffic.transcript import Transcript
from .base import Area, Findings, not_refused
from .rpc import responses

error = Area("error", page="error")

_DEFINED_CODES = {-32700, -32600, -32601, -32602, -32603, -32800}
_DEFINED_CODES |= {-32000, -32002, -32003, -32004, -32022}
_ABOUT_NO_SESSION = (".unknown-session", "close.frees-session", "delete.cannot-be-resumed")
_CODES = {
    **dict.fromkeys(("error.relative-cwd", "session.relative-directory"), INVALID_PARAMS),
    **dict.fromkeys(("list.relative-filter", "auth.unknown-method"), INVALID_PARAMS),
    **dict.fromkeys(("stop.tool-finished", "stop.terminal-finished"), INVALID_PARAMS),
    **dict.fromkeys(("archive.unknown-session", "options.unknown-session"), NOT_FOUND),
    "close.frees-session": NOT_FOUND,
    "subagent.cannot-be-removed": INVALID_PARAMS,
    "initialize.late-repeat": INVALID_REQUEST,
}
"""For rules that any error satisfies, the code that the specification names."""


def _errors(t: Transcript) -> list[tuple[Event, Raw]]:
    found = ((event, event.message.get("error")) for event in responses(t))
    return [(event, obj(body)) for event, body in found if body is not None]


@error.rule("must", page="schema", at="code")
def integer_code(t: Transcript) -> Findings:
    """An error is an object with an integer `code`. Map exceptions and system codes to one."""
    for event, body in _errors(t):
        yield event, type(body.get("code")) is not int and f"code is {show(body.get('code'))}."


@error.rule("must", page="schema", at="message")
def has_message(t: Transcript) -> Findings:
    """An error has a string `message`. Put structured detail in `data`."""
    for event, body in _errors(t):
        given = body.get("message")
        yield event, type(given) is not str and f"message is {show(given)}."


@error.rule("should", page="schema", at="message")
def short_message(t: Transcript) -> Findings:
    """An error's message is one short sentence. Put stack traces and dumps in `data`."""
    for event, body in _errors(t):
        text = string(body.get("message")).strip()
        if not text and type(body.get("message")) is str:
            advice = "Say in a few words what went wrong."
            yield event, Flaw("It is empty.", "error", "message", advice=advice)
        long = len(text) > 300 or "\n" in text
        yield event, long and f"It has {len(text)} characters on {len(text.splitlines())} line(s)."


@error.rule("should", page="extensibility")
def no_extra_members(t: Transcript) -> Findings:
    """An error has only `code`, `message` and `data`. Put the rest, `_meta` too, in `data`."""
    for event, body in _errors(t):
        extra = min(body.keys() - {"code", "message", "data"}, default=None)
        yield event, extra is not None and Flaw(f"It has {show(extra)}.", "error", extra)


@error.rule("should", at="code")
def reserved_codes(t: Transcript) -> Findings:
    """Private codes avoid the reserved ranges. Stay outside -32899 to -32000."""
    for event, body in _errors(t):
        if type(code := body.get("code")) is int:
            reserved = -32768 <= code <= -32000 or -32899 <= code <= -32800
            yield event, reserved and code not in _DEFINED_CODES and f"{code} is reserved."


error.refuses(
    "should",
    "unknown-method",
    METHOD_NOT_FOUND,
    "An unknown method gets -32601. Clients rely on that code to detect features.",
)
error.refuses(
    "should",
    "unadvertised-method",
    METHOD_NOT_FOUND,
    "A method that was not advertised gets -32601. Advertise it, or refuse it.",
)
error.refuses(
    "should",
    "missing-param",
    INVALID_PARAMS,
    "A missing parameter gets -32602. Validate params before using them.",
)
error.refuses(
    "should",
    "mistyped-param",
    INVALID_PARAMS,
    "A parameter of the wrong type gets -32602. Validate params against the schema.",
)
error.refuses(
    "should",
    "relative-cwd",
    None,
    "A relative `cwd` is refused. It would depend on where the agent happened to start.",
    page="session-setup",
)
error.refuses(
    "should",
    "unknown-session",
    NOT_FOUND,
    "A request for an unknown session gets -32002. Clients then know to load or start one.",
)
error.refuses(
    "should",
    "before-initialize",
    INVALID_REQUEST,
    "A request before `initialize` gets -32600. Nothing is known about the client until then.",
)


@error.rule("should")
def names_missing_session(t: Transcript) -> Findings:
    """An unknown session's -32002 has `data.sessionId`. Add it: the code also means a file."""
    for call in t.sent:
        if call.purpose.endswith(_ABOUT_NO_SESSION) and call.code == NOT_FOUND:
            given = dig(call.answer, "error.data.sessionId")
            yield (
                call.last,
                given != call.request.session
                and Flaw(f"data.sessionId is {show(given)}.", "error", "data", "sessionId"),
            )


@error.rule("should")
def refusal_code(t: Transcript) -> Findings:
    """A refusal has the code that the specification names. Clients act on the code alone."""
    for call in t.sent:
        if call.purpose in _CODES and call.code not in (None, AUTH_REQUIRED):
            wanted = _CODES[call.purpose]
            yield call.last, call.code != wanted and not_refused(call, wanted)
