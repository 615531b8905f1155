"""The decoding rules: check every type, salvage what the schema allows, and explain the rest.

This is the reference. `_compile` only makes the case where nothing is wrong faster.
"""

from __future__ import annotations

import logging
from typing import Any

from ..base.markers import Unknown
from ..base.text import excerpt
from ._shapes import Field, Shape, expand, layout

logger = logging.getLogger("acp_client")

_EXPECTED = {
    "str": "a string",
    "int": "an integer",
    "uint": "an integer of 0 or more",
    "float": "a number",
    "bool": "a boolean",
    "null": "null",
    "list": "an array",
}
_FOUND = {str: "a string", int: "an integer", float: "a number", bool: "a boolean"}
_FOUND |= {type(None): "null", list: "an array", dict: "an object"}


class DecodeError(ValueError):
    """A payload does not fit its model. The message gives the place and the cause, but no value."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def read(shape: Shape, raw: Any, path: str) -> Any:
    shape = expand(shape)
    match shape:
        case "any":
            return raw
        case "str" | "bool" | "null" | "float" | "int" | "uint":
            return _primitive(shape, raw, path)
        case ("list", item) if isinstance(raw, list):
            return [read(item, value, f"{path}[{index}]") for index, value in enumerate(raw)]
        case ("either", *options):
            return _either(options, raw, path)
        case _ if shape[0] == "list" or not isinstance(raw, dict):
            raise _mismatch([shape], raw, path)
        case ("map", "any"):
            return raw
        case ("map", item):
            return {k: read(item, v, f"{path}.{excerpt(str(k), 40)}") for k, v in raw.items()}
        case ("keyed", *pairs):
            return read(next((s for key, s in pairs if key in raw), pairs[-1][1]), raw, path)
        case ("tagged", key, untagged, *pairs):
            if untagged and raw.get(key) is None:
                return read(untagged, raw, path)
            if key not in raw:
                raise DecodeError(f"{path}.{key}", "is missing")
            branch = dict(pairs).get(_primitive("str", raw[key], f"{path}.{key}"))
            return read(branch, raw, path) if branch else Unknown(raw)
    cls, _, fields = layout(shape)
    return cls(**{field.name: _field(field, raw, path) for field in fields})


def _primitive(shape: str, raw: Any, path: str) -> Any:
    match shape, raw:
        case ("str", str()) | ("bool", bool()) | ("null", None):
            return raw
        case _, bool():
            pass
        case "float", int() | float():
            return raw
        case "int" | "uint", int() | float() if raw % 1 == 0 and (shape == "int" or raw >= 0):
            return int(raw)
    raise _mismatch([shape], raw, path)


def _either(options: list[Shape], raw: Any, path: str) -> Any:
    errors = []
    for option in options:
        try:
            return read(option, raw, path)
        except DecodeError as error:
            errors.append(error)
    # An error from further in comes from an option whose outer type was right.
    raise next((error for error in errors if error.path != path), _mismatch(options, raw, path))


def _field(field: Field, parent: dict[str, Any], path: str) -> Any:
    flags = field.flags
    if field.key not in parent:
        if "required" in flags:
            raise DecodeError(f"{path}.{field.key}", "is missing")
        return field.fallback()
    raw, path = parent[field.key], f"{path}.{field.key}"
    if raw is None:
        if "nullable" in flags:
            return None
        if "required" not in flags or "null-is-empty" in flags:
            return field.fallback()
    try:
        if "skip" in flags and isinstance(raw, list):
            return _valid_items(field.shape[1], raw, path)
        return read(field.shape, raw, path)
    except DecodeError as error:
        if "salvage" not in flags:
            raise
        logger.info("ignored a malformed field: %s", error)
        return field.fallback()


def _valid_items(shape: Shape, raw: list[Any], path: str) -> list[Any]:
    items, first = [], None
    for index, value in enumerate(raw):
        try:
            items.append(read(shape, value, f"{path}[{index}]"))
        except DecodeError as error:
            first = first or error
    if first:
        logger.info("ignored %d malformed item(s), the first: %s", len(raw) - len(items), first)
    return items


def _mismatch(shapes: list[Shape], raw: Any, path: str) -> DecodeError:
    kinds = (shape if isinstance(shape, str) else shape[0] for shape in shapes)
    expected = " or ".join(dict.fromkeys(_EXPECTED.get(kind, "an object") for kind in kinds))
    found = _FOUND.get(type(raw), f"a {type(raw).__name__}")
    return DecodeError(path, f"expected {expected}, got {found}")
