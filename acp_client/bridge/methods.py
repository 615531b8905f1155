"""Turns the core's methods into a bridge's, keeping their signatures and docstrings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .views import View

P = ParamSpec("P")
V = TypeVar("V", bound=View[Any])
F = TypeVar("F", bound=Callable[..., Any])


def like(method: Callable[..., Any]) -> Callable[[F], F]:
    """Give a function the name, signature and docstring of the core's `method`."""
    return functools.wraps(method)  # type: ignore[return-value]


def viewed(
    method: Callable[Concatenate[Any, P], object], view: type[V]
) -> Callable[Concatenate[Any, P], V]:
    """For a method that only builds an object, which is safe on any thread."""

    @like(method)
    def call(self: View[Any], /, *args: P.args, **kwargs: P.kwargs) -> V:
        return view._of(method(self._core, *args, **kwargs), self._bridge)

    return call
