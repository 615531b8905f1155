"""Tracks what a session's turns change on disk. The blocking tracker does the work, in threads.

A turn is sent once the disk has been read, and the next one once it has been read again. That is
the work of a task of our own, so it is finished whatever becomes of the caller or of the agent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..base.limits import Limits
from ..base.runtime import Runtime, Tasks
from ..base.threads import in_thread
from ..changes.errors import TrackingError
from ..changes.tracker import Span, Tracker
from ..engine import session, turn
from ..runtime.driver import Driver
from ..state.changes import Changes, UnknownChanges, run_here
from . import stream
from .home import at_home, leaves

T = TypeVar("T")


class _Threads:
    """Results keep this for `revert`, and so do not keep the tracker."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @at_home
    async def run(self, work: Callable[[], T], settle_seconds: float = 0) -> T:
        runtime = self._runtime
        try:
            return await runtime.on_trio(partial(in_thread, work, settle_seconds=settle_seconds))
        finally:
            runtime.see_threads_out()


class Tracking:
    _tracker: Tracker
    _span: Span | None = None
    _ready_for: turn.Turn | None = None
    _is_busy = _is_closing = False

    def __init__(self, runtime: Runtime, limits: Limits, owner: set[Tracking]) -> None:
        self._runtime = runtime
        self._owner = owner
        self._limits = limits
        self._in_thread = _Threads(runtime).run
        self._tasks = Tasks(runtime, own=True)
        self._unread: set[turn.Turn] = set()  # those whose callers wait for their changes
        self._changed = runtime.waiter()
        self.is_closed = False

    async def open(self, roots: Sequence[Path]) -> None:
        # A revert that has begun to write is seen through, though its caller is cancelled.
        awaited = partial(self._in_thread, settle_seconds=self._limits.handler_seconds)
        run = run_here if hasattr(self._runtime, "block") else awaited
        self._tracker = await self._in_thread(partial(Tracker, roots, self._limits, run))
        self._owner.add(self)

    def watch(self, core: session.Session, driver: Driver) -> None:
        core.gate = partial(self._admit, core, driver)
        core.on_end = self.close if self in self._owner else None
        if core.closed is not None and core.on_end is not None:
            self.close()

    def disown(self, core: session.Session) -> None:
        """Outlive the session and its client. The caller is to close this."""
        self._owner.discard(self)
        core.on_end = None

    def stream(self, core: session.Session, call: turn.Turn) -> stream.Turn:
        return TrackedTurn(core, call, self)

    async def since_start(self) -> Changes:
        return await self._in_thread(self._tracker.since_start)

    async def wait_for(self, call: turn.Turn, *, shielded: bool = False) -> None:
        """Wait until the result of a settled turn has its changes."""
        wait = self._runtime.wait_shielded if shielded else self._runtime.wait
        await wait(self._changed, lambda: call not in self._unread)
        if call.result is not None and call.result.changes is None:
            call.result.changes = Changes()  # it was never sent

    def close(self) -> None:
        """Remove the store, once the last turn has its changes."""

        async def close() -> None:
            try:
                await self._runtime.wait(self._changed, lambda: not (self._is_busy or self._unread))
                await self._in_thread(self._tracker.close)
            finally:
                self.is_closed = True
                self._owner.discard(self)
                self._changed.wake()

        if not self._is_closing:
            self._is_closing = True
            self._tasks.start(close)

    async def aclose(self) -> None:
        self.close()
        give_up_at = self._runtime.now() + self._limits.handler_seconds
        await self._runtime.wait_shielded(self._changed, lambda: self.is_closed, give_up_at)

    async def keep_open(self) -> None:
        """Wait until this is closed, and close it if cancelled first."""
        try:
            await self._runtime.wait(self._changed, lambda: self.is_closed)
        finally:
            await self.aclose()

    def _admit(self, core: session.Session, driver: Driver, call: turn.Turn) -> bool:
        if call is not self._ready_for:
            call.wait_in_queue()
            self._unread.add(call)
            self._tasks.start(partial(self._follow, core, driver, call))
        return call is self._ready_for

    async def _follow(self, core: session.Session, driver: Driver, call: turn.Turn) -> None:
        try:
            await self._runtime.wait(self._changed, lambda: not self._is_busy)
            self._is_busy = True
            try:
                if await self._send(core, call):
                    await self._read_changes(core, driver, call)
            finally:
                self._is_busy, self._ready_for = False, None
        finally:
            self._report(call, UnknownChanges(TrackingError("Tracking was cut short.")))

    async def _send(self, core: session.Session, call: turn.Turn) -> bool:
        """Send the prompt unless it has ended meanwhile, and say whether a span is open."""
        try:
            if call.result is None:
                await self._in_thread(self._begin)
            if call.result is None:
                self._ready_for = call
                core.send(call)
                return True
        except Exception as error:
            call.refuse(error)
        with suppress(TrackingError):
            await self._in_thread(self._end)
        self._report(call, Changes())
        return False

    async def _read_changes(self, core: session.Session, driver: Driver, call: turn.Turn) -> None:
        def is_done() -> bool:
            return call.phase is turn.DONE

        runtime = self._runtime
        await runtime.wait(call.changed, lambda: call.result is not None)
        # A turn that was given up goes on writing until the agent has heard the cancel.
        await runtime.wait(call.changed, is_done, runtime.now() + self._limits.idle_settle_seconds)
        if not is_done():
            assert self._span is not None
            self._report(call, await self._read(partial(self._tracker.so_far, self._span)))
            await runtime.wait(call.changed, is_done)
        if core.counterpart.peer.error:  # and a dead agent's commands, until they are stopped
            await driver.wait_stopped()
        self._report(call, await self._read(self._end))

    async def _read(self, work: Callable[[], Changes]) -> Changes:
        try:
            return await self._in_thread(work)
        except TrackingError as error:
            return UnknownChanges(error)

    def _report(self, call: turn.Turn, changes: Changes) -> None:
        if call in self._unread and call.result is not None:
            call.result.changes = changes
        self._unread.discard(call)
        self._changed.wake()

    def _begin(self) -> None:
        self._span = self._tracker.begin()

    def _end(self) -> Changes:
        span, self._span = self._span, None
        return Changes() if span is None else self._tracker.end(span)


class TrackedTurn(stream.Turn):
    """Its result has its changes by the time that its updates end or its block is left."""

    def __init__(self, core: session.Session, call: turn.Turn, tracking: Tracking) -> None:
        super().__init__(core, call)
        self._tracking = tracking

    @at_home
    async def __aenter__(self) -> TrackedTurn:
        try:
            await super().__aenter__()
        finally:
            if self._call.result is not None:
                await self._tracking.wait_for(self._call)
        return self

    @leaves
    async def __aexit__(self, *exc_info: object) -> None:
        await super().__aexit__(*exc_info)
        await self._tracking.wait_for(self._call, shielded=True)

    async def _await_news(self) -> None:
        await super()._await_news()
        if self._backlog.ended:
            await self._tracking.wait_for(self._call)
