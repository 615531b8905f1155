"""The little that differs between trio, asyncio and blocking code, so that a job is written once.

A job is a coroutine that puts `await done(...)` around each call. Under `sync` it never suspends.
Only `read`, which runs for each update, is written for each kind. Start-up is timed, so each
interface imports only what it needs.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any

Task = Callable[[], Coroutine[Any, Any, object]]


async def done(outcome: Any) -> Any:
    return await outcome if isinstance(outcome, Awaitable) else outcome


@contextlib.asynccontextmanager
async def entered(block: Any) -> AsyncIterator[Any]:
    if hasattr(block, "__aenter__"):
        async with block as value:
            yield value
    else:
        with block as value:
            yield value


class Trio:
    def __init__(self) -> None:
        import acp_client

        self.module: Any = acp_client

    def run(self, task: Task) -> None:
        import trio

        trio.run(task)

    async def together(self, tasks: Iterable[Task]) -> None:
        import trio

        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)

    async def read(self, begin: Callable[[], Any], times: int, see: Callable[[Any], None]) -> None:
        for _ in range(times):
            async with begin() as items:
                async for item in items:
                    see(item)


class Aio(Trio):
    def __init__(self) -> None:
        from acp_client import aio

        self.module = aio

    def run(self, task: Task) -> None:
        import asyncio

        asyncio.run(task())

    async def together(self, tasks: Iterable[Task]) -> None:
        import asyncio

        await asyncio.gather(*(task() for task in tasks))


class Sync(Trio):
    def __init__(self) -> None:
        from acp_client import sync

        self.module = sync

    def run(self, task: Task) -> None:
        with contextlib.suppress(StopIteration):
            task().send(None)
            raise RuntimeError("A blocking job tried to suspend.")

    async def together(self, tasks: Iterable[Task]) -> None:
        first, *others = tasks
        if not others:
            return self.run(first)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1 + len(others)) as threads:
            list(threads.map(self.run, [first, *others]))

    async def read(self, begin: Callable[[], Any], times: int, see: Callable[[Any], None]) -> None:
        for _ in range(times):
            with begin() as items:
                for item in items:
                    see(item)


INTERFACES = {"trio": Trio, "aio": Aio, "sync": Sync}
