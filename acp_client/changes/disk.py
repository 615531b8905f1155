"""Looks at files as they are. Below a root, no link is ever followed."""

import ctypes
import math
import os
import stat
import struct
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

SECOND = 1_000_000_000
CTIME, INODE = -2, -1
"""Their places in a stamp."""
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # which fields are filled in, and the time of birth
_READING = os.O_RDONLY | sum(getattr(os, f"O_{n}", 0) for n in ("NOFOLLOW", "NONBLOCK", "BINARY"))


class Survey:
    """One pass over some paths. It looks at each of their folders once."""

    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = set(roots)
        self.folders: dict[str, os.stat_result | None] = {}

    def status(self, path: str) -> os.stat_result | None:
        """None unless a file, a link or a folder is there, reached through real folders."""
        if path not in self._roots and not self.is_folder(os.path.dirname(path)):
            return None
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            return UNSEEN
        if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
            return None  # a junction, which passes for a folder but leads elsewhere
        kept = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
        return status if kept else None

    def is_folder(self, path: str) -> bool:
        if path not in self.folders:
            self.folders[path] = self.status(path)
        status = self.folders[path]
        return status is UNSEEN or (status is not None and stat.S_ISDIR(status.st_mode))


UNSEEN = os.stat_result((0,) * 10, {"st_mtime_ns": 0, "st_ctime_ns": 0})
"""The status of what we are not allowed to look at, which is not to say that it is gone."""


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def written_by(status: os.stat_result) -> int:
    """The latest moment at which a write would have left the file with the times that it has."""
    # Any program can set the modification time back. Windows has no other.
    return tick_after(status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns)


def existed_by(path: str) -> float:
    """When a file surely existed: a move or an edit keeps its birth, and a copy maybe its date."""
    try:
        status = os.lstat(path)
    except OSError:
        return math.inf
    return tick_after(min(status.st_mtime_ns, _birth(path, status) or status.st_mtime_ns))


def _birth(path: str, status: os.stat_result) -> int:
    """Return 0 where the file system does not keep it."""
    if sys.platform == "win32":
        return status.st_ctime_ns
    found = ctypes.create_string_buffer(_STATX.size)
    if statx := _statx():
        statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
    filled, seconds, rest = _STATX.unpack(found)
    if filled & _STATX_BTIME:
        return int(seconds * SECOND + rest)
    return int(getattr(status, "st_birthtime", 0) * SECOND)


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)


def tick_after(moment: int) -> int:
    """Some file systems keep their times in steps of one or two seconds."""
    return moment + (SECOND // 50 if moment % SECOND else 2 * SECOND)


def read(path: str, status: os.stat_result, limit: int) -> bytes | None:
    """Return a file's bytes or a link's target, or None if it is too large or unreadable."""
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(path))
        if status.st_size > limit or not stat.S_ISREG(status.st_mode):
            return None
        with open(os.open(path, _READING), "rb") as file:
            return file.read(status.st_size)  # if it has grown, so has its stamp
    except OSError:
        return None
