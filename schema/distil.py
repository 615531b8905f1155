"""Reduces the official schemas to names, types, constraints and annotations, without prose.

A distilled schema accepts exactly what the official one accepts.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from . import PROTOCOL, VERSIONS

_PROSE = {"title", "description", "$comment", "examples"}
# Only these keywords hold schemas. Anywhere else, a key named `title` is data.
_HOLDS_ONE = {"items", "additionalProperties", "unevaluatedProperties", "propertyNames"}
_HOLDS_ONE |= {"contains", "not", "if", "then", "else"}
_HOLDS_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_HOLDS_MAP = {"$defs", "properties", "patternProperties", "dependentSchemas"}


def strip(schema: Any) -> Any:
    """The schema without its prose."""
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _HOLDS_ONE:
            kept[key] = strip(value)
        elif key in _HOLDS_LIST:
            kept[key] = [strip(item) for item in value]
        elif key in _HOLDS_MAP:
            kept[key] = {name: strip(item) for name, item in value.items()}
        elif key not in _PROSE:
            kept[key] = value
    return kept


def distil(official: dict[str, bytes]) -> dict[Path, str]:
    """The text of each wire file, given the official files by their path."""
    files = {}
    for version in VERSIONS:
        stable, unstable = (
            strip(json.loads(official[f"v{version}/{name}"]))
            for name in ("schema.json", "schema.unstable.json")
        )
        overlay = _changed(stable, unstable)
        overlay["$defs"] = _changed(stable["$defs"], unstable["$defs"])
        files[PROTOCOL / "wire" / f"v{version}.json"] = _dump(stable)
        files[PROTOCOL / "wire" / f"v{version}.unstable.json"] = _dump(overlay)
    return files


def _changed(stable: dict[str, Any], unstable: dict[str, Any]) -> dict[str, Any]:
    if lost := stable.keys() - unstable.keys():
        raise ValueError(f"an overlay cannot express that the unstable schema lacks {sorted(lost)}")
    return {key: value for key, value in unstable.items() if stable.get(key) != value}


def _dump(schema: dict[str, Any]) -> str:
    """One definition a line, so that a new release gives a diff that can be read."""

    def lines(entries: dict[str, Any]) -> str:
        return ",\n".join(
            f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
            for key, value in entries.items()
        )

    root = {key: value for key, value in schema.items() if key != "$defs"}
    head = f"{lines(root)},\n" if root else ""
    return f'{{\n{head}"$defs":{{\n{lines(schema["$defs"])}\n}}}}\n'
