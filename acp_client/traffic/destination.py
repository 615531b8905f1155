"""Chooses the file that a tap records to, and the secrets to keep out of it."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.text import mask, secrets_in
from ..recording import Recorder, numbered

logger = logging.getLogger("acp_client")


def open_recording(path: Path, argv: Sequence[str]) -> Recorder:
    """Begin a recording at `path`, or in it if it is a folder.

    An editor starts its agent again after a crash, or several at once, with the same command.
    """
    secrets = secrets_in(dict(os.environ), argv)
    path = path.expanduser()
    try:
        with _alone_in(path if path.is_dir() else path.parent):
            file = numbered(path / "recording.jsonl") if path.is_dir() else path
            return Recorder(file, mask=lambda text: mask(text, secrets))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        logger.error("The recording stops here: %s", error)
        return Recorder(os.devnull)


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # not every file system has locks
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
