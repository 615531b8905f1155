"""Gives each request a connection to itself for as long as it lasts, over HTTP/2 as well.

httpcore cannot safely share an HTTP/2 connection among ours: it never resets a stream that was
given up, holds the 101st until another ends, and can miss the window that a large upload waits for.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ..endpoint import Pool

# After some number of requests, 100 in older nginx, a server says GOAWAY before its last answer.
# httpcore then drops the answer, so a message that was taken would look lost.
_USES = 90


class Lender:
    def __init__(self, new_pool: Callable[[], Pool]) -> None:
        self._new_pool = new_pool
        self._uses: dict[Pool, int] = {}
        self._idle: list[Pool] = []

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Pool]:
        pool = self._idle.pop() if self._idle else self._new_pool()
        uses = self._uses[pool] = self._uses.get(pool, 0) + 1
        is_reusable = False
        try:
            yield pool
            is_reusable = uses < _USES
        finally:
            if is_reusable:
                self._idle.append(pool)
            else:
                del self._uses[pool]
                await pool.aclose()

    async def aclose(self) -> None:
        for pool in list(self._uses):
            await pool.aclose()
