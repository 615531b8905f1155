"""A base for transports whose bytes are moved by background tasks.

Both directions are bounded: a full inbox holds up the task that fills it, and a full outbox takes
no more frames. Either may pass its bound by one item, since items are never cut.
"""

from collections import deque

import trio

from ..base.limits import MIB
from .base import Ending


class BufferedTransport(Ending):
    """Subclasses write `start` and `aclose`, and use `_deliver`, `_end` and `_next_frame`."""

    def __init__(self) -> None:
        super().__init__()
        self._inbox: list[bytes] = []
        self._inbox_bytes = 0
        self._inbox_limit = MIB
        self._outbox: deque[bytes] = deque()
        self._outbox_bytes = 0
        self._outbox_limit = MIB
        self._inbox_changed = trio.lowlevel.ParkingLot()
        self._outbox_changed = trio.lowlevel.ParkingLot()

    def read_nowait(self) -> bytes:
        if not self._inbox:
            if self._ending is not None:
                raise self._ending
            return b""
        data = b"".join(self._inbox)
        self._inbox.clear()
        self._inbox_bytes = 0
        self._inbox_changed.unpark_all()
        return data

    async def wait_readable(self) -> None:
        if self._inbox or self._ending is not None:
            await trio.lowlevel.checkpoint()
        else:
            await self._inbox_changed.park()

    def write_nowait(self, data: bytes | memoryview) -> int:
        if data and self._ending is None:
            if self._outbox_bytes >= self._outbox_limit:
                return 0
            self._outbox.append(bytes(data))
            self._outbox_bytes += len(data)
            self._outbox_changed.unpark_all()
        return len(data)

    async def wait_writable(self) -> None:
        if self._outbox_bytes < self._outbox_limit or self._ending is not None:
            await trio.lowlevel.checkpoint()
        else:
            await self._outbox_changed.park()

    async def _deliver(self, data: bytes) -> None:
        """Add input, in one piece, first waiting while the inbox is full. Ignored after `_end`."""
        while self._inbox_bytes >= self._inbox_limit and self._ending is None:
            await self._inbox_changed.park()
        if data and self._ending is None:
            self._inbox.append(data)
            self._inbox_bytes += len(data)
            if self._inbox_changed:  # seldom so within a burst, and asking is far cheaper
                self._inbox_changed.unpark_all()

    def _wake_all(self) -> None:
        self._drop_output()
        self._inbox_changed.unpark_all()
        self._outbox_changed.unpark_all()

    def _drop_output(self) -> None:
        self._outbox.clear()
        self._outbox_bytes = 0

    async def _next_frame(self) -> bytes:
        """Wait for a whole frame to send, with its newline. After `_end`, none ever comes."""
        while not self._outbox:
            await self._outbox_changed.park()
        frame = self._outbox.popleft()
        self._outbox_bytes -= len(frame)
        self._outbox_changed.unpark_all()
        return frame
