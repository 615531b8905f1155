"""The future of a turn that was submitted."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from trio.lowlevel import start_thread_soon

from ..base.runtime import Work
from ..rpc.incoming import step_aside
from ..runtime.job import Job
from ..runtime.thread_runtime import ThreadRuntime

T = TypeVar("T")


class TurnFuture(Future[T]):
    """It stays pending while the turn runs, since a running future cannot be cancelled."""

    def __init__(
        self, loop: ThreadRuntime, work: Work[T], check_may_wait: Callable[[], None]
    ) -> None:
        async def run() -> T:
            step_aside()
            return await work()

        super().__init__()
        loop.check_not_inherited()
        self._loop, self._check_may_wait = loop, check_may_wait
        # On a worker, so that the future's callbacks may block, and may call back in.
        settle = partial(copy_context().run, self._settle)
        self._job = Job(loop, run, partial(start_thread_soon, settle, lambda _: None, "submit"))
        self.add_done_callback(self._pass_cancel_on)
        try:
            self._job.start()
        except BaseException:  # Ctrl-C: nobody will hold the future
            self.cancel()
            raise

    def result(self, timeout: float | None = None) -> T:
        self._refuse_deadlock(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_deadlock(timeout)
        return super().exception(timeout)

    def _refuse_deadlock(self, timeout: float | None) -> None:
        async def check() -> None:
            if not self._job.ended:
                self._check_may_wait()

        if timeout is None and not self.done():
            self._loop.block(check)

    def _pass_cancel_on(self, _: object) -> None:
        if self.cancelled():
            self._job.cancel()

    def _settle(self) -> None:
        if self.set_running_or_notify_cancel():
            error = self._job.error
            self.set_result(self._job.result()) if error is None else self.set_exception(error)
