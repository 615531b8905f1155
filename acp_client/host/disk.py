"""Reads and writes regular files, blocking. A write that fails leaves the old file whole.

Paths are already real, so a link in the last place has appeared since, and is not followed.
"""

import errno
import os
import shutil
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

if sys.platform == "win32":
    _FLAGS = os.O_BINARY
else:
    _FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

# The folder is read-only, the file is a mount of its own, or on Windows a program has it open.
_CANNOT_RENAME = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OSError(errno.EFBIG, f"it is larger than {limit} bytes (Limits.max_file_bytes)")


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Return a regular file's content, or raise `OSError`."""
    # Looked at before it is opened, because opening a device or a FIFO has effects of its own.
    size = _regular(path).st_size
    check_size(size, limit)
    fd = os.open(path, os.O_RDONLY | _FLAGS)
    try:
        parts, total = [], 0
        # The size is only a hint: the file may be growing, or be one that reports none.
        while part := os.read(fd, max(size - total, 4096)):
            parts.append(part)
            total += len(part)
            check_size(total, limit)
        return b"".join(parts)
    finally:
        os.close(fd)


def check_text(path: Path, limit: int) -> None:
    """Refuse to write over a file that cannot be read as text: the writer has not seen it."""
    try:
        read_bytes(path, limit).decode()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except UnicodeError:
        raise OSError(errno.EINVAL, "it is not UTF-8 text, so its content would be lost") from None


@contextmanager
def pinned(path: Path) -> Iterator[Path]:
    """Give a name for `path` that stays true if one of its folders is swapped for a link."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        folder, name = os.path.split(path)
        fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            if os.readlink(f"/proc/self/fd/{fd}").casefold() != folder.casefold():
                raise OSError(errno.EINVAL, "its folder has just been moved")
            yield Path(f"/proc/self/fd/{fd}/{name}")
        finally:
            os.close(fd)
    else:
        yield path


def make_folders(path: Path) -> None:
    """Make the folders that are missing above `path`."""
    for folder in reversed(list(takewhile(lambda p: not os.path.lexists(p), path.parents))):
        with pinned(folder) as place:
            place.mkdir(exist_ok=True)


def write_bytes(path: Path, data: bytes, check_wanted: Callable[[], None]) -> None:
    """Create or replace a file, keeping its byte order mark, mode, owner and hard links.

    `check_wanted` raises to call the write off. It is asked last just before the write lands.
    """
    old = None
    with suppress(FileNotFoundError):
        old = _regular(path)
    if old is not None:
        # Renaming over a file needs no right to it, and root has every right.
        if not old.st_mode & 0o222 or not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        with open(path, "rb", opener=_open) as file:
            if file.read(3) == BOM_UTF8:
                data = BOM_UTF8 + data.removeprefix(BOM_UTF8)
    check_wanted()
    if old and old.st_nlink > 1:  # a rename would part the file from its other names
        return _overwrite(path, data, old.st_size, check_wanted)
    try:
        _replace(path, data, old, check_wanted)
    except OSError as error:
        if old is None or error.errno not in _CANNOT_RENAME:
            raise
        _overwrite(path, data, old.st_size, check_wanted)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _FLAGS)


def _regular(path: str | Path) -> os.stat_result:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    return status


def _replace(
    path: Path, data: bytes, old: os.stat_result | None, check_wanted: Callable[[], None]
) -> None:
    draft = path.with_name(f".acp-{os.urandom(8).hex()}.tmp")
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS, 0o600 if old else 0o666)
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(fd)
        if old:
            if sys.platform != "win32":
                # Apart, since we may be allowed to keep the group but not the owner.
                for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):
                        os.chown(draft, owner, group)
            shutil.copystat(path, draft)
            os.utime(draft)
        check_wanted()
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _overwrite(path: Path, data: bytes, size: int, check_wanted: Callable[[], None]) -> None:
    try:
        # Growing comes first, so that a full disk is met before any old byte has changed.
        with open(path, "ab", opener=_open) as file:
            file.write(data[size:])
        check_wanted()
    except BaseException:
        os.truncate(path, size)
        raise
    with open(path, "r+b", opener=_open) as file:
        file.write(data)
        file.truncate()
