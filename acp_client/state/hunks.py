"""The hunks of a unified diff of two texts. No I/O."""

import io
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_CONTEXT = 3
_REACH = 25


class _Matcher(SequenceMatcher[str]):
    """Cuts a long text near its middle. difflib cuts at the first match, in quadratic time."""

    a: list[str]
    b2j: dict[str, list[int]]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if ahi and bhi and ahi - alo > 4 * _REACH:
            places = (self.b2j.get(line, ()) for line in self.a[alo:ahi])
            if unique := [
                i for i, p in enumerate(places, alo) if len(p) == 1 and blo <= p[0] < bhi
            ]:
                middle = unique[len(unique) // 2]
                alo, ahi = max(alo, middle - _REACH), min(ahi, middle + _REACH)
        return super().find_longest_match(alo, ahi, blo, bhi)


def hunks(before: str, after: str) -> Iterator[str]:
    old, new = (io.StringIO(text, "\n").readlines() for text in (before, after))
    for group in _Matcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, i, i_end, j, j_end in group:
            lines = [(" " if tag == "equal" else "-") + line for line in old[i:i_end]]
            lines += ["+" + line for line in new[j:j_end] if tag != "equal"]
            for line in lines:
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"
