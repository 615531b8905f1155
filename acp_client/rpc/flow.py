"""Decides when reading stops: only while some consumer lags and nobody else waits on the peer."""

from collections.abc import Collection, Hashable

from ..base.runtime import Waiter
from .call import Call
from .timer import Timer
from .wire import Wire


class Flow:
    def __init__(self, wire: Wire, timer: Timer, calls: Collection[Call]) -> None:
        self.lagging: set[object] = set()
        self.wakes = 0
        """How many consumers were woken since the driver last waited."""
        self.paused = False
        self._wire = wire
        self._timer = timer
        self._calls = calls
        self._parked = 0
        self._held: list[Hashable] = []
        self._writing = self._is_over = False

    async def park(self, waiter: Waiter) -> None:
        """Wait for something that only input can bring. Reading goes on meanwhile."""
        self._parked += 1
        if self.paused:
            self.reconsider()
        try:
            await waiter.wait()
        finally:
            self._parked -= 1
            if self.lagging:
                self.reconsider()

    def caught_up(self, consumer: object) -> None:
        self.lagging.discard(consumer)
        if self.paused:
            self.reconsider()

    def read_to_the_end(self) -> None:
        self._parked += 1
        self.reconsider()

    def want_to_write(self, writing: bool) -> None:
        self._writing = writing
        self._tell_wire()

    def reconsider(self) -> None:
        lagging = self.lagging
        may_pause = bool(lagging) and not self._parked
        paused = may_pause and not any(call.needs_input(lagging) for call in self._calls)
        if paused != self.paused:
            self.paused = paused
            if paused:
                self._held = self._timer.clock.hold(None)
            else:
                self._timer.clock.release(self._held, self._timer.now())
            self._tell_wire()

    def close(self) -> None:
        self._is_over = True

    def _tell_wire(self) -> None:
        if not self._is_over:
            self._wire.watch(reading=not self.paused, writing=self._writing)
