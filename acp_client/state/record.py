"""What the running turn has produced, and the result that is made of it. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from .result import TurnResult, has_text, parting

if TYPE_CHECKING:
    from ..models import Cost
    from .entries import Message, ToolCallState

EDITS = ("edit", "delete", "move")


class TurnRecord:
    """It shares its entries with the history, and keeps them after they are dropped there."""

    is_command = False
    reported_failure = False
    """Whether the agent said on the side that its model failed, as it may before a normal end."""
    cost_before: Cost | None = None
    awaited_text = False
    """Whether the turn was held open, past the agent's last word, for text that might trail it."""
    reuses_ids = False
    """Whether the agent numbers its messages afresh in each turn."""

    def __init__(self) -> None:
        self.answer: list[Message] = []
        self.tool_calls: list[ToolCallState] = []
        self.by_id: dict[str, ToolCallState] = {}
        self.delegated: list[ToolCallState] = []
        """The calls of subagents."""
        self.refused: list[ToolCallState] = []
        self.breaks: dict[Message, list[int]] = {}
        """The places in each message's text at which a tool call had come between."""
        self.leftovers: list[Message] = []
        """Messages with the id of one from before the turn."""

    @property
    def extent(self) -> tuple[int, int]:
        return sum(message.size for message in self.answer), len(self.tool_calls)

    @property
    def has_text(self) -> bool:
        for message in self.answer:  # noqa: SIM110, since a generator would slow each turn
            if has_text(message.parts):
                return True
        return False

    def start_afresh(self) -> None:
        """Let go of what has been said and done so far."""
        for held in (self.answer, self.tool_calls, self.by_id, self.breaks, self.leftovers):
            held.clear()

    def result(
        self, stop_reason: str | None, would_refuse: Callable[[ToolCallState], bool]
    ) -> TurnResult:
        result = TurnResult(stop_reason)
        if self.tool_calls or self.delegated:
            result.tool_calls = [call.snapshot() for call in self.tool_calls]
            # Some agents never give a call its last status.
            done = ("completed", "in_progress") if stop_reason == "end_turn" else ("completed",)
            result.unasked = [
                call.snapshot()
                for call in self.tool_calls + self.delegated
                if call.permission is None
                and call.kind in EDITS
                and call.status in done
                and would_refuse(call)
            ]
        if self.refused:
            result.refused = [c.snapshot() for c in {id(c): c for c in self.refused}.values()]
        if len(self.answer) == 1 and not self.breaks:
            parts = self.answer[0].parts[:]
        else:
            parts = self._join(result)
        if len(parts) > 1:
            result.defer_text(parts)
        elif parts:
            result.text = parts[0]
        if self.reported_failure:
            result.verdict = False
        elif has_text(parts) or self.is_command or any(m.attachments for m in self.answer):
            result.verdict = True
        return result

    def _join(self, result: TurnResult) -> list[str]:
        passages = self._passages()
        parts: list[str] = []
        *earlier, last = [passage for passage in passages if has_text(passage)] or passages[-1:]
        for passage in earlier:
            parts += passage
            ending = passage[-1]
            parts.append(parting(ending if len(ending) > 1 else "".join(passage)))
        result.answer_start = sum(map(len, parts))
        return parts + last

    def _passages(self) -> list[list[str]]:
        """Return the parts of each stretch of text that no tool call or new id interrupts."""
        messages = self.answer
        if self.leftovers and not self.reuses_ids:
            leftovers = set(self.leftovers)
            own = [message for message in messages if message not in leftovers]
            # With nothing else said, the likelier cause is an agent that always uses one id.
            messages = own if any(has_text(message.parts) for message in own) else messages
        passages: list[list[str]] = [[]]
        last_id = None
        for message in messages:
            if message.follows_call or message.id != last_id:
                passages.append([])
            last_id = message.id
            if breaks := self.breaks.get(message):
                text = message.text
                first, *rest = ([text[a:b]] for a, b in pairwise([0, *breaks, len(text)]))
                passages[-1] += first
                passages += rest
            else:
                passages[-1] += message.parts
        return passages
