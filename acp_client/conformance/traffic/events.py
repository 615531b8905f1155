"""The parts of a transcript: lines, requests with their responses, turns and replays."""

from __future__ import annotations

import json
from typing import Any, Literal

import attrs
import orjson

from ...protocol.raw import Raw, dig, obj, objects, string
from .fields import Flaw

Form = Literal["request", "notification", "response", "junk"]

USER_KINDS = ("user_message_chunk", "user_message")
AGENT_KINDS = ("agent_message_chunk", "agent_message")
THOUGHT_KINDS = ("agent_thought_chunk", "agent_thought")
TOOL_KINDS = ("tool_call", "tool_call_update")
OUTPUT_KINDS = frozenset((*AGENT_KINDS, *THOUGHT_KINDS, *TOOL_KINDS))
"""Updates that belong to a turn. The others describe the session, and may come at any time."""
HISTORY_KINDS = OUTPUT_KINDS.union(USER_KINDS)

CONNECTION_ENDED = "the connection ended"
NOT_JSON = object()
_DEEPEST = 100


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _pruned(value: Any, line: bytes) -> Any:
    """Empty what is nested too deeply to compare or print. No protocol type reaches that far."""
    if len(line) > 2 * _DEEPEST and line.count(b"[") + line.count(b"{") > _DEEPEST:
        level = [value] if type(value) in (dict, list) else []
        for _ in range(_DEEPEST):
            inner = (each.values() if type(each) is dict else each for each in level)
            level = [item for items in inner for item in items if type(item) in (dict, list)]
        for each in level:
            each.clear()
    return value


def parse(line: bytes) -> tuple[Any, bool]:
    """Return a line's value or `NOT_JSON`, and whether a strict parser takes the line.

    A message with a flaw in its encoding is still read, so that one fault fails one rule.
    """
    try:
        return _pruned(orjson.loads(line), line), True
    except orjson.JSONDecodeError:
        if b"{" not in line[:16]:
            return NOT_JSON, False
        try:
            text = line.decode("utf-8-sig", "replace")
            return _pruned(json.loads(text, parse_constant=_refuse_constant), line), False
        except (ValueError, RecursionError):
            return NOT_JSON, False


@attrs.define(eq=False)
class Event:
    """One line on the wire, `t` seconds into its connection."""

    index: int
    t: float
    inbound: bool
    line: bytes
    form: Form = "junk"
    method: str = ""
    """For a response, that of its request."""
    session: str = ""
    kind: str = ""
    """The `sessionUpdate` tag."""
    message_id: str = ""
    is_plain: bool = False
    """Whether it is an update with just the right members, as nearly all traffic is."""
    replayed: bool = False
    kept: Raw | None = None
    """The parsed message. Chunks, which come by the million, are parsed again when needed."""

    @property
    def message(self) -> Raw:
        return obj(parse(self.line)[0]) if self.kept is None else self.kept

    @property
    def params(self) -> Raw:
        return obj(self.message.get("params"))

    @property
    def update(self) -> Raw:
        return obj(self.params.get("update"))

    @property
    def blocks(self) -> list[Raw]:
        """The content blocks of a chunk or a whole message."""
        content = self.update.get("content")
        return [content] if type(content) is dict else objects(content)

    @property
    def text(self) -> str:
        return "".join(string(block.get("text")) for block in self.blocks)


@attrs.define(eq=False)
class Exchange:
    """A request, from either side, and its first response."""

    request: Event
    response: Event | None = None
    purpose: str = ""
    """What a probe meant to find out. Requests in a recording have none."""
    owed: bool = True
    """False if it is, or follows, input that the protocol does not oblige an agent to survive."""
    given_up: str = ""
    """Why a probe stopped waiting. It is empty if the request was merely open at the end."""

    @property
    def method(self) -> str:
        return self.request.method

    @property
    def params(self) -> Raw:
        return self.request.params

    @property
    def answer(self) -> Raw:
        return self.response.message if self.response else {}

    @property
    def ok(self) -> bool:
        return "result" in self.answer and self.answer.get("error") is None

    @property
    def result(self) -> Raw:
        return obj(self.answer.get("result"))

    @property
    def code(self) -> Any:
        return dig(self.answer, "error.code")

    @property
    def last(self) -> Event:
        return self.response or self.request

    @property
    def is_settled(self) -> bool:
        return self.response is not None or bool(self.given_up)

    @property
    def lost(self) -> str:
        """Advice on a wait that was given up."""
        if self.given_up == CONNECTION_ENDED:
            return "The agent quit first. The stopped probe shows its exit status and stderr."
        return ""

    @property
    def outcome(self) -> Flaw:
        """A sentence on how it ended. An error is quoted whole, and cut once it is masked."""
        if self.response is None:
            why = self.given_up or "the transcript ends first"
            return Flaw(f"{self.method} got no response: {why}.", "id", advice=self.lost)
        if self.ok:
            return Flaw(f"{self.method} succeeded.", "result")
        error = obj(self.answer.get("error"))
        said = ", ".join(
            prefix + json.dumps(error[key], ensure_ascii=False)
            for prefix, key in (("", "code"), ("", "message"), ("with data ", "data"))
            if error.get(key) is not None
        )
        return Flaw(f"{self.method} got error {said or 'without a code'}.", "error")


@attrs.define(eq=False)
class Span:
    """A request that makes a session send updates, up to `end`. What follows that is `late`."""

    call: Exchange
    updates: list[Event] = attrs.Factory(list)
    late: list[Event] = attrs.Factory(list)
    end: Event | None = None

    @property
    def session(self) -> str:
        return self.call.request.session


@attrs.define(eq=False)
class Turn(Span):
    """A prompt, up to its response (v1) or the `idle` that ends its work (v2)."""

    requests: list[Exchange] = attrs.Factory(list)
    cancel: Event | None = None
    """The first thing that the client sent to stop it."""
    stop_reason: str = ""
    active: bool = False
    queued: bool = False
    """Whether it was sent during another turn."""
    follows_directly: bool = False
    """Whether its session's last turn came before it with no load or resume in between."""
    interrupted: bool = False
    """Whether another was sent during it."""

    @property
    def is_settled(self) -> bool:
        return self.end is not None or bool(self.call.given_up)

    @property
    def hung(self) -> Flaw:
        return Flaw(f"The turn did not end: {self.call.given_up}.", advice=self.call.lost)

    @property
    def overlaps(self) -> bool:
        return self.queued or self.interrupted

    @property
    def completed(self) -> bool:
        return self.end is not None and self.call.ok and self.stop_reason != "error"

    @property
    def last(self) -> Event:
        return self.end or self.cancel or self.call.request


@attrs.define(eq=False)
class Replay(Span):
    """A load or a resume, up to its response."""

    asked: bool = False
    """Whether it asks for history."""
    earlier: int = 0
    """How many turns its session had had."""
