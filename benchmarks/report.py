"""Results as lines of a table, each held against its goals, for the terminal and for Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import psutil

from acp_client import __version__

from .measure import PYTHON_SDK, TYPESCRIPT_SDK, Result
from .rows import PEERS

NAMES = {"ours": "acp_client", "python": "Python SDK", "typescript": "TypeScript SDK"}
HEADINGS = ("Workload", *NAMES.values(), "Goal", "Met")
_WIDTHS = (48, 21, 18, 18, 16, 3)


@attrs.frozen
class Line:
    title: str
    figures: Mapping[str, str]
    """By client."""
    goals: Sequence[tuple[str, bool]]

    @property
    def missed(self) -> bool:
        return not all(met for _, met in self.goals)

    @property
    def cells(self) -> list[str]:
        goals = ", ".join(goal for goal, _ in self.goals)
        met = "NO" if self.missed else "yes" if goals else ""
        return [self.title, *(self.figures.get(client, "") for client in NAMES), goals, met]


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def speedups(result: Result) -> dict[str, float]:
    """Return how many times as fast we were as each peer that ran."""
    ours, medians = result.medians.get("ours"), result.medians
    return {
        peer: medians[peer].seconds / ours.seconds for peer in PEERS if ours and peer in medians
    }


def lines(result: Result, earlier: Mapping[str, Result]) -> Iterator[Line]:
    row, medians, ours = result.row, result.medians, result.medians.get("ours")
    figures = {client: duration(sample.seconds) for client, sample in medians.items()}
    goals = []
    for peer, ratio in speedups(result).items():
        figures[peer] += f" ({ratio:.1f}x)"
        if goal := row.peers[peer]:
            goals.append((f"{goal:g}x", ratio >= goal))
    if ours and row.baseline and (base := earlier.get(row.baseline.name)):
        cost = (ours.seconds / result.size) / (base.medians["ours"].seconds / base.size)
        figures["ours"] += f" (cost {cost:.2f})"
        if row.at_most:
            goals.append((f"cost {row.at_most:g}", cost <= row.at_most))
    if ours and row.max_seconds:
        goals.append((duration(row.max_seconds), ours.seconds <= row.max_seconds))
    yield Line(result.title, figures, goals)
    if ours and (most := row.max_megabytes):
        figures = {client: f"{sample.peak_megabytes:.0f} MB" for client, sample in medians.items()}
        yield Line("peak memory on that", figures, [(f"{most:g} MB", ours.peak_megabytes <= most)])


def aligned(cells: Sequence[str]) -> str:
    return "".join(map(str.ljust, cells, _WIDTHS)).rstrip()


def markdown(table: Sequence[Line], caption: str) -> str:
    rows = [HEADINGS, ["---"] * len(HEADINGS), *(line.cells for line in table)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + f"\n{caption}\n"


def setting(runs: int, cpu: bool, with_node: bool) -> tuple[str, str]:
    """Describe the machine, and the software."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    node = subprocess.getoutput("node --version").lstrip("v") if with_node else ""
    return (
        f"Median {'CPU' if cpu else 'wall'} time of {runs} run{'s' * (runs > 1)} on "
        f"{model[1] if model else platform.machine()}, "
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}.",
        f"acp_client {__version__} and Python SDK {PYTHON_SDK} on Python "
        f"{platform.python_version()}"
        + (f", TypeScript SDK {TYPESCRIPT_SDK} on Node.js {node}." if node else "."),
    )
