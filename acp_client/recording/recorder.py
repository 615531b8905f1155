"""Writes traffic to a recording. It needs no event loop, and serves one thread at a time."""

from __future__ import annotations

import contextlib
import logging
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import orjson

from ..rpc.runs import as_run
from .format import HEADER, Direction, are_bare, entries, entry
from .keeping import alone_in, make_way
from .masking import Masker
from .streamed import StreamedText

logger = logging.getLogger("acp_client")


class Recorder:
    """`mask` hides the secrets that the connection knows of, and `now` is its clock.

    A file that is at `path` already is kept under a numbered name, unless `append` adds to it.
    `name` frees the path, or chooses another in its folder.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mask: Callable[[str], str] = str,
        append: bool = False,
        now: Callable[[], float] = time.monotonic,
        name: Callable[[Path], Path] = make_way,
    ) -> None:
        self._now = now
        self._started_at = now()
        self._masker = Masker(mask)
        self._streamed = StreamedText(self._masker.text)
        self._editor: BinaryIO | None = None
        path = Path(path).expanduser()
        with alone_in(path.parent):
            path = path if append else name(path)
            self._file = open(path, "ab", opener=open_privately)  # noqa: SIM115
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    # A file that is open to append cannot be written anywhere else.
                    self._editor = open(path, "r+b")  # noqa: SIM115
            self._add(HEADER)

    def write(self, direction: Direction, lines: Sequence[bytes]) -> None:
        """Record the lines of one read or frame, with or without their newlines.

        They are with the operating system on return. A failure ends the recording, and is logged.
        """
        if self._file.closed or not lines:
            return
        t = self._now() - self._started_at
        data = b"".join(lines)
        # Most lines are chunks that differ in their text alone, and then one stands for all.
        sample = run.as_one_line() if (run := as_run(lines)) else None
        checked = [sample] if sample else lines
        whole = sample or data
        if (
            are_bare(whole, len(checked))
            and self._masker.can_pass(direction, whole)
            and _are_json(checked)
        ):
            data = entries(t, direction, data)
        else:
            cleaned = (self._masker.clean(direction, line.removesuffix(b"\n")) for line in lines)
            data = b"".join([entry(t, direction, *each) for each in cleaned])
            sample = None
        self._add(data, agents=(sample or data) if direction == "in" else b"")

    def close(self) -> None:
        for file in filter(None, (self._file, self._editor)):
            with contextlib.suppress(OSError):  # a failed write has been logged
                file.close()

    def _add(self, data: bytes, agents: bytes = b"") -> None:
        """Write `data`. `agents` has what the agent said in it."""
        try:
            self._file.write(data)
            self._file.flush()
            if agents and self._editor:
                for session, start in self._streamed.add(agents, self._file.tell() - len(data)):
                    self._streamed.blot(self._editor, session, start)
        except OSError as error:
            logger.error("The recording stops here: %s", error)
            self.close()


def _are_json(lines: Sequence[bytes]) -> bool:
    try:
        deque(map(orjson.loads, lines), maxlen=0)
    except ValueError:
        return False
    return True


def open_privately(path: str, flags: int) -> int:
    """An `opener` for a file that only its owner may read."""
    fd = os.open(path, flags, 0o600)
    try:
        if stat.S_ISREG(os.fstat(fd).st_mode):
            os.chmod(fd if os.chmod in os.supports_fd else path, 0o600)
    except OSError:
        os.close(fd)
        raise
    return fd
