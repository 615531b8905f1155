"""Prints rows of untrusted text as aligned columns, one row a line, so that grep and cut work."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from ...base.text import excerpt
from .output import write

_WIDEST_PADDED = 60
_LONGEST_CELL = 4000


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[excerpt(cell, _LONGEST_CELL) for cell in row] for row in rows]
    widths = [
        min(max(map(cell_len, column)), _WIDEST_PADDED) for column in zip(*cells, strict=True)
    ]
    lines = [
        "  ".join(c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        for row in cells
    ]
    write(sys.stdout, "".join(line.rstrip() + "\n" for line in lines))
