"""The format of a recording: timed JSON Lines.

A header line names the format and its version. Each later line has `t`, `dir`, and the line that
crossed the wire: as `message` if it is a bare JSON object, else as `text`, or as `base64` if it is
not UTF-8. A line's bytes are kept exactly unless it holds something to mask.
"""

from __future__ import annotations

import base64
import contextlib
import re
from typing import Literal

import attrs
import orjson

from ..base.text import as_text, excerpt
from ..errors import AcpError

FORMAT = "acp-client-recording"
VERSION = 1

Direction = Literal["in", "out"]

HEADER = orjson.dumps({"format": FORMAT, "version": VERSION}) + b"\n"
_SPLICED = re.compile(rb'\{"t":(\d+\.\d+),"dir":"(in|out)","message":(\{.*\})\}', re.S)


class RecordingError(AcpError, ValueError):
    """A file is not a recording, is damaged, or has a newer format."""


@attrs.frozen
class Record:
    """One line of traffic. `out` is from the client to the agent."""

    t: float
    """Seconds since the recording began."""
    direction: Direction
    message: object | None
    """The parsed line, or None if it is not strictly JSON."""
    raw: bytes
    """The line without its newline."""


def entry(t: float, direction: Direction, line: bytes, is_object: bool) -> bytes:
    """Return the entry for any line, which is given without its newline."""
    if is_object and are_bare(line + b"\n", 1):
        return entries(t, direction, line + b"\n")
    try:
        key, value = b"text", orjson.dumps(line.decode())
    except UnicodeDecodeError:
        key, value = b"base64", b'"%s"' % base64.b64encode(line)
    return b'{"t":%.6f,"dir":"%s","%s":%s}\n' % (t, direction.encode(), key, value)


def are_bare(lines: bytes, count: int) -> bool:
    """Say whether this is `count` whole lines, each with nothing around its outer braces."""
    return (
        lines.startswith(b"{")
        and lines.endswith(b"}\n")
        and b"\r" not in lines
        and lines.count(b"\n") == count
        and (count == 1 or lines.count(b"}\n{") == count - 1)
    )


def entries(t: float, direction: Direction, lines: bytes) -> bytes:
    """Return the entries for lines that are bare JSON objects."""
    start = b'{"t":%.6f,"dir":"%s","message":' % (t, direction.encode())
    return b"".join((start, lines[:-1].replace(b"\n", b"}\n" + start), b"}\n"))


def read_entry(line: bytes, offset: float, name: str) -> Record | None:
    """Return a line's record, or None for a header."""
    if spliced := _SPLICED.fullmatch(line):
        with contextlib.suppress(ValueError):
            direction: Direction = "in" if spliced[2] == b"in" else "out"
            raw = spliced[3]
            return Record(offset + float(spliced[1]), direction, orjson.loads(raw), raw)
    fields = orjson.loads(line)
    if fields.get("format") == FORMAT:
        if fields["version"] != VERSION:
            raise RecordingError(
                f"{name} has recording format {excerpt(as_text([fields['version']])[1:-1])}, "
                f"and this release reads format {VERSION}. Upgrade acp-client-sdk to open it."
            )
        return None
    if fields["dir"] not in ("in", "out"):
        raise ValueError(fields["dir"])
    if "message" in fields:
        message = fields["message"]
        raw = orjson.dumps(message)
    else:
        text = fields.get("text")
        raw = base64.b64decode(fields["base64"], validate=True) if text is None else text.encode()
        try:
            message = orjson.loads(raw)
        except ValueError:
            message = None
    return Record(offset + fields["t"], fields["dir"], message, raw)
