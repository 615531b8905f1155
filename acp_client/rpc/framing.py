"""Bytes to lines, and messages to bytes. No I/O.

However a stream is cut into reads, the same lines come out. Each byte is scanned twice and copied
twice at most, and no more than one line's limit is ever held.
"""

import io
import os
from typing import Any

import orjson


class LineSplitter:
    """Splits on the newline byte alone: U+2028 and a bare CR are data."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._start = io.BytesIO()  # unlike a list of pieces, it gives up its bytes without a copy
        self.unfinished_bytes = 0
        self.overflowed = False
        """Set once a line is over the limit. The lines before it are still returned."""

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes."""
        largest = self.unfinished_bytes + len(data)
        if b"\n" in data:
            lines = data.split(b"\n")
            data = lines.pop()
            if self.unfinished_bytes:
                self._start.write(lines[0])
                lines[0] = self.finish()
        else:
            lines = []
        if data:
            self.unfinished_bytes += self._start.write(data)
        return lines if largest <= self._max_bytes else self._within_limit(lines)

    def finish(self) -> bytes:
        """Return the last line of a stream that has no final newline."""
        line, self._start = self._start.getvalue(), io.BytesIO()
        self.unfinished_bytes = 0
        return line

    def _within_limit(self, lines: list[bytes]) -> list[bytes]:
        sizes = [*map(len, lines), self.unfinished_bytes]
        for index, size in enumerate(sizes):
            if size > self._max_bytes:
                self.overflowed = True
                self.finish()
                return lines[:index]
        return lines


def encode(message: dict[str, Any], max_bytes: int) -> bytes:
    """Return one frame. Raises `TypeError` for what is not JSON, `ValueError` if too large."""
    frame = orjson.dumps(message, os.fspath, orjson.OPT_APPEND_NEWLINE)
    if len(frame) - 1 > max_bytes:
        raise ValueError(
            f"A message of {len(frame) - 1:,} bytes is over the limit of {max_bytes:,} "
            "(Limits.max_message_bytes), and was not sent."
        )
    return frame
