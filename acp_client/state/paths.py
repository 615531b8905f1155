"""Finds the paths that a tool call names. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

_PATH_KEY = re.compile(
    r".*(paths?|dirs?|directory|directories|folders?|filenames?)"
    r"|(target|source|input|output|new|old)?files?|cwd|source|destination"
)


@lru_cache(256)
def _is_path_key(key: str) -> bool:
    name = key[:64].replace("_", "").lower()
    return name not in ("xpath", "jsonpath", "urlpath") and _PATH_KEY.fullmatch(name) is not None


def paths_in(
    locations: Sequence[object], content: Sequence[object], raw_input: object
) -> list[str]:
    """Return the paths in a call's locations, diffs and raw input, as the agent wrote them."""
    items = [*locations, *content]
    items += [change for item in content for change in getattr(item, "changes", ())]
    named: list[object] = [getattr(i, k, None) for i in items for k in ("path", "old_path")]
    for key, value in raw_input.items() if isinstance(raw_input, dict) else ():
        if _is_path_key(key):
            named += value if isinstance(value, list) else [value]
        elif key in ("uri", "url") and isinstance(value, str) and value[:5].lower() == "file:":
            named.append(value)
    return [path for path in named if path and isinstance(path, str)]
