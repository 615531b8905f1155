"""The loop of blocking code. It polls for every client, on whichever thread holds the baton.

Waking another thread costs more than a request or a short turn does. So the polling thread runs a
user's handler itself, and a caller who makes one quick call after another runs the loop itself.
Either lays the baton down while the user's code runs. A relief thread stands by, and takes the loop
over if mail comes or if it finds the baton lying there.
"""

from __future__ import annotations

import logging
import math
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, NoReturn

from ..base.runtime import Callback, Handle
from .handler_call import HandlerCall
from .interrupts import own_handlers_run_here, uninterrupted
from .job import Job
from .mailbox import MailboxLoop
from .poller import Poller
from .scheduler import Task

_RELIEF_LOOK_SECONDS = 0.005
_RELIEF_IDLE_LOOKS = 20
_QUICK_SECONDS = 0.001
_STREAK = 16  # so many quick calls pay for the thread that handing the loop over starts
_MOST_FRAMES = 200
_MOST_STEPS = 256


class _Timer:
    def __init__(self, timers: dict[_Timer, float], callback: Callback) -> None:
        self.callback = callback
        self._timers = timers

    def cancel(self) -> None:
        self._timers.pop(self, None)


class _Relief(NamedTuple):
    thread: threading.Thread
    orders: SimpleQueue[bool]
    """True has it look at once, and False dismisses it."""


class PollLoop(MailboxLoop):
    thread_name = "acp_client"
    now = staticmethod(time.monotonic)

    def __init__(self) -> None:
        MailboxLoop.__init__(self)
        self._poller = Poller()
        self._ready: deque[Task] = deque()
        self._calls: deque[HandlerCall] = deque()
        self._timers: dict[_Timer, float] = {}
        self._next_timer = math.inf
        self._busy = 0
        self._relief: _Relief | None = None
        self._idle_looks = 0
        # These only guess who should lead, so any thread may write them.
        self._caller = self._streak = 0
        self._quick_until = self._poll_by = 0.0
        self._is_wanted = False

    def call_at(self, when: float, callback: Callback) -> Handle:
        self._timers[timer := _Timer(self._timers, callback)] = when
        self._next_timer = min(self._next_timer, when)
        return timer

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        self._poller.watch(fd, writing, callback)

    def begin(self, job: Job[Any]) -> None:
        """Start a job that the caller will wait for. In a streak it may end before this returns."""
        caller, now = threading.get_ident(), time.perf_counter()
        if caller != self._caller or now > self._quick_until:
            self._caller, self._streak = caller, 0
        self._quick_until, self._is_wanted = now + _QUICK_SECONDS, False
        self._streak += 1
        if self._streak > _STREAK and _may_lead():
            uninterrupted(_throw, partial(Context().run, self._lead_briefly, job))
        else:
            job.start()

    def may_wait_for(self, thread: threading.Thread) -> bool:
        relief = self._relief
        return super().may_wait_for(thread) or (relief is not None and thread is relief.thread)

    def _wake(self) -> None:
        try:  # noqa: SIM105 - suppress() would cost three calls for each
            self._poller.ring()
        except BlockingIOError:
            pass

    def _find_leader(self) -> None:
        if (relief := self._relief) is None:
            super()._find_leader()
        else:
            relief.orders.put(True)

    def _run(self) -> bool:
        while True:
            self._read_mail()
            self._step()
            if self._ready or self._calls:
                self._poll_if_due()
                if self._calls and not self._serve(self._calls.popleft()):
                    return False
            elif not self._busy:
                self._dismiss_relief()
                return True
            elif self._is_wanted and self._reports and self._has_relief():
                self._lay_down()
                return False
            else:
                self._poll()

    def _lead_briefly(self, job: Job[Any]) -> None:
        """On a caller's thread: run the loop until the job ends, a handler is due or time is up."""
        if self._baton or not self._take_baton():
            self._is_wanted = True
            return job.start()
        try:
            until = self._quick_until
            self._poll_if_due()
            if not self._mail.empty():
                self._read_mail()
            job.spawn()
            while True:
                self._step()
                self._send_reports()
                is_over = self._calls or (job.ended and not self._ready)
                if is_over or (left := until - time.perf_counter()) <= 0:
                    break
                self._poll(left)
                self._read_mail()
        finally:
            self._lay_down()
            if self._calls or self._ready or not job.ended:
                self.nudge()

    def _step(self) -> None:
        """Tasks may keep each other ready, so the rest wait for the next round."""
        steps = 0
        while self._ready and (steps := steps + 1) <= _MOST_STEPS:
            self._ready.popleft().step()

    def _poll_if_due(self) -> None:
        """An agent that is always ready must not starve the others, nor the timers."""
        if (now := time.perf_counter()) > self._poll_by:
            self._poll_by = now + _QUICK_SECONDS
            self._poll(0)

    def _poll(self, longest: float = math.inf) -> None:
        self._poller.silence()
        is_idle = self._mail.empty() and not self._ready
        seconds = min(self._next_timer - self.now(), longest) if is_idle else 0
        # Last, so that a caller who is woken need not wait for the GIL as well.
        if self._reports:
            self._send_reports()
        try:
            self._poller.wait(seconds)
            if self._next_timer <= (now := self.now()):
                for timer in [timer for timer, when in self._timers.items() if when <= now]:
                    if self._timers.pop(timer, None) is not None:
                        timer.callback()
                self._next_timer = min(self._timers.values(), default=math.inf)
        except Exception:
            logging.getLogger("acp_client").exception("A callback failed.")

    def _serve(self, call: HandlerCall) -> bool:
        """Run a handler on this thread, and say whether the loop is still ours afterwards."""
        self._streak = 0
        self._lay_down()
        call.run()
        if not self._take_baton():
            self.post(call.end)
            return False
        self._leaving = None
        call.end()
        return True

    def _lay_down(self) -> None:
        if not self._busy:
            self._dismiss_relief()
        elif self._relief is None:
            self._has_relief()  # with no thread to be had, the loop waits for a handler's return
        if self._reports:
            self._send_reports()
        self._is_wanted, self._idle_looks = False, 0
        self._baton.clear()
        if not self._mail.empty():
            self.nudge()

    def _has_relief(self) -> bool:
        """Summon it if need be. That fails at exit on some Pythons."""
        if self._relief is None:
            orders: SimpleQueue[bool] = SimpleQueue()
            stand_by = partial(self._stand_by, orders)
            thread = threading.Thread(target=stand_by, name=self.thread_name, daemon=True)
            self._relief, self._idle_looks = _Relief(thread, orders), 0
            try:
                self._start(thread)
            except RuntimeError:
                self._relief = None
        return self._relief is not None

    def _stand_by(self, orders: SimpleQueue[bool]) -> None:
        while True:
            with suppress(Empty):
                if not orders.get(timeout=_RELIEF_LOOK_SECONDS):
                    return
            if self._take_baton():
                self._relief = None
                return self._lead()
            self._idle_looks += 1
            if self._idle_looks == _RELIEF_IDLE_LOOKS:
                self.post(self._dismiss_relief)

    def _dismiss_relief(self) -> None:
        if (relief := self._relief) is not None:
            relief.orders.put(False)
            relief.thread.join()
            self._relief = None


def _may_lead() -> bool:
    """Say whether the engine is as safe on this thread as on one of ours."""
    # An event loop here would close our async generators when it ends.
    if sys.get_asyncgen_hooks()[0] is not None or own_handlers_run_here():
        return False
    try:
        sys._getframe(_MOST_FRAMES)
    except ValueError:
        return True
    return False  # a deep message needs the rest of the stack


def _throw(error: BaseException) -> NoReturn:
    raise error
