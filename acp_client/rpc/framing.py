"""Bytes to lines, and messages to bytes. No I/O.

However a stream is cut into reads, the same lines come out. Each byte is scanned twice and copied
twice at most, and no more than one line's limit is ever held.
"""

import io
import os
from typing import Any

import orjson


class LineSplitter:
    """Splits after the newline byte alone: U+2028 and a bare CR are data."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Unlike a list of pieces, this gives up its bytes without a copy. Once their reader has
        # let go of them it writes in place again, so a run of long lines needs no fresh memory.
        self._buffer = io.BytesIO()
        self._rest = b""  # what followed the last newline, kept out of the buffer until then
        self.unfinished_bytes = 0
        self.overflowed = False
        """Set once a line is over the limit. The lines before it are still returned."""

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes, each with its newline."""
        largest = self.unfinished_bytes + len(data)
        if b"\n" in data:
            lines = io.BytesIO(data).readlines()  # several times as fast as `split`
            rest = b"" if data.endswith(b"\n") else lines.pop()
            if self.unfinished_bytes:
                self._gather(lines[0])
                lines[0] = self._take() if rest else self.finish()
            self._rest, self.unfinished_bytes = rest, len(rest)
        else:
            lines = []
            self._gather(data)
        return lines if largest <= self._max_bytes else self._within_limit(lines)

    def finish(self) -> bytes:
        """Return the last line of a stream that has no final newline."""
        line = self._rest or self._take()
        self._buffer, self._rest, self.unfinished_bytes = io.BytesIO(), b"", 0
        return line

    def _gather(self, data: bytes) -> None:
        self._buffer.write(self._rest)
        self._rest = b""
        self.unfinished_bytes += self._buffer.write(data)

    def _take(self) -> bytes:
        self._buffer.truncate()
        self._buffer.seek(0)
        return self._buffer.getvalue()

    def _within_limit(self, lines: list[bytes]) -> list[bytes]:
        sizes = [*(len(line) - 1 for line in lines), self.unfinished_bytes]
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
