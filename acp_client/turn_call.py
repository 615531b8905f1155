"""One prompt, from its place in the session's queue to the agent's last word on it.

A turn is settled once, for its caller: with a result or an error. It is retired once, for its
session: when the agent has finished. After a timeout or a cancel the second comes later, and the
next prompt waits for it.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from . import models
from .base.text import excerpt
from .errors import REQUEST_CANCELLED, AcpError, AgentExited, RpcError, TurnTooLong
from .protocol.dialect import Ending, TurnEnd
from .rpc.call import Call
from .rpc.clock import Alarm, Reason
from .state.record import TurnRecord
from .state.result import TurnResult

if TYPE_CHECKING:
    from .base.timeouts import Timeouts
    from .channel import Channel
    from .feed import Feed
    from .prompt import PreparedPrompt
    from .state.entries import ToolCallState

_NAMED_TOOL_CALLS = 3


class TurnCall(Call):
    result: TurnResult | None = None
    feed: Feed | None = None
    cancelled = False
    sent = False
    _settled = False
    _retired = False
    _changed: trio.Event | None = None
    _grace: Alarm | None = None
    _quiet: Alarm | None = None
    _likely_ending: Ending | None = None
    _record = TurnRecord()  # an empty one, until the prompt is sent
    _stderr_mark: int | None = None
    _end: TurnEnd

    def __init__(self, channel: Channel, prompt: PreparedPrompt, timeouts: Timeouts) -> None:
        super().__init__(channel.connection, "session/prompt", timeouts, channel.id)
        self.channel = channel
        self._prompt = prompt

    async def begin(self) -> None:
        """Wait for the session to be free, then send the prompt."""
        await trio.lowlevel.checkpoint_if_cancelled()
        channel = self.channel
        channel.enqueue(self)
        while channel.turn is not self and not self._settled:
            self.connection.flow.demand(self)
            await self._wait_for_change()
        if self.error is not None:
            raise self.error
        if not self._settled:
            self._send()

    async def outcome(self) -> TurnResult:
        while not self._settled:
            await self._wait_for_change()
        if self.error is not None:
            raise self.error
        assert self.result is not None
        return self.result

    async def wait_out_cancel(self) -> None:
        """If the turn was cancelled, wait until it has ended or become a runaway."""
        while self.cancelled and not self._retired and self.channel.stuck is None:
            await self._wait_for_change()

    def wake(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    def abandon(self) -> None:
        """The caller has gone: cancel the turn if it has not ended."""
        if not self._settled:
            self.cancel()
            self._settle(self.so_far("cancelled"))

    def cancel(self) -> None:
        if self._retired or self.cancelled:
            return
        if self._record.awaited_text and self._likely_ending is not None:
            return self.ended(self._likely_ending)  # the agent has finished already
        self.cancelled = True
        if not self.sent:
            return self.ended(Ending("cancelled"))
        connection = self.connection
        self._grace = Alarm(self._ran_away, deadline=connection.limits.cancel_grace_seconds)
        self._grace.excusable = True
        connection.timer.stop(self)
        connection.timer.start(self._grace)
        connection.flow.demand(self._grace)
        self.channel.cancel_work()
        self._close_tool_calls("cancelled")
        self._judge()

    def so_far(self, stop_reason: str | None = None) -> TurnResult:
        channel = self.channel
        return channel.state.turn_result(
            self._record, stop_reason, self._would_refuse, channel.restored
        )

    def overflow(self) -> None:
        """The turn has sent more than it may. This is called for each update from then on."""
        if not self._settled:
            self._close_tool_calls("cancelled")
            self.fail_caller(
                TurnTooLong(
                    f"The turn sent more than {self.connection.limits.max_turn_bytes:,} bytes of "
                    "updates, and was cancelled. The agent may be in a loop. If it is not, raise "
                    "Limits.max_turn_bytes."
                )
            )
        self._record.start_afresh()
        self.cancel()

    def observe(self, update: models.SessionUpdate) -> None:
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
        if self.cancelled and isinstance(error, RpcError) and error.code == REQUEST_CANCELLED:
            return self.ended(Ending("cancelled"))
        likely, self._likely_ending = self._likely_ending, None
        if likely is not None and (
            self._record.awaited_text
            or (likely.quiet_spells == 1 and isinstance(error, AgentExited))
        ):
            return self.ended(likely)  # the quiet that it was waiting for
        self._close_tool_calls("cancelled" if self.connection.closed_here else "failed")
        self.fail_caller(self.channel.link.typed(error))
        self._retire()

    def fail_caller(self, error: AcpError, *, discard: bool = False) -> None:
        if not self._settled:
            self.channel.flush_half_character()
            error.partial = self.so_far()
            self.error = error
            self._settle(error.partial, error, discard)

    def ended(self, ending: Ending) -> None:
        if (error := ending.error) is not None:
            mask, self._likely_ending = self.connection.mask, None
            return self.failed(RpcError(error.code, error.message, error.data, mask=mask))
        # Some agents answer a cancel with `end_turn`.
        stop_reason = "cancelled" if self.cancelled else ending.stop_reason
        if stop_reason == "cancelled":
            self._close_tool_calls("cancelled")
        if not self._settled:
            self.channel.flush_half_character()
            result = self.so_far(stop_reason)
            result.usage, result.meta = ending.usage, ending.meta
            if self._stderr_mark is not None and not (
                (stop_reason == "end_turn" and self._record.has_text) or result.ok
            ):
                transport: Any = self.connection.transport
                result.stderr = transport.stderr_since(self._stderr_mark)
            self._settle(result)
        self._retire()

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
                f'"{excerpt(self.connection.mask(call.title or call.tool_call_id))}"'
                for call in calls[-_NAMED_TOOL_CALLS:]
            ]
            detail = f"Open tool call{'s' * (len(calls) > 1)}: {', '.join(titles)}."
            if limit is self.timeouts.silence:
                advice = (
                    "Raise timeout_ms, or tool_timeout_ms if the agent's tools are often quiet."
                )
        # A deadline bounds the caller's time too, so it does not wait for a backlog to be read.
        error = self.timeout_error(reason, limit, detail, advice)
        self._close_tool_calls("cancelled")
        self.fail_caller(error, discard=reason == "deadline")
        self.cancel()

    def _send(self) -> None:
        channel, prompt = self.channel, self._prompt
        state = channel.state
        self._end = channel.link.dialect.turn_end(state.reported_activity, channel.reports_running)
        self._stderr_mark = getattr(self.connection.transport, "stderr_mark", None)
        self.connection.begin(self, {"sessionId": channel.id, **prompt.params})
        if self._retired:  # the write closed the connection
            return
        self.sent = True
        channel.was_cancelled = False
        self._record = state.begin_turn(prompt.text, prompt.attachments, prompt.size)
        channel.workspace.tool_timeout_seconds = self.timeouts.tool.ms / 1000
        if self.feed is not None:
            channel.attach(self.feed)

    async def _wait_for_change(self) -> None:
        if self._changed is None:
            self._changed = trio.Event()
        await self._changed.wait()

    def _ran_away(self) -> None:
        self.connection.flow.satisfied(self)
        self.connection.flow.satisfied(self._grace)
        self.channel.ran_away()
        self.wake()

    def _judge(self) -> None:
        timer, record = self.connection.timer, self._record
        if self._quiet is not None:
            timer.stop(self._quiet)
        if self._retired:
            return
        ending = self._end.ending(self.cancelled, bool(record.answer or record.tool_calls))
        self._likely_ending = ending
        if ending is None:
            return
        limits = self.connection.limits
        seconds = ending.quiet_spells * limits.idle_settle_seconds
        is_plain_end = ending.stop_reason == "end_turn" and not (seconds or self.cancelled)
        if is_plain_end and self.channel.state.history.awaits_late_text():
            seconds = limits.late_text_seconds
        if not seconds:
            self.ended(ending)
        else:
            seconds = min(seconds, self.silence / 2)
            ring = partial(self._end_if_still, ending, record.extent)
            self._quiet = Alarm(ring, silence=seconds, deadline=2 * seconds, key=self.key)
            timer.start(self._quiet)

    def _end_if_still(self, ending: Ending, extent: tuple[int, int]) -> None:
        """Background work may never let the session fall quiet, so look at the turn's own."""
        is_quiet = self._quiet is not None and self._quiet.reason == "silence"
        busy = self.channel.state.foreground_tool_calls(self._record)
        if is_quiet or (extent == self._record.extent and (self._record.awaited_text or not busy)):
            self.ended(ending)
        else:
            self._judge()

    def _settle(
        self, result: TurnResult, error: AcpError | None = None, discard: bool = False
    ) -> None:
        if not self._settled:
            self._settled, self.result = True, result
            if self.feed is not None:
                self.channel.detach(self.feed)
                self.feed.end(error, discard=discard)
            self.wake()

    def _retire(self) -> None:
        if self._retired:
            return
        self._retired = True
        if self.sent:
            self.channel.flush_half_character()
        connection = self.connection
        connection.finish(self)
        for alarm in (self._grace, self._quiet):
            if alarm is not None:
                connection.timer.stop(alarm)
                connection.flow.satisfied(alarm)
        self.channel.retire(self)
        self.wake()
        self.feed = None  # it refers to us, and a cycle would keep the turn's text until collected

    def _open_tool_calls(self) -> list[ToolCallState]:
        return [call for call in self._record.tool_calls if call.is_open]

    def _close_tool_calls(self, status: str) -> None:
        state = self.channel.state
        state.history.close_tool_calls(state.foreground_tool_calls(self._record), status)

    def _would_refuse(self, call: ToolCallState) -> bool:
        judge = getattr(self.channel.link, "would_refuse", None)
        return judge is not None and bool(judge(call, self.channel.workspace))
