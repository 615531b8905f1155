"""Installs what is measured against, or with, into the checkout's ignored `.cache` folder."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache" / "benchmarks"
OLDEST_NODE = 24


def python_environment(name: str, *requirements: str) -> Path:
    """Return the interpreter of a virtual environment that has `requirements`."""
    folder = CACHE / name
    python = folder / "bin" / "python"
    _install(
        folder,
        [sys.version, *requirements],
        [sys.executable, "-m", "venv", str(folder)],
        [str(python), "-m", "pip", "install", "-q", "--disable-pip-version-check", *requirements],
    )
    return python


@functools.cache
def node() -> tuple[str, str]:
    """Return Node.js and its version. An older one streams far slower, which would flatter us."""
    program = shutil.which("node", path=os.environ.get("NODE_BIN") or None)
    version = subprocess.check_output([program, "-v"], text=True).strip("v\n") if program else ""
    if not program or int(version.partition(".")[0]) < OLDEST_NODE:
        sys.exit(
            f"The TypeScript SDK is timed on Node.js {OLDEST_NODE} or later, but "
            f"{f'{program} is {version}' if program else 'there is none'}. Set NODE_BIN to a "
            "folder that has one, or leave `typescript` out of --clients."
        )
    return program, version


def node_project(name: str, *packages: str) -> Path:
    """Return a folder in which `packages` can be imported."""
    folder = CACHE / name
    flags = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--silent"]
    _install(folder, packages, ["npm", "install", "--prefix", str(folder), *flags, *packages])
    return folder


def _install(folder: Path, contents: Sequence[str], *commands: list[str]) -> None:
    stamp, wanted = folder / "installed", "\n".join(contents)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {folder.relative_to(ROOT)}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for command in commands:
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"Could not set up {folder.relative_to(ROOT)}: {error}")
    stamp.write_text(wanted)
