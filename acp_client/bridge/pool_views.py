"""The half of the pool's classes that is the same in both bridges."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate

from ..pool import Pool, PooledSession
from .crossing import Bridge
from .methods import P, V, like
from .views import View

if TYPE_CHECKING:
    from ..state.session_state import SessionState

_END = object()


class PoolView(View[Pool]):
    @property
    def size(self) -> int:
        return self._core.size

    @property
    def closed(self) -> bool:
        return self._core.closed

    @property
    def restarts(self) -> int:
        """How many agents were started in the place of broken ones."""
        return self._core.restarts


class PooledSessionView(View[PooledSession]):
    @property
    def id(self) -> str:
        return self._core.id

    @property
    def state(self) -> SessionState:
        """The state as the present agent knows it. A resumed session's has no earlier messages."""
        return self._core.state


def mapping(
    method: Callable[Concatenate[Any, P], object], view: type[V]
) -> Callable[Concatenate[Any, P], V]:
    """For `Pool.map`, whose lazy input is the caller's code and so runs where handlers do."""
    map_prompts: Callable[..., object] = method

    @like(method)
    def call(self: View[Any], /, prompts: object, *args: object, **kwargs: object) -> V:
        bridge = self._bridge
        if isinstance(prompts, AsyncIterable):
            prompts = _Pulled(bridge, partial(anext, aiter(prompts), _END))
        elif isinstance(prompts, Iterable) and not isinstance(prompts, Collection):
            prompts = _Pulled(bridge, partial(next, iter(prompts), _END))
        return view._of(map_prompts(self._core, prompts, *args, **kwargs), bridge)

    return call  # type: ignore[return-value]


class _Pulled(AsyncIterator[object]):
    def __init__(self, bridge: Bridge, pull: Callable[[], object]) -> None:
        self._pull = bridge.outward(pull)

    async def __anext__(self) -> object:
        if (item := await self._pull()) is _END:
            raise StopAsyncIteration
        return item
