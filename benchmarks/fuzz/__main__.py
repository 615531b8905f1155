"""Fuzz what the library reads from outside, one target at a time.

Atheris is installed into .cache/ on first use. Each target keeps its corpus there between runs, and
each finding as an input, beside a .txt with its traceback. The exit status is 1 if there are any.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib

from ..cache import CACHE, ROOT, python_environment
from .targets import TARGETS

_CAPS = ["-rss_limit_mb=1024", "-malloc_limit_mb=256", "-timeout=20", "-max_len=40000"]


def _requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    return ["atheris>=3,<4", *project["dependencies"], *extras["conformance"], *extras["tools"]]


def fuzz(name: str, seconds: int) -> bool:
    """Return whether the target ran and found nothing."""
    python, folder = python_environment("fuzz", *_requirements()), CACHE / "fuzzing" / name
    findings, log = folder / "findings", folder / "log"
    shutil.rmtree(findings, ignore_errors=True)
    findings.mkdir(parents=True)
    flags = [*_CAPS, f"-max_total_time={seconds}", "-print_final_stats=1"]
    with log.open("wb") as output:
        argv = [str(python), "-m", "benchmarks.fuzz.engine", name, str(folder), *flags]
        status = subprocess.call(argv, cwd=ROOT, stdout=output, stderr=output)
    runs, edges = 0, 0
    if progress := re.findall(rb"#(\d+)\s+\w+ +cov: (\d+)", log.read_bytes()):
        runs, edges = map(int, progress[-1])
    found = [path for path in sorted(findings.iterdir()) if path.suffix != ".txt"]
    print(f"{name}: {runs:,} inputs, {edges:,} edges covered, {len(found)} found", flush=True)
    for path in found:
        print(f"  {path.relative_to(ROOT)}")
    if status:
        print(f"  It stopped early, with exit status {status}: see {log.relative_to(ROOT)}")
    return not (found or status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be above zero")
    clean = [fuzz(name, arguments.seconds) for name in arguments.only]
    sys.exit(not all(clean))
