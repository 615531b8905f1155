"""Chooses the file that a tap records to, and the secrets to keep out of it."""

from __future__ import annotations

import contextlib
import errno
import itertools
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.text import mask, secrets_in
from ..recording import Recorder

logger = logging.getLogger("acp_client")


def open_recording(path: Path, argv: Sequence[str]) -> Recorder:
    """Begin a recording at `path`, or in it if it is a folder, and keep any earlier one.

    An editor starts its agent again after a crash, or several at once, with the same command.
    """
    secrets = secrets_in(dict(os.environ), argv)
    path = path.expanduser()
    try:
        with _alone_in(path if path.is_dir() else path.parent):
            return Recorder(_make_room(path), mask=lambda text: mask(text, secrets))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        logger.error("The recording stops here: %s", error)
        return Recorder(os.devnull)


def _make_room(path: Path) -> Path:
    if path.is_dir():
        return _numbered(path / "recording.jsonl")
    if path.is_file() and path.stat().st_size:
        path = path.resolve()
        try:
            path.rename(_numbered(path))
        except PermissionError:  # Windows does not move a file that another tap has open
            return _numbered(path)
    return path


def _numbered(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}.{number:03}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # not every file system has locks
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
