"""Runs the clock on trio's time: one task sleeps until the next look."""

import math
from collections.abc import Callable

import trio

from ..base.limits import Limits
from .clock import Clock, Wait


class Timer:
    def __init__(self, limits: Limits) -> None:
        self.clock = Clock(limits.late_wake_seconds, limits.wake_grace_seconds)
        self.stop = self.clock.remove
        self._sleep = trio.CancelScope()
        self._wake_at = math.inf

    def start(self, wait: Wait) -> None:
        look_at = self.clock.add(wait, trio.current_time())
        # Waking for a wait that has gone is harmless, and cheaper than moving the alarm each time.
        if look_at < self._wake_at:
            self._sleep.deadline = self._wake_at = look_at

    async def run(self, catch_up: Callable[[], None]) -> None:
        """`catch_up` does the I/O that is ready, so that our own delay is not taken for silence."""
        while True:
            self._wake_at = self.clock.next_look()
            with trio.CancelScope(deadline=self._wake_at) as self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            catch_up()
            for wait, reason in self.clock.expired(now):
                wait.expire(reason)
