"""Finds a secret that an agent streams in pieces, and overwrites the pieces in the recording.

No single message holds such a secret, and holding messages back until the next arrives would lose
the last words before a crash. So they are written at once, and blotted out when the rest has come.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import attrs

from ..rpc.runs import TEXT

_SESSION = re.compile(rb'"sessionId": ?"[^"\n]*"')
_CHARACTER = re.compile(rb"\\u....|\\.|.[\x80-\xbf]*")
_LONGEST_SECRET = 2048  # one that has several lines is found line by line
_SESSIONS = 1024


@attrs.define
class _Stretch:
    start: int
    """Where in the file its first entry is."""
    text: bytes = b""


class StreamedText:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._recent: dict[bytes, tuple[_Stretch, _Stretch]] = {}

    def add(self, entries: bytes, start: int) -> list[tuple[bytes, int]]:
        """Take in what was written at `start`. Return where to `blot`, and for which sessions."""
        if b'_chunk"' not in entries or not (first := _SESSION.search(entries)):
            return []
        pieces: dict[bytes, list[bytes]] = {}
        if entries.count(first[0]) == entries.count(b"\n"):
            pieces[first[0]] = TEXT.findall(entries)
        else:
            for line in entries.split(b"\n"):
                if session := _SESSION.search(line):
                    pieces.setdefault(session[0], []).extend(TEXT.findall(line))
        return [found for key in pieces for found in self._extend(key, pieces[key], start)]

    def blot(self, file: BinaryIO, session: bytes, start: int) -> None:
        """Put a star on each byte of each secret in the session's text from `start` on."""
        places: list[int] = []
        characters: list[bytes] = []
        file.seek(start)
        for line in file:
            if session in line and b'"dir":"in"' in line[:40]:
                for text in TEXT.finditer(line):
                    for character in _CHARACTER.finditer(line, *text.span(1)):
                        places.append(start + character.start())
                        characters.append(character[0])
            start += len(line)
        for index in self._secret_indexes(characters):
            file.seek(places[index])
            file.write(b"*" * len(characters[index]))
        file.flush()

    def _extend(self, key: bytes, pieces: list[bytes], start: int) -> Iterator[tuple[bytes, int]]:
        older, newer = self._recent.pop(key, (_Stretch(start), _Stretch(start)))
        if len(newer.text) >= _LONGEST_SECRET:
            older, newer = _Stretch(newer.start, newer.text[-_LONGEST_SECRET:]), _Stretch(start)
        newer.text += b"".join(pieces)
        if self._has_secret(text := older.text + newer.text):
            yield key, older.start
            rest = self._mask(text.decode(errors="replace")).encode()
            older, newer = _Stretch(start), _Stretch(start, rest)
        self._recent[key] = older, newer
        if len(self._recent) > _SESSIONS:
            del self._recent[next(iter(self._recent))]

    def _has_secret(self, data: bytes) -> bool:
        text = data.decode(errors="replace")
        return self._mask(text) != text

    def _secret_indexes(self, characters: list[bytes]) -> Iterator[int]:
        """`mask` does not say where it found a secret, so each one's ends are found by halving."""

        def holds(start: int, end: int) -> bool:
            return self._has_secret(b"".join(characters[start:end]))

        done = 0
        while done < len(characters):
            window = range(done, min(done + 2 * _LONGEST_SECRET, len(characters)))
            if not holds(done, window.stop):
                done += _LONGEST_SECRET
                continue
            end = done + 1 + bisect.bisect(window, False, key=lambda i: holds(done, i + 1))
            start = done - 1 + bisect.bisect(window, False, key=lambda i: not holds(i, end))
            yield from range(start, end)
            done = end
