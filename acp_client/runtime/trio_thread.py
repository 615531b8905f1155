"""The one background thread on which processes, files and sockets run for the other two loops.

It outlives asyncio's cancellation, and stops whatever is still open when the program exits.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import trio

from ..base.runtime import Callback, Handle, Runtime, Work, resolved
from ..errors import ConnectionClosed
from .job import Crossing, Job
from .mailbox import MailboxLoop
from .trio_runtime import TrioRuntime, TrioWaiter

T = TypeVar("T")


def new_clock() -> trio.abc.Clock | None:
    """Return the clock for a thread that is starting. A test may put a mock clock here."""
    return None


class TrioThread(MailboxLoop, TrioRuntime):
    thread_name = "acp_client trio"
    _is_stopping = False

    def __init__(self) -> None:
        super().__init__()
        self._tasks: set[Handle] = set()
        self._changed = TrioWaiter()
        self._failure: Exception | None = None
        self._thread: threading.Thread | None = None

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        def ended() -> None:
            self._tasks.remove(task)
            if done is not None:
                self._reports.append(done)
            self._changed.wake()

        if self._failure is not None:
            raise self._failure
        self._tasks.add(task := super().spawn(work, context, ended))
        if self._is_stopping:  # a daemon thread may go on opening agents
            task.cancel()
        return task

    def stop_everything(self) -> None:
        def cancel() -> None:
            for task in self._tasks:
                task.cancel()

        self.is_exiting = self._is_stopping = True
        if self._baton and (thread := self._thread) is not None:
            self.post(cancel)
            thread.join()
        self._is_stopping = False

    def _wake(self) -> None:
        TrioRuntime.post(self, self._changed.wake)

    def _run(self) -> bool:
        self._thread = threading.current_thread()
        try:
            trio.run(self._main, clock=new_clock())
        except Exception as error:  # out of descriptors, for one: those who are waiting get it
            self._failure = error
            self._read_mail()
            self._failure = None
        return True

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        while True:
            self._read_mail()
            if not self._tasks:
                return
            self._send_reports()
            await self._changed.wait()


_thread = TrioThread()
_loops: WeakSet[OffTrio] = WeakSet()


def trio_thread() -> TrioThread:
    return _thread


class OffTrio(Runtime):
    """A loop that leaves to the trio thread what is written for trio."""

    def __init__(self) -> None:
        self._pid, self.inherited = os.getpid(), False
        _loops.add(self)

    @property
    def is_exiting(self) -> bool:  # type: ignore[override]
        return _thread.is_exiting

    def check_not_inherited(self) -> None:
        if self.inherited:
            raise ConnectionClosed(
                f"This agent belongs to process {self._pid}. A forked child must open its own."
            )

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        """Call `callback` whenever the descriptor is ready, or no longer if that is None."""
        raise NotImplementedError

    def start_on_trio(
        self, work: Work[object], done: Callable[[BaseException | None], object]
    ) -> Handle:
        job: Job[object] = Job(_thread, work, lambda: self.post(partial(done, job.error)))
        job.start()
        return job

    def post_at_exit(self, callback: Callback) -> None:
        """Like `post`, when the user's loop may never run again."""
        self.post(callback)

    def on_trio(self, work: Callable[..., Awaitable[T]], /, *args: object) -> Awaitable[T]:
        return Crossing(self, _thread, partial(work, *args)).outcome()

    def from_trio(
        self, handler: Callable[..., Any], /, *args: object, settle_seconds: float = 0
    ) -> Awaitable[Any]:
        work = partial(self._call, handler, args, settle_seconds)
        return Crossing(_thread, self, work, settle_seconds).outcome()

    def see_threads_out(self) -> None:
        _thread.see_out()

    async def _call(
        self, handler: Callable[..., Any], args: tuple[object, ...], settle_seconds: float = 0
    ) -> Any:
        return await resolved(handler(*args))


def _forget_the_parents_thread() -> None:
    global _thread
    _thread = TrioThread()
    for loop in _loops:
        loop.inherited = True


atexit.register(lambda: _thread.stop_everything())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_thread)
