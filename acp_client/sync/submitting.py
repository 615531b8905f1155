"""Calls that return a future at once, for a thread that must not wait."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from .facade import Facade

if TYPE_CHECKING:
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")


def _as_it_is_now(value: Any) -> Any:
    """The call runs later, by when an editor may have cleared its list of attachments."""
    return value.copy() if isinstance(value, list | dict) else value


def submitting(
    prompt: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], Future[T]]:
    def submit(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Like `prompt`, but return a future at once. Cancelling that cancels the turn."""
        from .turn_future import TurnFuture  # `concurrent.futures` is slow to import

        keywords = {name: _as_it_is_now(value) for name, value in kwargs.items()}
        work = functools.partial(prompt, self._inner, *map(_as_it_is_now, args), **keywords)
        return TurnFuture(self._loop, work, self._inner._check_may_wait)

    functools.update_wrapper(submit, prompt, assigned=(), updated=())
    return submit
