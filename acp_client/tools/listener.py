"""Where the stub reaches us: a Unix socket in a private folder, or on Windows a loopback port.

A connection is heard only after it has sent the token, which nobody but the agent is given.
"""

from __future__ import annotations

import hmac
import math
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress

import trio

from ..errors import NotSupported
from ..process.command import find_python
from ..process.sandbox import Sandbox
from ..process.seatbelt import scratch_folder
from ..protocol.raw import Raw
from ..rpc.framing import LineSplitter
from . import stub
from .conversation import Conversation

_LONGEST_FOLDER = 70  # the whole address takes 103 bytes on macOS
_TOKEN_SECONDS = 10
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)

Accept = Callable[[Callable[[bytes], None]], Conversation]


class Listener:
    """It listens from the start, and can be made on any thread. `serve` must follow."""

    def __init__(self, token: str, sandbox: Sandbox | None) -> None:
        self._token = token
        self._command = _stub_command(sandbox)
        self._scope = trio.CancelScope()
        self._folder: str | None = None
        if sys.platform == "win32" or not hasattr(socket, "AF_UNIX"):
            self._socket = socket.create_server(("127.0.0.1", 0))
            self._address = str(self._socket.getsockname()[1])
        else:
            self._folder = _private_folder(sandbox)
            self._address = os.path.join(self._folder, "mcp")
            try:
                self._socket = socket.create_server(self._address, family=socket.AF_UNIX)
            except OSError:
                shutil.rmtree(self._folder, ignore_errors=True)
                raise

    def entry(self, name: str) -> Raw:
        """Return what tells the agent to start the stub."""
        program, *args = self._command
        env = [{"name": stub.TOKEN_VARIABLE, "value": self._token}]
        return {"name": name, "command": program, "args": [*args, self._address], "env": env}

    async def serve(self, accept: Accept, max_line_bytes: int) -> None:
        """Give `accept` each connection's way to send, until `close`. Then nothing is left."""
        try:
            with self._scope, trio.socket.from_stdlib_socket(self._socket) as listening:
                async with trio.open_nursery() as connections:
                    while True:
                        try:
                            stream = await trio.SocketListener(listening).accept()
                        except OSError:  # out of descriptors, which may pass
                            await trio.sleep(0.1)
                        else:
                            connections.start_soon(self._converse, stream, accept, max_line_bytes)
        finally:
            self.discard()

    def close(self) -> None:
        """Call this on trio."""
        self._scope.cancel()

    def discard(self) -> None:
        self._socket.close()
        self.unlink()

    def unlink(self) -> None:
        """Take the address away at once, from any thread."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _converse(
        self, stream: trio.SocketStream, accept: Accept, max_line_bytes: int
    ) -> None:
        outbox, unsent = trio.open_memory_channel[bytes](math.inf)

        async def write() -> None:
            with suppress(*_BROKEN):
                async for frame in unsent:
                    await stream.send_all(frame)

        with stream.socket, suppress(*_BROKEN):
            if not await self._has_token(stream):
                return
            receiver, splitter = accept(outbox.send_nowait), LineSplitter(max_line_bytes)
            try:
                async with trio.open_nursery() as writing:
                    writing.start_soon(write)
                    with suppress(*_BROKEN):
                        while not splitter.overflowed and (data := await stream.receive_some()):
                            receiver.receive(splitter.feed(bytes(data)))
                    writing.cancel_scope.cancel()
            finally:
                receiver.end()

    async def _has_token(self, stream: trio.SocketStream) -> bool:
        wanted, given = f"{self._token}\n".encode(), b""
        # On a mock clock any deadline would pass at once, and only our user can reach a folder.
        with trio.move_on_after(math.inf if self._folder else _TOKEN_SECONDS):
            while len(given) < len(wanted):
                if not (data := await stream.receive_some(len(wanted) - len(given))):
                    break
                given += data
        return hmac.compare_digest(given, wanted)


def _stub_command(sandbox: Sandbox | None) -> list[str]:
    def refuse(reason: str) -> NotSupported:
        return NotSupported(
            f"This agent reaches tools through a Python process that it starts, but {reason}.",
            "mcpCapabilities.acp",
        )

    if getattr(sys, "frozen", False) or not os.path.isfile(stub.__file__):
        raise refuse("this program is frozen or zipped")
    if (python := find_python()) is None:
        raise refuse(f"sys.executable is {sys.executable!r}. Set it to the path of a Python")
    for path in (python, os.__file__, stub.__file__):
        if sandbox is not None and not sandbox.can_read(path):
            raise refuse(f"the sandbox hides {path}")
    return [python, "-I", "-S", stub.__file__]


def _private_folder(sandbox: Sandbox | None) -> str:
    for parent in _parents(sandbox):
        if len(os.fsencode(parent)) <= _LONGEST_FOLDER:
            with suppress(OSError):
                return tempfile.mkdtemp(prefix="acp-tools-", dir=parent)
    raise NotSupported(
        "There is no folder for the tools' socket that we can write and the agent can see. Set "
        "XDG_RUNTIME_DIR to one with a short path.",
        "mcpCapabilities.acp",
    )


def _parents(sandbox: Sandbox | None) -> Iterator[str]:
    usual = [os.environ.get("XDG_RUNTIME_DIR", ""), tempfile.gettempdir(), "/tmp", "/var/tmp"]
    for parent in map(os.path.realpath, filter(os.path.isabs, usual)):
        # bubblewrap has a /tmp and a /dev of its own, and shuts only sockets that were there first.
        is_shown = sys.platform == "linux" and not f"{parent}/".startswith(("/tmp/", "/dev/"))
        if not sandbox or sandbox.can_write(parent) or (is_shown and sandbox.can_read(parent)):
            yield parent
    if sandbox is not None and sys.platform == "darwin":
        yield str(scratch_folder())
