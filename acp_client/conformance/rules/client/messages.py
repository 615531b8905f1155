"""What binds both sides alike: an agent's rule, run on the traffic with the sides swapped."""

from typing import Unpack
from weakref import WeakKeyDictionary

from ...traffic.events import Event
from ...traffic.transcript import Transcript
from .. import errors, extensions, rpc, transport
from ..base import Area, Check, Findings, Level, Scope, problem_in, validated

client = Area("client")

_AGENTS = {
    rule.id: rule
    for area in (transport.transport, rpc.rpc, errors.error, extensions.extension)
    for rule in area.rules
}
_mirrors: WeakKeyDictionary[Transcript, tuple[Transcript, list[Event]]] = WeakKeyDictionary()


def _mirrored(check: Check) -> Check:
    def mirrored(t: Transcript) -> Findings:
        if t not in _mirrors:
            # Updates come by the million, and one is enough to show that notifications came.
            first = t.named("session/update")[:1]
            kept = [event for event in t.events if not event.is_plain or event in first]
            _mirrors[t] = Transcript(t.name, t.medium, t.version), kept
            for event in kept:
                _mirrors[t][0].add(event.t, not event.inbound, event.line)
        mirror, originals = _mirrors[t]
        return ((originals[event.index], fault) for event, fault in check(mirror))

    return mirrored


def _like(rule_id: str, name: str = "", text: str = "", **scope: Unpack[Scope]) -> None:
    """Give the client an agent's rule, under a name and a text of its own where it needs them."""
    rule = _AGENTS[rule_id]
    level: Level = rule.levels[1]
    same: Scope = {"page": rule.page, "v2": rule.levels[2], "at": " ".join(rule.fields)}
    name, text = name or rule_id.partition(".")[2], text or f"{rule.summary} {rule.advice}"
    client.add(level, name, text, _mirrored(rule.check), **(same | scope))


_like("transport.clean-stdout", "clean-input", "The agent's input is only JSON. Log elsewhere.")
_like(
    "transport.one-message-per-line",
    text="Each line is one whole message. Serialize without indentation, and add one newline.",
)
_like(
    "transport.only-messages",
    text="All JSON sent is a request, a notification or a response. Log elsewhere.",
)
_like("transport.no-batches")
_like("transport.utf8", text="Messages are UTF-8. Set the pipe's encoding, whatever the locale.")
_like("transport.no-byte-order-mark")
_like("transport.whole-characters")
_like("rpc.version-member")
_like("rpc.no-extra-members")
_like("rpc.answered-once")
_like("rpc.response-id-known")
_like("rpc.response-id-type")
_like("rpc.result-or-error")
_like("rpc.result-is-object")
_like("rpc.notifications-unanswered")
_like("rpc.request-id-type", text="Request ids are strings or integers. Use a counter.")
_like("rpc.request-id-unique")
_like("rpc.requests-have-ids")
_like("rpc.notifications-lack-ids")
_like("rpc.cancelled-request-code")
_like(
    "rpc.cancels-own-requests",
    text="`$/cancel_request` names a request that the client sent. Each side has its own ids.",
)
_like("error.integer-code", "error-code")
_like("error.has-message", "error-message")
_like("error.no-extra-members", "error-members")
_like("extension.method-prefix")
_like("extension.no-custom-fields")
_like("extension.meta-is-object")


def _shapes(of_results: bool) -> Check:
    def check(mirror: Transcript) -> Findings:
        for events in validated(mirror).subjects.values():
            for event in events:
                if (event.form == "response") == of_results:
                    yield event, problem_in(mirror, event, "invalid")

    return _mirrored(check)


for _name, _what in (("params", "Requests and notifications"), ("result", "Results")):
    client.add(
        "must",
        f"{_name}-shape",
        f"{_what} match the schema. Correct the field that the evidence names.",
        _shapes(of_results=_name == "result"),
        page="schema",
    )
