"""Sends frames whole and in order, without ever making the sender wait."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from ..base.limits import MIB
from ..base.timeouts import Setting
from .call import Call
from .clock import Alarm
from .flow import Flow
from .timer import Timer
from .wire import Wire

_SMALL_FRAME = 16_384
_FATAL_FRAME = 32 * MIB
_BLAME_SECONDS = 10


class Outbox:
    """Writes at once what the wire takes, and the rest when the driver calls `write_some`."""

    def __init__(
        self, wire: Wire, timer: Timer, flow: Flow, limit: Setting, stalled: Callable[[], None]
    ) -> None:
        self.limit = limit
        """How long the queue may make no progress: the longest timeout of anything in it."""
        self.unsent_bytes = 0
        self.queue: deque[tuple[bytes | memoryview, Call | None]] = deque()
        self._progress_at = -math.inf
        self._huge_bytes = 0
        self._default_limit = limit
        self._write = wire.write
        self._timer = timer
        self._flow = flow
        self._emptied = wire.runtime.waiter()
        # Its own key, which no traffic has: only progress rearms it, and a pause holds it.
        self._stall = Alarm(stalled, key=self)

    def write(self, frame: bytes, call: Call | None) -> None:
        was_empty = not self.queue
        if was_empty and call is not None:
            self._huge_bytes = 0  # the agent has outlived it
        written = self._write(frame) if was_empty else 0
        if written < len(frame):
            # The encoder leaves kilobytes of spare room behind a small frame, so that is copied.
            rest = memoryview(frame)[written:]
            self.queue.append((bytes(rest) if len(rest) < _SMALL_FRAME else rest, call))
            self.unsent_bytes += len(rest)
            if len(frame) >= _FATAL_FRAME:
                self._huge_bytes = len(frame)
            if was_empty:
                self._flow.want_to_write(True)
            if call is not None:
                call.last_progress = lambda: self._progress_at
            if call is not None and call.timeouts.silence.ms > self.limit.ms:
                self.limit = call.timeouts.silence
            elif not was_empty:
                return
            self._rearm()

    def blame_size(self) -> str:
        """For an agent that has just exited: name the message that it may have died of."""
        is_recent = self.queue or self._timer.now() - self._progress_at < _BLAME_SECONDS
        if not (self._huge_bytes and is_recent):
            return ""
        return (
            f"\nThe likely cause is the size of a message that was sent, {self._huge_bytes:,} "
            "bytes: agents built on the TypeScript SDK take 32 MiB."
        )

    async def wait_empty(self) -> None:
        while self.queue:
            await self._emptied.wait()

    def write_some(self) -> None:
        before, now = self.unsent_bytes, self._timer.now()
        while self.queue:
            rest, call = self.queue[0]
            written = self._write(rest)
            self.unsent_bytes -= written
            if written < len(rest):
                self.queue[0] = memoryview(rest)[written:], call
                break
            self.queue.popleft()
            if call is not None:
                call.written_at, call.last_progress = now, None
        if self.unsent_bytes < before:
            self._progress_at = now
            self._rearm()

    def _rearm(self) -> None:
        self._timer.stop(self._stall)
        if self.queue:
            self._stall.silence = self.limit.seconds
            self._timer.start(self._stall)
        else:
            self.limit = self._default_limit
            self._flow.want_to_write(False)
            self._emptied.wake()
