"""Runs a row: each client in turn, in a fresh process, which must report the right checksum."""

import compileall
import contextlib
import functools
import math
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import attrs
import orjson

from .cache import ROOT, node, node_project, python_environment
from .rows import INTERFACES, Row
from .script import Work

Clock = Literal["wall", "cpu", "launch"]

PYTHON_SDK = "1.2.0"
TYPESCRIPT_SDK = "2.14.0"
_PATIENCE_SECONDS = 300
_MORE_RUNS_FOR_A_LAUNCH = 2


class WrongResult(Exception):
    """A client failed, or did not see exactly what the agent sent."""


@attrs.frozen
class Sample:
    seconds: float
    peak_megabytes: float


@attrs.frozen
class Result:
    row: Row
    size: int
    medians: dict[str, Sample]
    """By client."""
    smaller: "Result | None" = None

    @property
    def title(self) -> str:
        sizes = [self.smaller.size, self.size] if self.smaller else [self.size]
        title = self.row.title.format(" / ".join(f"{size:,}" for size in sizes))
        return title + " (one run)" * (self.row.most_runs == 1)


def precompile() -> None:
    """Installing compiles a package, as it has the peers, but a checkout may have no bytecode."""
    for package in ("acp_client", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)


@functools.cache
def command(program: str) -> list[str]:
    """Return the argv of one of `clients`, or of a peer, which is installed if need be."""
    if program == "typescript":
        folder = node_project("node", f"@agentclientprotocol/sdk@{TYPESCRIPT_SDK}", "zod@4", "ws@8")
        return [node()[0], str(shutil.copy(ROOT / "benchmarks/clients/official.mjs", folder))]
    if program == "python":
        python = python_environment("python", f"agent-client-protocol[http]=={PYTHON_SDK}")
        return [str(python), "-m", "benchmarks.clients.official"]
    if program in INTERFACES:
        return [sys.executable, "-m", "benchmarks.clients.ours", program]
    return [sys.executable, "-m", f"benchmarks.clients.{program}"]


def clients_of(row: Row, chosen: Collection[str]) -> list[str]:
    """A program that is neither an interface nor a peer goes with any interface."""
    if row.ours[0] not in INTERFACES:
        return list(row.ours) if {*chosen} & {*INTERFACES} else []
    return [client for client in (*row.ours, *row.peers) if client in chosen]


def measure(row: Row, clients: Sequence[str], runs: int, scale: float, cpu: bool = False) -> Result:
    clock: Clock = "launch" if row.from_launch else "cpu" if cpu else "wall"
    runs = min(runs, row.most_runs or runs) * (_MORE_RUNS_FOR_A_LAUNCH if row.from_launch else 1)
    result = None
    for size in (_scaled(size, scale) for size in (row.small, row.size) if size):
        samples: dict[str, list[Sample]] = {client: [] for client in clients}
        with _built(row, size) as work:
            for _ in range(runs):
                for client, taken in samples.items():
                    taken.append(run_once(command(client), work, clock))
        result = Result(row, size, {c: _median(taken) for c, taken in samples.items()}, result)
    assert result
    return result


def profile(row: Row, client: str, scale: float, output: Path) -> None:
    """Run one client once under cProfile, which writes `output`."""
    python, *program = command(client)
    with _built(row, _scaled(row.size, scale)) as work:
        run_once([python, "-m", "cProfile", "-o", str(output), *program], work)


def run_once(program: list[str], work: Work, clock: Clock = "wall") -> Sample:
    pipe = subprocess.PIPE
    with contextlib.ExitStack() as stack:
        remote = {"agent": stack.enter_context(work.server())} if work.server else {}
        argv = [*program, orjson.dumps(work.job | remote).decode()]
        launched = time.perf_counter()
        process = stack.enter_context(subprocess.Popen(argv, stdin=pipe, stdout=pipe, cwd=ROOT))
        watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
        watchdog.start()
        stack.callback(watchdog.cancel)
        assert process.stdout
        report = process.stdout.readline().split()
        since_launch = time.perf_counter() - launched
        peak = _peak_megabytes(process.pid)
        process.communicate()
    if process.returncode or len(report) != 4:
        raise WrongResult(f"{program[-1]} failed, with exit status {process.returncode}.")
    seconds, cpu_seconds, count, checksum = map(float, report)
    if (count, checksum) != (work.count, work.checksum):
        raise WrongResult(
            f"{program[-1]} saw {count:,.0f} items with checksum {checksum:.0f}, "
            f"but there were {work.count:,} with checksum {work.checksum}."
        )
    return Sample({"wall": seconds, "cpu": cpu_seconds, "launch": since_launch}[clock], peak)


def _scaled(size: int, scale: float) -> int:
    return max(1, round(size * scale))


@contextlib.contextmanager
def _built(row: Row, size: int) -> Iterator[Work]:
    with tempfile.TemporaryDirectory() as folder:
        yield row.build(Path(folder).resolve(), size)


def _median(samples: list[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*map(attrs.astuple, samples), strict=True)))


def _peak_megabytes(pid: int) -> float:
    # Not ru_maxrss, which a child inherits from this process.
    status = Path(f"/proc/{pid}/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else math.nan
