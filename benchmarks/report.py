"""Results as lines of tables, each held against its goals, for the terminal and for Markdown."""

import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import attrs
import psutil

from acp_client import __version__

from .measure import PYTHON_SDK, TYPESCRIPT_SDK, Result
from .rows import INTERFACES, PEERS

NAMES = {name: name for name in INTERFACES} | {
    "python": "Python SDK",
    "typescript": "TypeScript SDK",
}
_RACE = ("Workload", *NAMES.values(), "Goal")
_EACH = ("Workload", *INTERFACES, "Goal")
_ALONE = ("Workload", "Time", "Goal")
_MISSED = " ✗"


@attrs.frozen
class Line:
    headings: Sequence[str]
    cells: Sequence[str]

    @property
    def misses(self) -> int:
        return sum(cell.endswith(_MISSED) for cell in self.cells)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def speedups(result: Result, client: str) -> dict[str, float]:
    """Return how many times as fast `client` was as each peer that ran."""
    medians = result.medians
    return {p: medians[p].seconds / medians[client].seconds for p in PEERS if p in medians}


def _figure(result: Result, client: str, baseline: Result | None) -> str:
    row, seconds = result.row, result.medians[client].seconds
    text = duration(seconds)
    if client in PEERS:
        return text
    met = seconds <= (row.max_seconds or seconds)
    if result.smaller:
        text = f"{duration(result.smaller.medians[client].seconds)} / {text}"
    if ratios := speedups(result, client):
        text += f" ({', '.join(f'{ratio:.1f}x' for ratio in ratios.values())})"
        goals = dict(zip(PEERS, row.goals.get(client, ()), strict=False))
        met &= all(ratio >= goals.get(peer, 0) for peer, ratio in ratios.items())
    if base := baseline or (result.smaller if row.at_most else None):
        usual = base.medians.get(client) or base.medians["command"]
        cost = (seconds / result.size) / (usual.seconds / base.size)
        text += f" (cost {cost:.2f})"
        met &= cost <= (row.at_most or cost)
    return text if met else text + _MISSED


def _goal(result: Result) -> str:
    row = result.row
    if row.at_most:
        return f"cost {row.at_most:g}"
    if row.max_seconds:
        return duration(row.max_seconds)
    awaited, blocking = (
        ", ".join(f"{goal:g}x" for goal in row.goals.get(name, ())) for name in ("trio", "sync")
    )
    return awaited if awaited == blocking else f"{awaited}; sync {blocking}"


def lines(result: Result, earlier: Mapping[str, Result]) -> Iterator[Line]:
    row, medians = result.row, result.medians
    headings, columns = (
        (_RACE, list(NAMES))
        if row.peers
        else (_EACH, list(INTERFACES))
        if row.ours[0] in INTERFACES
        else (_ALONE, list(row.ours))
    )

    def line(title: str, figures: Mapping[str, str], goal: str) -> Line:
        return Line(headings, [title, *(figures.get(client, "") for client in columns), goal])

    baseline = earlier.get(row.baseline.name) if row.baseline else None
    yield line(result.title, {c: _figure(result, c, baseline) for c in medians}, _goal(result))
    if most := row.max_megabytes:
        peaks = {client: sample.peak_megabytes for client, sample in medians.items()}
        figures = {
            client: f"{peak:.0f} MB" + _MISSED * (client in row.ours and peak > most)
            for client, peak in peaks.items()
        }
        yield line("peak memory on that", figures, f"{most:g} MB")


def aligned(cells: Sequence[str]) -> str:
    ours, peers = (25, (12, 16)) if len(cells) == len(_RACE) else (32, ())
    widths = (48, ours, ours, ours, *peers, 0)
    return "".join(map(str.ljust, (f"{cell} " for cell in cells), widths)).rstrip()


def markdown(table: Sequence[Line], caption: str) -> str:
    parts = []
    for headings, group in groupby(table, lambda line: line.headings):
        rows = [headings, ["---"] * len(headings), *(line.cells for line in group)]
        parts.append("".join(f"| {' | '.join(cells)} |\n" for cells in rows))
    return "\n".join([*parts, f"{caption}\n"])


def setting(runs: int, cpu: bool, node: str | None) -> tuple[str, str]:
    """Describe the machine, and the software."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return (
        f"Median {'CPU' if cpu else 'wall'} time of {runs} run{'s' * (runs > 1)} on "
        f"{model[1] if model else platform.machine()}, "
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}.",
        f"acp_client {__version__} and Python SDK {PYTHON_SDK} on Python "
        f"{platform.python_version()}"
        + (f", TypeScript SDK {TYPESCRIPT_SDK} on Node.js {node}." if node else "."),
    )
