"""The runtime of blocking code: one thread polls for every client, and callers mail it their calls.

Waking another thread costs more than serving a request. So the polling thread runs a user's handler
itself, having first laid down the baton. If the handler calls back in, or is still running when the
relief thread next looks, another thread takes the loop over.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from ..base.runtime import Callback, Handle, Work, resolved
from . import scheduler
from .handler_call import HandlerCall
from .job import AwaitedJob
from .linger import Linger
from .mailbox import MailboxLoop
from .poller import Poller
from .trio_thread import OffTrio, trio_thread

T = TypeVar("T")

_RELIEF_LOOK_SECONDS = 0.002
_RELIEF_STAY_SECONDS = 0.1


class _Timer:
    def __init__(self, timers: dict[_Timer, float], callback: Callback) -> None:
        self.callback = callback
        self._timers = timers

    def cancel(self) -> None:
        self._timers.pop(self, None)


class ThreadRuntime(MailboxLoop, OffTrio):
    thread_name = "acp_client"
    Cancelled = scheduler.Cancelled
    now = staticmethod(time.monotonic)
    waiter = scheduler.Waiter

    def __init__(self) -> None:
        MailboxLoop.__init__(self)
        OffTrio.__init__(self)
        self._poller = Poller()
        self._linger = Linger()
        self._has_answered = False
        self._ready: deque[scheduler.Task] = deque()
        self._calls: deque[HandlerCall] = deque()
        self._timers: dict[_Timer, float] = {}
        self._next_timer = math.inf
        self._busy = 0
        self._relief: tuple[threading.Thread, threading.Lock, Handle] | None = None

    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        self._busy += 1
        context = copy_context() if context is None else context
        coroutine: Any = work()
        return scheduler.Task(self._ready.append, coroutine, context, partial(self._ended, done))

    def call_at(self, when: float, callback: Callback) -> Handle:
        self._timers[timer := _Timer(self._timers, callback)] = when
        self._next_timer = min(self._next_timer, when)
        return timer

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        self._poller.watch(fd, writing, callback)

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
        return not (self.is_this_thread() or trio_thread().is_this_thread())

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
            job.start()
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

    def _wake(self) -> None:
        try:  # noqa: SIM105 - suppress() would cost three calls for each
            self._poller.ring()
        except BlockingIOError:
            pass

    def _run(self) -> bool:
        ready, calls = self._ready, self._calls
        while True:
            self._read_mail()
            while ready:
                ready.popleft().step()
            if calls:
                if not self._serve(calls.popleft()):
                    return False
            elif self._busy:
                self._poll()
            else:
                self._dismiss_relief()
                return True

    def _poll(self) -> None:
        self._poller.silence()
        seconds = self._next_timer - self.now() if self._mail.empty() else 0
        # Last, so that a caller who is woken need not wait for the GIL as well.
        if self._reports:
            self._send_reports()
            self._has_answered = False
        try:
            if not (self._has_answered and self._linger.until(partial(self._poller.wait, 0))):
                self._poller.wait(seconds)
            self._has_answered = False
            if self._next_timer <= (now := self.now()):
                for timer in [timer for timer, when in self._timers.items() if when <= now]:
                    if self._timers.pop(timer, None) is not None:
                        timer.callback()
                self._next_timer = min(self._timers.values(), default=math.inf)
        except Exception:
            logging.getLogger("acp_client").exception("A callback failed.")

    def _serve(self, call: HandlerCall) -> bool:
        """Run a handler on this thread, and say whether the loop is still ours afterwards."""
        self._send_reports()
        if self._relief is None:
            with suppress(RuntimeError):  # with no thread to be had, the handler holds up the loop
                self._summon_relief()
        self._holder = None
        self._baton.release()
        if not self._mail.empty():
            self.nudge()
        call.run()
        if not self._baton.acquire(blocking=False):
            self.post(call.end)
            return False
        self._holder, self._leaving = threading.get_ident(), None
        self._has_answered = True
        call.end()
        return True

    def _summon_relief(self) -> None:
        def stand_by() -> None:
            while not dismissed.acquire(True, _RELIEF_LOOK_SECONDS):
                if self._baton.acquire(blocking=False):
                    self._dismiss_relief()
                    return self._lead()

        dismissed = threading.Lock()
        dismissed.acquire()
        thread = threading.Thread(target=stand_by, name=self.thread_name, daemon=True)
        thread.start()
        timer = self.call_at(self.now() + _RELIEF_STAY_SECONDS, self._dismiss_relief)
        self._relief = thread, dismissed, timer

    def _dismiss_relief(self) -> None:
        if self._relief is not None:
            (thread, dismissed, timer), self._relief = self._relief, None
            timer.cancel()
            dismissed.release()
            if thread is not threading.current_thread():
                thread.join()


_runtimes: dict[int, ThreadRuntime] = {}


def thread_runtime() -> ThreadRuntime:
    """Return this process's runtime. A forked child gets one of its own."""
    pid = os.getpid()
    return _runtimes.get(pid) or _runtimes.setdefault(pid, ThreadRuntime())
