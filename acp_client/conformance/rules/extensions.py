"""Custom methods, values and fields, and `_meta`."""

import re

from ...protocol import wire
from ...protocol.raw import dig, obj, show, string
from ..traffic.fields import Flaw, dotted, walk
from ..traffic.schemas import update_kinds
from ..traffic.transcript import Transcript
from .base import Area, Findings, problem_in, validated
from .rpc import is_removed

extension = Area("extension", page="extensibility")

_META_KEY = re.compile(r"traceparent|tracestate|baggage|[\w-]+(\.[\w-]+)+/.+")
_FOREIGN = {"content", "rawInput", "rawOutput", "data"}
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")


@extension.rule("must", at="method")
def method_prefix(t: Transcript) -> Findings:
    """A custom method's name begins with `_`. All other names are reserved for the protocol."""
    for method in t.methods():
        known = method.startswith(("_", "$/")) or wire.side(t.version, method, True)
        fault = not known and not is_removed(t, method) and f"{show(method)} is not in ACP."
        yield from ((event, fault) for event in t.named(method))


@extension.rule("must", page="schema", at="sessionUpdate")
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
    """Protocol objects have no custom fields. Move them into `_meta`."""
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
            bad = [p.path for p in problems.get(event, ()) if p.path[-1:] == ("_meta",)]
            body = "result" if event.form == "response" else "params"
            yield event, bool(bad) and Flaw(f"{dotted(bad[0])} is not an object.", body, *bad[0])


@extension.rule("should", at="traceparent")
def trace_context(t: Transcript) -> Findings:
    """`_meta.traceparent` keeps its W3C form. Use another key for your own trace ids."""
    for event in t.received:
        if b'"traceparent"' in event.line:
            body = event.params or event.message.get("result")
            if (given := dig(body, "_meta.traceparent")) is not None:
                bad = not _TRACEPARENT.fullmatch(string(given))
                yield event, bad and f"traceparent is {show(given)}."


@extension.rule("note", only=2)
def meta_keys_prefixed(t: Transcript) -> Findings:
    """A `_meta` key has a prefix such as `com.example/`. Bare keys are the protocol's."""
    for event in t.received:
        for path, meta in walk(event.message) if b'"_meta"' in event.line else ():
            # What a tool or an MCP server wrote keeps its own keys.
            if path[-1] == "_meta" and _FOREIGN.isdisjoint(path):
                bare = next((key for key in obj(meta) if not _META_KEY.fullmatch(key)), None)
                yield event, bare is not None and Flaw(f"{show(bare)} has none.", *path, bare)


@extension.rule("note", at="method")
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
extension.accepts(
    "should",
    "bad-meta-ignored",
    "A `_meta` that is no object counts as left out. Do not fail the request for it.",
    only=2,
)
