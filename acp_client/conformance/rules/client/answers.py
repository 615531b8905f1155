"""How a client answers what an agent asks."""

from ....errors import METHOD_NOT_FOUND, NOT_FOUND
from ....protocol.raw import dig, items, obj, show, string, strings
from ...traffic.events import Exchange
from ...traffic.fields import Flaw
from ...traffic.transcript import Transcript
from ..base import Area, Findings
from ..elicitation import CREATE
from ..host import TERMINAL_USES
from ..tools import PERMISSION

client = Area("client", page="overview")

_LONG_ENOUGH_SECONDS = 30
_WAITS = (PERMISSION, CREATE, "terminal/wait_for_exit")
"""These last for as long as a person or a command takes."""
_GATES = {"fs/read_text_file": "fs.readTextFile", "fs/write_text_file": "fs.writeTextFile"}
_GATES |= dict.fromkeys(("terminal/create", *TERMINAL_USES), "terminal")


def _is_abandoned(t: Transcript, request: Exchange) -> bool:
    """A recording may stop at any moment, so a request is lost only once the client has gone on."""
    asked, turns = request.request, t.turns_of.get(request.request.session)
    if request.method in _WAITS:
        blocks_turn = t.version == 1 and request.method != "terminal/wait_for_exit"
        last = turns[-1] if turns and blocks_turn and not t.children else None
        return last is not None and not last.queued and last.call.request.index > asked.index
    went_on = turns and turns[-1].end and turns[-1].call.request.index > asked.index
    return bool(went_on) or t.events[-1].t - asked.t > _LONG_ENOUGH_SECONDS


@client.rule("must", at="id")
def answered(t: Transcript) -> Findings:
    """Every request gets a response. Answer on every path, unknown methods included."""
    for request in t.asked:
        if request.response or _is_abandoned(t, request):
            yield request.last, not request.response and f"{request.method} got no response."


@client.rule("note", at="id")
def nothing_left_open(t: Transcript) -> Findings:
    """The recording does not end with a turn waiting on the client. If it hung, this is why."""
    for turn in t.turns:
        for request in turn.requests:
            if request.method not in _WAITS and (request.response or not turn.end):
                is_open = not request.response and not _is_abandoned(t, request)
                yield request.last, is_open and f"{request.method} has no response yet."


def _is_advertised(t: Transcript, request: Exchange) -> bool | None:
    """None for a method that needs no capability."""
    gate = _GATES.get(request.method) if t.version == 1 else None
    if request.method == CREATE:
        gate = f"elicitation.{string(request.params.get('mode'))}"
    return t.client_offers(gate) if gate and t.handshake else None


@client.rule("must", page="initialization", at="code")
def serves_what_it_advertised(t: Transcript) -> Findings:
    """Permission requests and advertised methods are served. Implement them, or advertise less."""
    for request in t.asked:
        if request.response and (request.method == PERMISSION or _is_advertised(t, request)):
            yield request.response, request.code == METHOD_NOT_FOUND and str(request.outcome)


@client.rule("should", only=1, page="error")
def unadvertised_method(t: Transcript) -> Findings:
    """A file or terminal method that was not advertised gets -32601. Advertise it, or refuse it."""
    for request in t.requests(*_GATES):
        if request.response and _is_advertised(t, request) is False:
            yield request.response, request.code != METHOD_NOT_FOUND and request.outcome


@client.rule("must", page="tool-calls", at="optionId")
def option_was_offered(t: Transcript) -> Findings:
    """A permission answer selects an option of its request. Send its `optionId`, not its kind."""
    for request in t.requests(PERMISSION):
        if type(chosen := dig(request.result, "outcome.optionId")) is str:
            offered = strings(request.params.get("options"), "optionId")
            yield request.last, chosen not in offered and f"{show(chosen)} was not offered."


@client.rule("must", only=1, page="prompt-turn")
def permission_cancelled(t: Transcript) -> Findings:
    """After `session/cancel`, open permission requests get the outcome `cancelled`. Answer them
    as you send the cancel, with a result and not an error: the agent may be waiting."""
    withdrawn = {show(event.params.get("requestId")) for event in t.named("$/cancel_request")}
    for turn in t.turns:
        if not (cancel := turn.cancel) or cancel.method != "session/cancel":
            continue
        for each in turn.requests:
            if each.method != PERMISSION or each.request.index > cancel.index:
                continue
            if not each.response:
                if turn.end or t.events[-1].t - cancel.t > _LONG_ENOUGH_SECONDS:
                    yield each.request, Flaw("It was left open.", "id")
            elif each.response.index > cancel.index:
                given = dig(each.result, "outcome.outcome")
                fault = Flaw(f"The outcome is {show(given)}.", "result", "outcome")
                if each.ok or show(each.request.message["id"]) not in withdrawn:
                    yield each.last, given != "cancelled" and (fault if each.ok else each.outcome)


@client.rule("should", only=1, page="file-system", at="content")
def read_limit(t: Transcript) -> Findings:
    """A read returns no more lines than its `limit`. Cut the text before answering."""
    for request in t.requests("fs/read_text_file"):
        if request.ok and type(limit := request.params.get("limit")) is int and limit > 0:
            count = string(request.result.get("content")).removesuffix("\n").count("\n") + 1
            yield request.last, count > limit and f"It has {count} lines, for a limit of {limit}."


@client.rule("must", only=1, page="terminals", at="output")
def output_limit(t: Transcript) -> Findings:
    """A terminal's output keeps within `outputByteLimit`. Drop the oldest, and count in bytes."""
    limits = {
        string(request.result.get("terminalId")): request.params.get("outputByteLimit")
        for request in t.requests("terminal/create")
    }
    for request in t.requests("terminal/output"):
        limit = limits.get(string(request.params.get("terminalId")))
        if request.ok and type(limit) is int:
            size = len(string(request.result.get("output")).encode(errors="replace"))
            yield request.last, size > limit and f"It has {size} bytes, for a limit of {limit}."


@client.rule("should", only=1, page="terminals")
def released_terminal(t: Transcript) -> Findings:
    """A released terminal's id gets -32002. Forget the id when you answer the release."""
    released: dict[str, int] = {}
    for request in t.requests("terminal/create", *TERMINAL_USES):
        name = string(request.params.get("terminalId") or request.result.get("terminalId"))
        if request.method == "terminal/create":
            released.pop(name, None)
        elif request.method == "terminal/release":
            if request.ok:
                released.setdefault(name, request.last.index)
        elif request.response and released.get(name, len(t.events)) < request.request.index:
            yield request.response, request.code != NOT_FOUND and request.outcome


@client.rule("should", page="elicitation")
def form_is_complete(t: Transcript) -> Findings:
    """An accepted form has every required field. Validate the answers before sending them."""
    for request in t.requests(CREATE):
        if request.result.get("action") == "accept" and request.params.get("mode") == "form":
            content = obj(request.result.get("content"))
            for name in map(string, items(dig(request.params, "requestedSchema.required"))):
                fault = Flaw(f"{show(name)} is missing.", "result", "content", name)
                yield request.last, name not in content and fault
