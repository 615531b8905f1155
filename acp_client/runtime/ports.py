"""The three ways in which a transport's bytes reach the loop that the engine is on.

Each calls back, on that loop, while it is asked to watch and there may be something to do.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from ..base.limits import KIB, MIB
from ..base.runtime import Callback, Runtime
from ..transport.base import Pipes, Transport
from .trio_runtime import TrioWaiter
from .trio_thread import OffTrio

Frame = bytes | memoryview

_INBOX_BYTES = MIB
_OUTBOX_BYTES = 256 * KIB  # like a pipe, so that a write that makes no progress is noticed


class Port(Protocol):
    @property
    def read(self) -> Callable[[], bytes]: ...

    @property
    def write(self) -> Callable[[Frame], int]: ...

    def watch(self, *, reading: bool, writing: bool) -> None: ...

    def begin(self, tasks: trio.Nursery) -> None:
        """On trio, once the transport has started."""

    async def catch_up(self) -> None:
        """On trio: take in what is waiting in a socket, so that `read` has it."""

    def leftovers(self) -> list[Frame]:
        """On trio, at the end: return what was taken and has not been passed on."""


class TrioPort:
    """For an engine that is on the transport's own loop."""

    def __init__(self, transport: Transport, readable: Callback, writable: Callback) -> None:
        self.read: Callable[[], bytes] = transport.read_nowait
        self.write: Callable[[Frame], int] = transport.write_nowait
        self._sides = (transport.wait_readable, readable), (transport.wait_writable, writable)
        self._transport = transport
        self._wanted = False, False
        self._changed = TrioWaiter()

    def watch(self, *, reading: bool, writing: bool) -> None:
        if self._wanted != (reading, writing):
            self._wanted = reading, writing
            self._changed.wake()

    def begin(self, tasks: trio.Nursery) -> None:
        for side, (wait, callback) in enumerate(self._sides):
            tasks.start_soon(self._pump, side, wait, callback)

    async def catch_up(self) -> None:
        await self._transport.catch_up()

    def leftovers(self) -> list[Frame]:
        return []

    @trio.lowlevel.enable_ki_protection
    async def _pump(self, side: int, wait: Callable[[], Awaitable[None]], ready: Callback) -> None:
        while True:
            await (wait() if self._wanted[side] else self._changed.wait())
            if self._wanted[side]:
                ready()


class PipePort:
    """For a child's pipes, which any loop can watch by itself."""

    def __init__(
        self, runtime: OffTrio, transport: Pipes, readable: Callback, writable: Callback
    ) -> None:
        self.write: Callable[[Frame], int] = transport.write_nowait
        self._runtime = runtime
        self._transport = transport
        self._readable, self._writable = readable, writable
        self._reading = self._writing = False

    def read(self) -> bytes:
        data = self._transport.read_nowait()
        if not data and self._transport.output_has_ended:  # it would be ready for ever
            self.watch(reading=False, writing=self._writing)
        return data

    def watch(self, *, reading: bool, writing: bool) -> None:
        stdin, stdout = self._transport.descriptors
        if reading != self._reading:
            self._runtime.watch(stdout, False, self._readable if reading else None)
        if writing != self._writing:
            self._runtime.watch(stdin, True, self._writable if writing else None)
        self._reading, self._writing = reading, writing

    def begin(self, tasks: trio.Nursery) -> None:
        pass

    async def catch_up(self) -> None:
        pass

    def leftovers(self) -> list[Frame]:
        return []


class RelayPort:
    """For any other transport: it stays on the trio thread, and its bytes cross in two queues.

    Each count is written by one thread only, so none is locked.
    """

    def __init__(
        self,
        runtime: Runtime,
        trio_side: Runtime,
        transport: Transport,
        readable: Callback,
        writable: Callback,
    ) -> None:
        self._runtime, self._trio_side = runtime, trio_side
        self._far = TrioPort(transport, self._take_in, self._put_out)
        self._readable, self._writable = readable, writable
        self._inbox: deque[bytes] = deque()
        self._outbox: deque[Frame] = deque()
        self._ending: Exception | None = None
        self._received = self._delivered = self._accepted = self._sent = 0
        self._reading = self._writing = self._is_full = self._is_open = False

    def read(self) -> bytes:
        ending = self._ending  # first: all that came before it is in the inbox by then
        data = b"".join([self._inbox.popleft() for _ in range(len(self._inbox))])
        if not data and ending is not None:
            raise ending
        self._delivered += len(data)
        if self._is_full:
            self._trio_side.post(self._put_out)
        return data

    def write(self, data: Frame) -> int:
        if taken := memoryview(data)[: _OUTBOX_BYTES - self._accepted + self._sent]:
            self._accepted += len(taken)
            self._outbox.append(taken)
            self._trio_side.post(self._put_out)
        return len(taken)

    def watch(self, *, reading: bool, writing: bool) -> None:
        self._reading, self._writing = reading, writing
        if reading or writing:
            self._trio_side.post(self._put_out)

    def begin(self, tasks: trio.Nursery) -> None:
        self._is_open = True
        self._far.begin(tasks)

    async def catch_up(self) -> None:
        await self._far.catch_up()
        if self._is_open and not self._is_full:
            self._take_in()

    def leftovers(self) -> list[Frame]:
        self._is_open = False
        return list(self._outbox)

    def _call_back(self) -> None:
        if self._reading and self._inbox:
            self._readable()
        if self._reading and self._ending is not None:
            self._readable()
        if self._writing and self._accepted - self._sent < _OUTBOX_BYTES:
            self._writable()

    def _take_in(self) -> None:
        try:
            if data := self._far.read():
                self._received += len(data)
                self._inbox.append(data)
        except Exception as error:
            self._ending = error
        self._adjust()

    def _put_out(self) -> None:
        while self._is_open and self._outbox:
            self._sent += (count := self._far.write(frame := self._outbox[0]))
            if count < len(frame):
                self._outbox[0] = memoryview(frame)[count:]
                break
            self._outbox.popleft()
        self._adjust()

    def _adjust(self) -> None:
        if self._is_open:
            self._is_full = True  # while we look, so that a read meanwhile has us look again
            self._is_full = self._received - self._delivered >= _INBOX_BYTES
            reading = not self._is_full and self._ending is None
            self._far.watch(reading=reading, writing=bool(self._outbox))
            if self._inbox or self._ending is not None or self._writing:
                self._runtime.post(self._call_back)
