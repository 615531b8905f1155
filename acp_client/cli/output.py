"""Writes to stdout and stderr without stalling the event loop or failing on an encoding."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import sys
import time
from typing import TextIO

import orjson
import trio

from ..text import printable

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")
_UNFINISHED = re.compile(r"(?:(?:\x1b\[|\x9b)[0-?]*[ -/]*|\x1b\][^\x07\x1b\n]*\x1b?|\x1b)\Z")
_LONGEST_SEQUENCE = 4100


class OutputFailed(Exception):
    """Stdout or stderr could not be written. The cause is the `OSError`."""


def write(stream: TextIO | None, text: str) -> None:
    """Write all of `text` now. No buffer is used, so none is left locked or unflushed at exit."""
    if stream is None:
        return
    data = memoryview(text.encode(stream.encoding, "backslashreplace"))
    raw = getattr(stream.buffer, "raw", stream.buffer)
    try:
        while data:
            written = raw.write(data)
            if written is None:  # whoever shares the pipe has made it non-blocking
                time.sleep(0.01)
            data = data[written or 0 :]
    except OSError as error:
        raise OutputFailed from error


def say(text: str) -> None:
    """Tell the user something on stderr, if it is still there."""
    with contextlib.suppress(OutputFailed):
        write(sys.stderr, printable(text) + "\n")


def json_lines(*values: object) -> str:
    """Return a line of JSON for each value, in ASCII, which no terminal acts on."""
    text = b"".join([orjson.dumps(v, option=orjson.OPT_APPEND_NEWLINE) for v in values]).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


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
    """Text for both streams, kept in order and written on a thread, since a reader may be slow."""

    def __init__(self) -> None:
        self._waiting: list[tuple[TextIO, str]] = []
        self._lock = trio.Lock()

    def add(self, stream: TextIO, text: str) -> None:
        if text:
            self._waiting.append((stream, text))

    async def flush(self) -> None:
        async with self._lock:
            if self._waiting:
                await trio.to_thread.run_sync(self.flush_now, abandon_on_cancel=True)

    def flush_now(self) -> None:
        waiting, self._waiting = self._waiting, []
        for stream, text in waiting:
            write(stream, text)


class WarningHandler(logging.Handler):
    """Shows the library's warnings, without tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]})" if record.exc_info else ""
        say(f"Warning: {record.getMessage()}{cause}")
