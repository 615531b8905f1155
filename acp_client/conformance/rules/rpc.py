"""JSON-RPC itself, error codes and extensions."""

import re

from ...errors import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FOUND
from ...protocol import wire
from ..traffic.events import Event
from ..traffic.raw import Json, dig, obj, show, string
from ..traffic.schemas import update_kinds
from ..traffic.transcript import Transcript, id_key
from .base import Area, Findings, problem_in, validated

rpc = Area("rpc", page="overview")
error = Area("error", page="error")
extension = Area("extension", page="extensibility")

_MEMBERS = {"jsonrpc", "id", "method", "params", "result", "error"}
_DEFINED_CODES = {-32700, -32600, -32601, -32602, -32603, -32800}
_DEFINED_CODES |= {-32000, -32002, -32003, -32004, -32022}
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")


def _responses(t: Transcript) -> list[Event]:
    return [call.response for call in t.sent if call.response] + t.strays


def _errors(t: Transcript) -> list[tuple[Event, Json]]:
    found = ((event, event.message.get("error")) for event in _responses(t))
    return [(event, obj(body)) for event, body in found if body is not None]


def _is_removed(t: Transcript, method: str) -> bool:
    return t.version == 2 and not wire.side(2, method, True) and wire.side(1, method) == "client"


@rpc.rule("must")
def version_member(t: Transcript) -> Findings:
    """Every message has `"jsonrpc": "2.0"`. Add it to responses and notifications too."""
    for event in t.received:
        given = "2.0" if event.is_plain else event.message.get("jsonrpc")
        yield event, given != "2.0" and f"jsonrpc is {show(given)}."


@rpc.rule("should")
def no_extra_members(t: Transcript) -> Findings:
    """A message has only the members that JSON-RPC defines. Put your own in `params._meta`."""
    for event in t.received:
        extra = () if event.is_plain else event.message.keys() - _MEMBERS
        yield event, bool(extra) and f"{show(min(extra))} is not a JSON-RPC member."


@rpc.rule("must")
def answered(t: Transcript) -> Findings:
    """Every request gets a response. Answer on every path, exceptions included; if the agent
    was only slow, raise `timeout_ms`."""
    for call in t.sent:
        if call.owed and call.is_settled:
            yield call.last, call.response is None and call.outcome


@rpc.rule("must")
def answered_once(t: Transcript) -> Findings:
    """No request gets two responses. Return after sending an error, and let only one of
    completion and cancellation answer."""
    ids = {id_key(call.request.message["id"]) for call in t.sent}
    for event in _responses(t):
        again = not event.method and id_key(event.message.get("id")) in ids
        yield event, again and f"Id {show(event.message.get('id'))} was answered already."


@rpc.rule("must")
def response_id_known(t: Transcript) -> Findings:
    """A response has the id of a request. Copy the id; do not count your own."""
    ids = {id_key(call.request.message["id"]) for call in t.sent}
    for event in _responses(t):
        if (given := event.message.get("id")) is not None:
            yield event, id_key(given) not in ids and f"No request had id {show(given)}."


@rpc.rule("must")
def response_id_type(t: Transcript) -> Findings:
    """A response keeps the type of its request's id. Treat ids as opaque: 1 is not "1"."""
    for call in t.sent:
        if call.response:
            sent, given = call.request.message["id"], call.answer.get("id")
            changed = isinstance(sent, str) != isinstance(given, str)
            yield call.response, changed and f"Id {show(sent)} came back as {show(given)}."


rpc.answers("must", "string-id", "A request with a string id is answered. Accept both id types.")
rpc.answers(
    "must",
    "zero-id",
    "A request with id 0 is answered. Test whether `id` is present, not whether it is true.",
)
rpc.answers(
    "must",
    "large-id",
    "A request with an id above 32 bits is answered. Keep ids as 64-bit integers.",
)


@rpc.rule("must")
def result_or_error(t: Transcript) -> Findings:
    """A response has exactly one of `result` and `error`. Leave the other out, rather than null."""
    for event in _responses(t):
        count = len(event.message.keys() & {"result", "error"})
        yield event, count != 1 and f"The response has {'both' if count else 'neither'}."


@rpc.rule("must")
def notifications_unanswered(t: Transcript) -> Findings:
    """A notification gets no response. Send nothing for a message without an id, even an error."""
    sent = next((e for e in t.events if not e.inbound and e.form == "notification"), None)
    # From the first malformed line on, an error with a null id is the right answer.
    until = t.malformed_sent[0].index if t.malformed_sent else len(t.events)
    if sent:
        for event in _responses(t):
            if sent.index < event.index < until:
                yield event, event.message.get("id") is None and "This answers no request."


@rpc.rule("must")
def request_id_type(t: Transcript) -> Findings:
    """The agent's request ids are strings or integers. Use a counter."""
    for request in t.asked:
        given = request.request.message["id"]
        if given is not None or t.version == 2:
            yield request.request, type(given) not in (int, str) and f"The id is {show(given)}."


@rpc.rule("should", v2="must")
def request_id_unique(t: Transcript) -> Findings:
    """An id is not reused while its request is open. Use one counter for the whole connection."""
    busy_until: dict[str, int] = {}
    for request in t.asked:
        given = request.request.message["id"]
        reused = busy_until.get(show(given), -1) > request.request.index
        yield request.request, reused and f"Id {show(given)} still awaits its response."
        busy_until[show(given)] = request.response.index if request.response else len(t.events)


@rpc.rule("must")
def params_structured(t: Transcript) -> Findings:
    """The `params` of an extension are an object or an array. Wrap a single value in an object."""
    for method in t.methods():
        if method.startswith("_"):
            for event in t.named(method):
                given = event.message.get("params")
                bare = given is not None and type(given) not in (dict, list)
                yield event, bare and f"params is {show(given)}."


def _forms(t: Transcript, wanted: str, fault: str) -> Findings:
    for method in t.methods():
        # The few unstable methods that come in both forms have two definitions.
        names = {
            wire.definition(t.version, method, "params", True, notification=n)
            for n in (True, False)
        }
        if len(names) == 1 and string(names.pop()).lower().endswith(wanted):
            for event in t.named(method):
                yield event, event.form != wanted and f"{method} {fault}."


@rpc.rule("must")
def requests_have_ids(t: Transcript) -> Findings:
    """A method that has a result is sent as a request. Give it an id, and wait for the answer."""
    return _forms(t, "request", "has no id")


@rpc.rule("must")
def notifications_lack_ids(t: Transcript) -> Findings:
    """A notification is sent without an id. Leave the member out, or clients will answer it."""
    return _forms(t, "notification", "has an id")


@rpc.rule("must")
def direction(t: Transcript) -> Findings:
    """The agent calls only methods that a client handles. Do not echo or forward its requests."""
    for method in t.methods():
        for event in t.named(method):
            side = wire.side(t.version, method, True, notification=event.form == "notification")
            wrong = side == "agent" and method != "mcp/message"  # that one goes both ways
            yield event, wrong and f"{method} is for the client to send."


@rpc.rule("must", only=2, page="schema")
def no_v1_methods(t: Transcript) -> Findings:
    """A v2 agent calls no `fs/*` or `terminal/*` method. Do the work yourself, and report it."""
    for method in t.methods():
        fault = _is_removed(t, method) and f"v2 has no {method}."
        yield from ((event, fault) for event in t.named(method))


@rpc.rule("must", page="cancellation")
def cancelled_request_code(t: Transcript) -> Findings:
    """A request ended by `$/cancel_request` gets a result or -32800. Map the abort to that code."""
    cancels = {event.session: event.index for event in t.named("session/cancel", inbound=False)}
    for turn in t.turns:
        if turn.cancel and turn.cancel.method == "$/cancel_request" and turn.call.response:
            if turn.cancel.index < cancels.get(turn.session, 0) < turn.call.response.index:
                continue  # the error may be its answer to that
            # An agent may ignore the notification, and then fail for a reason of its own.
            blames = re.search("cancel|abort", string(dig(turn.call.answer, "error.message")), re.I)
            yield (
                turn.call.response,
                bool(blames) and turn.call.code != -32800 and turn.call.outcome,
            )


rpc.answers(
    "should",
    "stale-cancel-ignored",
    "`$/cancel_request` for a finished or unknown request is harmless. Ignore it.",
    page="cancellation",
)
rpc.shape("cancel-shape", "`$/cancel_request` matches", "$/cancel_request")


@rpc.rule("should", page="cancellation")
def cancels_own_requests(t: Transcript) -> Findings:
    """`$/cancel_request` names a request that the agent sent. Each side has its own ids."""
    ids = {id_key(request.request.message["id"]) for request in t.asked}
    for event in t.named("$/cancel_request"):
        given = event.params.get("requestId")
        yield event, id_key(given) not in ids and f"The agent sent no request {show(given)}."


@error.rule("must", page="schema")
def integer_code(t: Transcript) -> Findings:
    """An error is an object with an integer `code`. Map exceptions and system codes to one."""
    for event, body in _errors(t):
        yield event, type(body.get("code")) is not int and f"code is {show(body.get('code'))}."


@error.rule("must", page="schema")
def has_message(t: Transcript) -> Findings:
    """An error has a string `message`. Put structured detail in `data`."""
    for event, body in _errors(t):
        given = body.get("message")
        yield event, type(given) is not str and f"message is {show(given)}."


@error.rule("should", page="schema")
def short_message(t: Transcript) -> Findings:
    """An error's message is one short sentence. Put stack traces and dumps in `data`."""
    for event, body in _errors(t):
        text = string(body.get("message")).strip()
        long = len(text) > 300 or "\n" in text
        yield event, long and f"It has {len(text)} characters on {len(text.splitlines())} line(s)."


@error.rule("should")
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
    "A prompt for an unknown session gets -32002. Clients then know to load or start one.",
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
    for call in t.probed("error.unknown-session"):
        if call.code == NOT_FOUND:
            given = dig(call.answer, "error.data.sessionId")
            yield call.last, given != call.request.session and f"data.sessionId is {show(given)}."


@extension.rule("must")
def method_prefix(t: Transcript) -> Findings:
    """A custom method's name begins with `_`. All other names are reserved for the protocol."""
    for method in t.methods():
        known = method.startswith(("_", "$/")) or wire.side(t.version, method, True)
        fault = not known and not _is_removed(t, method) and f"{show(method)} is not in ACP."
        yield from ((event, fault) for event in t.named(method))


@extension.rule("must", page="schema")
def known_update_kinds(t: Transcript) -> Findings:
    """Every update is of a kind that this version has. Send your own as a `_` notification, or
    in v2 as a kind that begins with `_`."""
    known = update_kinds(t.version)
    for event in t.named("session/update"):
        fine = event.kind in known or (t.version == 2 and event.kind.startswith("_"))
        yield event, not fine and f"v{t.version} has no update kind {show(event.kind)}."


def _problems(t: Transcript, kind: str) -> Findings:
    found = validated(t)
    for events in found.subjects.values():
        for event in events:
            yield event, event in found.problems and problem_in(t, event, kind)


# The specification says MUST NOT, but a field from another revision looks just like a custom one.
@extension.rule("should")
def no_custom_fields(t: Transcript) -> Findings:
    """Protocol objects have no fields of the agent's own. Move them into `_meta`."""
    return _problems(t, "stray")


@extension.rule("should")
def value_prefix(t: Transcript) -> Findings:
    """A custom value of an open enum or union begins with `_`. Other values are reserved."""
    return _problems(t, "unlisted")


@extension.rule("must")
def meta_is_object(t: Transcript) -> Findings:
    """`_meta` is an object. Put your value under a key of your own."""
    problems = validated(t).problems
    for event in t.received:
        if b'"_meta"' in event.line:
            bad = [p.path for p in problems.get(event, ()) if p.path.endswith("_meta")]
            yield event, bool(bad) and f"{bad[0]} is not an object."


@extension.rule("should")
def trace_context(t: Transcript) -> Findings:
    """`_meta.traceparent` keeps its W3C form. Use another key for your own trace ids."""
    for event in t.received:
        if b'"traceparent"' in event.line:
            body = event.params or event.message.get("result")
            if (given := dig(body, "_meta.traceparent")) is not None:
                bad = not _TRACEPARENT.fullmatch(string(given))
                yield event, bad and f"traceparent is {show(given)}."


@extension.rule("note")
def advertised(t: Transcript) -> Findings:
    """An agent that calls extensions advertises some. Describe them in a capability's `_meta`."""
    if t.handshake:
        for method in t.methods():
            if method.startswith("_"):
                silent = b'"_meta"' not in t.handshake.last.line
                yield t.named(method)[0], silent and "The initialize result has no _meta."


extension.answers(
    "must",
    "request-answered",
    "A custom request gets a response. Answer -32601 if you do not know it.",
)
extension.answers(
    "should",
    "notification-ignored",
    "An unknown notification is harmless. Drop it and carry on.",
)
extension.accepts(
    "must",
    "meta-accepted",
    "A request may carry any `_meta`. Allow the field on every protocol type.",
)
