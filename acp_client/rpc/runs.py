"""Finds runs: lines that are the same to the byte but for one "text" string. No I/O.

A burst of streamed text is such a run, and its envelope need be parsed only once.
"""

from __future__ import annotations

import re
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from orjson import JSONDecodeError, dumps, loads

SLOT = "\0the text\0"
"""Stands in a run's message where its lines differ."""

_TEXT = rb'"text": ?("[^"\\]*+(?:\\.[^"\\]*+)*+")'


class Run(NamedTuple):
    message: Any
    texts: list[str]


def as_run(lines: list[bytes]) -> Run | None:
    """Return None unless each line parses as the run's message with its own text in the slot."""
    last = lines[-1]
    if not (found := re.search(_TEXT, last)):
        return None
    head, tail = last[: found.start(1)], last[found.end(1) :]
    if not all(map(bytes.startswith, lines, repeat(head))):
        return None
    if not all(map(bytes.endswith, lines, repeat(tail))):
        return None
    # No string spans a newline, so as many strings as lines means one from each.
    middles = b",\n".join(map(itemgetter(slice(len(head), -len(tail))), lines))
    try:
        message, texts = loads(head + dumps(SLOT) + tail), loads(b"[%b]" % middles)
    except JSONDecodeError:
        return None
    is_run = len(texts) == len(lines) and set(map(type, texts)) == {str}
    return Run(message, texts) if is_run else None
