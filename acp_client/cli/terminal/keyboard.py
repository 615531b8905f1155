"""Reads lines from stdin for whoever asked last. A wait can be cancelled, and loses no line."""

from __future__ import annotations

import contextlib
import re
import select
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from ..base.ending import BadInput
from ..base.output import is_interactive, is_terminal

if TYPE_CHECKING:
    from outcome import Outcome

    if sys.platform == "win32":
        from typing import Any as LineEditor
    else:
        from .editing import LineEditor

_READ_BYTES = 65536
_PASTE_SECONDS = 0.01
_POLL_SECONDS = 0.05


class Keyboard:
    def __init__(self) -> None:
        self.is_person = is_interactive(sys.stdin)
        self._lines: deque[bytes] = deque()
        self._partial = bytearray()
        self._ended = sys.stdin is None
        self._reading = False
        self._waiters: list[object] = []
        self._changed = trio.Event()
        self._editor: LineEditor | None = None
        self._editing = False
        self._prompt = ""  # of whoever asked last
        self._forgotten = b""  # the start of the line that is being edited

    @property
    def has_line(self) -> bool:
        """Whether `line` would return at once."""
        return bool(self._lines) and not self._waiters

    @property
    def has_editor(self) -> bool:
        return self._editor is not None

    def start_editing(self) -> None:
        """Offer editing and history for lines that have a prompt, where that can be done."""
        if sys.platform != "win32" and self.is_person and is_terminal(sys.stdout):
            with contextlib.suppress(ImportError):
                from .editing import LineEditor

                self._editor = LineEditor()

    def close(self) -> None:
        if self._editor and self._editing:
            self._editor.abandon()

    async def line(
        self, prompt: str = "", show: Callable[[], Awaitable[object]] | None = None
    ) -> str | None:
        """Return the next line, or None at the end. What a person pastes counts as one line.

        The editor shows `prompt`. Without an editor, showing it is up to the caller.
        `show` shows a question once the next line is sure to come here, however soon it is typed.
        """
        self._waiters.append(me := object())
        try:
            if show is not None:
                await show()
            while not (self._waiters[-1] is me and (self._lines or self._ended)):
                if self._waiters[-1] is me:
                    self._prompt = prompt
                    if not self._reading:
                        self._start_reading(prompt)
                await self._changed.wait()
        finally:
            self._waiters.remove(me)
            self._wake()
        if self._lines:
            return self._decode(self._lines.popleft()).rstrip("\r\n")
        self._ended = not self.is_person  # a person can type on after Ctrl-D
        return None

    def forget_typed(self) -> None:
        """Drop what a person typed ahead, which was no answer to a question not yet seen."""
        if self.is_person:
            self._lines.clear()
            self._partial.clear()
            if self._editor and self._editing:
                self._forgotten = self._editor.typed()
            if sys.platform != "win32":
                import termios

                with contextlib.suppress(termios.error):
                    termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _decode(self, line: bytes) -> str:
        if self.is_person:
            return re.sub(r"\r\n?", "\n", line.decode(sys.stdin.encoding, "replace"))
        try:
            return line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInput("Stdin is not UTF-8. Save it again as UTF-8.") from None

    def _start_reading(self, prompt: str) -> None:
        token = trio.lowlevel.current_trio_token()
        editor = self._editor if prompt else None

        def deliver(outcome: Outcome[bytes | None]) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(self._take, outcome.unwrap())

        self._reading, self._editing = True, editor is not None
        trio.lowlevel.start_thread_soon(lambda: self._read(editor, prompt), deliver)

    def _read(self, editor: LineEditor | None, prompt: str) -> bytes | None:
        # The buffered stream's lock, held by this thread, would abort the interpreter at exit.
        raw = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        try:
            while (
                self._editor and not editor and not select.select([raw], [], [], _POLL_SECONDS)[0]
            ):
                if self._prompt:
                    return None  # the question was withdrawn, and the editor is wanted again
            data = editor.read(prompt) if editor else raw.read(_READ_BYTES)
            while data is None:  # someone made it non-blocking
                select.select([raw], [], [])
                data = raw.read(_READ_BYTES)
            pieces = [data]
            while pieces[-1] and self.is_person and sys.platform != "win32":
                if not select.select([raw], [], [], _PASTE_SECONDS)[0]:
                    break
                pieces.append(raw.read(_READ_BYTES) or b"")
        except OSError:
            return b""
        return b"".join(pieces)

    def _take(self, data: bytes | None) -> None:
        self._reading, self._editing, self._ended = False, False, data == b""
        data, forgotten, self._forgotten = data or b"", self._forgotten, b""
        if data:
            # Readline's line cannot be cleared from here, so only what was added to it counts.
            data = data[len(forgotten) :] if data.startswith(forgotten) else b"\n"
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
