"""How asyncio code crosses: it awaits a future, and its handlers are tasks on its own loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ..bridge.crossing import Bridge, Report, Work, settled
from ..bridge.methods import like
from ..bridge.views import Entry, SourceView, View, close
from ..errors import REQUEST_CANCELLED, RpcError

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", bound=View[Any])


class TaskBridge(Bridge):
    def __init__(self) -> None:
        super().__init__()
        self.home: asyncio.AbstractEventLoop | None = None
        """The loop that opened the client, where its handlers run."""
        self._tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly

    def call_back(self, work: Work[object]) -> object:
        return cross(self, work)

    def begin(self, call: Callable[[], object], report: Report) -> Callable[[], object]:
        home = self.home
        assert home is not None
        started: list[asyncio.Task[None]] = []

        async def run() -> None:
            try:
                result = await settled(call())
            except Exception as error:
                report(None, error)
            except BaseException:
                report(None, RpcError(REQUEST_CANCELLED, "Request cancelled"))
                raise
            else:
                report(result, None)

        def start() -> None:
            started.append(task := home.create_task(run(), name="acp_client handler"))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        home.call_soon_threadsafe(start)
        # One round later, so that the handler has begun and can clean up after itself.
        return partial(_call_soon, home, lambda: home.call_soon(started[0].cancel))


def _call_soon(home: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop has closed, so nobody is left to tell.
        home.call_soon_threadsafe(function)


async def cross(bridge: Bridge, work: Work[T]) -> T:
    """Run `work` on trio, and wait until it has ended."""
    ended = asyncio.Event()
    job = bridge.job(work, partial(_call_soon, asyncio.get_running_loop(), ended.set))
    try:
        job.start()
        await ended.wait()
    except asyncio.CancelledError:
        job.cancel()
        while not ended.is_set():
            with suppress(asyncio.CancelledError):
                await ended.wait()
        job.join()
        raise
    except BaseException:
        job.cancel()
        raise
    job.join()
    return job.result()


async def enter(bridge: Bridge, entry: Entry[T]) -> T:
    if isinstance(bridge, TaskBridge) and bridge.home is None:
        bridge.home = asyncio.get_running_loop()
    depth = entry.depth
    try:
        return await cross(bridge, entry.enter)
    except asyncio.CancelledError:
        if entry.depth > depth:
            await leave(bridge, entry)
        raise


async def leave(bridge: Bridge, entry: Entry[Any], error: object = None) -> None:
    if not bridge.is_inherited:
        await cross(bridge, entry.leaving(error))


class Block(Generic[V]):
    """For `async with`."""

    def __init__(self, bridge: Bridge, entry: Entry[Any], view: type[V]) -> None:
        self._bridge = bridge
        self._entry = entry
        self._view = view

    async def __aenter__(self) -> V:
        return self._view._of(await enter(self._bridge, self._entry), self._bridge)

    async def __aexit__(self, *exc_info: object) -> None:
        await leave(self._bridge, self._entry, exc_info[1])


class Reader(SourceView[T]):
    """For `async with`, then `async for`."""

    async def __aenter__(self) -> Self:
        await enter(self._bridge, self._entry)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._is_over:
            await leave(self._bridge, self._entry, exc_info[1])

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while True:
            try:
                return self._core._taken.pop()
            except IndexError:
                pass
            if not await self._fetch():
                raise StopAsyncIteration

    async def _fetch(self) -> bool:
        return not self._is_over and await cross(self._bridge, self._fill)


class Closable(View[Any]):
    async def aclose(self) -> None:
        """Reject what is pending, and stop what was started. It finishes even if cancelled."""
        if not self._bridge.is_inherited:
            await cross(self._bridge, partial(close, self._core))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


@overload
def awaiting(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], Coroutine[object, None, T]]: ...
@overload
def awaiting(
    method: Callable[Concatenate[Any, P], Awaitable[object]], view: type[V]
) -> Callable[Concatenate[Any, P], Coroutine[object, None, V]]: ...
def awaiting(method: Callable[..., Any], view: type[V] | None = None) -> Callable[..., Any]:
    """Return the asyncio form of a core method, whose result is given as a `view`."""

    @like(method)
    async def call(self: View[Any], /, *args: object, **kwargs: object) -> object:
        result = await cross(self._bridge, partial(method, self._core, *args, **kwargs))
        return result if view is None else view._of(result, self._bridge)

    return call


def entering(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[object]], view: type[V]
) -> Callable[Concatenate[Any, P], Block[V]]:
    @like(method)
    def call(self: View[Any], /, *args: P.args, **kwargs: P.kwargs) -> Block[V]:
        return Block(self._bridge, Entry(method(self._core, *args, **kwargs)), view)

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @like(method)
    async def call(self: View[Any], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = method(self._core, *args, **kwargs)
        while (item := await cross(self._bridge, lambda: anext(items, None))) is not None:
            yield item

    return call
