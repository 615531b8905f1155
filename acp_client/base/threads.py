"""Waiting for what trio cannot wait for. No call here depends on a thread ever returning."""

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")


async def poll(condition: Callable[[], bool]) -> None:
    """Wait until `condition` holds, looking often at first."""
    delay = 0.001
    while not condition():
        await trio.sleep(delay)
        delay = min(delay * 2, 0.05)


async def in_thread(
    function: Callable[[], T],
    *,
    limiter: trio.CapacityLimiter | None = None,
    settle_seconds: float = 0,
) -> T:
    """Call `function` on a daemon thread, which does not count against the host's own limit.

    If the caller is cancelled the thread is left behind, after `settle_seconds` to clean up.
    """
    running = False

    def call() -> T:
        nonlocal running
        running = True
        try:
            trio.from_thread.check_cancelled()
            return function()
        finally:
            running = False

    try:
        return await trio.to_thread.run_sync(
            call, abandon_on_cancel=True, limiter=limiter or trio.CapacityLimiter(1)
        )
    finally:
        if running and settle_seconds:
            with trio.move_on_after(settle_seconds, shield=True):
                await poll(lambda: not running)
