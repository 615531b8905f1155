"""Writes to stdout and stderr without stalling the event loop or failing on an encoding."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import re
import select
import sys
import threading
import time
from collections import deque
from typing import TextIO

import orjson
import trio

from ...base.text import printable

ERASE_BELOW = "\x1b[J"

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")
_UNFINISHED = re.compile(r"(?:(?:\x1b\[|\x9b)[0-?]*[ -/]*|\x1b\][^\x07\x1b\n]*\x1b?|\x1b)\Z")
_LONGEST_SEQUENCE = 4100
_DEEPEST = 255  # as for orjson
_GRACE_SECONDS = 1
_LONGEST_ESCAPE = len(r"\U0001f600")


class OutputFailed(Exception):
    """Stdout or stderr could not be written. The cause is the `OSError`."""


def is_interactive(stream: TextIO | None) -> bool:
    """Like `isatty`, which on Windows also holds for NUL."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))
    return True


def is_terminal(stream: TextIO | None) -> bool:
    """Say whether `stream` is a terminal that understands colours and cursor movement."""
    capable = "WT_SESSION" in os.environ if os.name == "nt" else os.environ.get("TERM") != "dumb"
    return capable and is_interactive(stream)


def has_colour(stream: TextIO | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def write(stream: TextIO | None, text: str) -> None:
    """Write all of `text` now. No buffer is used, so none is left locked or unflushed at exit."""
    if stream is None:
        return
    # Python gives a Windows pipe or file the ANSI code page, which lacks most characters.
    is_ansi = os.name == "nt" and not os.environ.get("PYTHONIOENCODING")
    data = memoryview(text.encode("utf-8" if is_ansi else stream.encoding, "backslashreplace"))
    raw = getattr(stream.buffer, "raw", stream.buffer)
    try:
        while data:
            written = raw.write(data)
            if written is None:  # whoever shares the pipe has made it non-blocking
                time.sleep(0.01)
            data = data[written or 0 :]
    except (OSError, ValueError) as error:  # the second is for a closed file
        raise OutputFailed from error


def say(text: str) -> None:
    """Tell the user something on stderr, if it is still there."""
    OUTPUT.interject(sys.stderr, ERASE_BELOW * is_terminal(sys.stderr) + printable(text) + "\n")


def json_lines(*values: object) -> str:
    """Return a line of JSON for each value, in ASCII, which no terminal acts on."""
    return "".join(map(json_line, values))


def json_line(value: object) -> str:
    try:
        text = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE).decode()
    except orjson.JSONEncodeError:  # half a character, or nesting that it reads but won't write
        return json.dumps(pruned(value), separators=(",", ":")) + "\n"
    if text.isascii() and "\x7f" not in text:
        return text
    return _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


def pruned(value: object, levels: int = _DEEPEST) -> object:
    """Return `value` with null for what lies deeper than a reader of JSON can be sure to follow."""
    if isinstance(value, dict):
        return {key: pruned(item, levels - 1) for key, item in value.items()} if levels else None
    if isinstance(value, list):
        return [pruned(item, levels - 1) for item in value] if levels else None
    return value


class TextFilter:
    """`printable` for text that comes in pieces, which may split a control sequence."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if "\x1b" in text or "\x9b" in text:
            match = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_SEQUENCE))
            if match:
                text, self._held = text[: match.start()], match[0]
        return printable(text)

    def finish(self) -> str:
        text, self._held = self._held, ""
        return printable(text)


class Output:
    """Text for both streams, kept in order. What a slow reader could hold up goes by a thread.

    A stream that fails takes no more. `flush` raises that failure, and the other calls never do.
    """

    def __init__(self) -> None:
        self.loop_is_running = False
        """Whether signals and timers depend on `interject` not waiting."""
        self._waiting: deque[tuple[TextIO, str]] = deque()
        self._lock = threading.Lock()  # never held during a write that may block
        self._idle = threading.Event()
        self._idle.set()
        self.reset()

    def reset(self) -> None:
        self._failures: dict[TextIO, OutputFailed] = {}
        self._give_up_at = math.inf
        self._gave_up = False

    def give_up_in(self, seconds: float) -> None:
        """From then on, wait only a moment for a reader."""
        self._give_up_at = time.monotonic() + seconds

    def add(self, stream: TextIO, text: str) -> None:
        if text:
            self._waiting.append((stream, text))

    def interject(self, stream: TextIO, text: str) -> None:
        """Write `text` as soon as its own stream can take it, though the other be stalled."""
        is_next = self._gave_up or all(each is not stream for each, _ in self._waiting.copy())
        if is_next and (is_interactive(stream) or _fits(deque([(stream, text)]))):
            with contextlib.suppress(OutputFailed):
                return write(stream, text)
        self.add(stream, text)
        self.start()
        if not self.loop_is_running:
            self.finish()

    def start(self) -> None:
        """Have all that was added written, without waiting for a reader."""
        with self._lock:
            # A hop to a thread and back costs more than a short turn does.
            while self._idle.is_set() and self._waiting:
                if _fits(self._waiting.copy()):
                    self._write_run()
                else:
                    self._idle.clear()
                    trio.lowlevel.start_thread_soon(self._write_waiting, lambda _: None)

    async def flush(self) -> None:
        self.start()
        if not self._idle.is_set():
            await trio.to_thread.run_sync(self.finish, abandon_on_cancel=True)
            if self._gave_up:
                raise OutputFailed from TimeoutError("nobody read it before the deadline.")
        for failure in self._failures.values():
            raise failure

    def finish(self) -> None:
        """Block until all that was started is written, or it is time to give up."""
        if not self._gave_up:
            seconds = max(self._give_up_at - time.monotonic(), _GRACE_SECONDS)
            self._gave_up = not self._idle.wait(min(seconds, threading.TIMEOUT_MAX))

    def _write_waiting(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    return self._idle.set()
            self._write_run()

    def _write_run(self) -> None:
        stream, pieces = self._waiting[0][0], []
        while self._waiting and self._waiting[0][0] is stream:
            pieces.append(self._waiting.popleft()[1])
        try:
            if stream not in self._failures:
                write(stream, "".join(pieces))
        except OutputFailed as failure:
            self._failures[stream] = failure


OUTPUT = Output()
"""One for the process, since its two streams may be one pipe."""


def _fits(waiting: deque[tuple[TextIO, str]]) -> bool:
    """Say whether the first stream is sure to take this much without blocking."""
    if sys.platform == "win32":
        return False
    stream = waiting[0][0]
    size = sum(len(text) * (1 if text.isascii() else _LONGEST_ESCAPE) for _, text in waiting)
    try:
        # A writable pipe promises room for PIPE_BUF bytes. A terminal promises none.
        is_short = size <= select.PIPE_BUF and not stream.isatty()
        return is_short and bool(select.select([], [stream], [], 0)[1])
    except (OSError, ValueError, AttributeError):
        return False


class WarningHandler(logging.Handler):
    """Shows the library's warnings, without tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]})" if record.exc_info else ""
        say(f"Warning: {record.getMessage()}{cause}")
