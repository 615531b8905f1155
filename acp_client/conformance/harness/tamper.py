"""A transport around another, which can read slowly and choose where writes are cut.

It lives as long as the connection, so it also holds what must end with that.
"""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from ...base.limits import Limits
from ...errors import ConnectionClosed
from ...transport.base import Transport

_BETWEEN_PIECES_SECONDS = 0.05


class Tampered(Transport):
    def __init__(self, inner: Transport) -> None:
        self.inner = inner
        self.secrets = inner.secrets
        self.mid_line = False
        """Whether the input so far stops short of a newline."""
        self.tasks: trio.Nursery
        self.limits: Limits
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        self._broken = ""
        self._deaf_until = -math.inf
        self._gathered: bytearray | None = None
        self._hiding: trio.Event | None = None
        self._has_ended = False

    @contextmanager
    def hiding_the_end(self) -> Iterator[None]:
        """Keep the agent's exit from the connection, which would stop all that it left behind."""
        self._hiding = hiding = trio.Event()
        try:
            yield
        finally:
            self._hiding = None
            hiding.set()

    def break_off(self, why: str) -> None:
        """End the connection at its next read."""
        self._broken = why

    def stop_reading(self, seconds: float) -> None:
        self._deaf_until = trio.current_time() + seconds

    def gather(self) -> None:
        """Keep writes back until `release`."""
        self._gathered = bytearray()

    async def release(self, cut_after: bytes = b"") -> None:
        """Write what was kept back in one piece, or in two if it holds `cut_after`."""
        head, mark, tail = bytes(self._gathered or b"").partition(cut_after or b"\0")
        await self._write(head + mark)
        if tail:
            await trio.sleep(_BETWEEN_PIECES_SECONDS)
            await self._write(tail)
        self._gathered = None

    async def _write(self, data: bytes) -> None:
        while data := data[self.inner.write_nowait(data) :]:
            await self.inner.wait_writable()

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        self.tasks, self.limits = tasks, limits
        await self.inner.start(tasks, limits)

    def read_nowait(self) -> bytes:
        if self._broken:
            raise ConnectionClosed(self._broken)
        if trio.current_time() < self._deaf_until:
            return b""
        try:
            data = self.inner.read_nowait()
        except ConnectionClosed:
            if self._hiding is None:
                raise
            self._has_ended = True
            return b""
        if data:
            self.mid_line = not data.endswith(b"\n")
        return data

    async def wait_readable(self) -> None:
        if self._hiding is not None and self._has_ended:
            await self._hiding.wait()
        await trio.sleep_until(self._deaf_until)
        if not self._broken:
            await self.inner.wait_readable()

    def write_nowait(self, data: bytes | memoryview) -> int:
        if self._gathered is None:
            return self.inner.write_nowait(data)
        self._gathered += data
        return len(data)

    async def wait_writable(self) -> None:
        await self.inner.wait_writable()

    async def aclose(self) -> None:
        async with trio.open_nursery() as nursery:
            for cleanup in (*self.cleanups, self.inner.aclose):
                nursery.start_soon(cleanup)

    def describe(self) -> str:
        return self.inner.describe()
