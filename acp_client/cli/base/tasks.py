"""Runs two things at once, without wrapping the main one's error in a group."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

T = TypeVar("T")


async def beside(work: Callable[[], Awaitable[T]], side: Callable[[], Awaitable[None]]) -> T | None:
    """Return the result of `work`, or None if `side` ended first. The other is cancelled."""
    result = failure = None

    async def run_side() -> None:
        await side()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_side)
        try:
            result = await work()
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure
    return result
