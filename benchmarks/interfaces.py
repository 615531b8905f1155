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


class _Unblocked:
    def __init__(self, items: Iterable[Any]) -> None:
        self._items = iter(items)

    def __aiter__(self) -> "_Unblocked":
        return self

    async def __anext__(self) -> Any:
        for item in self._items:
            return item
        raise StopAsyncIteration


def each(items: Any) -> Any:
    """Return `items` for `async for`."""
    return items if hasattr(items, "__aiter__") else _Unblocked(items)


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

    async def within(self, seconds: float, task: Task) -> bool:
        """Cancel `task` if it takes longer than `seconds`, and return whether it finished."""
        import trio

        with trio.move_on_after(seconds) as scope:
            await task()
        return not scope.cancelled_caught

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

    async def within(self, seconds: float, task: Task) -> bool:
        import asyncio

        try:
            async with asyncio.timeout(seconds) as limit:
                await task()
        except TimeoutError as error:
            if type(error) is TimeoutError and limit.expired():
                return False
            raise
        return True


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

    async def within(self, seconds: float, task: Task) -> bool:
        await task()  # a thread cannot be cancelled
        return True

    async def read(self, begin: Callable[[], Any], times: int, see: Callable[[Any], None]) -> None:
        for _ in range(times):
            with begin() as items:
                for item in items:
                    see(item)


INTERFACES = {"trio": Trio, "aio": Aio, "sync": Sync}
