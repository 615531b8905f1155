"""Names a field of a message, and finds it again in the message and in its text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

from ...protocol.raw import show

Path = tuple[str | int, ...]
"""The keys and positions that lead from a message to one of its values."""

_NAME = re.compile(r"[\w$]{1,60}")
_BETWEEN_VALUES = re.compile(r"[\s:,]*")


class Flaw(str):
    """What is wrong, with the field and the advice, where its rule's own would not fit."""

    path: Path
    advice: str

    def __new__(cls, text: str, *path: str | int, advice: str = "") -> Self:
        flaw = super().__new__(cls, text)
        flaw.path, flaw.advice = path, advice
        return flaw


def dotted(path: Path) -> str:
    steps = (
        f"[{step}]"
        if isinstance(step, int)
        else f".{step if _NAME.fullmatch(step) else show(step)}"
        for step in path
    )
    return "".join(steps).lstrip(".")


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every value inside `value`, the outermost first."""
    level = [(path, value)]
    for where, each in level:
        inner = (
            each.items() if type(each) is dict else enumerate(each if type(each) is list else ())
        )
        found = [((*where, key), item) for key, item in inner]
        level += found
        yield from found


def holding(message: Any, wanted: Callable[[str], object], fault: str) -> Flaw:
    """Point a fault at the first string of a message that is `wanted`."""
    paths = (path for path, value in walk(message) if type(value) is str and wanted(value))
    return Flaw(fault, *next(paths, ()))


def span_of(text: str, path: Path) -> tuple[int, int] | None:
    """Find a field in JSON text. For one that is missing, find what should have held it."""
    decode = json.JSONDecoder(strict=False).raw_decode

    def skip(position: int) -> int:
        gap = _BETWEEN_VALUES.match(text, position)
        return gap.end() if gap else position

    def members(opening: int) -> Iterator[tuple[str | int, int, int, int]]:
        """Yield each member's key, its start, and the start and end of its value."""
        position, count = skip(opening + 1), 0
        while text[position] not in "]}":
            key, inner = decode(text, position) if text[opening] == "{" else (count, position)
            end = decode(text, inner := skip(inner))[1]
            yield key, position, inner, end
            position, count = skip(end), count + 1

    span, value = None, text.find("{")
    try:
        for step in path:
            found = [m for m in members(value) if m[0] == step] if text[value] in "[{" else []
            if not found:
                break
            _, start, value, end = found[-1]
            span = start, end
    except (ValueError, IndexError, RecursionError):
        return None
    return span
