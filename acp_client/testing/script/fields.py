"""Checks the fields of a step or a script against their annotations.

A wrong type is then refused on the line that wrote it, and does not crash the agent in mid-turn.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import attrs

from ...base.text import excerpt

_hints = cache(get_type_hints)


def check_fields(instance: Any, name: str) -> None:
    """`name` is what the user called to make `instance`."""
    kind: Any = type(instance)
    for field in attrs.fields(kind):
        value = getattr(instance, field.name)
        if not _fits(value, _hints(kind)[field.name]):
            raise TypeError(
                f"{name}: {field.name} must be {field.type}, not {excerpt(repr(value))}."
            )


def _fits(value: object, hint: Any) -> bool:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is None:
        return isinstance(value, int | float if hint is float else hint)
    if origin is UnionType:
        return any(_fits(value, each) for each in inner)
    if origin is Literal:
        return isinstance(value, str)  # its owner has a better message for an unknown name
    if issubclass(origin, Mapping):
        return isinstance(value, Mapping) and all(_fits(v, inner[1]) for v in value.values())
    # JSON turns a tuple into a list, so either stands for the other.
    if not isinstance(value, Sequence) or isinstance(value, str):
        return False
    if origin is tuple and inner[-1] is not ...:
        return len(value) == len(inner) and all(map(_fits, value, inner))
    return all(_fits(item, inner[0]) for item in value)
