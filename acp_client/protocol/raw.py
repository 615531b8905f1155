"""Reads JSON that may have any shape. No reader raises, whatever an agent sent."""

import json
import re
from pathlib import PureWindowsPath
from typing import Any

import orjson

from ..base.text import excerpt

Raw = dict[str, Any]


def dig(value: Any, path: str) -> Any:
    """Follow a dotted path of keys, or return None."""
    for key in path.split("."):
        value = value.get(key) if type(value) is dict else None
    return value


def obj(value: Any) -> Raw:
    return value if type(value) is dict else {}


def items(value: Any) -> list[Any]:
    return value if type(value) is list else []


def objects(value: Any) -> list[Raw]:
    return [item for item in items(value) if type(item) is dict]


def string(value: Any) -> str:
    return value if type(value) is str else ""


def strings(value: Any, key: str) -> list[str]:
    """Collect the string that each object of a list has under `key`."""
    return [item[key] for item in objects(value) if type(item.get(key)) is str]


def session_id_of(params: object) -> str | None:
    session_id = params.get("sessionId") if isinstance(params, dict) else None
    return session_id if isinstance(session_id, str) else None


def dumps(value: object) -> bytes:
    """Write all that a lenient parser reads: half a surrogate pair too, and a huge number."""
    try:
        return orjson.dumps(value)
    except TypeError:
        return json.dumps(value, separators=(",", ":")).encode()


def is_on(capability: Any) -> bool:
    """A capability is switched on by `true` or by any object, the empty one too."""
    return capability is True or type(capability) is dict


def is_absolute(path: str) -> bool:
    """Accept both styles: the agent, or a recording, may come from another system."""
    return path.startswith("/") or PureWindowsPath(path).is_absolute()


def is_inside(path: str, root: str) -> bool:
    """Compare by spelling alone, since the folders of a recording may not exist here."""

    def parts(text: str) -> list[str]:
        kept: list[str] = []
        for part in re.split(r"[/\\]", text):
            if part == "..":
                del kept[-1:]
            elif part not in ("", "."):
                kept.append(part)
        return kept

    return parts(path)[: len(parts(root))] == parts(root)


def show(value: Any) -> str:
    """Quote a value for a message. A long one is left out whole: a cut could split a secret."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    return f'"{excerpt(value, 400)}"' if len(value) <= 400 else "(a long string)"
