"""The runtime of blocking code: callers hand their calls to one loop, and wait for them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from ..base.runtime import Callback, Handle, Work, resolved
from . import scheduler
from .handler_call import HandlerCall
from .job import AwaitedJob
from .poll_loop import PollLoop
from .trio_thread import OffTrio, trio_thread

T = TypeVar("T")


class ThreadRuntime(PollLoop, OffTrio):
    Cancelled = scheduler.Cancelled
    waiter = scheduler.Waiter

    def __init__(self) -> None:
        PollLoop.__init__(self)
        OffTrio.__init__(self)

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        self._busy += 1
        context = copy_context() if context is None else context
        coroutine: Any = work()
        return scheduler.Task(self._ready.append, coroutine, context, partial(self._ended, done))

    def start_on_trio(
        self, work: Work[object], done: Callable[[BaseException | None], object]
    ) -> Handle:
        def ended(error: BaseException | None) -> None:
            self._busy -= 1
            done(error)

        self._busy += 1
        return super().start_on_trio(work, ended)

    def adapt(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: self._call(handler, args)

    def for_handler(self, work: Callback) -> Any:
        if self.is_this_thread():
            return work()
        return self.block(lambda: resolved(work()), HandlerCall.current())

    def can_block(self) -> bool:
        thread = threading.current_thread()
        return not (self.may_wait_for(thread) or trio_thread().may_wait_for(thread))

    def block(self, work: Work[T], within: HandlerCall | None = None) -> T:
        """Run `work` on the loop, and wait for it. It is cancelled with the caller."""
        self.check_not_inherited()
        if not self.can_block():
            raise RuntimeError(
                "This call would wait for the thread that it is on. Make it from a plain handler "
                "or another thread, not from a tap or a future's callback."
            )
        job = AwaitedJob(self, work)
        try:
            self.begin(job)
            if within is not None:
                within.cancellation().add_done_callback(lambda _: job.cancel())
            job.wait()
        except BaseException:
            job.cancel()
            job.wait()  # A second Ctrl-C ends this wait, and the work winds down alone.
            raise
        finally:
            self.see_out()
        return job.result()

    async def _call(
        self, handler: Callable[..., Any], args: tuple[object, ...], settle_seconds: float = 0
    ) -> Any:
        self._calls.append(call := HandlerCall(handler, args))
        try:
            while not call.ended:
                await call.waiter
        except scheduler.Cancelled:
            call.cancel()
            if settle_seconds:
                await self.wait(call.waiter, lambda: call.ended, self.now() + settle_seconds)
            raise
        return await resolved(call.result())

    def _ended(self, done: Callback | None) -> None:
        self._busy -= 1
        if done is not None:
            self._reports.append(done)


_runtimes: dict[int, ThreadRuntime] = {}


def thread_runtime() -> ThreadRuntime:
    """Return this process's runtime. A forked child gets one of its own."""
    pid = os.getpid()
    return _runtimes.get(pid) or _runtimes.setdefault(pid, ThreadRuntime())
