"""Copies an agent's stdin and stdout, byte for byte, and records their lines.

Each direction is a thread that reads only after its last write was taken, so a slow reader holds
up the writer as it would without us. The end of a stream is passed on in both senses: no more to
read, and nobody reading. Nothing that happens to the recording touches the copying.
"""

from __future__ import annotations

import contextlib
import logging
import os
import select
import sys
import threading

from ..base.limits import Limits
from ..recording import Direction, Recorder
from ..rpc.framing import LineSplitter

logger = logging.getLogger("acp_client")

_READ_BYTES = 65536
_LONGEST_LINE = Limits().max_message_bytes
_LEFT_OUT = f"(A line of more than {_LONGEST_LINE:,} bytes was not recorded.)".encode()


class Relay:
    """Takes over the descriptors 0 and 1, and the two that it is given."""

    def __init__(self, recorder: Recorder, agent_stdin: int, agent_stdout: int) -> None:
        self._recorder = recorder
        self._recording = threading.Lock()
        self._is_writing = {"in": False, "out": False}
        self.to_agent = self._start("out", 0, agent_stdin)
        self.from_agent = self._start("in", agent_stdout, 1)

    def drain(self) -> None:
        """Wait for what a dead agent wrote. A grandchild may hold its pipe open for ever."""
        while self.from_agent.is_alive():
            was_writing = self._is_writing["in"]
            self.from_agent.join(Limits().drain_seconds)
            if not (was_writing or self._is_writing["in"]):
                break

    def close(self) -> None:
        """End the recording after a whole line."""
        with self._recording:
            self._recorder.close()

    def _start(self, direction: Direction, source: int, sink: int) -> threading.Thread:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.setmode(source, os.O_BINARY)
            msvcrt.setmode(sink, os.O_BINARY)
        thread = threading.Thread(target=self._copy, args=(direction, source, sink), daemon=True)
        thread.start()
        return thread

    def _copy(self, direction: Direction, source: int, sink: int) -> None:
        lines = _Lines()
        with contextlib.suppress(OSError):
            while data := _read(source, sink):
                # Recorded first, so that no answer can come before its request in the file.
                self._record(direction, lines.feed(data))
                self._is_writing[direction] = True
                _write(sink, data)
                self._is_writing[direction] = False
        self._record(direction, lines.finish())
        for descriptor in (source, sink):
            # Left open on nothing, so that no later file is given the number 0 or 1.
            with open(os.devnull, "r+b") as nothing:
                os.dup2(nothing.fileno(), descriptor)

    def _record(self, direction: Direction, lines: list[bytes]) -> None:
        with self._recording:
            try:
                self._recorder.write(direction, lines)
            except Exception as error:
                logger.error("The recording stops here: %s", type(error).__name__)
                self._recorder.close()


class _Lines:
    """Splits a stream, and goes on after a line that is too long to hold."""

    def __init__(self) -> None:
        self._splitter = LineSplitter(sys.maxsize)
        self._is_skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._is_skipping:
            _, newline, data = data.partition(b"\n")
            self._is_skipping = not newline
        lines = self._splitter.feed(data)
        if self._splitter.unfinished_bytes > _LONGEST_LINE:
            self._splitter.finish()
            self._is_skipping = True
            lines.append(_LEFT_OUT)
        return lines

    def finish(self) -> list[bytes]:
        return [last] if (last := self._splitter.finish()) else []


def _read(source: int, sink: int) -> bytes:
    """Return the next bytes, or none once `source` has ended or nobody reads `sink`."""
    if sys.platform == "linux":
        watch = select.poll()
        watch.register(source, select.POLLIN)
        watch.register(sink, 0)
        if source not in dict(watch.poll()):
            return b""
    while True:
        try:
            return os.read(source, _READ_BYTES)
        except BlockingIOError:  # the editor's choice, which is not ours to change
            select.select([source], [], [])


def _write(sink: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(sink, rest) :]
        except BlockingIOError:
            select.select([], [sink], [])
