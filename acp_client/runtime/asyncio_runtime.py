"""The runtime of asyncio's users: the engine runs in callbacks of their own loop.

It keeps its readers, timers, mail and own tasks itself, so that it can move in with another loop
once its own has stopped, as in one `asyncio.run` after another. Only the user's handlers are tasks
of asyncio's, which end with their loop.
"""

from __future__ import annotations

import asyncio
import math
import sys
import threading
import time
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar, cast

from ..base.runtime import Callback, Handle, Work, resolved
from . import scheduler
from .interrupts import ctrl_c_lands_here, interruptibly, uninterrupted
from .job import Crossing
from .trio_thread import OffTrio

T = TypeVar("T")

_running_loop = asyncio.get_running_loop

_HOST_LOOK_SECONDS = 0.05  # a loop tells nobody when it stops
_HOST_STALL_SECONDS = 30
_FAIR_SECONDS = 0.0005  # a round of the loop costs a tenth of a short turn


class _Waiter(scheduler.Waiter):
    __slots__ = ("_futures", "_runtime")

    def __init__(self, runtime: AsyncioRuntime) -> None:
        self._runtime = runtime
        self._futures: list[asyncio.Future[None]] = []

    def wait(self) -> Any:
        if self._runtime.in_own_task:
            return self
        futures = self._futures
        while futures and futures[-1].done():  # cancelled, by a caller who polls with a timeout
            futures.pop()
        futures.append(future := _running_loop().create_future())
        return future

    def wake(self) -> None:
        if self:
            super().wake()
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


class _OwnTask(scheduler.Task):
    cancellation = asyncio.CancelledError


class _Task:
    """Its work always begins, even if it is cancelled first, and so can clean up after itself."""

    task: asyncio.Task[None]
    has_begun = _is_cancelled = False

    async def run(self, work: Work[object]) -> None:
        self.has_begun = True
        if self._is_cancelled:
            self.task.cancel()
        await work()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self.has_begun:
            with suppress(RuntimeError):  # its loop has closed
                self.task.cancel()


class AsyncioRuntime(OffTrio):
    """The asyncio loop that first uses it."""

    Cancelled = asyncio.CancelledError
    now = staticmethod(time.monotonic)
    in_own_task = False
    _loop: asyncio.AbstractEventLoop = None  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self.waiter = partial(_Waiter, self)
        self._gave_way_at = -math.inf
        self._moving = threading.Lock()
        self._mail: deque[Callback] = deque()
        self._timers: set[_Timer] = set()
        self._watched: dict[tuple[int, bool], Callback] = {}
        self._tasks: set[asyncio.Task[object]] = set()  # a loop holds its tasks only weakly

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not handle.has_begun:  # by someone who cancels all tasks
                self.spawn(work, context, done).cancel()
            elif done is not None:
                done()

        handle = _Task()
        # Not `create_task`: an eager task factory would run the work inside this call.
        task = asyncio.Task(handle.run(work), loop=self._loop, name="acp_client", context=context)
        # So an answer is reported a round later, behind any cancel that came before it.
        task.add_done_callback(ended)
        self._tasks.add(task)
        handle.task = task
        return handle

    def spawn_own(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        def ready(task: scheduler.Task) -> None:
            self.post(partial(self._step, task))

        coroutine: Any = work()
        context = copy_context() if context is None else context
        return _OwnTask(ready, coroutine, context, done or (lambda: None))

    def call_at(self, when: float, callback: Callback) -> Handle:
        self._arm(timer := _Timer(self._timers, when, callback))
        return timer

    def post(self, callback: Callback) -> None:
        self._mail.append(callback)
        with suppress(RuntimeError):  # The loop has closed, and the mail waits for the next.
            self._loop.call_soon_threadsafe(self.enter, self._read_mail)

    def post_at_exit(self, callback: Callback) -> None:
        self.post(callback) if self._loop.is_running() else callback()

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        loop = self._loop
        if callback is not None:
            self._watched[fd, writing] = callback
            (loop.add_writer if writing else loop.add_reader)(fd, self.enter, callback)
        elif self._watched.pop((fd, writing), None) and not loop.is_closed():
            (loop.remove_writer if writing else loop.remove_reader)(fd)

    def is_home(self) -> bool:
        return _running_loop() is self._loop and not (self.inherited or ctrl_c_lands_here())

    def visit(self, work: Work[T]) -> Awaitable[T]:
        self.check_not_inherited()
        is_here = _running_loop() is self._loop or self._move_in()
        return self._stepped(work()) if is_here else self._visit(work)

    def adapt(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: object) -> Any:
            if self.in_own_task:
                return Crossing(self, self, partial(self._call, handler, args)).outcome()
            return interruptibly(handler, *args)

        return call

    def for_handler(self, work: Callback) -> Any:
        return resolved(work())

    def enter(self, work: Callable[[], T]) -> T:
        return uninterrupted(self.pass_interrupt_on, work)

    def pass_interrupt_on(self, error: BaseException) -> None:
        def interrupt() -> None:
            raise error

        self._loop.call_soon(interrupt)

    async def checkpoint(self) -> None:
        if not self.in_own_task:
            await asyncio.sleep(0)

    async def give_way(self) -> None:
        if self.now() > self._gave_way_at + _FAIR_SECONDS:
            await self.checkpoint()
            self._gave_way_at = self.now()

    async def _visit(self, work: Work[T]) -> T:
        timer: Handle

        async def claim() -> T | None:
            return await work() if unclaimed.pop(None, False) else None

        def look() -> None:
            nonlocal timer
            if self.now() > give_up_at and unclaimed.pop(None, False):
                job.fail(
                    RuntimeError(
                        f"The client's event loop has been blocked for {_HOST_STALL_SECONDS} s, so "
                        "this call was not made. If that loop is waiting for this thread, have it "
                        "await the thread, as with asyncio.to_thread, or use acp_client.sync."
                    )
                )
            elif not self._move_in():
                timer = guest.call_at(self.now() + _HOST_LOOK_SECONDS, look)

        unclaimed, give_up_at = {None: True}, self.now() + _HOST_STALL_SECONDS
        guest = type(self)()
        guest._move_in()
        timer = guest.call_at(self.now() + _HOST_LOOK_SECONDS, look)
        job: Crossing[Any] = Crossing(guest, self, claim, own=True)
        try:
            return cast(T, await job.outcome())
        finally:
            timer.cancel()

    @types.coroutine
    def _stepped(self, coroutine: Any) -> Generator[object, None, Any]:
        """Await `coroutine`, with each of its steps as one call into the engine."""
        step = resume = partial(coroutine.send, None)
        while True:
            try:
                awaited = self.enter(step)
            except StopIteration as stop:
                return stop.value
            try:
                yield awaited
                step = resume
            except BaseException as error:
                step = partial(coroutine.throw, error)

    def _step(self, task: scheduler.Task) -> None:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)  # or this loop would close the task's as it ends
        self.in_own_task = True
        try:
            task.step()
        finally:
            self.in_own_task = False
            sys.set_asyncgen_hooks(*hooks)

    def _move_in(self) -> bool:
        """Move to the caller's loop, unless ours is running."""
        with self._moving:
            if self._loop is not None and self._loop.is_running():
                return False
            watched = self._watched.copy()
            for key in watched:
                self.watch(*key, None)
            self._loop = _running_loop()
        for key, callback in watched.items():
            self.watch(*key, callback)
        for timer in self._timers:
            timer.handle.cancel()
            self._arm(timer)
        self.enter(self._read_mail)
        return True

    def _arm(self, timer: _Timer) -> None:
        # uvloop's own time is cached and rounded, so it is given only the delay.
        timer.handle = self._loop.call_later(timer.when - self.now(), self.enter, timer.ring)

    def _read_mail(self) -> None:
        is_ours = _running_loop() is self._loop and not self.inherited  # one that we left runs on
        for _ in range(len(self._mail) if is_ours else 0):
            self._mail.popleft()()
