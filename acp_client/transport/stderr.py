"""What an agent's process writes to stderr: its end for errors, and its lines for a log."""

import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from typing import Any

import trio

from ..base.limits import KIB, MIB
from ..base.text import mask, printable
from ..process.pipes import Pipe

logger = logging.getLogger("acp_client")

_LONGEST_LINE = 64 * KIB
_LONGEST_SECRET = 8 * KIB
_MOST_WAITING = 16 * MIB
_LINE_COST = 48
_BATCH_SECONDS = 0.01  # for this long at a time the handler may keep its loop from other work


class StderrLines:
    """Hands whole lines to a user's function, in order. A slow one never holds up the agent."""

    def __init__(
        self,
        handler: Callable[[str], object],
        from_trio: Callable[..., Awaitable[Any]],
        mask: Callable[[str], str],
    ) -> None:
        self._handler = handler
        self._from_trio = from_trio
        self._mask = mask
        self._unfinished = b""
        self._lines: deque[bytes] = deque()
        self._added = self._taken = self._skipped = 0  # each is written on one side only
        self._is_over = False
        self._arrived = trio.lowlevel.ParkingLot()
        self.passed_on = trio.Event()

    def start(self, tasks: trio.Nursery) -> None:
        self._token = trio.lowlevel.current_trio_token()
        tasks.start_soon(self._pass_on)

    def add(self, data: bytes) -> None:
        """Empty `data` is the end. Calls must not overlap."""
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[: _LONGEST_LINE + _LONGEST_SECRET]
        for line in lines if data else filter(None, [rest]):
            if self._added - self._taken > _MOST_WAITING:
                self._skipped += 1
            else:
                self._own_up()
                self._append(line[: _LONGEST_LINE + _LONGEST_SECRET])
        if not data:
            self._own_up()
            self._is_over = True
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._arrived.unpark_all, idempotent=True)

    async def _pass_on(self) -> None:
        while not self._is_over or self._lines:
            if not self._lines:
                await self._arrived.park()
                continue
            try:
                await self._from_trio(self._call_until_one_waits)
            except Exception:
                logger.exception("on_stderr failed.")
            await trio.lowlevel.checkpoint()
        self.passed_on.set()

    def _own_up(self) -> None:
        if self._skipped:
            self._append(b"(%d lines were left out: on_stderr was too slow.)" % self._skipped)
            self._skipped = 0

    def _append(self, line: bytes) -> None:
        self._added += len(line) + _LINE_COST
        self._lines.append(line)

    def _call_until_one_waits(self) -> object:
        """Runs on the user's side, which costs too much to reach for each line."""
        until = time.monotonic() + _BATCH_SECONDS
        while self._lines and time.monotonic() < until:
            line = self._lines.popleft()
            self._taken += len(line) + _LINE_COST
            text = self._mask(printable(self._mask(line.decode(errors="replace"))))
            if len(line) == _LONGEST_LINE + _LONGEST_SECRET:  # the cut may have split a secret
                text = text[:-_LONGEST_SECRET] + "..."
            if hasattr(result := self._handler(text), "__await__"):
                return result
        return None


class Stderr:
    """It is read on trio, and also by whichever thread is about to quote it.

    So an error has all that the agent wrote before it answered.
    """

    lines: StderrLines | None = None
    _pipe: Pipe | None = None

    def __init__(self, on_read: Callable[[int], None]) -> None:
        """`on_read` gets the count of all the bytes so far, which `since` takes as a mark."""
        self._on_read = on_read
        self._total = 0
        self.ended = trio.Event()
        self._tail = bytearray()
        self._lock = threading.RLock()

    def start(self, pipe: Pipe, tasks: trio.Nursery, tail_bytes: int) -> None:
        if self.lines is not None:
            self.lines.start(tasks)
        self._pipe, self._tail_bytes = pipe, tail_bytes
        tasks.start_soon(self._read, pipe)

    def catch_up(self) -> None:
        with self._lock:
            if self._pipe is not None and (data := self._pipe.read_waiting()):
                self._keep(data)

    def since(self, mark: int, secrets: Set[str]) -> str:
        """Return what is kept of all that came after `mark`, with `secrets` masked."""
        with self._lock:
            self.catch_up()
            kept, total = bytes(self._tail), self._total
        tail = kept[mark - total :] if total > mark else b""
        if kept[: -len(tail)][-1:] != b"\n" and len(tail) < total:
            # The cut may have left the second part of a secret, which masking would not know.
            encoded = (secret.encode(errors="replace") for secret in secrets)
            parts = (secret[start:] for secret in encoded for start in range(1, len(secret)))
            tail = tail[max((len(part) for part in parts if tail.startswith(part)), default=0) :]
        return mask(tail.decode(errors="replace"), secrets)

    def finish(self) -> None:
        """Read no more, and close the pipe."""
        with self._lock:
            if self._pipe is not None:
                pipe, self._pipe = self._pipe, None
                pipe.close()
                self._keep(b"")
        self.ended.set()

    async def _read(self, pipe: Pipe) -> None:
        if sys.platform == "win32":
            while (data := await pipe.receive()) and self._pipe is not None:
                with self._lock:
                    self._keep(data)
        else:
            with suppress(trio.ClosedResourceError):
                while self._pipe is not None:
                    await trio.lowlevel.wait_readable(pipe.fd)
                    with self._lock:
                        if (data := pipe.read()) == b"":
                            break
                        if data is not None:
                            self._keep(data)
        self.finish()

    def _keep(self, data: bytes) -> None:
        self._tail += data
        self._total += len(data)
        self._on_read(self._total)
        del self._tail[: -self._tail_bytes]
        if self.lines is not None:
            self.lines.add(data)
