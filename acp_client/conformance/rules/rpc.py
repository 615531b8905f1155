"""JSON-RPC itself."""

from ...errors import INVALID_PARAMS, METHOD_NOT_FOUND, NOT_FOUND, REQUEST_CANCELLED
from ...protocol import wire
from ...protocol.raw import show, string
from ..traffic.events import Event
from ..traffic.fields import Flaw
from ..traffic.transcript import STOPPERS, Transcript, id_key
from .base import NOT_THE_AGENTS_FAULT, Area, Findings

rpc = Area("rpc", page="overview")

_MEMBERS = {"jsonrpc", "id", "method", "params", "result", "error"}
# A peer may ignore the cancel, and fail for a cause that it names.
_OTHER_REASONS = (NOT_FOUND, METHOD_NOT_FOUND, INVALID_PARAMS, *NOT_THE_AGENTS_FAULT)


def responses(t: Transcript) -> list[Event]:
    return [call.response for call in t.sent if call.response] + t.strays


def is_removed(t: Transcript, method: str) -> bool:
    return t.version == 2 and not wire.side(2, method, True) and wire.side(1, method) == "client"


@rpc.rule("must")
def version_member(t: Transcript) -> Findings:
    """Every message has `"jsonrpc": "2.0"`. Add it to responses and notifications too."""
    for event in t.received:
        given = "2.0" if event.is_plain else event.message.get("jsonrpc")
        yield event, given != "2.0" and Flaw(f"jsonrpc is {show(given)}.", "jsonrpc")


@rpc.rule("should")
def no_extra_members(t: Transcript) -> Findings:
    """A message has only the members that JSON-RPC defines. Put your own in `params._meta`."""
    for event in t.received:
        extra = () if event.is_plain else event.message.keys() - _MEMBERS
        yield event, bool(extra) and Flaw(f"{show(min(extra))} is no JSON-RPC member.", min(extra))


@rpc.rule("must")
def answered(t: Transcript) -> Findings:
    """Every request gets a response. Answer on every path, exceptions included; if the agent
    was only slow, raise `timeout_ms`."""
    for call in t.sent:
        if call.owed and call.is_settled:
            yield call.last, call.response is None and call.outcome


@rpc.rule("must", at="id")
def answered_once(t: Transcript) -> Findings:
    """No request gets two responses. Return after sending an error, and let only one of
    completion and cancellation answer."""
    ids = {id_key(call.request.message["id"]) for call in t.sent}
    for event in responses(t):
        again = not event.method and id_key(event.message.get("id")) in ids
        yield event, again and f"Id {show(event.message.get('id'))} was answered already."


@rpc.rule("must", at="id")
def response_id_known(t: Transcript) -> Findings:
    """A response has the id of a request. Copy the id; do not count your own."""
    ids = {id_key(call.request.message["id"]) for call in t.sent}
    for event in responses(t):
        if (given := event.message.get("id")) is not None:
            yield event, id_key(given) not in ids and f"No request had id {show(given)}."


@rpc.rule("must", at="id")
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


@rpc.rule("must", at="error result")
def result_or_error(t: Transcript) -> Findings:
    """A response has exactly one of `result` and `error`. Leave the other out, rather than null."""
    for event in responses(t):
        count = len(event.message.keys() & {"result", "error"})
        yield event, count != 1 and f"The response has {'both' if count else 'neither'}."


# The schema allows only an object, but the official SDKs read null as an empty one.
@rpc.rule("should", page="schema", at="result")
def result_is_object(t: Transcript) -> Findings:
    """An empty result is `{}`, not null. Return an object from the handler."""
    for call in t.sent:
        if call.ok and wire.definition(t.version, call.method, "result", True):
            yield call.last, call.answer["result"] is None and f"{call.method} returned null."


@rpc.rule("must", at="id")
def notifications_unanswered(t: Transcript) -> Findings:
    """A notification gets no response. Send nothing for a message without an id, even an error."""
    sent = next((e for e in t.events if not e.inbound and e.form == "notification"), None)
    # From the first malformed line on, an error with a null id is the right answer.
    until = t.malformed_sent[0].index if t.malformed_sent else len(t.events)
    if sent:
        for event in responses(t):
            if sent.index < event.index < until:
                yield event, event.message.get("id") is None and "This answers no request."


@rpc.rule("must", at="id")
def request_id_type(t: Transcript) -> Findings:
    """The agent's request ids are strings or integers. Use a counter."""
    for request in t.asked:
        given = request.request.message["id"]
        if given is not None or t.version == 2:
            yield request.request, type(given) not in (int, str) and f"The id is {show(given)}."


@rpc.rule("should", v2="must", at="id")
def request_id_unique(t: Transcript) -> Findings:
    """An id is not reused while its request is open. Use one counter for the whole connection."""
    busy_until: dict[str, int] = {}
    for request in t.asked:
        given = request.request.message["id"]
        reused = busy_until.get(show(given), -1) > request.request.index
        yield request.request, reused and f"Id {show(given)} still awaits its response."
        busy_until[show(given)] = request.response.index if request.response else len(t.events)


@rpc.rule("must", at="params")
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


@rpc.rule("must", at="method")
def requests_have_ids(t: Transcript) -> Findings:
    """A method that has a result is sent as a request. Give it an id, and wait for the answer."""
    return _forms(t, "request", "has no id")


@rpc.rule("must", at="id")
def notifications_lack_ids(t: Transcript) -> Findings:
    """A notification is sent without an id. Leave the member out, or the peer will answer it."""
    return _forms(t, "notification", "has an id")


@rpc.rule("must", at="method")
def direction(t: Transcript) -> Findings:
    """The agent calls only methods that a client handles. Do not echo or forward its requests."""
    for method in t.methods():
        for event in t.named(method):
            side = wire.side(t.version, method, True, notification=event.form == "notification")
            wrong = side == "agent" and method != "mcp/message"  # that one goes both ways
            yield event, wrong and f"{method} is for the client to send."


@rpc.rule("must", only=2, page="schema", at="method")
def no_v1_methods(t: Transcript) -> Findings:
    """A v2 agent calls no `fs/*` or `terminal/*` method. Do the work yourself, and report it."""
    for method in t.methods():
        fault = is_removed(t, method) and f"v2 has no {method}."
        yield from ((event, fault) for event in t.named(method))


@rpc.rule("must", page="cancellation", at="code")
def cancelled_request_code(t: Transcript) -> Findings:
    """A request ended by `$/cancel_request` gets a result or -32800. Map the abort to that code."""
    cancels: dict[str, int] = {}
    stops: dict[str, int] = {}
    calls = {call.response: call for call in t.sent}
    for event in t.events if t.named("$/cancel_request", inbound=False) else ():
        if event.method == "$/cancel_request" and not event.inbound:
            cancels[id_key(event.params.get("requestId"))] = event.index
        elif event.method in STOPPERS and not event.inbound:
            stops[event.session] = event.index
        elif call := calls.get(event):
            # After a later session/cancel, an error may be the answer to that.
            since = max(call.request.index, stops.get(event.session, 0))
            if cancels.get(id_key(call.request.message["id"]), -1) > since:
                wrong = not call.ok and call.code not in (REQUEST_CANCELLED, *_OTHER_REASONS)
                yield event, wrong and str(call.outcome)


rpc.answers(
    "should",
    "stale-cancel-ignored",
    "`$/cancel_request` for a finished or unknown request is harmless. Ignore it.",
    page="cancellation",
)
rpc.shape(
    "other-shapes",
    "Messages about quotas, providers, session status and MCP match",
    *("quota/status_update", "mcp/message", "mcp/message result", "session/status result"),
    *("quota/status result", *(f"providers/{verb} result" for verb in ("list", "set", "disable"))),
)
rpc.shape("cancel-shape", "`$/cancel_request` matches", "$/cancel_request")


@rpc.rule("should", page="cancellation", at="requestId")
def cancels_own_requests(t: Transcript) -> Findings:
    """`$/cancel_request` names a request that the agent sent. Each side has its own ids."""
    ids = {id_key(request.request.message["id"]) for request in t.asked}
    for event in t.named("$/cancel_request"):
        given = event.params.get("requestId")
        yield event, id_key(given) not in ids and f"No request of its own had id {show(given)}."
