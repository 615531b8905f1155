"""Reads what a tool did out of the several forms in which agents report it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from .. import models

DiffKind = Literal["added", "modified", "deleted", "moved", "copied"]

_OPERATIONS: dict[str, DiffKind] = {
    "add": "added",
    "modify": "modified",
    "delete": "deleted",
    "move": "moved",
    "copy": "copied",
}
_OUTPUT_KEYS = ("output", "aggregated_output", "formatted_output")


@attrs.frozen
class FileDiff:
    """A change to one file, as the agent reports it. v1 gives texts, and v2 gives a patch."""

    path: str
    kind: DiffKind
    old_path: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    patch: str | None = None
    """A unified diff. Files that the agent reported together share one."""

    def diff(self) -> str:
        """Return the change as a unified diff, or "" if the agent only named the file."""
        if self.new_text is None:
            return self.patch or ""
        from .hunks import hunks

        source = "/dev/null" if self.kind == "added" else self.path
        target = "/dev/null" if self.kind == "deleted" else self.path
        body = "".join(hunks(self.old_text or "", self.new_text))
        return body and f"--- {source}\n+++ {target}\n{body}"


def has_diff(content: Sequence[object]) -> bool:
    return any(getattr(item, "type", None) == "diff" for item in content)


def diffs_in(content: Sequence[object]) -> list[FileDiff]:
    diffs = []
    for item in content:
        if isinstance(item, models.Diff):
            kind: DiffKind = "added" if item.old_text is None else "modified"
            if (item.meta or {}).get("kind") == "delete":  # v1 has no word for it; this is codex's
                kind = "deleted"
            diffs.append(FileDiff(item.path, kind, None, item.old_text, item.new_text))
        elif isinstance(item, models.DiffV2):
            patch = item.patch.text if item.patch else None
            diffs += [
                FileDiff(
                    c.path, _OPERATIONS[c.operation], getattr(c, "old_path", None), patch=patch
                )
                for c in item.changes
                if not isinstance(c, models.Unknown)
            ]
    return diffs


def printed_in(meta: dict[str, object]) -> str:
    """Return the next piece of a command's output, from an update's `_meta`."""
    return (
        _first(str, meta.get("terminal_output") or meta.get("terminal_output_delta"), "data") or ""
    )


def exit_code_in(meta: dict[str, object] | None, raw_output: object) -> int | None:
    reports = ((meta or {}).get("terminal_exit"), raw_output, _first(dict, raw_output, "metadata"))
    codes = (_first(int, report, "exit_code", "exitCode", "exit") for report in reports)
    return next((code for code in codes if code is not None), None)


def text_in(content: Sequence[object]) -> str:
    # Some agents leave out the wrapper around a block, which then is of no known kind.
    blocks = (getattr(item, "content", item) for item in content)
    texts = (
        block.text
        if isinstance(block, models.TextContent)
        else _first(str, getattr(block, "raw", None), "text")
        for block in blocks
    )
    return "\n".join(filter(None, texts))


def output_in(raw_output: object) -> str:
    if isinstance(raw_output, str):
        return raw_output
    if output := _first(str, raw_output, *_OUTPUT_KEYS):
        return str(output)
    return "\n".join(filter(None, (_first(str, raw_output, key) for key in ("stdout", "stderr"))))


def error_in(raw_output: object) -> str:
    nested = _first(dict, raw_output, "error")
    return _first(str, nested, "message") or _first(str, raw_output, "error", "message") or ""


def _first(kind: type, holder: object, *keys: str) -> Any:
    """Return the first value under `keys` that is of that kind, if `holder` is an object."""
    values = map(holder.get, keys) if isinstance(holder, dict) else ()
    return next((value for value in values if type(value) is kind), None)
