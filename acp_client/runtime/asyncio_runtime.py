"""The runtime of asyncio's users: the engine runs in callbacks of their own loop.

It keeps its readers, timers and mail itself, so that it can move in with another loop once its own
has stopped, as in one `asyncio.run` after another.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from ..base.runtime import Callback, Handle, Work, resolved
from .job import cross
from .trio_thread import OffTrio

T = TypeVar("T")

_running_loop = asyncio.get_running_loop


class _Waiter:
    __slots__ = ("_futures",)

    def __init__(self) -> None:
        self._futures: list[asyncio.Future[None]] = []

    def wait(self) -> Awaitable[object]:
        futures = self._futures
        while futures and futures[-1].done():  # cancelled, by a caller who polls with a timeout
            futures.pop()
        futures.append(future := _running_loop().create_future())
        return future

    def wake(self) -> None:
        if futures := self._futures:
            self._futures = []
            for future in futures:
                try:  # noqa: SIM105 - suppress() would cost three calls for each wake
                    future.set_result(None)
                except (asyncio.InvalidStateError, RuntimeError):  # cancelled, or its loop closed
                    pass


class _Timer:
    handle: asyncio.TimerHandle

    def __init__(self, timers: set[_Timer], when: float, callback: Callback) -> None:
        self.when = when
        self._timers = timers
        self._callback = callback
        timers.add(self)

    def ring(self) -> None:
        self._timers.discard(self)
        self._callback()

    def cancel(self) -> None:
        self._timers.discard(self)
        self.handle.cancel()


class _Task:
    def __init__(self, task: asyncio.Task[object]) -> None:
        self._task = task

    def cancel(self) -> None:
        # One round later, so that the work has begun and can clean up after itself.
        with suppress(RuntimeError):  # its loop has closed
            self._task.get_loop().call_soon(self._task.cancel)


class AsyncioRuntime(OffTrio):
    """The asyncio loop that first uses it."""

    Cancelled = asyncio.CancelledError
    now = staticmethod(time.monotonic)
    waiter = _Waiter
    _loop: asyncio.AbstractEventLoop = None  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self._mail: deque[Callback] = deque()
        self._timers: set[_Timer] = set()
        self._watched: dict[tuple[int, bool], Callback] = {}
        self._tasks: set[asyncio.Task[object]] = set()  # a loop holds its tasks only weakly

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        async def run() -> None:
            try:
                await work()
            finally:
                self._tasks.discard(task)
                if done is not None:
                    done()

        self._tasks.add(task := self._loop.create_task(run(), name="acp_client", context=context))
        return _Task(task)

    def call_at(self, when: float, callback: Callback) -> Handle:
        self._arm(timer := _Timer(self._timers, when, callback))
        return timer

    def post(self, callback: Callback) -> None:
        self._mail.append(callback)
        with suppress(RuntimeError):  # The loop has closed, and the mail waits for the next.
            self._loop.call_soon_threadsafe(self._read_mail)

    def post_at_exit(self, callback: Callback) -> None:
        self.post(callback) if self._loop.is_running() else callback()

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        loop = self._loop
        if callback is not None:
            self._watched[fd, writing] = callback
            (loop.add_writer if writing else loop.add_reader)(fd, callback)
        elif self._watched.pop((fd, writing), None) and not loop.is_closed():
            (loop.remove_writer if writing else loop.remove_reader)(fd)

    def is_home(self) -> bool:
        return _running_loop() is self._loop

    def visit(self, work: Work[T]) -> Awaitable[T]:
        self.check_not_inherited()
        if self._loop is not None and self._loop.is_running():
            guest = type(self)()
            guest._move_in()
            return cross(guest, self, work)
        self._move_in()
        return work()

    def for_handler(self, work: Callback) -> Any:
        return resolved(work())

    def pass_interrupt_on(self, error: BaseException) -> None:
        def interrupt() -> None:
            raise error

        self._loop.call_soon(interrupt)

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)

    def _move_in(self) -> None:
        watched = self._watched.copy()
        for key in watched:
            self.watch(*key, None)
        self._loop = _running_loop()
        for key, callback in watched.items():
            self.watch(*key, callback)
        for timer in self._timers:
            timer.handle.cancel()
            self._arm(timer)
        self._read_mail()

    def _arm(self, timer: _Timer) -> None:
        # uvloop's own time is cached and rounded, so it is given only the delay.
        timer.handle = self._loop.call_later(timer.when - self.now(), timer.ring)

    def _read_mail(self) -> None:
        for _ in range(len(self._mail)):
            self._mail.popleft()()
