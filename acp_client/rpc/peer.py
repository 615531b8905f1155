"""One end of a JSON-RPC connection. No I/O: a driver brings it bytes and the time.

Every call that is begun ends exactly once.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Any, Literal, Protocol

from ..base.limits import Limits
from ..base.text import mask
from ..base.timeouts import Setting, Timeouts
from ..errors import AgentExited, ConnectionClosed, RequestTimeout
from .call import CANCEL_REQUEST, Call
from .clock import Clock, Reason
from .flow import Flow
from .framing import LineSplitter, encode
from .incoming import Incoming
from .outbox import Outbox
from .outgoing import Outgoing
from .reader import Reader
from .timer import Timer
from .wire import Wire

logger = logging.getLogger("acp_client")

Direction = Literal["in", "out"]
LineTap = Callable[[Direction, list[bytes]], None]
"""Sees the lines of each read and each write, noise included. It must not block."""


class Observer(Protocol):
    """Follows calls from start to end, and may add to their params."""

    def begun(self, call: Call, params: Any) -> Any: ...

    def finished(self, call: Call, error: BaseException | None) -> None: ...


class Hooks:
    """What a protocol may tell its peer about keys, and hear from it. Bare JSON-RPC has these."""

    def parent_of(self, key: Hashable) -> Hashable:
        return None

    def context_for(self, key: Hashable) -> Context | None:
        """Return the context in which to serve a request, if it has one of its own."""
        return None

    def mend(self, message: dict[str, Any]) -> None:
        """See a message that may hold half a character, before the half is replaced."""

    def leaving(self) -> None:
        """Say any last words: this side is about to close."""

    def closed(self, error: ConnectionClosed) -> None:
        """Hear of the end, before the pending calls do."""


class Peer:
    def __init__(
        self,
        wire: Wire,
        timeouts: Timeouts,
        limits: Limits,
        key_of: Callable[[Any], Hashable],
        hooks: Hooks,
        observer: Observer | None = None,
    ) -> None:
        self.runtime = wire.runtime
        self.timeouts = timeouts
        self.limits = limits
        self.key_of = key_of
        self.error: ConnectionClosed | None = None
        """Why the connection has closed, or None while it is open."""
        self.closed_here = False
        """Whether it closed because it was asked to."""
        self.secrets: set[str] = set()
        self.taps: list[LineTap] = []
        clock = Clock(limits.late_wake_seconds, limits.wake_grace_seconds, hooks.parent_of)
        self.timer = Timer(clock, wire)
        self.outgoing = Outgoing(self.mask)
        self.flow = Flow(wire, self.timer, self.outgoing.calls)
        self.outbox = Outbox(wire, self.timer, self.flow, timeouts.silence, self._write_stalled)
        self.incoming = Incoming(wire, self.timer, limits, self.send, key_of, hooks.context_for)
        self.reader = Reader(
            self.outgoing, self.incoming, self.timer, key_of, self.mask, hooks.mend
        )
        self.reader.routes[CANCEL_REQUEST] = self.incoming.cancel_request
        self.expect_input = wire.expect_input
        self._wire = wire
        self._hooks = hooks
        self._observer = observer
        self._splitter = LineSplitter(limits.max_message_bytes)
        self._closing = False

    def receive(self, data: bytes) -> None:
        if lines := self._splitter.feed(data):
            if self.taps:
                self._tell_taps("in", lines)
            self.reader.dispatch(lines)
            if self.flow.lagging:
                self.flow.reconsider()
        if self._splitter.overflowed:
            self.close(
                ConnectionClosed(
                    f"The agent sent a message of more than {self.limits.max_message_bytes:,} "
                    "bytes, so the connection was closed. Raise Limits.max_message_bytes to "
                    "accept it."
                )
            )

    def receive_end(self, error: ConnectionClosed) -> None:
        if last := self._splitter.finish():
            self._tell_taps("in", [last])
            self.reader.dispatch([last])
        if isinstance(error, AgentExited):
            error.args = (f"{error}{self.outbox.blame_size()}",)
        self.close(error)

    def tick(self, now: float) -> None:
        self.timer.tick(now)

    def begin(self, call: Call, params: Any, since: float | None = None) -> None:
        """Send `call`, whose deadline counts from `since`. If this raises, nothing was sent."""
        if self.error is not None:
            raise self.closing_error()
        call.id = self.outgoing.last_id + 1
        message = {"jsonrpc": "2.0", "id": call.id, "method": call.method}
        if self._observer is not None:
            params = self._observer.begun(call, params)
        if params is not None:
            message["params"] = params
        try:
            frame = encode(message, self.limits.max_message_bytes)
        except Exception as error:
            if self._observer is not None:
                self._observer.finished(call, error)
            raise
        self.outgoing.add(call)
        self.write(frame, call)  # first, so that the other side works while we do the rest
        if self.error is None:
            self.timer.start(call, since)
            if self.flow.paused:
                self.flow.reconsider()

    def finish(self, call: Call) -> None:
        """Forget `call`. A response to it is now a stray one."""
        self.outgoing.remove(call)
        self.timer.stop(call)
        if self._observer is not None:
            self._observer.finished(call, call.error)

    def notify(self, method: str, params: Any) -> None:
        """Send a notification, unless the connection has closed."""
        message = {"jsonrpc": "2.0", "method": method}
        self.send(message if params is None else {**message, "params": params})

    def send(self, message: dict[str, Any]) -> None:
        if self.error is None:
            self.write(encode(message, self.limits.max_message_bytes), None)

    def write(self, frame: bytes, call: Call | None) -> None:
        if self.taps:
            self._tell_taps("out", [frame])
        self.outbox.write(frame, call)
        if self.outbox.unsent_bytes > self.limits.max_unsent_bytes:
            self.close(
                ConnectionClosed(
                    f"More than {self.limits.max_unsent_bytes:,} bytes were waiting for the agent "
                    "to read them (Limits.max_unsent_bytes), so the connection was closed."
                )
            )

    def check_open(self) -> None:
        if self.error is not None:
            raise self.closing_error()

    def closing_error(self) -> ConnectionClosed:
        """Return a copy of `error`, so that each caller has its own traceback and `partial`."""
        assert self.error is not None
        error = copy.copy(self.error)
        error.__cause__ = self.error.__cause__
        return error

    def close(self, error: ConnectionClosed | None = None) -> None:
        """Begin closing. The first cause is the one that every caller sees."""
        if self._closing:
            return
        self._closing = True
        try:
            if error is None:
                self._hooks.leaving()
            self.incoming.cancel_all()
            self.closed_here = error is None
            self.error = error or ConnectionClosed("The connection was closed on this side.")
            self.reader.close()
            self._hooks.closed(self.error)
            for call in list(self.outgoing.calls):
                call.failed(self.closing_error())
        finally:
            self.flow.close()
            self._wire.hang_up([frame for frame, _ in self.outbox.queue])

    def timeout_error(
        self, call: Call, reason: Reason, limit: Setting, detail: str = "", advice: str = ""
    ) -> RequestTimeout:
        if reason == "deadline":
            limit, advice = call.timeouts.deadline, ""
            happened = "did not end within"
        elif call.own_traffic and call.key is not None:
            happened = "got no message for its session for"
        else:
            happened = "got no message for"
        name = f"{call.method} (id {call.id})" if call.id else call.method
        lines = [
            f"{name} {happened} {limit.seconds:g} s ({limit}).",
            detail,
            self.describe(),
            advice or f"Raise {limit.option} if the agent needs longer.",
        ]
        return RequestTimeout(
            self.mask("\n".join(filter(None, lines))),
            method=call.method,
            request_id=call.id,
            timeout_ms=limit.ms,
            reason=reason,
        )

    def describe(self) -> str:
        unsent, unfinished = self.outbox.unsent_bytes, self._splitter.unfinished_bytes
        parts = [
            f"The agent has not read {unsent:,} bytes of our output." if unsent else "",
            self.reader.describe(),
            f"A line of {unfinished:,} bytes is unfinished." if unfinished else "",
            self._wire.describe(),
        ]
        return "\n".join(filter(None, parts))

    def mask(self, text: str) -> str:
        return mask(text, (*self.secrets, *self._wire.secrets))

    def _tell_taps(self, direction: Direction, lines: list[bytes]) -> None:
        for tap in tuple(self.taps):
            try:
                tap(direction, lines)
            except Exception:
                logger.exception("A tap failed, and was removed.")
                self.taps.remove(tap)

    def _write_stalled(self) -> None:
        limit = self.outbox.limit
        for _, call in list(self.outbox.queue):
            if call is not None and call in self.outgoing.calls:
                call.expire("silence")
        self.close(
            ConnectionClosed(
                f"The agent read nothing for {limit.seconds:g} s ({limit}), so the connection was "
                f"closed.\n{self.describe()}"
            )
        )
