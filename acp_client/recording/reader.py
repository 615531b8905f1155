"""Reads recordings back, and tells them from editors' logs."""

from __future__ import annotations

import itertools
import logging
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from ..base.text import excerpt
from .format import FORMAT, HEADER, Record, RecordingError, read_entry
from .logs import read_log

logger = logging.getLogger("acp_client")

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".log", ".txt")
_SNIFFED_BYTES = 1 << 20
_REPORT = re.compile(rb'"format":\s*"acp-client-conformance"')
_SIGNS = (b'"acp-client-recording"', b'"jsonrpc"', b'\\"jsonrpc\\"', b'"_direction"')


def find_recordings(path: str | os.PathLike[str]) -> list[Path]:
    """Return a file by itself, or the recordings and logs in a folder and below it, by name."""
    if not (path := Path(path).expanduser()).is_dir():
        return [path]
    if found := sorted(file for file in path.rglob("*") if _holds_traffic(file, path)):
        return found
    raise RecordingError(
        f"The folder {excerpt(str(path), 1000)} has no recording and no log of JSON-RPC messages. "
        f"Files that end in {', '.join(_SUFFIXES)} were looked at."
    )


def _holds_traffic(file: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    if is_hidden or file.suffix.lower() not in _SUFFIXES or not file.is_file():
        return False
    with file.open("rb") as opened:
        # Without its zeros, a log in UTF-16 is found too, and is then refused by name.
        start = opened.read(_SNIFFED_BYTES).replace(b"\0", b"")
    return any(sign in start for sign in _SIGNS) and not is_report(file)


def is_report(path: Path) -> bool:
    """Say whether a file is a conformance report, which quotes messages and is no log of them."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return _REPORT.search(file.read(_SNIFFED_BYTES)) is not None


def read_recording(path: str | os.PathLike[str]) -> Iterator[Record]:
    """Yield the lines of a recording, or the messages of an editor's log, as they are read.

    A last line that was cut short is passed over.
    """
    name = excerpt(os.fspath(path), 1000)
    with open(os.path.expanduser(path), "rb") as file:
        stripped = (
            line.removeprefix(BOM_UTF8).strip() for part in file for line in part.splitlines()
        )
        # A log that was copied from a bug report may still have its fence.
        lines = ((n, line) for n, line in enumerate(stripped, 1) if line and line[:3] != b"```")
        if first := next(lines, None):
            read = _read_entries if _begins_a_recording(first[1]) else read_log
            yield from read(itertools.chain([first], lines), name)


def _begins_a_recording(line: bytes) -> bool:
    try:
        fields = orjson.loads(line)
    except ValueError:
        return _is_a_beginning(line)
    return isinstance(fields, dict) and (
        fields.get("format") == FORMAT or ("t" in fields and fields.get("dir") in ("in", "out"))
    )


def _read_entries(lines: Iterable[tuple[int, bytes]], name: str) -> Iterator[Record]:
    offset = t = 0.0
    cut: RecordingError | None = None
    for number, line in lines:
        if cut is not None:
            raise cut
        try:
            record = read_entry(line, offset, name)
        except RecordingError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cut = RecordingError(
                f"Line {number} of {name} is damaged, or the file is not a recording: each "
                'line must be UTF-8 JSON with "t", "dir" and "message".'
            )
            if not (isinstance(error, orjson.JSONDecodeError) and _is_a_beginning(line)):
                raise cut from None
            continue
        if record is None:
            offset = t  # a restarted agent's times begin again
        else:
            t = record.t
            yield record
    if cut is not None:
        logger.warning("The last line of %s was cut short, and is passed over.", name)


def _is_a_beginning(line: bytes) -> bool:
    # After a power cut, a file may end in zeros.
    start = line.rstrip(b"\0")[:4]
    return b'{"t"'.startswith(start) or HEADER.startswith(start)
