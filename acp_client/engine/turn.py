"""One prompt, from its place in the session's queue to the agent's last word on it.

A turn is settled once, for its caller: with a result or an error. It is done once, for its session:
when the agent has finished. After a timeout or a cancel the second comes later, and the next prompt
waits for it. Its session learns of each change of phase, and does what that takes.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Container
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from .. import models
from ..base.text import excerpt
from ..base.timeouts import Timeouts
from ..errors import REQUEST_CANCELLED, AcpError, AgentExited, RpcError, TurnTooLong
from ..protocol.dialect import Ending, TurnEnd
from ..protocol.prompt import PreparedPrompt
from ..rpc.call import Call
from ..rpc.clock import Alarm, Reason
from ..state.entries import ToolCallState
from ..state.record import TurnRecord
from ..state.result import TurnResult
from ..state.session_state import SessionState
from .backlog import Backlog
from .counterpart import Counterpart
from .workspace import Workspace

_NAMED_TOOL_CALLS = 3


class Phase(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    CANCELLING = enum.auto()
    RUNAWAY = enum.auto()
    DONE = enum.auto()


QUEUED, RUNNING, CANCELLING, RUNAWAY, DONE = Phase


class Turn(Call):
    phase = QUEUED
    result: TurnResult | None = None
    """Set once it is settled. With `error`, it is the turn so far."""
    backlog: Backlog[models.SessionUpdate] | None = None
    _handler_context: Context | None = None
    _queued_at: float | None = None
    _alarm: Alarm | None = None  # the deadline while it is queued, and later the cancel's grace
    _quiet: Alarm | None = None
    _likely_ending: Ending | None = None
    _record = TurnRecord()  # an empty one, until the prompt is sent
    _stderr_mark = 0
    _restored = False
    _end: TurnEnd

    def __init__(
        self,
        counterpart: Counterpart,
        state: SessionState,
        workspace: Workspace,
        prompt: PreparedPrompt,
        timeouts: Timeouts,
        on_phase: Callable[[Turn], None],
        before_result: Callable[[], None],
    ) -> None:
        super().__init__("session/prompt", timeouts, workspace.session_id)
        self.prompt = prompt
        self.changed = counterpart.peer.runtime.waiter()
        self._counterpart = counterpart
        self._peer = counterpart.peer
        self._state = state
        self._workspace = workspace
        self._on_phase = on_phase
        self._before_result = before_result
        self._context = copy_context()

    @property
    def is_cancelled(self) -> bool:
        return self.phase is CANCELLING or self.phase is RUNAWAY

    def handler_context(self) -> Context:
        """Return the current context, with the variables of whoever prompted laid over it."""
        if self._handler_context is None:
            self._handler_context = merged = copy_context()
            for variable, value in self._context.items():
                merged.run(variable.set, value)
        return self._handler_context

    def wait_in_queue(self) -> None:
        """Start the deadline, which counts from the call."""
        if self._queued_at is None and self.deadline < math.inf:
            self._queued_at = self._peer.timer.now()
            self._alarm = Alarm(self._expire_in_queue, deadline=self.deadline)
            self._peer.timer.start(self._alarm)

    def send(self, end: TurnEnd, restored: bool) -> None:
        """If this raises, nothing was sent."""
        prompt = self.prompt
        self._end, self._restored = end, restored
        self._stderr_mark = self._counterpart.stderr.stderr_mark
        self._peer.begin(self, {"sessionId": self.key, **prompt.params}, self._queued_at)
        if self.phase is QUEUED:  # or else the write has closed the connection
            if self._alarm is not None:
                self._peer.timer.stop(self._alarm)
            self._record = self._state.begin_turn(prompt.text, prompt.attachments, prompt.size)
            self._workspace.tool_timeout_seconds = self.timeouts.tool.ms / 1000
            self._enter(RUNNING)

    def refuse(self, error: Exception) -> None:
        """Fail a turn that could not be sent."""
        if self.result is None:
            self.error, result = error, self.so_far()
            if isinstance(error, AcpError):
                error.partial = result
            self._settle(result, error)
            self._finish()

    def abandon(self) -> None:
        """The caller has gone: cancel the turn if it has not ended."""
        if self.result is None:
            self.cancel()
            self._settle(self.so_far("cancelled"))

    def cancel(self) -> None:
        if self.phase is QUEUED:
            self.ended(Ending("cancelled"))
        elif self.phase is not RUNNING:
            return
        elif self._record.awaited_text and self._likely_ending is not None:
            self.ended(self._likely_ending)  # the agent has finished already
        else:
            peer = self._peer
            grace = peer.limits.cancel_grace_seconds
            self._alarm = Alarm(partial(self._enter, RUNAWAY), deadline=grace)
            self._alarm.excusable = True
            peer.timer.stop(self)
            peer.timer.start(self._alarm)
            self._enter(CANCELLING)
            peer.flow.reconsider()
            self._close_tool_calls("cancelled")
            self._judge()

    def give_up(self, error: AcpError, *, discard: bool = False) -> None:
        """Fail the caller, and cancel the turn."""
        self._close_tool_calls("cancelled")
        self.fail_caller(error, discard=discard)
        self.cancel()

    def fall_behind(self, error: AcpError) -> None:
        """Its reader has let too much gather."""
        self.give_up(error, discard=True)

    def overflow(self) -> None:
        """The turn has sent more than it may. This is called for each update from then on."""
        if self.result is None:
            self.give_up(
                TurnTooLong(
                    f"The turn sent more than {self._peer.limits.max_turn_bytes:,} bytes of "
                    "updates, and was cancelled. The agent may be in a loop. If it is not, raise "
                    "Limits.max_turn_bytes."
                )
            )
        self._record.start_afresh()

    def so_far(self, stop_reason: str | None = None) -> TurnResult:
        state = self._state
        return state.turn_result(self._record, stop_reason, self._would_refuse, self._restored)

    def observe(self, update: models.SessionUpdate) -> None:
        if self.phase is not QUEUED:
            if self._end.observed(update):
                self._record.start_afresh()
            self._judge()

    def answered(self, result: Any) -> None:
        try:
            self._end.answered(result)
        except AcpError as error:
            self.failed(error)
        else:
            self._judge()

    def failed(self, error: AcpError) -> None:
        if self.is_cancelled and isinstance(error, RpcError) and error.code == REQUEST_CANCELLED:
            return self.ended(Ending("cancelled"))
        likely, self._likely_ending = self._likely_ending, None
        if likely is not None and (
            self._record.awaited_text
            or (likely.quiet_spells == 1 and isinstance(error, AgentExited))
        ):
            return self.ended(likely)  # the quiet that it was waiting for
        self._close_tool_calls("cancelled" if self._peer.closed_here else "failed")
        self.fail_caller(self._counterpart.explained(error))
        self._finish()

    def fail_caller(self, error: AcpError, *, discard: bool = False) -> None:
        if self.result is None:
            self._before_result()
            error.partial = self.so_far()
            self.error = error
            self._settle(error.partial, error, discard)

    def ended(self, ending: Ending) -> None:
        if (error := ending.error) is not None:
            mask, self._likely_ending = self._peer.mask, None
            return self.failed(RpcError(error.code, error.message, error.data, mask=mask))
        # Some agents answer a cancel with `end_turn`.
        stop_reason = "cancelled" if self.is_cancelled else ending.stop_reason
        if stop_reason == "cancelled":
            self._close_tool_calls("cancelled")
        if self.result is None:
            self._before_result()
            result = self.so_far(stop_reason)
            result.usage, result.meta = ending.usage, ending.meta
            if self.id and not result.ok:
                result.stderr = self._counterpart.stderr.stderr_since(self._stderr_mark)
            self._settle(result)
        self._finish()

    def needs_input(self, lagging: Container[object]) -> bool:
        return self.phase is CANCELLING or not (self.phase is RUNAWAY or self.backlog in lagging)

    def patience(self) -> float:
        if self.timeouts.tool is not self.timeouts.silence and self._open_tool_calls():
            return self.timeouts.tool.seconds
        return self.silence

    def expire(self, reason: Reason) -> None:
        if self._record.awaited_text and self._likely_ending is not None and reason == "silence":
            return self.ended(self._likely_ending)
        limit, detail, advice = self.timeouts.silence, "", ""
        if calls := self._open_tool_calls():
            limit = self.timeouts.tool
            titles = [
                f'"{excerpt(self._peer.mask(call.title or call.tool_call_id))}"'
                for call in calls[-_NAMED_TOOL_CALLS:]
            ]
            detail = f"Open tool call{'s' * (len(calls) > 1)}: {', '.join(titles)}."
            if limit is self.timeouts.silence:
                advice = (
                    "Raise timeout_ms, or tool_timeout_ms if the agent's tools are often quiet."
                )
        # A deadline bounds the caller's time too, so it does not wait for a backlog to be read.
        error = self._peer.timeout_error(self, reason, limit, detail, advice)
        self.give_up(error, discard=reason == "deadline")

    def _expire_in_queue(self) -> None:
        detail = "It was still waiting behind earlier work of its session, and was not sent."
        self.failed(self._peer.timeout_error(self, "deadline", self.timeouts.deadline, detail))

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._on_phase(self)
        self.changed.wake()

    def _judge(self) -> None:
        record = self._record
        if self._quiet is not None:
            self._peer.timer.stop(self._quiet)
        if self.phase is DONE:
            return
        cancelled = self.phase is not RUNNING
        ending = self._end.ending(cancelled, bool(record.answer or record.tool_calls))
        self._likely_ending = ending
        if ending is None:
            return
        if ending.quiet_spells:
            self._await_quiet(ending, ending.quiet_spells * self._peer.limits.idle_settle_seconds)
        elif cancelled or ending.stop_reason != "end_turn":
            self.ended(ending)
        elif self._state.history.awaits_late_text():
            self._await_quiet(ending, self._peer.limits.late_text_seconds)
        else:
            self.ended(ending)

    def _await_quiet(self, ending: Ending, seconds: float) -> None:
        seconds = min(seconds, self.silence / 2)
        ring = partial(self._end_if_still, ending, self._record.extent)
        self._quiet = Alarm(ring, silence=seconds, deadline=2 * seconds, key=self.key)
        self._peer.timer.start(self._quiet)

    def _end_if_still(self, ending: Ending, extent: tuple[int, int]) -> None:
        """Background work may never let the session fall quiet, so look at the turn's own."""
        is_quiet = self._quiet is not None and self._quiet.reason == "silence"
        busy = self._state.foreground_tool_calls(self._record)
        if is_quiet or (extent == self._record.extent and (self._record.awaited_text or not busy)):
            self.ended(ending)
        else:
            self._judge()

    def _settle(
        self, result: TurnResult, error: Exception | None = None, discard: bool = False
    ) -> None:
        if self.result is None:
            self.result = result
            if self.backlog is not None:
                self.backlog.end(error, discard=discard)
            self.changed.wake()

    def _finish(self) -> None:
        if self.phase is not DONE:
            self._stop_waiting()
            self._enter(DONE)

    def _stop_waiting(self) -> None:
        self._peer.finish(self)
        if self._alarm is not None or self._quiet is not None:
            for alarm in filter(None, (self._alarm, self._quiet)):
                self._peer.timer.stop(alarm)
            self._alarm = self._quiet = None

    def _open_tool_calls(self) -> list[ToolCallState]:
        return [call for call in self._record.tool_calls if call.is_open]

    def _close_tool_calls(self, status: str) -> None:
        state = self._state
        state.history.close_tool_calls(state.foreground_tool_calls(self._record), status)

    def _would_refuse(self, call: ToolCallState) -> bool:
        return self._counterpart.would_refuse(call, self._workspace)
