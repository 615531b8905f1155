"""A turn that must end in a typed answer, and sends a wrong one back.

To the agent and the history each correction is a prompt of its own. To the caller and the queue
they are one turn, so nothing comes between them, and one cancel or deadline ends them all.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import attrs

from .. import models
from ..base.timeouts import Timeouts
from ..errors import AcpError, OutputError
from ..protocol.dialect import Ending, TurnEnd
from ..protocol.prompt import PreparedPrompt, prepare
from ..state.record import TurnRecord
from ..state.result import TurnResult, parting
from ..typed.answer import complaint, read_answer, request, shape_of_output
from ..typed.shape import Misfit, Shape
from .session import Session
from .turn import QUEUED, Turn

_MOST_CORRECTIONS = 2


def typed_turn(
    session: Session, prompt: PreparedPrompt, timeouts: Timeouts, output: object
) -> Turn:
    words = request(shape := shape_of_output(output))
    prompt.params["prompt"].append({"type": "text", "text": words})
    prompt.text, prompt.size = prompt.text + words, prompt.size + len(words)
    return session.new_turn(prompt, timeouts, partial(_TypedTurn, session, shape))


class _TypedTurn(Turn):
    _earlier: TurnResult | None = None
    _corrections = 0
    _output: Any = None

    def __init__(self, session: Session, shape: Shape, *args: Any) -> None:
        super().__init__(*args)
        self._session = session
        self._shape = shape

    def send(self, end: TurnEnd, restored: bool) -> None:
        if self._queued_at is None:
            self._queued_at = self._peer.timer.now()
        super().send(end, restored)

    def so_far(self, stop_reason: str | None = None) -> TurnResult:
        result = super().so_far(stop_reason)
        result.output = self._output
        return result if self._earlier is None else _joined(self._earlier, result)

    def ended(self, ending: Ending) -> None:
        if self.result is None and ending.error is None:
            self._before_result()
            if self._earlier is not None:
                ending = attrs.evolve(ending, usage=_sum(self._earlier.usage, ending.usage))
            reason = "cancelled" if self.is_cancelled else ending.stop_reason
            try:
                if reason != "end_turn":
                    raise Misfit(f"The turn ended with the stop reason {reason}.")
                self._output = read_answer(super().so_far().answer, self._shape)
            except Misfit as misfit:
                if reason == "cancelled":
                    self._close_tool_calls("cancelled")
                result = self.so_far(reason)
                result.usage, result.meta = ending.usage, ending.meta
                may_go_on = reason == "end_turn" and self._session.closed is None
                if may_go_on and self._corrections < _MOST_CORRECTIONS:
                    return self._send_back(result, misfit)
                self._fail(result, misfit)
        super().ended(ending)

    def _send_back(self, result: TurnResult, misfit: Misfit) -> None:
        self._earlier, self._corrections = result, self._corrections + 1
        self._stop_waiting()
        self._state.end_turn(result.stop_reason)
        self.phase, self._record, self._likely_ending = QUEUED, TurnRecord(), None
        params = {k: v for k, v in self.prompt.params.items() if k != "idempotencyKey"}
        self.prompt = prepare(complaint(misfit), params, self._counterpart.dialect)
        if self.backlog is not None:
            self._session.detach(self.backlog)  # sending attaches it
        try:
            self._session.send(self)
        except AcpError as error:
            self.failed(error)

    def _fail(self, result: TurnResult, misfit: Misfit) -> None:
        mask, tries = self._peer.mask, self._corrections + 1
        happened = f"The agent gave no usable answer{f' in {tries} tries' * (tries > 1)}:\n{misfit}"
        self.error = error = OutputError(mask(happened), list(map(mask, misfit.faults)))
        error.partial = result
        if not result.ok:
            result.stderr = self._counterpart.stderr.stderr_since(self._stderr_mark)
        self._settle(result, error)


def _joined(first: TurnResult, last: TurnResult) -> TurnResult:
    before = first.text + parting(first.text) if first.text and last.text else first.text
    return attrs.evolve(
        last,
        text=before + last.text,
        answer_start=len(before) + last.answer_start if last.text else first.answer_start,
        tool_calls=first.tool_calls + last.tool_calls,
        refused=first.refused + last.refused,
        unasked=first.unasked + last.unasked,
        usage=first.usage,
        cost=_sum(first.cost, last.cost),
    )


def _sum(first: Any, last: Any) -> Any:
    """Add up two `Usage`s or two `Cost`s, either of which may be unknown."""
    if first is None or last is None:
        return first or last
    if isinstance(last, models.Cost):
        amount = round(first.amount + last.amount, 12)
        return attrs.evolve(last, amount=amount) if first.currency == last.currency else None
    counts = attrs.asdict(first).items()
    sums = {name: n + (getattr(last, name) or 0) for name, n in counts if isinstance(n, int)}
    return attrs.evolve(last, **sums)
