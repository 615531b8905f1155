"""The protocol's JSON Schemas, distilled by `python -m schema` to names, types and constraints.

A root schema does not tie a method to its params or result: validate against `definition`.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any, Literal

import orjson


@cache
def schema(version: int, unstable: bool = False) -> dict[str, Any]:
    """The whole schema, with its definitions under `$defs`. It is shared: do not change it."""
    if version not in (1, 2):
        raise ValueError(f"there is no schema for protocol version {version!r}; use 1 or 2")
    name = f"v{version}.unstable.json" if unstable else f"v{version}.json"
    stored: dict[str, Any] = orjson.loads(files(__name__).joinpath(name).read_bytes())
    if not unstable:
        return stored
    stable = schema(version)
    return stable | stored | {"$defs": stable["$defs"] | stored["$defs"]}


def definition(
    version: int,
    method: str,
    part: Literal["params", "result"],
    unstable: bool = False,
    *,
    notification: bool = False,
) -> str | None:
    """The name under `$defs` of a method's params or result, or None if it has no such part.

    `notification` matters only for the few unstable methods that are also requests.
    """
    names = _methods(version, unstable).get(method, {})
    if part == "result":
        return names.get("Response")
    first, second = ("Notification", "Request") if notification else ("Request", "Notification")
    return names.get(first) or names.get(second)


def side(
    version: int, method: str, unstable: bool = False, *, notification: bool = False
) -> str | None:
    """Who handles a method: `agent`, `client`, `protocol` (both) or `proxy`. None if unknown."""
    name = definition(version, method, "params", unstable, notification=notification)
    return None if name is None else str(schema(version, unstable)["$defs"][name]["x-side"])


@cache
def _methods(version: int, unstable: bool) -> dict[str, dict[str, str]]:
    methods: dict[str, dict[str, str]] = {}
    for name, body in schema(version, unstable)["$defs"].items():
        for kind in ("Request", "Response", "Notification"):
            if "x-method" in body and name.endswith(kind):
                methods.setdefault(body["x-method"], {})[kind] = name
    return methods
