"""Sends frames whole and in order, without ever making the sender wait."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from ..base.timeouts import Setting
from ..transport.base import Transport
from .clock import Alarm
from .timer import Timer

if TYPE_CHECKING:
    from .call import Call

_SMALL_FRAME = 16_384


class Writer:
    """Writes at once what the transport takes, and leaves the rest to the `run` task."""

    def __init__(
        self, transport: Transport, timer: Timer, limit: Setting, stalled: Callable[[], None]
    ) -> None:
        self.limit = limit
        """How long the queue may make no progress: the longest timeout of anything in it."""
        self.unsent_bytes = 0
        self.progress_at = -math.inf
        self._default_limit = limit
        self._transport = transport
        self._timer = timer
        self._queue: deque[tuple[bytes | memoryview, Call | None]] = deque()
        self._queued = trio.Event()
        self._emptied = trio.lowlevel.ParkingLot()
        # Its own key, which no traffic has: only progress rearms it, and a pause holds it.
        self._stall = Alarm(stalled, key=self)

    def write(self, frame: bytes, call: Call | None = None) -> None:
        written = 0 if self._queue else self._transport.write_nowait(frame)
        if written < len(frame):
            was_empty = not self._queue
            # The encoder leaves kilobytes of spare room behind a small frame, so that is copied.
            rest = memoryview(frame)[written:]
            self._queue.append((bytes(rest) if len(rest) < _SMALL_FRAME else rest, call))
            if call is not None:
                call.written_at = None
            self.unsent_bytes += len(frame) - written
            self._queued.set()
            if call is not None and call.timeouts.silence.ms > self.limit.ms:
                self.limit = call.timeouts.silence
            elif not was_empty:
                return
            self._rearm()

    def unsent_calls(self) -> list[Call]:
        return [call for _, call in self._queue if call is not None]

    async def flush(self) -> None:
        if self._queue:
            await self._emptied.park()

    async def run(self) -> None:
        while True:
            await self._queued.wait()
            while self._queue:
                await self._transport.wait_writable()
                self.write_some()
            self.limit = self._default_limit
            self._queued = trio.Event()
            self._emptied.unpark_all()

    def write_some(self) -> None:
        before, now = self.unsent_bytes, trio.current_time()
        while self._queue:
            rest, call = self._queue[0]
            written = self._transport.write_nowait(rest)
            self.unsent_bytes -= written
            if written < len(rest):
                self._queue[0] = memoryview(rest)[written:], call
                break
            self._queue.popleft()
            if call is not None:
                call.written_at = now
        if self.unsent_bytes < before:
            self.progress_at = now
            self._rearm()

    def _rearm(self) -> None:
        self._timer.stop(self._stall)
        if self._queue:
            self._stall.silence = self.limit.seconds
            self._timer.start(self._stall)
