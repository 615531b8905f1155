"""Asks for a typed answer in words, and finds it in what the model wrote. No I/O.

A model may quote JSON that it has read, and that must never pass for its answer. So only the last
value counts, and it is refused if an earlier one fits as well and differs.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from ..base.text import excerpt
from .shape import Misfit, Shape, shape_of_schema, shape_of_type

_ALONE = "only the JSON value, with no other text"
_MOST_VALUES = 200
_OPENING = re.compile(r'\{\s*+["}\']|\[\s*+(?:["{\[\]\d-]|true|false|null)')
_SCALAR = r'"(?:[^"\\\n]|\\.)*+"|-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][+-]?\d++)?|true|false|null'
_SCALAR_LINE = re.compile(rf"^[ \t`]*+({_SCALAR})[ \t\r`.]*+$", re.M | re.A)
_NEXT_BLOCK = re.compile(r"\n[ \t\r]*+(?:\n|```)")


def shape_of_output(output: object) -> Shape:
    return shape_of_schema(output) if isinstance(output, Mapping) else shape_of_type(output)


def request(shape: Shape) -> str:
    """Return what to add to the prompt."""
    schema = json.dumps(shape.schema, ensure_ascii=False)
    return (
        "\n\nWhen you have finished, give your answer as JSON that fits this JSON Schema:\n\n"
        f"{schema}\n\nYour last message must hold {_ALONE}."
    )


def complaint(misfit: Misfit) -> str:
    """Return the prompt that sends an answer back."""
    return f"Your answer cannot be used:\n\n{misfit}\n\nReply again, with {_ALONE}."


def read_answer(text: str, shape: Shape) -> Any:
    """Return the checked value, or raise `Misfit`."""
    kind = shape.schema.get("type")
    found = list(_values_in(text.removeprefix("\ufeff"), kind not in ("object", "array")))
    meant = [each.value for each in found if each.is_meant(kind)]
    if not meant:
        # The words may be an error of the model's provider, which the user has to see.
        raise Misfit(f"It holds no JSON value: {excerpt(text, 300)!r}")
    *earlier, last = meant
    if isinstance(last, Misfit):
        raise last
    checked = shape.read(last)
    if any(other != last and _fits(other, shape) for other in earlier):
        raise Misfit("It holds several JSON values that fit the schema. Give exactly one.")
    return checked


class _Found(NamedTuple):
    value: object
    before: str
    """The words that lead up to it on its line."""

    def is_meant(self, kind: object) -> bool:
        """Say whether it is more than the `{}`, the `[1]` or the `rows[0]` of a sentence."""
        if self.before in ("", "json"):
            return True
        if isinstance(self.value, list):
            is_announced = self.before.endswith(":") or any(type(v) is dict for v in self.value)
            return is_announced and kind != "object"
        return self.value != {}


def _fits(value: object, shape: Shape) -> bool:
    with suppress(Misfit):
        if not isinstance(value, Misfit):
            shape.read(value)
            return True
    return False


def _values_in(text: str, scalars: bool) -> Iterator[_Found]:
    position = 0
    for _ in range(_MOST_VALUES):
        opening = _OPENING.search(text, position)
        start = opening.start() if opening else len(text)
        if scalars and (line := _SCALAR_LINE.search(text, position)) and line.start() < start:
            start = line.start(1)
        if start == len(text):
            return
        before = text[max(start - 80, 0) : start].rpartition("\n")[2]
        try:
            value, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            value = Misfit(f"It is not valid JSON: {error}")
            # What is nested in a broken value must not pass for a whole one.
            block = _NEXT_BLOCK.search(text, max(getattr(error, "pos", 0) - 1, start))
            position = block.end() if block else len(text)
        yield _Found(value, before.strip(" \t`*"))
    raise Misfit("It holds too many JSON values. Give exactly one.")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(whole := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return whole


def _no_number(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a finite number")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _no_number(text)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_constant=_no_number, parse_float=_finite
)
