"""Two transports joined in memory. They behave like a pair of pipes, and need no task or clock."""

import attrs
import trio

from ..base.limits import KIB, Limits
from ..errors import ConnectionClosed
from .base import Transport


@attrs.define
class _Pipe:
    capacity: int
    data: bytearray = attrs.Factory(bytearray)
    closed: bool = False
    changed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)

    async def wait_unless(self, ready: bool) -> None:
        if ready or self.closed:
            await trio.lowlevel.checkpoint()
        else:
            await self.changed.park()


class MemoryTransport(Transport):
    """One end of a `memory_pair`. It works whether or not it was started."""

    def __init__(self, incoming: _Pipe, outgoing: _Pipe) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        await trio.lowlevel.checkpoint()

    def read_nowait(self) -> bytes:
        pipe = self._incoming
        data = bytes(pipe.data)
        if data:
            pipe.data.clear()
            pipe.changed.unpark_all()
        elif pipe.closed:
            raise ConnectionClosed("The other end closed the connection.")
        return data

    async def wait_readable(self) -> None:
        await self._incoming.wait_unless(bool(self._incoming.data))

    def write_nowait(self, data: bytes | memoryview) -> int:
        pipe = self._outgoing
        if pipe.closed:
            return len(data)
        taken = data[: pipe.capacity - len(pipe.data)]
        if taken:
            pipe.data += taken
            pipe.changed.unpark_all()
        return len(taken)

    async def wait_writable(self) -> None:
        await self._outgoing.wait_unless(len(self._outgoing.data) < self._outgoing.capacity)

    async def aclose(self) -> None:
        for pipe in (self._incoming, self._outgoing):
            pipe.closed = True
            pipe.changed.unpark_all()


def memory_pair(capacity: int = 256 * KIB) -> tuple[MemoryTransport, MemoryTransport]:
    """Return two joined ends. Each direction holds `capacity` unread bytes."""
    if capacity < 1:
        raise ValueError(f"capacity must be at least 1 byte, not {capacity!r}.")
    there, back = _Pipe(capacity), _Pipe(capacity)
    return MemoryTransport(back, there), MemoryTransport(there, back)
