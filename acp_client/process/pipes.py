"""Our end of a pipe to a child process. Closing one never blocks, and no use of it raises."""

import os
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import IO

import trio

from ..base.limits import KIB, MIB
from ..base.threads import in_thread

# Linux gives each user 64 MiB of pipe buffers, and makes all their new pipes tiny beyond that. So
# only pipes that have shown the need are enlarged, and only a few.
_enlargements = threading.Semaphore(8)

# Python allocates all that a read asks for, and the larger size costs system calls of its own.
_SMALL_READ = 64 * KIB
_LARGE_READ = 256 * KIB


class ThreadPipe:
    """A pipe that can only block, as on Windows. A cancelled call may lose its data."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    async def receive(self) -> bytes:
        """Wait for some bytes, or return `b""` at the end."""
        try:
            return await in_thread(partial(self._file.read, _SMALL_READ))
        except (OSError, ValueError):
            return b""

    async def send(self, data: bytes) -> None:
        """Write all of `data`, or discard it if the reader has gone."""
        rest = memoryview(data)
        with suppress(OSError, ValueError):
            while rest:
                rest = rest[await in_thread(partial(self._file.write, rest)) :]

    def read_waiting(self) -> bytes:
        """Return nothing: such a pipe is small, and `receive` has taken what was in it."""
        return b""

    def close(self) -> None:
        # On Windows, closing waits for a read or write that another thread has begun.
        trio.lowlevel.start_thread_soon(self._file.close, lambda outcome: None)


if sys.platform == "win32":
    Pipe = ThreadPipe
else:
    import fcntl
    import termios

    def unread_bytes(descriptor: int) -> int:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

    class Pipe:
        """A non-blocking pipe. `fd` is -1 once it is closed."""

        def __init__(self, file: IO[bytes]) -> None:
            self._file = file
            self.fd = file.fileno()
            self._read_size = _SMALL_READ
            self._enlarged = False
            os.set_blocking(self.fd, False)

        def read(self) -> bytes | None:
            """Return some bytes, `None` if there are none yet, or `b""` at the end."""
            try:
                data = os.read(self.fd, self._read_size)
            except BlockingIOError:
                return None
            except OSError:
                return b""
            if len(data) < _SMALL_READ // 2:
                self._read_size = _SMALL_READ
            else:
                self._read_size = _LARGE_READ
                self._enlarge()
            return data

        def write(self, data: bytes | memoryview) -> int:
            """Write what fits and return the count. If the reader has gone, everything fits."""
            try:
                count = os.write(self.fd, data)
            except BlockingIOError:
                return 0
            except OSError:
                return len(data)
            if count < len(data):
                self._enlarge()
            return count

        async def receive(self) -> bytes:
            """Wait for some bytes, or return `b""` at the end."""
            with suppress(trio.ClosedResourceError):
                while self.fd >= 0:
                    await trio.lowlevel.wait_readable(self.fd)
                    if (data := self.read()) is not None:
                        return data
            return b""

        def read_waiting(self) -> bytes:
            """Return all that is in the pipe now, and none of what a writer goes on to add."""
            with suppress(OSError, ValueError):
                return os.read(self.fd, unread_bytes(self.fd))
            return b""

        def wake(self) -> None:
            """Raise `trio.ClosedResourceError` in whoever is waiting on `fd`."""
            if self.fd >= 0:
                trio.lowlevel.notify_closing(self.fd)

        def close(self) -> None:
            self.wake()
            self.fd = -1
            self._file.close()
            if self._enlarged:
                self._enlarged = False
                _enlargements.release()

        def _enlarge(self) -> None:
            if sys.platform == "linux":
                if not self._enlarged and _enlargements.acquire(blocking=False):
                    self._enlarged = True
                    with suppress(OSError):
                        fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, MIB)
