"""Turns a tool call's diffs into lines for a person, in time that grows with the text. No I/O."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ...state.tool_reports import diffs_in

_CONTEXT = 3
_MOST_COMPARED = 1000  # difflib is quadratic


def diff_lines(content: Sequence[object]) -> Iterator[str]:
    for patch, files in groupby(diffs_in(content), lambda file: file.patch):
        for file in files:
            yield f"{file.path} ({file.kind})"
            yield from _compare(file.old_text or "", file.new_text or "")
        yield from (patch or "").splitlines()


def _compare(before: str, after: str) -> Iterator[str]:
    old, new = before.splitlines(), after.splitlines()
    start = max(0, _shared(old, new) - _CONTEXT)
    old, new = old[start:], new[start:]
    end = max(0, _shared(old[::-1], new[::-1]) - _CONTEXT)
    old, new = old[: len(old) - end], new[: len(new) - end]
    groups: Iterable[list[tuple[str, int, int, int, int]]]
    if max(len(old), len(new)) > _MOST_COMPARED:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for group in groups:
        yield f"@@ line {start + group[0][3] + 1} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(old), len(new)))
