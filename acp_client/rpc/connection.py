"""One JSON-RPC connection: its pending table, its tasks and its end.

Every call that is begun ends exactly once. The tasks run beside the user's, not inside their
block, so nothing of ours wraps their exceptions and connections can close in any order.
"""

from __future__ import annotations

import contextvars
import copy
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Literal, Protocol, Unpack

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, enable_ki_protection

from ..base.limits import Limits
from ..base.text import mask
from ..base.timeouts import Timeouts, TimerOptions, check_ms
from ..errors import AgentNotStarted, ConnectionClosed, first_error
from ..transport.base import Transport
from .call import CANCEL_REQUEST, Call, Request
from .flow import Flow
from .framing import encode
from .handler import Handler
from .reader import Reader
from .server import Server, pass_interrupt_on
from .timer import Timer
from .writer import Writer

logger = logging.getLogger("acp_client")

Direction = Literal["in", "out"]
Tap = Callable[[Direction, bytes], None]
"""Sees each line, noise included, without its newline. It must not block."""


class Observer(Protocol):
    """Follows calls from start to end, and may add to their params."""

    def begun(self, call: Call, params: Any) -> Any: ...

    def finished(self, call: Call) -> None: ...


class Connection:
    """JSON-RPC with timers, as `open_connection` gives it.

    `request`, `notify`, `send_raw`, `add_handler`, `add_tap`, `wait_closed`, `aclose`, `error` and
    `transport` are for users. The rest serves the layers above.
    """

    def __init__(
        self,
        transport: Transport,
        timeouts: Timeouts,
        limits: Limits,
        key_of: Callable[[Any], Hashable] = lambda params: None,
    ) -> None:
        self.transport = transport
        self.timeouts = timeouts
        self.limits = limits
        self.key_of = key_of
        self.error: ConnectionClosed | None = None
        """Why the connection has closed, or None while it is open."""
        self.closed_here = False
        """Whether it closed because it was asked to."""
        self.secrets: set[str] = set()
        self.taps: list[Tap] = []
        self.observer: Observer | None = None
        self.on_close: list[Callable[[], None]] = []
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        self.pending: dict[int, Call] = {}
        self.tasks: trio.Nursery
        self.timer = Timer(limits)
        self.flow = Flow()
        self.server = Server(self)
        self.reader = Reader(self)
        self.reader.routes[CANCEL_REQUEST] = self.server.cancel_request
        self.writer = Writer(transport, self.timer, timeouts.silence, self._write_stalled)
        self._calls: dict[Call, None] = {}
        self._last_id = 0
        self._starting = trio.CancelScope()
        self._started = trio.Event()
        self._may_read = trio.Event()
        self._closing = trio.Event()
        self._closed = trio.Event()

    async def request(self, method: str, params: Any = None, **timers: Unpack[TimerOptions]) -> Any:
        """Send a request, and return its raw result."""
        return await self.call(method, params, self.timeouts.for_call(timers))

    async def notify(self, method: str, params: Any = None) -> None:
        await checkpoint()
        self.check_open()
        self.post(method, params)

    async def send_raw(self, data: bytes) -> None:
        """Send `data` as it is, between whole frames. No newline is added."""
        await checkpoint()
        self.check_open()
        self._write(data, None)

    def add_handler(
        self, method: str, function: Callable[[Any], Any], *, timeout_ms: float | None = None
    ) -> None:
        """Serve a request or notification with `function(params)`, plain or async.

        `timeout_ms` replaces the watchdog of `Limits.handler_seconds`.
        """
        if not callable(function):
            raise TypeError(f"The handler of {method} must be a function, not {function!r}.")
        seconds = self.limits.handler_seconds
        if timeout_ms is not None:
            seconds = check_ms("timeout_ms", timeout_ms) / 1000
        self.server.handlers[method] = Handler(function, seconds)

    def add_tap(self, tap: Tap) -> None:
        self.taps.append(tap)

    async def wait_closed(self) -> None:
        """Wait until the connection has ended, for any reason, and nothing is left running."""
        await self._closed.wait()

    @enable_ki_protection
    async def aclose(self) -> None:
        """Reject what is pending and stop the agent. It finishes even if it is cancelled."""
        self.close()
        with trio.CancelScope(shield=True):
            await self._closed.wait()

    @enable_ki_protection
    async def open(self) -> None:
        """Start the transport. Nothing is read before the caller's next checkpoint."""
        await checkpoint_if_cancelled()
        trio.lowlevel.spawn_system_task(self._supervise, context=contextvars.copy_context())
        try:
            await self._started.wait()
            self.check_open()
        except BaseException:
            await self.aclose()
            raise
        self._may_read.set()

    async def call(
        self,
        method: str,
        params: Any,
        timeouts: Timeouts,
        then: Callable[[Any], Any] | None = None,
        key: Hashable = None,
    ) -> Any:
        await checkpoint_if_cancelled()
        request = Request(self, method, timeouts, key or self.key_of(params), then)
        self.begin(request, params)
        return await request.outcome()

    @enable_ki_protection
    def begin(self, call: Call, params: Any) -> None:
        """Send `call` and start its timer. If this raises, nothing was sent."""
        self.check_open()
        call.id = self._last_id + 1
        message = {"jsonrpc": "2.0", "id": call.id, "method": call.method}
        if self.observer is not None:
            params = self.observer.begun(call, params)
        if params is not None:
            message["params"] = params
        frame = encode(message, self.limits.max_message_bytes)
        self._last_id = call.id
        self.pending[call.id] = call
        self._calls[call] = None
        self._write(frame, call)  # first, so that the peer works while we do the rest
        if self.error is None:
            self.flow.demand(call)
            self.timer.start(call)

    def finish(self, call: Call) -> None:
        """Forget `call`. A response to it is now a stray one."""
        self.pending.pop(call.id, None)
        self._calls.pop(call, None)
        self.flow.satisfied(call)
        self.timer.stop(call)
        if self.observer is not None:
            self.observer.finished(call)

    def has_sent(self, request_id: object) -> bool:
        return type(request_id) is int and 0 < request_id <= self._last_id

    def post(self, method: str, params: Any) -> None:
        """Send a notification now, unless the connection has closed."""
        message = {"jsonrpc": "2.0", "method": method}
        self.send(message if params is None else {**message, "params": params})

    def send(self, message: dict[str, Any]) -> None:
        if self.error is None:
            self._write(encode(message, self.limits.max_message_bytes), None)

    def check_open(self) -> None:
        if self.error is not None:
            raise self.closing_error()

    def closing_error(self) -> ConnectionClosed:
        """Return a copy of `error`, so that each caller has its own traceback and `partial`."""
        assert self.error is not None
        error = copy.copy(self.error)
        error.__cause__ = self.error.__cause__
        return error

    @enable_ki_protection
    def close(self, error: ConnectionClosed | None = None) -> None:
        """Begin closing. The first cause is the one that every caller sees."""
        if self._closing.is_set():
            return
        self._closing.set()
        self.server.cancel_all()
        self.closed_here = error is None
        self.error = error or ConnectionClosed("The connection was closed on this side.")
        self._starting.cancel()
        for callback in self.on_close:
            callback()
        for call in list(self._calls):
            call.failed(self.closing_error())

    def describe(self) -> str:
        unsent = self.writer.unsent_bytes
        parts = [
            f"The agent has not read {unsent:,} bytes of our output." if unsent else "",
            self.reader.describe(),
            self.transport.describe(),
        ]
        return "\n".join(filter(None, parts))

    def mask(self, text: str) -> str:
        return mask(text, (*self.secrets, *self.transport.secrets))

    def tell_taps(self, direction: Direction, lines: list[bytes]) -> None:
        for tap in tuple(self.taps):
            try:
                for line in lines:
                    tap(direction, line.removesuffix(b"\n"))
            except Exception:
                logger.exception("A tap failed, and was removed.")
                self.taps.remove(tap)

    def _write(self, frame: bytes, call: Call | None) -> None:
        if self.taps:
            self.tell_taps("out", [frame])
        self.writer.write(frame, call)
        if self.writer.unsent_bytes > self.limits.max_unsent_bytes:
            self.close(
                ConnectionClosed(
                    f"More than {self.limits.max_unsent_bytes:,} bytes were waiting for the agent "
                    "to read them (Limits.max_unsent_bytes), so the connection was closed."
                )
            )

    def _write_stalled(self) -> None:
        limit = self.writer.limit
        for call in self.writer.unsent_calls():
            if call in self._calls:
                call.expire("silence")
        self.close(
            ConnectionClosed(
                f"The agent read nothing for {limit.seconds:g} s ({limit}), so the connection was "
                f"closed.\n{self.describe()}"
            )
        )

    async def _supervise(self) -> None:
        """Stay cancellable, so that the end of `trio.run` closes a connection left open."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._live)
            try:
                await self._closing.wait()
            finally:
                self.close()

    @enable_ki_protection
    async def _live(self) -> None:
        try:
            async with trio.open_nursery() as self.tasks:
                self.tasks.cancel_scope.shield = True
                try:
                    await self._operate()
                except BaseException as error:
                    self._crashed(error)
                with trio.CancelScope(shield=True):
                    await self._release()
                self.tasks.cancel_scope.cancel()
                # A handler that ignores its cancellation must not hold up closing.
                with trio.move_on_after(self.limits.exit_status_seconds, shield=True):
                    await self.server.wait_idle()
                self._closed.set()
        except BaseException as error:
            self._crashed(error)
        self._closed.set()

    async def _operate(self) -> None:
        limit = self.timeouts.startup
        with self._starting, trio.move_on_after(limit.seconds) as patience:
            await self.transport.start(self.tasks, self.limits)
        if patience.cancelled_caught:
            late = f"The agent could not be reached within {limit.seconds:g} s ({limit})."
            raise AgentNotStarted(late)
        self._started.set()
        if self.error is not None:
            return
        async with trio.open_nursery() as pumps:
            pumps.start_soon(self._pump, self._read)
            pumps.start_soon(self._pump, self._read_past_slow_consumers_at_the_end)
            pumps.start_soon(self._pump, self.writer.run)
            pumps.start_soon(self._pump, lambda: self.timer.run(self._catch_up))
            await self._closing.wait()
            with trio.move_on_after(self.limits.drain_seconds):
                await self.writer.flush()
            pumps.cancel_scope.cancel()

    @enable_ki_protection
    async def _pump(self, run: Callable[[], Awaitable[None]]) -> None:
        await run()

    def _catch_up(self) -> None:
        self.writer.write_some()
        self.reader.read_waiting_input()

    async def _read(self) -> None:
        await self._may_read.wait()
        await self.reader.run()

    async def _read_past_slow_consumers_at_the_end(self) -> None:
        """Little input is left by then, and what the agent started is stopped only after it."""
        await self.transport.wait_ended()
        self.flow.demand(self.transport)

    async def _release(self) -> None:
        async def guarded(cleanup: Callable[[], Awaitable[None]]) -> None:
            try:
                await cleanup()
            except Exception:
                logger.exception("Closing met an error.")

        async with trio.open_nursery() as nursery:
            for cleanup in (self.transport.aclose, *self.cleanups):
                nursery.start_soon(self._pump, lambda cleanup=cleanup: guarded(cleanup))

    def _crashed(self, error: BaseException) -> None:
        error = first_error(error)
        if isinstance(error, ConnectionClosed):
            self.close(error)
        elif isinstance(error, KeyboardInterrupt):
            pass_interrupt_on()
            self.close()
        elif not isinstance(error, trio.Cancelled):
            logger.error("The connection failed.", exc_info=error)
            failure = ConnectionClosed(f"The connection failed with {type(error).__name__}.")
            failure.__cause__ = error
            self.close(failure)
        self._started.set()
