"""The three interfaces behind one spelling, so that a caller is written once, as a coroutine."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import trio

import acp_client
from acp_client import aio, sync

Work = Callable[[], Coroutine[Any, Any, None]]


class Interface(Protocol):
    def open(self, function: str, agent: list[str] | str, **options: object) -> Any:
        """Call `open_client` or `open_pool`, for `async with`."""

    def run(self, work: Work) -> None: ...

    async def together(self, works: Sequence[Work]) -> None: ...

    async def within(self, seconds: float, work: Work) -> bool:
        """Cancel `work` if it takes longer than `seconds`, and return whether it finished."""


class Trio:
    def open(self, function: str, agent: list[str] | str, **options: object) -> Any:
        return getattr(acp_client, function)(agent, **options)

    def run(self, work: Work) -> None:
        trio.run(work)

    async def together(self, works: Sequence[Work]) -> None:
        async with trio.open_nursery() as nursery:
            for work in works:
                nursery.start_soon(work)

    async def within(self, seconds: float, work: Work) -> bool:
        with trio.move_on_after(seconds) as scope:
            await work()
        return not scope.cancelled_caught


class Asyncio:
    def open(self, function: str, agent: list[str] | str, **options: object) -> Any:
        return getattr(aio, function)(agent, **options)

    def run(self, work: Work) -> None:
        asyncio.run(work())

    async def together(self, works: Sequence[Work]) -> None:
        await asyncio.gather(*(work() for work in works))

    async def within(self, seconds: float, work: Work) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await work()
        except acp_client.RequestTimeout:
            raise
        except TimeoutError:
            return False
        return True


class Blocking:
    """Its coroutines never suspend: each await is a blocking call."""

    def open(self, function: str, agent: list[str] | str, **options: object) -> Any:
        return _Awaited(getattr(sync, function)(agent, **options))

    def run(self, work: Work) -> None:
        with contextlib.suppress(StopIteration):
            work().send(None)
            raise RuntimeError("A blocking caller awaited something real.")

    async def together(self, works: Sequence[Work]) -> None:
        with ThreadPoolExecutor(len(works)) as threads:
            list(threads.map(self.run, works))

    async def within(self, seconds: float, work: Work) -> bool:
        await work()  # a thread cannot be cancelled
        return True


class _Awaited:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    async def __aenter__(self) -> "_Awaited":
        return _Awaited(self._inner.__enter__())

    async def __aexit__(self, *exc_info: object) -> None:
        self._inner.__exit__(*exc_info)

    def __aiter__(self) -> "_Awaited":
        return self

    async def __anext__(self) -> Any:
        if (update := next(self._inner, None)) is None:
            raise StopAsyncIteration
        return update

    @property
    def result(self) -> Any:
        return self._inner.result

    def stream(self, prompt: str) -> "_Awaited":
        return _Awaited(self._inner.stream(prompt))

    def map(self, prompts: object, concurrency: int) -> "_Awaited":
        return _Awaited(self._inner.map(prompts, concurrency=concurrency))

    async def new_session(self) -> "_Awaited":
        return _Awaited(self._inner.new_session())

    async def prompt(self, prompt: str) -> Any:
        return self._inner.prompt(prompt)

    async def cancel(self) -> None:
        self._inner.cancel()

    async def close(self) -> None:
        self._inner.close()


INTERFACES: dict[str, Interface] = {"trio": Trio(), "aio": Asyncio(), "sync": Blocking()}
