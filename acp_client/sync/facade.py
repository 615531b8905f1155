"""Turns the awaited classes into blocking ones. Each call is mailed to the loop's thread.

Ctrl-C may land between any two instructions here. So whether a block was entered is settled on the
loop, and an item leaves its batch only by instructions between which no signal is looked for.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ..api import stream
from ..errors import AcpError
from ..runtime.job import Job
from ..runtime.thread_runtime import ThreadRuntime

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound="Facade")


class Facade:
    """Holds one awaited object."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._loop: ThreadRuntime = inner._runtime

    def __repr__(self) -> str:
        return repr(self._inner)

    @classmethod
    def _of(cls, inner: object) -> Self:
        """Return the one facade of `inner`."""
        facade: Self = vars(inner).setdefault("_facade", cls(inner))
        return facade


class Viewing(Facade):
    """For one that inherits what never waits, which then reads the awaited object's fields."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "_inner" or not name.startswith("_") or name.startswith("__"):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return getattr(self._inner, name)


def leave(loop: ThreadRuntime, work: Callable[[], Awaitable[object]]) -> None:
    """Close something. The garbage collector may do that on a thread of ours, which cannot wait."""
    if loop.inherited or sys.is_finalizing():  # by then it is closed, and no thread can run
        return
    if loop.can_block():
        loop.block(work)
    else:
        Job(loop, work, None).start()


class Block(Generic[T]):
    """For `with`."""

    def __init__(
        self,
        loop: ThreadRuntime,
        manager: AbstractAsyncContextManager[Any],
        wrap: Callable[[Any], T],
    ) -> None:
        self._loop = loop
        self._manager = manager
        self._wrap = wrap
        self._entered: list[object] = []

    def __enter__(self) -> T:
        depth = len(self._entered)
        try:
            return self._wrap(self._loop.block(self._enter))
        except BaseException:
            if len(self._entered) > depth:
                self.__exit__(None, None)
            raise

    def __exit__(self, kind: object, error: object, trace: object = None) -> None:
        # Of the caller's errors the loop learns only ours.
        leave(self._loop, partial(self._leave, error if isinstance(error, AcpError) else None))

    async def _enter(self) -> object:
        self._entered.append(await self._manager.__aenter__())
        return self._entered[-1]

    async def _leave(self, error: AcpError | None) -> None:
        self._entered.pop()
        await self._manager.__aexit__(type(error) if error else None, error, None)


class Reader(Facade, Generic[T]):
    """For `with`, then `for`."""

    _inner: stream.Reader[T]

    def __init__(self, inner: stream.Reader[T]) -> None:
        self._inner, self._batch = inner, inner._taken
        self._loop = inner._runtime  # type: ignore[assignment]

    def __enter__(self) -> Self:
        try:
            self._loop.block(self._inner.__aenter__)
        except KeyboardInterrupt:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._inner._is_over:
            leave(self._loop, self._inner.__aexit__)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        batch = self._batch
        while not batch:
            if self._inner._is_over and not batch:
                raise StopIteration
            self._fetch()
        item = batch[-1]
        del batch[-1]
        return item

    def next_batch(self) -> list[T]:
        """Wait for items, and return all that have come. An empty list means the end."""
        batch = self._batch
        while not (batch or self._inner._is_over):
            self._fetch()
        items = batch[::-1]
        del batch[:]
        return items

    def _fetch(self) -> None:
        self._loop.block(self._inner._fill)


class Closable(Viewing):
    def close(self) -> None:
        """Reject what is pending, and stop what was started. It can be repeated."""
        leave(self._loop, self._inner.aclose)

    aclose = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _like(method: Callable[..., Any], call: Callable[..., Any]) -> Any:
    return functools.wraps(method)(call)


@overload
def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]: ...
@overload
def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[object]], facade: type[F]
) -> Callable[Concatenate[Any, P], F]: ...
def blocking(method: Any, facade: type[F] | None = None) -> Any:
    """Return the blocking form of a method, whose result is given in a `facade`."""

    def call(self: Facade, /, *args: object, **kwargs: object) -> object:
        result = self._loop.block(partial(method, self._inner, *args, **kwargs))
        return result if facade is None else facade._of(result)

    return _like(method, call)


def reading(
    method: Callable[Concatenate[Any, P], object], facade: type[F]
) -> Callable[Concatenate[Any, P], F]:
    """For a method that only builds a reader, which is safe on any thread."""
    made: Callable[Concatenate[Any, P], F] = _like(
        method, lambda self, /, *args, **kwargs: facade(method(self._inner, *args, **kwargs))
    )
    return made


def entering(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[object]],
    wrap: Callable[[Any], T],
) -> Callable[Concatenate[Any, P], Block[T]]:
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> Block[T]:
        return Block(self._loop, method(self._inner, *args, **kwargs), wrap)

    made: Callable[Concatenate[Any, P], Block[T]] = _like(method, call)
    return made


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        async def fetch() -> T | None:
            return await anext(items, None)

        items = method(self._inner, *args, **kwargs)
        while (item := self._loop.block(fetch)) is not None:
            yield item

    made: Callable[Concatenate[Any, P], Iterator[T]] = _like(method, call)
    return made
