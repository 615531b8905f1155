"""What a turn's agent and caller are told to do, and the verdict on what came of it. No I/O."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import attrs
import orjson

from acp_client import (
    AcpError,
    ConnectionClosed,
    RequestTimeout,
    SessionClosed,
    SessionStuck,
    TurnResult,
)

from .agent import piece

T = TypeVar("T")

TIMEOUT_SECONDS = 2
GRACE_SECONDS = 2
# Dozens of threads share one interpreter here.
_SLACK_SECONDS = 3
_REPLACEMENT_SECONDS = 15

_MILD = {"none": 900, "ask": 60, "garbage": 35, "slow": 0.7, "silent": 1}
_GRAVE = {"orphan": 4, "crash": 2, "runaway": 0.7, "kill": 3, "freeze": 1, "restart": 2}
HARMFUL = _GRAVE.keys() - {"orphan"}
"""After one of these, other turns of the same agent may fail too."""
_CALLERS = {"prompt": 60, "stream": 20, "leave": 7, "cancel": 6, "interrupt": 7}
_LENGTHS = {1: 30, 2: 30, 4: 30, 8: 7, 100: 3}
_TOOL_SECONDS = {0: 800, 0.02: 198, 1.5 * TIMEOUT_SECONDS: 2}
_SHARE_TYPED = 0.04
_SHARE_USING_EQUIPMENT = 0.4
# A turn's text has a blank line between messages, and a typed turn's has its answers too.
_BETWEEN_CHUNKS = re.compile(r"\n\n|\{[^}]*\}")
_AFTER_HARM = (ConnectionClosed, RequestTimeout, SessionStuck, SessionClosed)


@attrs.frozen
class Order:
    tag: str
    chunks: int = 1
    gap: float = 0
    """The seconds before each chunk."""
    fault: str = "none"
    at: int = 0
    """The number of chunks before the fault."""
    caller: str = "prompt"
    """Whether it prompts, streams, leaves the stream, cancels the turn or is itself cancelled."""
    after: int = 0
    """The number of chunks that a caller reads before it leaves or cancels."""
    delay: float = 0
    """The seconds before a signal, or before the caller's task is cancelled."""
    feature: str = ""
    """Whether the agent calls a tool, edits a file, or owes a typed answer."""
    tool_seconds: float = 0

    @classmethod
    def draw(
        cls, chance: random.Random, tag: str, stormy: bool, offered: Sequence[str] = ()
    ) -> "Order":
        fault = _pick(chance, _MILD | _GRAVE if stormy else _MILD)
        caller, chunks = _pick(chance, _CALLERS), _pick(chance, _LENGTHS)
        # Without gaps, a turn would nearly always be over before its cancel came.
        gap = 0 if caller in ("prompt", "stream") else chance.choice((0, 0.01, 0.1)) / chunks
        if fault == "slow":
            chunks, gap = 7, TIMEOUT_SECONDS / 5
        at, after = chance.randrange(chunks), chance.randrange(chunks)
        delay = chance.choice((0, 0.001, 0.01, 0.1)) * chance.random()
        feature = ""
        if offered and chance.random() < _SHARE_USING_EQUIPMENT:
            feature = chance.choice(offered)
        elif caller in ("prompt", "interrupt") and chance.random() < _SHARE_TYPED:
            feature = "typed"
        tool_seconds = _pick(chance, _TOOL_SECONDS) if feature == "tool" else 0
        return cls(tag, chunks, gap, fault, at, caller, after, delay, feature, tool_seconds)

    def spelt(self) -> str:
        return orjson.dumps(attrs.asdict(self)).decode()

    def text(self, chunks: int) -> str:
        return "".join(piece(self.tag, index) for index in range(chunks))


def _pick(chance: random.Random, weights: Mapping[T, float]) -> T:
    return chance.choices(list(weights), list(weights.values()))[0]


@attrs.define
class Outcome:
    result: TurnResult | None = None
    error: AcpError | None = None
    streamed: list[str] = attrs.Factory(list)
    gave_up: bool = False
    """Whether the caller left its stream or was cancelled, and so has no result."""
    seconds: float = 0

    @property
    def name(self) -> str:
        if self.error is not None:
            return type(self.error).__name__
        return "given up" if self.result is None else str(self.result.stop_reason)


def faults_in_call(
    error: AcpError | None, seconds: float, harmed: bool, work: float = 0, ordered: bool = False
) -> Iterator[str]:
    """Judge any call. It may fail only if its agent was harmed, or its error was `ordered`."""
    if error is not None and not (ordered or (harmed and isinstance(error, _AFTER_HARM))):
        yield f"it failed without cause: {error!r}"
    if isinstance(error, RequestTimeout) and seconds < TIMEOUT_SECONDS:
        yield f"it timed out after only {seconds:.2f} s"
    # It may wait for the turn before it to be cancelled, and then for its own silence.
    bound = GRACE_SECONDS + TIMEOUT_SECONDS + _SLACK_SECONDS + harmed * _REPLACEMENT_SECONDS
    if seconds > work + bound:
        yield f"it took {seconds:.1f} s, past its bound of {work + bound:.1f} s"


def faults_in_turn(order: Order, outcome: Outcome, harmed: bool) -> Iterator[str]:
    """Yield each way in which the outcome breaks the library's promises."""
    result, error = outcome.result, outcome.error
    is_caught_silence = order.fault == "silent" and isinstance(error, RequestTimeout)
    work = order.chunks * order.gap + order.tool_seconds
    yield from faults_in_call(error, outcome.seconds, harmed, work, is_caught_silence)
    if (result is not None) + (error is not None) + outcome.gave_up != 1:
        yield "it did not have exactly one outcome"
    streamed = "".join(outcome.streamed)
    if streamed != order.text(len(outcome.streamed)):
        yield f"the stream gave {streamed!r}"
    if error is not None:
        text = _BETWEEN_CHUNKS.sub("", error.partial.text)
        # After harm it is not known how far the agent got.
        sent = min(text.count("["), order.chunks) if harmed else order.at
    elif result is not None:
        text, sent = _BETWEEN_CHUNKS.sub("", result.text), _sent(order, result)
        if result.stop_reason != "end_turn" and order.caller != "cancel":
            yield f"it ended as {result.stop_reason}, though nobody cancelled it"
    else:
        return
    if text != order.text(sent):
        yield f"{sent} chunks were sent, and its text is {text!r}"
    # Only a runaway's caller is not made to read its backlog.
    is_read_out = order.caller in ("stream", "cancel", "leave") and not isinstance(
        error, SessionStuck
    )
    if is_read_out and streamed != text:
        yield f"the stream gave {streamed!r}, but its text is {text!r}"


def _sent(order: Order, result: TurnResult) -> int:
    if result.stop_reason == "end_turn":
        return order.chunks
    # A turn that is cancelled in the session's queue never reaches the agent.
    return int(str((result.meta or {}).get("sent", 0)))
