"""Makes a method run on its client's own loop, whichever loop or thread awaits it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TypeVar, cast

from trio.lowlevel import enable_ki_protection

from ..base.runtime import Runtime

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def at_home(method: Method) -> Method:
    """For each public `async def`. Under trio, Ctrl-C then lands only where it waits."""

    @functools.wraps(method)
    @enable_ki_protection
    async def call(self: Any, /, *args: object, **kwargs: object) -> object:
        runtime = self._runtime
        if runtime.is_home():
            return await method(self, *args, **kwargs)
        return await runtime.visit(functools.partial(method, self, *args, **kwargs))

    return cast(Method, call)


def leaves(method: Method) -> Method:
    """Like `at_home`, for a method that closes something. In a forked child it does nothing."""
    homed = at_home(method)

    @functools.wraps(method)
    @enable_ki_protection
    async def call(self: Any, /, *args: object) -> None:
        if not self._runtime.inherited:
            await homed(self, *args)

    return cast(Method, call)


class Closable:
    _runtime: Runtime

    async def aclose(self) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    @enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class HomeBlock(Generic[T]):
    """Enters and leaves another block on the client's own loop."""

    def __init__(self, runtime: Runtime, manager: AbstractAsyncContextManager[T]) -> None:
        self._runtime = runtime
        self._manager = manager

    @at_home
    async def __aenter__(self) -> T:
        return await self._manager.__aenter__()

    @leaves
    async def __aexit__(self, *exc_info: Any) -> None:
        await self._manager.__aexit__(*exc_info)
