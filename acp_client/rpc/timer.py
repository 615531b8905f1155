"""Runs the clock on the driver's time, with one alarm for all of its waits."""

import math

from .clock import Clock, Wait
from .wire import Wire


class Timer:
    def __init__(self, clock: Clock, wire: Wire) -> None:
        self.clock = clock
        self.now = wire.runtime.now
        self.stop = clock.remove
        self.wake_at = math.inf
        self._wire = wire

    def start(self, wait: Wait, since: float | None = None) -> None:
        look_at = self.clock.add(wait, self.now(), since)
        # Waking for a wait that has gone is harmless, and cheaper than moving the alarm each time.
        if look_at < self.wake_at:
            self.wake_at = look_at
            self._wire.wake_at(look_at)

    def tick(self, now: float) -> None:
        for wait, reason in self.clock.expired(now):
            wait.expire(reason)
        self.wake_at = self.clock.next_look()
        self._wire.wake_at(self.wake_at)
