"""Runs a row: each client in turn, in a fresh process, which must report the right checksum."""

import compileall
import functools
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection
from pathlib import Path

import attrs
import orjson

from .cache import ROOT, node_project, python_environment
from .rows import Row
from .script import Work

PYTHON_SDK = "1.2.0"
TYPESCRIPT_SDK = "2.14.0"
_PATIENCE_SECONDS = 300
_RUNS_FOR_A_LAUNCH = 3


class WrongResult(Exception):
    """A client failed, or did not see exactly what the agent sent."""


@attrs.frozen
class Sample:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


@functools.cache
def command(client: str) -> list[str]:
    """Return the program that runs a job on `client`, installed if need be."""
    # Installing compiles a package, but a checkout may have no bytecode.
    for package in ("acp_client", "benchmarks/clients"):
        compileall.compile_dir(ROOT / package, quiet=2)
    if client == "typescript":
        folder = node_project("node", f"@agentclientprotocol/sdk@{TYPESCRIPT_SDK}", "zod@4", "ws@8")
        return ["node", str(shutil.copy(ROOT / "benchmarks/clients/official.mjs", folder))]
    if client == "python":
        python = python_environment("python", f"agent-client-protocol[http]=={PYTHON_SDK}")
        return [str(python), "-m", "benchmarks.clients.official"]
    return [sys.executable, "-m", f"benchmarks.clients.{client}"]


def _peak_megabytes(pid: int) -> float:
    # Not ru_maxrss, which a child inherits from this process.
    status = Path(f"/proc/{pid}/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def run_once(program: list[str], work: Work, from_launch: bool = False) -> Sample:
    argv, pipe = [*program, orjson.dumps(work.job).decode()], subprocess.PIPE
    launched = time.perf_counter()
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, cwd=ROOT) as process:
        assert process.stdout
        watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            report = process.stdout.readline().split()
            since_launch = time.perf_counter() - launched
            peak = _peak_megabytes(process.pid)
            process.communicate()
        finally:
            watchdog.cancel()
    if process.returncode or len(report) != 4:
        raise WrongResult(f"{program[-1]} failed, with exit status {process.returncode}.")
    seconds, cpu_seconds, count, checksum = map(float, report)
    if (count, checksum) != (work.count, work.checksum):
        raise WrongResult(
            f"{program[-1]} saw {count:,.0f} items with checksum {checksum:.0f}, "
            f"but there were {work.count:,} with checksum {work.checksum}."
        )
    return Sample(since_launch if from_launch else seconds, cpu_seconds, peak)


def scaled(row: Row, scale: float) -> int:
    return max(1, round(row.size * scale))


def measure(row: Row, clients: Collection[str], runs: int, scale: float) -> dict[str, Sample]:
    """Return the medians of each of `clients` that the row is for."""
    programs = {client: command(client) for client in row.clients if client in clients}
    samples: dict[str, list[Sample]] = {client: [] for client in programs}
    with tempfile.TemporaryDirectory() as folder:
        work = row.build(Path(folder).resolve(), scaled(row, scale))
        for _ in range(runs * _RUNS_FOR_A_LAUNCH if row.from_launch else runs):
            for client, program in programs.items():
                samples[client].append(run_once(program, work, row.from_launch))
    return {
        client: Sample(*map(statistics.median, zip(*map(attrs.astuple, taken), strict=True)))
        for client, taken in samples.items()
    }


def profile(row: Row, scale: float, output: Path) -> None:
    """Run the row's first client once under cProfile, which writes `output`."""
    python, *program = command(row.clients[0])
    with tempfile.TemporaryDirectory() as folder:
        work = row.build(Path(folder).resolve(), scaled(row, scale))
        run_once([python, "-m", "cProfile", "-o", str(output), *program], work)
