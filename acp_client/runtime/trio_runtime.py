"""The runtime of trio's users. Ours are system tasks, so no scope of ours holds their block."""

from __future__ import annotations

import math
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

from ..base.runtime import Callback, Handle, Runtime, Waiter, Work, resolved
from .job import Job

T = TypeVar("T")


class TrioWaiter:
    """Like a `ParkingLot`, at half the cost."""

    __slots__ = ("_tasks",)

    def __init__(self) -> None:
        self._tasks: dict[trio.lowlevel.Task, None] = {}

    def wait(self) -> Awaitable[object]:
        self._tasks[task := current_task()] = None

        def abort(raise_cancel: object) -> Abort:
            del self._tasks[task]
            return Abort.SUCCEEDED

        return wait_task_rescheduled(abort)

    def wake(self) -> None:
        if tasks := self._tasks:
            self._tasks = {}
            for task in tasks:
                reschedule(task)


@trio.lowlevel.disable_ki_protection
def _interruptibly(handler: Callable[..., Any], /, *args: object) -> Any:
    """Call a handler so that Ctrl-C can end it, should it block on `input()`."""
    return handler(*args)


class TrioRuntime(Runtime):
    """The trio loop that first uses it."""

    Cancelled = trio.Cancelled
    now = staticmethod(trio.current_time)
    waiter = TrioWaiter
    checkpoint = give_way = staticmethod(trio.lowlevel.checkpoint)
    check_cancelled = staticmethod(trio.lowlevel.checkpoint_if_cancelled)
    _token: trio.lowlevel.TrioToken | None = None

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                if done is not None:
                    done()

        scope, self._token = trio.CancelScope(), trio.lowlevel.current_trio_token()
        context = copy_context() if context is None else context
        trio.lowlevel.spawn_system_task(run, name=work, context=context)
        return scope

    def call_at(self, when: float, callback: Callback) -> Handle:
        async def ring() -> None:
            with scope:
                await trio.sleep_until(when)
                if not scope.cancel_called:
                    callback()

        scope = trio.CancelScope()
        trio.lowlevel.spawn_system_task(ring)
        return scope

    def post(self, callback: Callback) -> None:
        if (token := self._token) is not None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(callback)

    def on_trio(self, work: Callable[..., Awaitable[T]], /, *args: object) -> Awaitable[T]:
        return work(*args)

    def start_on_trio(
        self, work: Work[object], done: Callable[[BaseException | None], object]
    ) -> Handle:
        job: Job[object] = Job(self, work, lambda: done(job.error))
        job.spawn()
        return job

    async def from_trio(
        self, handler: Callable[..., Any], /, *args: object, settle_seconds: float = 0
    ) -> Any:
        return await resolved(_interruptibly(handler, *args))

    def adapt(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_interruptibly, handler)

    def pass_interrupt_on(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    async def wait_shielded(
        self, waiter: Waiter, ready: Callable[[], object], until: float = math.inf
    ) -> None:
        with trio.CancelScope(shield=True):
            await self.wait(waiter, ready, until)
