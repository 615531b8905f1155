"""Chooses the file that a tap records to, and the secrets to keep out of it."""

from __future__ import annotations

import errno
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ..base.text import mask, secrets_in
from ..recording import Recorder, make_way, numbered

logger = logging.getLogger("acp_client")


def open_recording(path: Path, argv: Sequence[str]) -> Recorder:
    """Begin a recording at `path`, or in it if it is a folder.

    An editor starts its agent again after a crash, or several at once, with the same command.
    """
    secrets = secrets_in(dict(os.environ), argv)
    path = path.expanduser()
    try:
        file, name = (path / "recording.jsonl", numbered) if path.is_dir() else (path, make_way)
        return Recorder(file, mask=lambda text: mask(text, secrets), name=name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        logger.error("The recording stops here: %s", error)
        return Recorder(os.devnull)
