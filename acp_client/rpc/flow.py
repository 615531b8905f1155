"""Decides when reading stops: only while some consumer lags and nobody else waits on the peer."""

import trio


class Flow:
    def __init__(self) -> None:
        self.lagging: dict[object, object] = {}
        """Each consumer that is behind, with the waiter that feeds it and so need not count."""
        self.wakes = 0
        """How many consumers were woken since the reader last waited."""
        self._waiters: set[object] = set()
        self._changed: trio.Event | None = None

    @property
    def paused(self) -> bool:
        if not self.lagging or len(self._waiters) > len(self.lagging):
            return False
        return self._waiters.issubset(self.lagging.values())

    def demand(self, waiter: object) -> None:
        """Keep reading for `waiter`, until it is `satisfied`."""
        self._waiters.add(waiter)
        if self._changed is not None:
            self._changed.set()

    def satisfied(self, waiter: object) -> None:
        self._waiters.discard(waiter)

    def caught_up(self, consumer: object) -> None:
        self.lagging.pop(consumer, None)
        if self._changed is not None:
            self._changed.set()

    async def wait_resumed(self) -> None:
        while self.paused:
            self._changed = trio.Event()
            await self._changed.wait()
        self._changed = None
