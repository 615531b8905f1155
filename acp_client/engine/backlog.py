"""Carries updates or events to one consumer, in order and in bounded memory.

The consumer takes all that has gathered at once, so it pays for one wait per batch.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from ..errors import SlowConsumer
from ..rpc.peer import Peer

T = TypeVar("T")


class Backlog(Generic[T]):
    ended = False
    error: Exception | None = None
    on_end: Callable[[Backlog[T]], object] | None = None
    """Set by whoever fills it, and so must stop."""
    on_overflow: Callable[[SlowConsumer], object] | None = None

    def __init__(self, peer: Peer) -> None:
        self.gathered: list[T] = []
        self.taken: list[T] = []
        """The batch that is being read, from its end. The consumer's thread may empty it."""
        self._flow = peer.flow
        self._limits = peer.limits
        self._arrival = peer.runtime.waiter()
        self._size = 0
        # `put` looks up only past this size. While the consumer sleeps, that is any size.
        self._mark = self._limits.pause_backlog_bytes

    def put(self, item: T, size: int) -> None:
        self.gathered.append(item)
        self._size += size
        if self._size > self._mark:
            self._passed_mark(size)

    def end(self, error: Exception | None = None, *, discard: bool = False) -> None:
        """Take no more. The consumer gets what has gathered, unless `discard`, then `error`."""
        if discard:
            self.gathered.clear()
            self.taken.clear()
        if not self.ended:
            self.ended, self.error = True, error
            if self.on_end is not None:
                self.on_end(self)
            self.on_end = self.on_overflow = None  # a cycle would keep the text until collected
            self._flow.caught_up(self)
            self._arrival.wake()

    def move_to(self, peer: Peer) -> None:
        """Be filled from another connection from now on."""
        self._flow.caught_up(self)
        self._flow, self._mark = peer.flow, self._limits.pause_backlog_bytes
        self._arrival.wake()

    def wait(self) -> Awaitable[None]:
        self._mark = -1
        return self._flow.park(self._arrival)

    def take(self) -> None:
        """Move what has gathered to `taken`."""
        batch, self.gathered = self.gathered, []
        batch.reverse()
        self.taken[:0] = batch
        if self._size > self._limits.pause_backlog_bytes:
            self._flow.caught_up(self)
        self._size, self._mark = 0, self._limits.pause_backlog_bytes

    def _passed_mark(self, last_size: int) -> None:
        limits = self._limits
        if self._mark < 0:
            self._flow.wakes += 1
            self._arrival.wake()
        if self._size <= limits.pause_backlog_bytes:
            self._mark = limits.pause_backlog_bytes
        elif self._size - last_size <= limits.max_backlog_bytes:
            self._mark = limits.max_backlog_bytes
            self._flow.lagging.add(self)
        else:
            error = SlowConsumer(
                f"More than {limits.max_backlog_bytes:,} bytes of updates went unread while other "
                "calls needed the connection. Read them sooner, or raise Limits.max_backlog_bytes."
            )
            if self.on_overflow is not None:
                self.on_overflow(error)
            self.end(error, discard=True)
