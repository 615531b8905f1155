"""Finds runs: lines that are the same to the byte but for one "text" string. No I/O.

A burst of streamed text is such a run, and its envelope need be looked at only once.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain, repeat
from operator import indexOf, itemgetter
from typing import Any, NamedTuple

from orjson import JSONDecodeError, dumps, loads

SLOT = "\0the text\0"
"""Stands in a run's message where its lines differ."""

TEXT = re.compile(rb'"text": ?"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"[,}]')


class Run(NamedTuple):
    before: bytes
    pieces: list[bytes]
    """What each line has between the quotes."""
    after: bytes

    def as_one_line(self) -> bytes:
        """Return a line like the others that has all their texts. If it is JSON, so is each."""
        return b"".join((self.before, *self.pieces, self.after))

    def message(self) -> Any:
        """Return what each line says, with `SLOT` for its text, or None if they are not JSON."""
        try:
            return loads(self.before + dumps(SLOT)[1:-1] + self.after)
        except JSONDecodeError:
            return None

    def texts(self) -> list[str]:
        texts: list[str] = loads(b'["%b"]' % b'","'.join(self.pieces))
        return texts


def as_run(lines: Sequence[bytes], shortest: int | None = None) -> Run | None:
    """Return the run that is all of `lines` or, given `shortest`, that they begin with."""
    shortest = shortest or max(2, len(lines))
    if len(lines) < shortest or not (found := TEXT.search(first := lines[0])):
        return None
    before, after = first[: found.start(1)], first[found.end(1) :]
    for has, part in (bytes.startswith, before), (bytes.endswith, after):
        lines = lines[: indexOf(chain(map(has, lines, repeat(part)), [False]), False)]
        if len(lines) < shortest:
            return None
    if min(map(len, lines)) < len(before) + len(after) or TEXT.search(after):
        return None
    pieces = list(map(itemgetter(slice(len(before), -len(after))), lines))
    try:
        # Apart, so that no escape begins in one piece and ends in the next.
        loads(b'"%b"' % b" ".join(pieces))
    except JSONDecodeError:
        return None
    return Run(before, pieces, after)
