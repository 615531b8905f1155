"""The agent's end of a transport: lines in, frames out, and nothing in between.

A test agent must be free to break JSON-RPC and must feel backpressure, so it does not stand on
`Connection`, which allows neither.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable

import trio

from ..base.limits import Limits
from ..errors import ConnectionClosed
from ..protocol.raw import Raw, dumps
from ..rpc.framing import LineSplitter
from ..transport.base import Transport

Stderr = Callable[[str], object]


class Wire:
    def __init__(self, transport: Transport, stderr: Stderr) -> None:
        self.stderr = stderr
        self.deaf_until = -float("inf")
        self.tasks: trio.Nursery
        self._transport = transport
        self._unsent: deque[memoryview] = deque()
        self._changed = trio.lowlevel.ParkingLot()
        self._exit_code = 0
        self._exiting = False

    async def run(self, receive: Callable[[bytes], Awaitable[None]]) -> int:
        """Pass each line to `receive` until the input ends or `exit`, and return the exit code."""
        limits = Limits()
        async with trio.open_nursery() as self.tasks:
            try:
                await self._transport.start(self.tasks, limits)
                self.tasks.start_soon(self._write)
                await self._read(receive, LineSplitter(limits.max_message_bytes))
            finally:
                with trio.CancelScope(shield=True):
                    await self._transport.aclose()
            self.tasks.cancel_scope.cancel()
        return self._exit_code

    async def exit(self, code: int) -> None:
        """Send what is waiting and nothing more, then end `run`."""
        self._exiting, self._exit_code = True, code
        with trio.CancelScope(shield=True, deadline=trio.current_time() + Limits().exit_seconds):
            await self.drain()
        self.tasks.cancel_scope.cancel()
        await trio.sleep_forever()

    def send(self, **fields: object) -> None:
        self.write(dumps({"jsonrpc": "2.0", **fields}) + b"\n")

    def refuse(self, request_id: object, code: int, message: str, data: object = None) -> None:
        self.send(id=request_id, error=error_body(code, message, data))

    def write(self, data: bytes) -> None:
        if not self._exiting:
            written = 0 if self._unsent else self._transport.write_nowait(data)
            if written < len(data):
                self._unsent.append(memoryview(data)[written:])
                self._changed.unpark_all()

    async def drain(self) -> None:
        """Wait until the transport has taken everything. Always a checkpoint."""
        await trio.lowlevel.checkpoint()
        while self._unsent:
            await self._changed.park()

    async def _write(self) -> None:
        while True:
            while not self._unsent:
                await self._changed.park()
            await self._transport.wait_writable()
            while self._unsent:
                rest = self._unsent[0][self._transport.write_nowait(self._unsent[0]) :]
                if rest:
                    self._unsent[0] = rest
                    break
                self._unsent.popleft()
            self._changed.unpark_all()

    async def _read(self, receive: Callable[[bytes], Awaitable[None]], lines: LineSplitter) -> None:
        while not lines.overflowed:
            await self._transport.wait_readable()
            if self.deaf_until > trio.current_time():
                await trio.sleep_until(self.deaf_until)
            try:
                data = self._transport.read_nowait()
            except ConnectionClosed:
                if (last := lines.finish()).strip():
                    await receive(last)
                return
            for line in lines.feed(data):
                if line.strip():
                    await receive(line)


def error_body(code: int, message: str, data: object = None) -> Raw:
    return {"code": code, "message": message} | ({} if data is None else {"data": data})
