"""Makes way for a file that we write under a name that the user gave, and loses nothing by it."""

import contextlib
import itertools
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ..base.paths import StrPath, real_path
from .format import HEADER

logger = logging.getLogger("acp_client")

_DESCRIPTORS = ("/dev/fd/", "/dev/std", "/proc/")  # as /dev/stderr, which may lead to a log


def make_way(path: StrPath, replace: str | None = None) -> Path:
    """Move what is at `path` to a numbered name, and return where to write.

    A file that begins with `replace` is an earlier output of the same kind, and is left to be
    written over. So is one that is empty, and a read-only one is left to be refused.
    """
    named, file = Path(path).expanduser(), real_path(path)
    if str(named).startswith(_DESCRIPTORS) or not (file.is_file() and os.access(file, os.W_OK)):
        return named
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        start = opened.read(len(replace or HEADER))
    if start in ("", replace):
        return named
    kept = numbered(file)
    try:
        file.rename(kept)
    except PermissionError:  # Windows does not move a file that is open
        logger.warning("%s cannot be moved, so %s is written in its place.", path, kept.name)
        return kept
    if replace or start != HEADER.decode():
        logger.warning("%s held something else, which is now in %s.", path, kept)
    return named


def numbered(path: Path) -> Path:
    """Return the first name that is free of `run.001.jsonl`, `run.002.jsonl` and so on."""
    names = (path.with_stem(f"{path.stem}.{number:03}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keep other processes from choosing a name there meanwhile."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # not every file system has locks
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
