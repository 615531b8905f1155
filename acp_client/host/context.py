"""What the services of one client share: its loop, its limits and its threads for file work.

A thread that hangs on a dead mount holds up neither the host nor its exit.
"""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

from ..base.limits import Limits
from ..base.runtime import Runtime
from ..base.threads import in_thread

T = TypeVar("T")
L = TypeVar("L")
Args = TypeVarTuple("Args")

_STUCK_FACTOR = 8


class Host:
    def __init__(self, runtime: Runtime, limits: Limits) -> None:
        self.runtime = runtime
        self.limits = limits
        # A call that is given up frees its place, so that work on healthy disks goes on. Its
        # thread counts only against the wider bound.
        self._places = trio.Semaphore(limits.file_threads)
        self._threads = trio.CapacityLimiter(limits.file_threads * _STUCK_FACTOR)

    async def on_thread(
        self, function: Callable[[*Args], T], *args: *Args, settle_seconds: float = 0
    ) -> T:
        """From trio. If cancelled, wait `settle_seconds` for the call and then leave it behind."""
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

    async def from_disk(self, function: Callable[[], T], *, late: L) -> T | L:
        """From the client's loop: call `function` on a thread, or give `late` if it hangs."""

        async def watched() -> T | L:
            with trio.move_on_after(self.limits.handler_seconds):
                return await self.on_thread(function)
            return late

        return await self.runtime.on_trio(watched)
