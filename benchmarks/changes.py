"""What tracking adds to a turn, against `git status`: python -m benchmarks.changes [FILES...]"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from acp_client import Limits
from acp_client.changes.tracker import Tracker

TURNS = 21


def git(root: Path, *arguments: str) -> None:
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def make_repository(root: Path, count: int, chance: random.Random) -> list[Path]:
    files = [root / f"p{n // 400}" / f"m{n // 12}" / f"f{n}.py" for n in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(chance.randbytes(chance.randint(50, 2000)).hex("\n", 30))
    (root / ".gitignore").write_text("*.pyc\nbuild/\n.venv/\n")
    for file in files[::100]:
        file.with_suffix(".pyc").touch()
    git(root, "init")
    time.sleep(1.1)  # or git would read the newest files again at every status
    git(root, "add", "-A")
    git(root, "commit", "-m", "All")
    return files


def measure(root: Path, count: int) -> str:
    """Each turn edits five files and adds one."""
    chance = random.Random(count)
    files = make_repository(root, count, chance)
    start = time.perf_counter()
    tracker = Tracker([root], Limits())
    opening = time.perf_counter() - start
    tracking, status = [], []
    for number in range(TURNS):
        start = time.perf_counter()
        turn = tracker.begin()
        before = time.perf_counter() - start
        for file in [*chance.sample(files, 5), root / f"new{number}.py"]:
            file.write_text(f"turn {number}\n")
        start = time.perf_counter()
        changes = tracker.end(turn)
        tracking.append(before + time.perf_counter() - start)
        assert len(changes) == 6
        start = time.perf_counter()
        git(root, "--no-optional-locks", "status", "--porcelain")
        status.append(time.perf_counter() - start)
    tracker.close()
    ours, theirs = statistics.median(tracking[1:]), statistics.median(status[1:])
    return (
        f"{count:,} files: opening {opening:.2f} s, a turn {ours * 1000:.0f} ms, "
        f"git status {theirs * 1000:.0f} ms, ratio {ours / theirs:.1f} (goal: at most 3)"
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or [5000, 50_000]):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), count), flush=True)
