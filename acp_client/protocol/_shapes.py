"""Describes wire values by name, so that a class is built only when a value of it arrives.

A shape is one of:

    "str", "int", "uint", "float", "bool", "null", "any"
    "ToolCall", "unstable.QuotaPool"                a class or a union in a generated layout
    ("list", shape), ("map", shape)
    ("either", shape, ...)                          the first that fits
    ("keyed", (key, shape), ...)                    the first whose key is present, or the last
    ("tagged", key, untagged, (tag, shape), ...)    `untagged` serves a value without the key

A field's flags are `required` and `nullable`, `always` (sent even if empty), and the schema's
leniency: `salvage` (a bad value gives the default), `skip` (bad items go) and `null-is-empty`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

import attrs

from ..base.markers import Unknown

Shape: TypeAlias = str | tuple[Any, ...]

_PACKAGES = {"": "acp_client.models", "unstable": f"{__package__}.unstable.models"}
_PLAIN = {str: "str", int: "int", float: "float", bool: "bool", NoneType: "null", Any: "any"}


class Field(NamedTuple):
    name: str
    key: str
    shape: Shape
    flags: list[str]
    default: Any
    factory: Callable[[], Any] | None

    def fallback(self) -> Any:
        """What stands in for a value that is absent or salvaged."""
        if self.factory:
            return self.factory()
        if self.default is not attrs.NOTHING:
            return self.default
        return {} if self.shape[0] == "map" else []


class Layout(NamedTuple):
    cls: type[Any]
    tags: dict[str, str]
    fields: list[Field]


def _locate(name: str) -> tuple[str, str]:
    prefix, _, short = name.rpartition(".")
    return _PACKAGES[prefix], short


@cache
def _tables(package: str) -> dict[str, Any]:
    tables: dict[str, Any] = import_module(f"{package}._layout").TABLES
    return tables


def _frozen(stored: Any) -> Any:
    return tuple(map(_frozen, stored)) if isinstance(stored, list) else stored


@cache
def expand(shape: Shape) -> Shape:
    """The structure of a named union. Any other shape stays as it is."""
    if isinstance(shape, tuple):
        return shape
    package, short = _locate(shape)
    expanded: Shape = _frozen(_tables(package)["unions"].get(short, shape))
    return expanded


def home(shape: Shape) -> str | None:
    """The module of a class, found without building it. None for any other shape."""
    if isinstance(shape, tuple):
        return None
    package, short = _locate(shape)
    tables = _tables(package)
    return f"{package}.{tables['homes'][short]}" if short in tables["classes"] else None


@cache
def layout(name: str) -> Layout:
    package, short = _locate(name)
    cls = getattr(import_module(package), short)
    tags, rows = _tables(package)["classes"][short]
    defaults = {field.name: field.default for field in attrs.fields(cls)}
    fields = [
        Field(attr, key, _frozen(shape), flags.split(), defaults[attr], _factory(defaults[attr]))
        for attr, key, shape, flags in rows
    ]
    return Layout(cls, tags, fields)


def _factory(default: object) -> Callable[[], Any] | None:
    return getattr(default, "factory", None)


def name_of(cls: object) -> str | None:
    """The shape of a generated class, or None for anything else."""
    if isinstance(cls, type):
        for prefix, package in _PACKAGES.items():
            if cls.__module__.rpartition(".")[0] == package:
                return f"{prefix}.{cls.__name__}".lstrip(".")
    return None


def shape_of(form: Any) -> Shape:
    """The shape of a type, such as `list[AuthMethod] | None`."""
    origin, arguments = get_origin(form), get_args(form)
    if name := name_of(form) or _PLAIN.get(form):
        return name
    if origin is Literal and all(isinstance(value, str) for value in arguments):
        return "str"
    if origin is list:
        return ("list", shape_of(arguments[0]))
    if origin is dict and arguments[0] is str:
        return ("map", shape_of(arguments[1]))
    if origin in (Union, UnionType):
        return _union(arguments)
    raise TypeError(f"{form!r} is not a model, nor a list, dict or union of models or JSON types")


def _union(members: tuple[Any, ...]) -> Shape:
    if NoneType in members:
        return ("either", "null", _union(tuple(m for m in members if m is not NoneType)))
    shapes = dict.fromkeys(shape_of(member) for member in members if member is not Unknown)
    unstable = any(isinstance(shape, str) and "." in shape for shape in shapes)
    for prefix in ("", "unstable.") if unstable else ("",):
        for short in _tables(_locate(prefix)[0])["unions"]:
            if _members(prefix + short) == shapes.keys():
                return f"{prefix}{short}"
    if Unknown in members:
        raise TypeError("a union with Unknown must be one of the models' own, such as ContentBlock")
    return ("either", *shapes) if len(shapes) > 1 else next(iter(shapes))


def _members(shape: Shape) -> set[Shape]:
    match expand(shape):
        case ("tagged", _, untagged, *pairs):
            inner = [shape for _, shape in pairs] + ([untagged] if untagged else [])
        case ("keyed", *pairs):
            inner = [shape for _, shape in pairs]
        case ("either", *inner):
            pass
        case _:
            return {shape}
    return set().union(*map(_members, inner))
