"""What a rule is, and the ways of declaring one.

A rule reads one transcript and yields a finding for each thing that it looked at: the line, and
either what is wrong with it or a false value. So a rule that saw nothing cannot pass.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypedDict, Unpack
from weakref import WeakKeyDictionary

import attrs

from ...errors import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NOT_FOUND,
)
from ...protocol.raw import is_absolute, show
from ..traffic.events import Event, Exchange
from ..traffic.fields import Flaw, dotted
from ..traffic.schemas import Validated
from ..traffic.transcript import Medium, Transcript

Level = Literal["must", "should", "note"]
LEVELS: tuple[Level, ...] = ("must", "should", "note")
"""The gravest first."""
Side = Literal["agent", "client", "both"]
SITE = "https://agentclientprotocol.com/"
Fault = str | Literal[False] | None
Findings = Iterator[tuple[Event, Fault]]
Check = Callable[[Transcript], Findings]

LINES: tuple[Medium, ...] = ("stdio", "memory", "recording")
"""Where messages are framed as lines."""
ORDERED: tuple[Medium, ...] = (*LINES, "websocket")
"""Where all messages share one stream."""
PROCESS: tuple[Medium, ...] = ("stdio", "recording")

_REFUSALS = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)
NOT_THE_AGENTS_FAULT = (AUTH_REQUIRED, -32003, -32004)  # sign-in, quota, overload
_UNANSWERED = (
    "Answer the request, with a result or an error. If it is only slow, raise `timeout_ms`."
)
_VALID = "The request is valid. The error says what the agent disliked: correct that check."
_ON_ERROR = {
    METHOD_NOT_FOUND: "The method is missing. Implement it, or do not advertise it.",
    INTERNAL_ERROR: "The handler failed on a valid request. The error, or stderr, should say why.",
    NOT_FOUND: "The agent did not find what the request names. Check where it is kept and dropped.",
}


@attrs.frozen
class Rule:
    """One thing that an agent, or a client, can get wrong."""

    id: str
    summary: str
    advice: str
    page: str
    """The page of the specification, or `schema` for a description in the schema."""
    levels: dict[int, Level] = attrs.field(hash=False)
    """Its level in each protocol version that has it."""
    needs: str | None = attrs.field(repr=False)
    """The feature that an agent must advertise for the rule to bind it."""
    media: tuple[Medium, ...] | None = attrs.field(repr=False)
    check: Check = attrs.field(repr=False)
    fields: tuple[str, ...] = attrs.field(default=(), repr=False)
    """The names that the offending field can have, for faults that do not give its path."""

    @property
    def side(self) -> Side:
        return "client" if self.id.startswith("client.") else "agent"

    def url(self, version: int) -> str:
        """Link to the draft of its page, which adds the unstable features to the stable text."""
        if self.page == "architecture":
            return f"{SITE}get-started/architecture"
        page = "prompt-lifecycle" if (version, self.page) == (2, "prompt-turn") else self.page
        return f"{SITE}protocol/v{version}/draft/{page}"

    def advice_on(self, fault: str) -> str:
        return (isinstance(fault, Flaw) and fault.advice) or self.advice


class Scope(TypedDict, total=False):
    page: str
    only: int
    """The one protocol version that has the rule."""
    v2: Level
    """Its level in v2, if that differs."""
    needs: str
    at: str
    """The names that the offending field can have, separated by spaces."""
    on: tuple[Medium, ...]


class Area:
    """The rules whose ids begin with `name`, and the scope that they have by default."""

    def __init__(self, name: str, **scope: Unpack[Scope]) -> None:
        self.name = name
        self.rules: list[Rule] = []
        self._scope = scope

    def add(self, level: Level, name: str, text: str, check: Check, **scope: Unpack[Scope]) -> None:
        """The first sentence of `text` states the rule, and the rest says how to meet it."""
        scope = self._scope | scope
        summary, _, advice = " ".join(text.split()).partition(". ")
        levels = {1: level, 2: scope.get("v2", level)}
        if "only" in scope:
            levels = {scope["only"]: level}
        self.rules.append(
            Rule(
                f"{self.name}.{name}",
                f"{summary}.",
                advice,
                scope["page"],
                levels,
                scope.get("needs"),
                scope.get("on"),
                check,
                tuple(scope.get("at", "").split()),
            )
        )

    def rule(self, level: Level, **scope: Unpack[Scope]) -> Callable[[Check], Check]:
        """Declare a function as a rule. Its name gives the id, and its docstring the text."""

        def declare(check: Check) -> Check:
            name = check.__name__.replace("_", "-")
            self.add(level, name, inspect.getdoc(check) or name, check, **scope)
            return check

        return declare

    def accepts(
        self, level: Level, name: str, text: str, method: str = "", **scope: Unpack[Scope]
    ) -> None:
        """Declare that the request which a probe sends for this rule succeeds.

        Other requests for `method` count too, but fail only if the method is missing.
        """

        def check(t: Transcript) -> Findings:
            for call in t.probed(f"{self.name}.{name}"):
                if call.ok or not _is_excused(t, call):
                    yield call.last, not_accepted(call, is_plain=bool(method))
            for call in t.calls(method):
                if not call.purpose and (call.ok or call.code == METHOD_NOT_FOUND):
                    yield call.last, not_accepted(call, is_plain=bool(method))

        self.add(level, name, text, check, **scope)

    def refuses(
        self, level: Level, name: str, code: int | None, text: str, **scope: Unpack[Scope]
    ) -> None:
        """Declare that the probe's request gets an error, with `code` if that is given."""

        def check(t: Transcript) -> Findings:
            for call in t.probed(f"{self.name}.{name}"):
                if call.code != AUTH_REQUIRED:
                    right = call.code is not None if code is None else call.code == code
                    yield call.last, not right and not_refused(call, code)

        self.add(level, name, text, check, **scope)

    def answers(self, level: Level, name: str, text: str, **scope: Unpack[Scope]) -> None:
        """Declare that the probe's request gets a response of any kind."""

        def check(t: Transcript) -> Findings:
            for call in t.probed(f"{self.name}.{name}"):
                yield call.last, call.response is None and call.outcome
            yield from t.facts.get(f"{self.name}.{name}", ())

        self.add(level, name, text, check, **scope)

    def survives(self, level: Level, name: str, text: str, **scope: Unpack[Scope]) -> None:
        """Declare that the probe's turn ends, once the agent has asked and been given bad news."""

        def check(t: Transcript) -> Findings:
            for turn in t.turns:
                if turn.call.purpose == f"{self.name}.{name}" and turn.requests and turn.is_settled:
                    yield turn.last, not turn.end and turn.hung

        self.add(level, name, text, check, **scope)

    def observes(self, level: Level, name: str, text: str, **scope: Unpack[Scope]) -> None:
        """Declare a rule about something off the wire, which a probe notes with `Driver.note`."""

        def check(t: Transcript) -> Findings:
            yield from t.facts.get(f"{self.name}.{name}", ())

        self.add(level, name, text, check, **scope)

    def shape(self, name: str, what: str, *subjects: str, **scope: Unpack[Scope]) -> None:
        """Declare that some messages match the schema."""

        def check(t: Transcript) -> Findings:
            found = validated(t)
            for subject in subjects:
                for event in found.subjects.get(subject, ()):
                    yield event, event in found.problems and problem_in(t, event, "invalid")

        text = f"{what} the schema. Correct the field that the evidence names: strict clients drop"
        scope = {"page": "schema"} | scope
        self.add("must", name, f"{text} or refuse the whole message.", check, **scope)

    def gate(
        self,
        name: str,
        what: str,
        capability: str,
        uses: Callable[[Transcript], Iterable[Event]],
        kind: str = "",
        **scope: Unpack[Scope],
    ) -> None:
        """Declare that something is used only if the client advertised `capability`.

        `kind` is its `type`, if it is a part of a message and not a whole one.
        """
        used = f" The type is {show(kind)}." * bool(kind)

        def check(t: Transcript) -> Findings:
            if t.handshake and not t.client_offers(capability):
                for event in uses(t):
                    yield event, f"The client did not advertise {capability}.{used}"
                yield from ((turn.last, None) for turn in t.turns if turn.completed)

        text = f"{what} only if the client has `{capability}`. Keep the client's capabilities from"
        scope = {"at": "type" if kind else "sessionUpdate method"} | scope
        self.add("must", name, f"{text} `initialize`; a missing one is off.", check, **scope)


_validated: WeakKeyDictionary[Transcript, Validated] = WeakKeyDictionary()


def validated(t: Transcript) -> Validated:
    if t not in _validated:
        _validated[t] = Validated(t)
    return _validated[t]


def problem_in(t: Transcript, event: Event, kind: str) -> Fault:
    """Describe an event's schema problems of one kind. `_meta` has a rule of its own."""
    problems = validated(t).problems.get(event, ())
    found = [each for each in problems if each.kind == kind and each.path[-1:] != ("_meta",)]
    if not found:
        return None
    said = dict.fromkeys(f"{dotted(each.path) or 'The body'} {each.text}" for each in found[:5])
    text = f"{event.kind or event.method}: {'; '.join(said)}."
    return Flaw(text, "result" if event.form == "response" else "params", *found[0].path)


def not_accepted(call: Exchange, *, is_plain: bool = True) -> Fault:
    """Advise by how a valid request failed. One that is not plain may be its rule's own case."""
    if call.ok:
        return None
    if call.response is None:
        advice = call.lost or _UNANSWERED
    else:
        advice = _ON_ERROR.get(call.code if type(call.code) is int else 0, _VALID * is_plain)
    return Flaw(call.outcome, *call.outcome.path, advice=advice)


def not_refused(call: Exchange, code: int | None) -> Flaw:
    text = f"{call.outcome} Expected {code or 'an error'}."
    if call.response is None:
        return Flaw(text, "id", advice=call.lost or _UNANSWERED)
    if call.ok:
        return Flaw(text, "result")
    advice = (
        f"It is right to refuse this, but clients act on the code. Send {code or 'an integer'}."
    )
    return Flaw(text, "error", "code", advice=advice)


def relative(*paths: object) -> Fault:
    """Name the first relative path. What is no string is left to the schema."""
    for path in paths:
        if isinstance(path, str) and not is_absolute(path):
            return f"{show(path)} is not an absolute path."
    return None


def repeated(values: Iterable[str]) -> Fault:
    for value, count in Counter(values).items():
        if count > 1:
            return f"{show(value)} appears {count} times."
    return None


def _is_excused(t: Transcript, call: Exchange) -> bool:
    if call.code in NOT_THE_AGENTS_FAULT:
        return True
    # A model that is out of reach fails every prompt, and that says nothing about this one.
    failed = call.method == "session/prompt" and call.response and call.code not in _REFUSALS
    return bool(failed) and not any(turn.completed for turn in t.turns)
