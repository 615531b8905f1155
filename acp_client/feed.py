"""Carries updates from the reader to one consumer, in order and in bounded memory.

The consumer takes all that has gathered at once, so it pays for one checkpoint per batch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import trio

from .errors import AcpError, SlowConsumer

if TYPE_CHECKING:
    from .models import SessionUpdate
    from .rpc.connection import Connection


class Feed:
    """An async iterator of updates."""

    def __init__(self, connection: Connection) -> None:
        self._flow = connection.flow
        self._limits = connection.limits
        self._gathered: list[SessionUpdate] = []
        self._taken: list[SessionUpdate] = []  # reversed, to pop from the end
        self._size = 0
        # `put` looks up only past this size. While the consumer sleeps, that is any size.
        self._mark = self._limits.pause_backlog_bytes
        self._arrival: trio.Event | None = None
        self._ended = self._just_slept = False
        self._error: AcpError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionUpdate:
        if not self._taken:
            self._taken = await self.next_batch()
            if not self._taken:
                raise StopAsyncIteration
            self._taken.reverse()
        return self._taken.pop()

    async def next_batch(self) -> list[SessionUpdate]:
        """Wait for updates, and return all that have come. An empty list means the end."""
        if self._ended and self._just_slept and not (self._gathered or self._taken):
            # A short turn has one batch, and a second pass of the loop would slow it markedly.
            await trio.lowlevel.checkpoint_if_cancelled()
        elif self._gathered or self._taken or self._ended:
            await trio.lowlevel.checkpoint()
        self._just_slept = False
        if self._taken:
            batch, self._taken = self._taken[::-1], []
            return batch
        while not (self._gathered or self._ended):
            await self._sleep()
            self._just_slept = True
        batch, self._gathered = self._gathered, []
        if self._size > self._limits.pause_backlog_bytes:
            self._flow.caught_up(self)
        self._size, self._mark = 0, self._limits.pause_backlog_bytes
        if not batch and self._error is not None:
            raise self._error
        return batch

    def put(self, update: SessionUpdate, size: int) -> None:
        self._gathered.append(update)
        self._size += size
        if self._size > self._mark:
            self._passed_mark(size)

    def end(self, error: AcpError | None = None, *, discard: bool = False) -> None:
        """Take no more. The consumer gets what has gathered, unless `discard`, then `error`."""
        if discard:
            self._gathered, self._taken = [], []
        if not self._ended:
            self._ended, self._error = True, error
            self._flow.caught_up(self)
            self._wake()

    def _source(self) -> object:
        """Return the waiter whose only purpose is to fill this feed."""
        return None

    def _overflow(self, error: SlowConsumer) -> None:
        raise NotImplementedError

    def _check_entered(self) -> None:
        raise NotImplementedError

    async def _sleep(self) -> None:
        self._check_entered()
        self._mark = -1
        if self._arrival is None:
            self._arrival = trio.Event()
        self._flow.demand(self)
        try:
            await self._arrival.wait()
        finally:
            self._flow.satisfied(self)

    def _wake(self) -> None:
        if self._arrival is not None:
            self._flow.wakes += 1
            self._arrival.set()
            self._arrival = None

    def _passed_mark(self, last_size: int) -> None:
        limits = self._limits
        self._wake()
        if self._size <= limits.pause_backlog_bytes:
            self._mark = limits.pause_backlog_bytes
        elif self._size - last_size <= limits.max_backlog_bytes:
            self._mark = limits.max_backlog_bytes
            self._flow.lagging[self] = self._source()
        else:
            self._overflow(
                SlowConsumer(
                    f"More than {limits.max_backlog_bytes:,} bytes of updates went unread while "
                    "other calls needed the connection. Read them sooner, or raise "
                    "Limits.max_backlog_bytes."
                )
            )
