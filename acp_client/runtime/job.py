"""Work that one thread hands to another's loop. A cancel follows it there."""

from __future__ import annotations

import math
import threading
from contextvars import copy_context
from typing import Generic, TypeVar

from ..base.runtime import Callback, Handle, Runtime, Work
from ..errors import REQUEST_CANCELLED, RpcError

T = TypeVar("T")

# A wait on a lock does not see Ctrl-C on Windows, nor a signal that another thread took.
_SIGNAL_CHECK_SECONDS = 0.2


class Job(Generic[T]):
    """Runs `work` on `runtime` in the creator's context, then calls `report` there, once."""

    _value: T
    error: BaseException | None = None
    _task: Handle | None = None
    ended = False

    def __init__(
        self, runtime: Runtime, work: Work[T], report: Callback | None, own: bool = False
    ) -> None:
        self._runtime = runtime
        self._spawn = runtime.spawn_own if own else runtime.spawn
        self._work = work
        self._report = report
        self._context = copy_context()

    def start(self) -> None:
        self._runtime.post(self.spawn)

    def cancel(self) -> None:
        """It is safe even if Ctrl-C cut `start` short."""
        self._runtime.post(self._cancel)

    def result(self) -> T:
        error, self.error = self.error, None
        if error is None:
            return self._value
        try:
            raise error
        finally:
            del error  # its traceback holds this frame

    def spawn(self) -> None:
        """Like `start`, for a caller who is on that loop."""
        try:
            self._task = self._spawn(self._run, self._context, self._end)
        except Exception as error:  # the loop could not be made, for lack of descriptors perhaps
            self.fail(error)

    def fail(self, error: Exception) -> None:
        """End a job whose work will never begin."""
        self.error = error
        self._end()

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()
        elif not self.ended:
            self._end()

    async def _run(self) -> None:
        try:
            self._value = await self._work()
        except self._runtime.Cancelled:
            self.error = RpcError(REQUEST_CANCELLED, "Request cancelled")
        except BaseException as error:
            self.error = error

    def _end(self) -> None:
        self.ended, self._task = True, None
        if self._report is not None:
            self._report()


class AwaitedJob(Job[T]):
    """A job for a thread that has no loop."""

    def __init__(self, runtime: Runtime, work: Work[T]) -> None:
        self._running = threading.Lock()
        self._running.acquire()
        super().__init__(runtime, work, self._running.release)

    def wait(self) -> None:
        while not self.ended:
            self._running.acquire(True, _SIGNAL_CHECK_SECONDS)


class Crossing(Job[T]):
    """A job for a task of another loop. Cancelled, that gives it `patience` seconds to end."""

    def __init__(
        self,
        here: Runtime,
        there: Runtime,
        work: Work[T],
        patience: float = math.inf,
        own: bool = False,
    ) -> None:
        self._here, self._patience = here, patience
        self._waiter = waiter = here.waiter()
        super().__init__(there, work, lambda: here.post(waiter.wake), own)

    async def outcome(self) -> T:
        here = self._here
        self.start()
        try:
            while not self.ended:
                await self._waiter.wait()
        except here.Cancelled:
            self.cancel()
            if self._patience:
                until = here.now() + self._patience
                await here.wait_shielded(self._waiter, lambda: self.ended, until)
            raise
        return self.result()
