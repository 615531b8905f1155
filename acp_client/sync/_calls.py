"""How blocking code crosses: it waits on a lock, and its handlers get a thread each."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import trio

from ..bridge.crossing import Bridge, Report, Work
from ..bridge.methods import like
from ..bridge.views import Entry, SourceView, View, close

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", bound=View[Any])

_cancellation: contextvars.ContextVar[Future[None]] = contextvars.ContextVar("cancellation")


def cancellation() -> Future[None]:
    """In a handler: return a future that becomes done if the handler's request is cancelled.

    A thread cannot be stopped, so a dialog uses this to close itself. Its answer is then ignored.
    """
    try:
        return _cancellation.get()
    except LookupError:
        raise RuntimeError("cancellation() works only in a handler, on its own thread.") from None


class ThreadBridge(Bridge):
    def call_back(self, work: Work[object]) -> object:
        async def until_cancelled() -> object:
            with trio.CancelScope() as scope:
                cancellation().add_done_callback(lambda _: scope.cancel())
                return await work()
            return None

        return self.block(until_cancelled)

    def begin(self, call: Callable[[], object], report: Report) -> Callable[[], object]:
        cancelled: Future[None] = Future()
        cancelled.set_running_or_notify_cancel()

        def run() -> None:
            _cancellation.set(cancelled)
            try:
                result = call()
            except BaseException as error:
                report(None, error)
            else:
                report(result, None)

        in_context = partial(contextvars.copy_context().run, run)
        threading.Thread(target=in_context, name="acp_client handler", daemon=True).start()
        return partial(cancelled.set_result, None)


def enter(bridge: Bridge, entry: Entry[T]) -> T:
    depth = entry.depth
    try:
        return bridge.block(entry.enter)
    except BaseException:
        if entry.depth > depth:
            leave(bridge, entry)
        raise


def leave(bridge: Bridge, entry: Entry[Any], error: object = None) -> None:
    if not bridge.is_inherited:
        bridge.block(entry.leaving(error))


class Block(Generic[V]):
    """For `with`."""

    def __init__(self, bridge: Bridge, entry: Entry[Any], view: type[V]) -> None:
        self._bridge = bridge
        self._entry = entry
        self._view = view

    def __enter__(self) -> V:
        return self._view._of(enter(self._bridge, self._entry), self._bridge)

    def __exit__(self, *exc_info: object) -> None:
        leave(self._bridge, self._entry, exc_info[1])


class Reader(SourceView[T]):
    """For `with`, then `for`."""

    def __enter__(self) -> Self:
        enter(self._bridge, self._entry)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._is_over:
            leave(self._bridge, self._entry, exc_info[1])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while True:
            try:
                return self._core._taken.pop()
            except IndexError:
                pass
            if not self._fetch():
                raise StopIteration

    def _fetch(self) -> bool:
        return not self._is_over and self._bridge.block(self._fill)


class Closable(View[Any]):
    def close(self) -> None:
        """Reject what is pending, and stop what was started. It can be repeated."""
        if not self._bridge.is_inherited:
            self._bridge.block(partial(close, self._core))

    aclose = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


@overload
def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]: ...
@overload
def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[object]], view: type[V]
) -> Callable[Concatenate[Any, P], V]: ...
def blocking(method: Callable[..., Any], view: type[V] | None = None) -> Callable[..., Any]:
    """Return the blocking form of a core method, whose result is given as a `view`."""

    @like(method)
    def call(self: View[Any], /, *args: object, **kwargs: object) -> object:
        result = self._bridge.block(partial(method, self._core, *args, **kwargs))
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
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @like(method)
    def call(self: View[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._core, *args, **kwargs)
        while (item := self._bridge.block(lambda: anext(items, None))) is not None:
            yield item

    return call
