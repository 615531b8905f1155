"""Threads for file work. One that hangs on a dead mount holds up neither the host nor its exit."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

from ..base.limits import Limits
from ..base.threads import in_thread

T = TypeVar("T")
Args = TypeVarTuple("Args")

_STUCK_FACTOR = 8


class FileThreads:
    """Runs `Limits.file_threads` calls at a time.

    A call that is given up frees its place, so that work on healthy disks goes on. Its thread
    counts only against a wider bound.
    """

    def __init__(self, limits: Limits) -> None:
        self._places = trio.Semaphore(limits.file_threads)
        self._threads = trio.CapacityLimiter(limits.file_threads * _STUCK_FACTOR)

    async def run(
        self, function: Callable[[*Args], T], *args: *Args, settle_seconds: float = 0
    ) -> T:
        """Call `function`. If cancelled, wait `settle_seconds` for it and then leave it behind."""
        try:
            self._places.acquire_nowait()
        except trio.WouldBlock:
            await self._places.acquire()
        try:
            return await in_thread(
                lambda: function(*args), limiter=self._threads, settle_seconds=settle_seconds
            )
        finally:
            self._places.release()
