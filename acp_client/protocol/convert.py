"""Converts between JSON values and models: by compiled readers one way, and cattrs the other.

Types are checked and never coerced. Hooks are made on first use, one union branch at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from ..base.markers import UNSET, Unknown
from ._compile import Branches, compiled
from ._read import DecodeError, logger, read
from ._shapes import layout, name_of, shape_of

if TYPE_CHECKING:
    import cattrs

    from ..models import SessionUpdate

__all__ = [
    "UPDATE_DECODERS",
    "DecodeError",
    "decode",
    "decode_as",
    "decode_update",
    "encode",
]

T = TypeVar("T")

_UPDATE_TAG = "sessionUpdate"
_ARRAYS = (list, tuple)
_FLAWS = (TypeError, KeyError, DecodeError)

UPDATE_DECODERS: dict[str, Callable[[Any], SessionUpdate]] = Branches("SessionUpdate")
"""The fast decoder for each kind of update. It raises on any flaw: then call `decode_update`."""


def decode(cls: type[T], raw: object) -> T:
    """Build a model from its wire form, or raise `DecodeError`."""
    form: Any = cls
    value: T = _reader(form)(raw)
    return value


def decode_as(form: Any, raw: object) -> Any:
    """Like `decode`, for a union, list or dict of models, such as `list[AuthMethod]`."""
    return _reader(form)(raw)


def decode_update(raw: Any) -> SessionUpdate:
    """Decode a session update. An unknown kind or a malformed body gives `Unknown`."""
    try:
        return UPDATE_DECODERS[raw[_UPDATE_TAG]](raw)
    except _FLAWS:
        pass
    try:
        update: SessionUpdate = read("SessionUpdate", raw, "update")
    except DecodeError as error:
        logger.info("a malformed update is delivered as Unknown: %s", error)
        return Unknown(raw)
    return update


def encode(model: object) -> dict[str, Any]:
    """A model's wire form. None and `UNSET` are left out, but in a patch None is sent as null."""
    if not hasattr(model, "__attrs_attrs__"):
        raise TypeError(f"encode takes a model, not {type(model).__name__}")
    encoded: dict[str, Any] = _converter().unstructure(model)
    return encoded


@cache
def _reader(form: Any) -> Callable[[Any], Any]:
    shape = shape_of(form)
    root = shape if isinstance(shape, str) and not shape.islower() else "value"
    used = False

    def structure(raw: Any) -> Any:
        nonlocal used
        # Compiling costs more than one reading, and what start-up decodes comes only once.
        if used:
            try:
                return compiled(shape)(raw)
            except _FLAWS:
                pass
        used = True
        return read(shape, raw, root)

    return structure


def _unstructure_hook(cls: type) -> Callable[[Any], dict[str, Any]]:
    name = next(filter(None, map(name_of, cls.__mro__)), None)
    if name is None:
        raise TypeError(f"{cls.__name__} is not one of the protocol's models")
    _, tags, fields = layout(name)
    # Plain tuples unpack faster than named ones.
    rows: list[tuple[Any, ...]] = [tuple(field) for field in fields]

    def unstructure(model: Any) -> dict[str, Any]:
        encoded: dict[str, Any] = tags.copy()
        for attribute, key, shape, flags, default, factory in rows:
            value = getattr(model, attribute)
            if value is None:
                if default is UNSET or "required" in flags:
                    encoded[key] = None
            elif type(value) is str or shape == "any":
                encoded[key] = value
            elif value is not UNSET and (value or factory is None or "always" in flags):
                encoded[key] = _nested(value, is_update=key == "update")
        return encoded

    return unstructure


def _nested(value: Any, *, is_update: bool = False) -> Any:
    if isinstance(value, _ARRAYS):
        return [_nested(item) for item in value]
    if isinstance(value, dict):
        return {key: _nested(item) for key, item in value.items()}
    encoded = _converter().unstructure(value)
    # A tool call inside a permission request, or a subagent's state, is not an update itself.
    if type(encoded) is dict and not is_update and not isinstance(value, Unknown):
        encoded.pop(_UPDATE_TAG, None)
    return encoded


@cache
def _converter() -> cattrs.BaseConverter:
    import cattrs  # a turn of plain text encodes no model

    converter = cattrs.BaseConverter()
    converter.register_unstructure_hook_factory(attrs.has, _unstructure_hook)
    converter.register_unstructure_hook(Unknown, lambda unknown: unknown.raw)
    return converter
