"""Reads lines from stdin for whoever asked last. A wait can be cancelled, and loses no line."""

from __future__ import annotations

import contextlib
import select
import sys
from collections import deque
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from outcome import Outcome

_READ_BYTES = 65536
_PASTE_SECONDS = 0.01


class Keyboard:
    def __init__(self) -> None:
        self.is_person = sys.stdin is not None and sys.stdin.isatty()
        self._lines: deque[bytes] = deque()
        self._partial = bytearray()
        self._ended = sys.stdin is None
        self._reading = False
        self._waiters: list[object] = []
        self._changed = trio.Event()

    async def line(self) -> str | None:
        """Return the next line, or None at the end. What a person pastes counts as one line."""
        self._waiters.append(me := object())
        try:
            while not (self._waiters[-1] is me and (self._lines or self._ended)):
                if not (self._reading or self._lines or self._ended):
                    self._start_reading()
                await self._changed.wait()
        finally:
            self._waiters.remove(me)
            self._wake()
        if self._lines:
            text = self._lines.popleft().decode(sys.stdin.encoding, "replace")
            return text.removeprefix("\ufeff").rstrip("\r\n")
        self._ended = not self.is_person  # a person can type on after Ctrl-D
        return None

    def forget_typed(self) -> None:
        """Drop what a person typed ahead, which was no answer to a question not yet seen."""
        if self.is_person:
            self._lines.clear()
            self._partial.clear()
            if sys.platform != "win32":
                import termios

                with contextlib.suppress(termios.error):
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _start_reading(self) -> None:
        token = trio.lowlevel.current_trio_token()

        def deliver(outcome: Outcome[bytes]) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(self._take, outcome.unwrap())

        self._reading = True
        trio.lowlevel.start_thread_soon(self._read, deliver)

    def _read(self) -> bytes:
        # The buffered stream's lock, held by this thread, would abort the interpreter at exit.
        raw = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        try:
            while (data := raw.read(_READ_BYTES)) is None:  # someone made it non-blocking
                select.select([raw], [], [])
            pieces = [data]
            while pieces[-1] and self.is_person and sys.platform != "win32":
                if not select.select([raw], [], [], _PASTE_SECONDS)[0]:
                    break
                pieces.append(raw.read(_READ_BYTES) or b"")
        except OSError:
            return b""
        return b"".join(pieces)

    def _take(self, data: bytes) -> None:
        self._reading, self._ended = False, not data
        self._partial += data
        if b"\n" in data or (self._ended and self._partial):
            whole = bytes(self._partial)
            *lines, rest = [whole, b""] if self.is_person or self._ended else whole.split(b"\n")
            self._lines += lines
            self._partial = bytearray(rest)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
