"""Finds the paths that a tool call names. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

_PATH_KEYS = frozenset(
    [
        "path",
        "paths",
        "filepath",
        "filepaths",
        "absolutepath",
        "dirpath",
        "notebookpath",
        "directory",
        "cwd",
        "oldpath",
        "newpath",
        "source",
        "destination",
    ]
)


def paths_in(
    locations: Sequence[object], content: Sequence[object], raw_input: object
) -> list[str]:
    """Return the paths in a call's locations, diffs and raw input, as the agent wrote them."""
    items = [*locations, *content]
    items += [change for item in content for change in getattr(item, "changes", ())]
    named: list[object] = [getattr(i, k, None) for i in items for k in ("path", "old_path")]
    for key, value in raw_input.items() if isinstance(raw_input, dict) else ():
        if key.replace("_", "").lower() in _PATH_KEYS:
            named += value if isinstance(value, list) else [value]
    return [path for path in named if path and isinstance(path, str)]
