"""The thread that runs trio for both bridges, and the jobs that other threads give it.

The thread lives while it has a job or holds something open. The job that leaves it idle is
reported only after trio has ended, so a caller who closes the last client finds nothing left.
"""

from __future__ import annotations

import atexit
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

import trio

from ..errors import ConnectionClosed

T = TypeVar("T")

# Re-entrant, because a signal handler may close a client while its thread is in here.
_lock = threading.RLock()
_current: _Loop | None = None


class Resource(Protocol):
    async def aclose(self) -> None: ...


def new_clock() -> trio.abc.Clock | None:
    """Return the clock for a thread that is starting. A test may put a mock clock here."""
    return None


def is_this_thread() -> bool:
    return isinstance(threading.current_thread(), _Loop)


def hold(resource: Resource) -> None:
    """From a job: keep the thread until `release`, and close `resource` if the program exits."""
    with _lock:
        _this_loop().resources.add(resource)


def release(resource: Resource) -> None:
    with _lock:
        _this_loop().resources.discard(resource)


class Job(Generic[T]):
    """Runs `work` as a trio task in the creator's context, then calls `report` on that thread."""

    _value: T

    def __init__(self, work: Callable[[], Awaitable[T]], report: Callable[[], object]) -> None:
        self.running = False
        self._work = work
        self._report = report
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._error: BaseException | None = None
        self._loop: _Loop | None = None

    def start(self) -> None:
        global _current
        with _lock:
            loop = self._loop = _current or _Loop()
            is_new, _current = _current is None, loop
            try:
                loop.jobs.add(self)
                self.running = True
            finally:  # even Ctrl-C must not leave a job that is counted but never run
                loop.call_soon(self._spawn)
                if is_new:
                    self._start_thread(loop)

    def cancel(self) -> None:
        with _lock:
            if self._loop is not None and self in self._loop.jobs:
                self._loop.call_soon(self._scope.cancel)

    def join(self) -> None:
        """Once reported: see the thread out, if this job was its last."""
        if self._loop is not None and self._loop.last is self:
            self._loop.join()

    def result(self) -> T:
        error, self._error = self._error, None
        if error is None:
            return self._value
        try:
            raise error
        finally:
            del error  # its traceback holds this frame

    def finish(self) -> None:
        self.running = False
        self._report()

    def _start_thread(self, loop: _Loop) -> None:
        global _current
        try:
            loop.start()
        except RuntimeError:
            _current, self.running = None, False
            raise

    def _spawn(self) -> None:
        trio.lowlevel.spawn_system_task(self._run, context=self._context)

    async def _run(self) -> None:
        try:
            with self._scope:
                self._value = await self._work()
        except trio.Cancelled:
            self._error = ConnectionClosed("The program is exiting.")
        except BaseException as error:
            self._error = error
        _this_loop().retire(self)


class _Loop(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="acp_client", daemon=True)
        self.jobs: set[object] = set()
        self.resources: set[Resource] = set()
        self.last: object = None
        self.stopping = trio.Event()
        self._clock = new_clock()
        self._token: trio.lowlevel.TrioToken | None = None
        self._early: list[Callable[[], object]] = []

    def call_soon(self, function: Callable[[], object]) -> None:
        if self._token is None:
            self._early.append(function)
        else:
            self._token.run_sync_soon(function)

    def retire(self, job: Job[T]) -> None:
        with _lock:
            self.jobs.remove(job)
            if self.jobs or self.resources or self.stopping.is_set():
                return job.finish()
            self.last = job
            self._step_down()
        self.stopping.set()

    def run(self) -> None:
        failure = None
        try:
            trio.run(self._main, clock=self._clock)
        except BaseException as error:  # out of descriptors, for one
            failure = error
        with _lock:
            self._step_down()
            stranded, self.jobs = self.jobs, set()
        for job in (*stranded, self.last):
            if isinstance(job, Job):
                if job is not self.last:
                    job._error = failure or ConnectionClosed("The program is exiting.")
                job.finish()

    def _step_down(self) -> None:
        global _current
        if _current is self:
            _current = None

    async def _main(self) -> None:
        with _lock:
            self._token = trio.lowlevel.current_trio_token()
            while self._early:
                self._token.run_sync_soon(self._early.pop(0))
        await self.stopping.wait()
        async with trio.open_nursery() as nursery:
            for resource in self.resources:
                nursery.start_soon(resource.aclose)
        with _lock:
            self._step_down()


def _this_loop() -> _Loop:
    loop = threading.current_thread()
    assert isinstance(loop, _Loop)
    return loop


@atexit.register
def _close_what_was_forgotten() -> None:
    with _lock:
        if (loop := _current) is None:
            return
        loop.call_soon(loop.stopping.set)
    loop.join()


def _forget_the_parents_thread() -> None:
    global _lock, _current
    _lock, _current = threading.RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_thread)
