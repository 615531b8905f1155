"""Runs one peer on one runtime: it owns the transport, one timer and the handlers' tasks.

The transport starts and stops on trio. Once the peer has hung up, nothing more is asked of the
engine's loop, so the agent is stopped even if that loop never runs again.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable, Set
from contextvars import copy_context
from functools import partial

import trio

from ..base.collector import no_collection
from ..base.limits import KIB, MIB, Limits
from ..base.runtime import Callback, Handle, Runtime, Tasks
from ..base.timeouts import Setting
from ..errors import AgentNotStarted, ConnectionClosed, first_error
from ..rpc.peer import Peer
from ..transport.base import Pipes, Transport
from .linger import Linger
from .ports import Frame, PipePort, Port, RelayPort, TrioPort
from .trio_thread import OffTrio, trio_thread

logger = logging.getLogger("acp_client")

_READS_BEFORE_EXPIRY = 16
_FULL_READ = 32 * KIB
_FAIR_BATCH = 8 * KIB
_LONG_RUN = 2 * MIB
_MOST_EXCHANGES = 16
_WORTH_A_WAKE = KIB  # dispatching this much takes about as long as waking one consumer


class Driver:
    """The `Wire` of a peer. Call `start`, then `run`."""

    nursery: trio.Nursery
    """On trio: for tasks that last as long as the transport."""
    _peer: Peer

    def __init__(self, runtime: Runtime, transport: Transport, limits: Limits) -> None:
        self.runtime = runtime
        self.transport = transport
        self.tasks = Tasks(runtime)
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        """Run on trio, beside the transport's own."""
        self.on_stopped: list[Callback] = []
        self.stopped_at: float | None = None
        self._limits = limits
        self._context = copy_context()
        self._changed = runtime.waiter()
        self._started = self._hung_up = False
        self._failure: ConnectionClosed | None = None
        self._close: Callable[[ConnectionClosed | None], None] = lambda error: self.hang_up([])
        self._timer: Handle | None = None
        self._unsent: list[Frame] = []
        self._linger = Linger() if isinstance(transport, Pipes) else None
        self._is_entered = False
        self._crowd = 0  # the most consumers woken at once in this burst: threads straggle back
        self._released = trio.Event()
        self._starting = trio.CancelScope()
        readable, writable = partial(self._guard, self._read), partial(self._guard, self._write)
        self._port: Port
        if not isinstance(runtime, OffTrio):
            self._port = TrioPort(transport, readable, writable)
        elif isinstance(transport, Pipes):
            self._port = PipePort(runtime, transport, readable, writable)
        else:
            self._port = RelayPort(runtime, trio_thread(), transport, readable, writable)
        self.write = self._port.write
        self.watch = self._port.watch

    @property
    def secrets(self) -> Set[str]:
        return self.transport.secrets

    def describe(self) -> str:
        return self.transport.describe()

    async def start(self, patience: Setting) -> None:
        """Start or reach the agent. However that ends, `close` and `wait_stopped` clean up."""
        runtime = self.runtime
        runtime.start_on_trio(partial(self._live, patience), self._stopped)
        await runtime.wait(self._changed, lambda: self._started or self._hung_up)
        if self._hung_up:
            raise self._failure or ConnectionClosed("The connection was closed on this side.")

    def run(self, peer: Peer) -> None:
        """Begin to read. Nothing is read before the caller next waits."""
        self._peer, self._close = peer, peer.close
        self.watch(reading=True, writing=False)

    def close(self, error: ConnectionClosed | None = None) -> None:
        self._failure = self._failure or error
        self._close(error)

    def expect_input(self) -> None:
        if not self._is_entered:
            self._guard(self._read_if_quick)

    def wake_at(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if when < math.inf and not self._hung_up:
            self._timer = self.runtime.call_at(when, partial(self._guard, self._tick))

    def hang_up(self, unsent: list[Frame]) -> None:
        if not self._hung_up:
            self._hung_up, self._unsent = True, unsent
            self.wake_at(math.inf)
            if self._started:
                self.watch(reading=False, writing=False)
            self.tasks.close()
            self._changed.wake()
            self.tell_trio(self._release)

    def tell_trio(self, callback: Callback) -> None:
        trio_thread().post(callback) if isinstance(self.runtime, OffTrio) else callback()

    async def wait_stopped(self, *, shielded: bool = False) -> None:
        """Wait until nothing is left running."""
        runtime = self.runtime
        wait = runtime.wait_shielded if shielded else runtime.wait
        try:
            await wait(self._changed, lambda: self.stopped_at is not None)
        finally:
            runtime.see_threads_out()
        assert self.stopped_at is not None
        # A handler that ignores its cancellation must not hold up closing.
        await self.tasks.aclose(until=self.stopped_at + self._limits.exit_status_seconds)

    def _guard(self, action: Callback) -> None:
        """Every call from the loop into the engine passes here."""
        if not self._hung_up:
            try:
                self._is_entered = True
                self._context.run(action)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt | SystemExit):  # from a signal's handler
                    self.runtime.pass_interrupt_on(error)
                self.close(_as_closing(error))
            finally:
                self._is_entered = False

    def _read_if_quick(self) -> None:
        if self._linger is not None and not self._peer.flow.lagging:
            self._linger.until(self._read_once)

    def _read(self) -> None:
        flow, incoming = self._peer.flow, self._peer.incoming
        flow.wakes, answers = 0, incoming.answers
        size = total = self._read_once()
        if size >= _FULL_READ:
            with no_collection():
                while size >= _FULL_READ and total < _run_length(max(flow.wakes, self._crowd)):
                    total += (size := 0 if flow.lagging else self._read_once())
        self._crowd = max(flow.wakes, self._crowd) if size >= _FULL_READ else 0
        # An agent that was answered at once may ask again at once.
        last = answers + _MOST_EXCHANGES
        while answers < (answers := incoming.answers) < last and not flow.wakes:
            self._read_if_quick()

    def _read_once(self) -> int:
        if self._hung_up:
            return 0
        try:
            data = self._port.read()
        except ConnectionClosed as error:
            self._peer.receive_end(error)
            return 0
        if len(data) < _FULL_READ:
            self._peer.receive(data)
        else:
            with no_collection():  # its passes over a burst would cost a fifth of that
                self._peer.receive(data)
        return len(data)

    def _read_to_the_end(self) -> None:
        """Little input is left by then, and what the agent started is stopped only after it."""
        self._peer.flow.read_to_the_end()
        while self._read_once():
            pass

    def _write(self) -> None:
        self._peer.outbox.write_some()

    def _tick(self) -> None:
        """Do the I/O that is ready first, so that our own delay is not taken for silence."""
        judge = partial(self._judge, self.runtime.now())
        if isinstance(self.transport, Pipes):
            judge()
        else:
            self.runtime.start_on_trio(self._port.catch_up, lambda _: self._guard(judge))

    def _judge(self, now: float) -> None:
        self._write()
        for _ in range(_READS_BEFORE_EXPIRY):
            if self._peer.flow.paused or not self._read_once():
                break
        self._peer.tick(now)

    def _note_started(self) -> None:
        self._started = True
        self._changed.wake()

    def _note_ended(self) -> None:
        self._guard(self._read_to_the_end)

    def _stopped(self, error: BaseException | None) -> None:
        self.close(None if self._hung_up or error is None else _as_closing(error))
        self.stopped_at = self.runtime.now()
        self._changed.wake()
        for callback in self.on_stopped:
            callback()

    # The rest runs on trio.

    def tell_engine(self, callback: Callback) -> None:
        self.runtime.post(callback) if isinstance(self.runtime, OffTrio) else callback()

    def _release(self) -> None:
        self._starting.cancel()
        self._released.set()

    @trio.lowlevel.enable_ki_protection
    async def _live(self, patience: Setting) -> None:
        """Stay cancellable, so that the end of the program closes a connection left open."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._supervise, patience)
            try:
                await self._released.wait()
            except trio.Cancelled:
                close = self.close
                self.runtime.post_at_exit(close) if isinstance(self.runtime, OffTrio) else close()
                await self._await_release()
                raise

    async def _await_release(self) -> None:
        """The engine's loop lets go of the descriptors first, unless it is stuck."""
        with trio.move_on_after(self._limits.exit_status_seconds, shield=True):
            await self._released.wait()
        self._release()

    @trio.lowlevel.enable_ki_protection
    async def _supervise(self, patience: Setting) -> None:
        try:
            async with trio.open_nursery() as self.nursery:
                self.nursery.cancel_scope.shield = True
                try:
                    await self._operate(patience)
                except BaseException as error:
                    self._report(error)
                with trio.CancelScope(shield=True):
                    await self._await_release()
                    async with trio.open_nursery() as cleanups:
                        for cleanup in (self.transport.aclose, *self.cleanups):
                            cleanups.start_soon(_logged, cleanup)
                self.nursery.cancel_scope.cancel()
        except BaseException as error:
            self._report(error)

    async def _operate(self, limit: Setting) -> None:
        transport = self.transport
        with self._starting, trio.move_on_after(limit.seconds) as patience:
            await transport.start(self.nursery, self._limits)
        if patience.cancelled_caught:
            late = f"The agent could not be reached within {limit.seconds:g} s ({limit})."
            raise AgentNotStarted(late)
        if self._released.is_set():
            return
        async with trio.open_nursery() as pumps:
            self._port.begin(pumps)
            pumps.start_soon(self._await_end)
            self.tell_engine(self._note_started)
            await self._released.wait()
            pumps.cancel_scope.cancel()
        with trio.move_on_after(self._limits.drain_seconds):
            for frame in (*self._port.leftovers(), *self._unsent):
                while frame := memoryview(frame)[transport.write_nowait(frame) :]:
                    await transport.wait_writable()

    async def _await_end(self) -> None:
        await self.transport.wait_ended()
        self.tell_engine(self._note_ended)

    def _report(self, error: BaseException) -> None:
        if isinstance(error := first_error(error), trio.Cancelled):  # by a sibling that raised
            error = ConnectionClosed("A task of the transport failed.")
        self.tell_engine(partial(self.close, _as_closing(error)))


def _as_closing(error: BaseException) -> ConnectionClosed | None:
    if isinstance(error, ConnectionClosed):
        return error
    if isinstance(error, KeyboardInterrupt):
        return None
    logger.error("The connection failed.", exc_info=error)
    failure = ConnectionClosed(f"The connection failed with {type(error).__name__}.")
    failure.__cause__ = error
    return failure


@trio.lowlevel.enable_ki_protection
async def _logged(cleanup: Callable[[], Awaitable[None]]) -> None:
    try:
        await cleanup()
    except Exception:
        logger.exception("Closing met an error.")


def _run_length(wakes: int) -> int:
    """Return how many bytes to read before that many woken consumers get to run.

    Waking one costs as much as several messages, so each is given a fair batch. A long run delays
    every other task, so it goes on only while it is shorter than the consumers' own pass.
    """
    return min(wakes * _FAIR_BATCH, max(_LONG_RUN, wakes * _WORTH_A_WAKE))
