"""Changes an input's values and lines, since changing its bytes seldom gets past the parser."""

import contextlib
import json
import math
import random
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

_ODD_VALUES: list[object] = [
    *(None, True, False, 0, -1, 1, 2, 1.5, 2**63, -(2**63) - 1, 10**400, 1e308, math.nan, math.inf),
    *("", " ", "s", "\0", "\ud83d", "\ude00", "é😀", "\x1b[2J\n", "..", "~nobody/", "9" * 5000),
    *("file://[", "https://[::1", "https://xn--/", "=", [], [[]], [None], [""], [{}], {}, {"": {}}),
]
_DEEP = "$DEEP"
_DEPTHS = (150, 300, 600, 1000, 1100, 5000)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each container within `value` with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if value is None:
        return "1979-05-27"  # TOML has no null, and JSON no date
    return repr(value) if isinstance(value, float) else json.dumps(value)


class Mutator:
    """Splices in lines and values from `seeds`, and odd values. Other inputs raise `ValueError`."""

    def __init__(self, seeds: Iterable[bytes], is_toml: bool) -> None:
        self._is_toml = is_toml
        self._lines = sorted({line for seed in seeds for line in self._split(seed)})
        values: dict[object, set[str]] = {}
        for line in self._lines:
            with contextlib.suppress(ValueError):  # a line of prose
                for container, key in _places(self._parse(line)):
                    values.setdefault(key, set()).add(json.dumps(container[key]))
        self._values = {key: sorted(found) for key, found in values.items()}
        self._keys = [key for key in values if isinstance(key, str)]

    def mutate(self, data: bytes, chance: random.Random) -> bytes:
        lines = self._split(data) or [chance.choice(self._lines)]
        index, roll = chance.randrange(len(lines)), 1 if self._is_toml else chance.random()
        if roll < 0.2:
            lines.insert(index + 1, chance.choice(chance.choice((lines, self._lines))))
        elif roll < 0.25:
            del lines[index]
        elif roll < 0.3:
            lines.insert(chance.randrange(len(lines)), lines.pop(index))
        else:
            lines[index] = self._changed(lines[index], chance)
        return b"\n".join(lines) + b"\n"

    def _split(self, data: bytes) -> list[bytes]:
        return [data] if self._is_toml else data.splitlines()

    def _parse(self, line: bytes) -> Any:
        return tomllib.loads(line.decode()) if self._is_toml else json.loads(line)

    def _changed(self, line: bytes, chance: random.Random) -> bytes:
        document = self._parse(line)
        if not (places := list(_places(document))):
            raise ValueError("There is no value to change.")
        (container, key), roll = chance.choice(places), chance.random()
        if roll < 0.15:
            del container[key]
        elif roll < 0.2:
            container[key] = _DEEP
        elif roll < 0.6:
            container[key] = chance.choice(_ODD_VALUES)
        else:
            other = key if roll < 0.85 and key in self._values else chance.choice(self._keys)
            key = other if isinstance(container, dict) else key
            container[key] = json.loads(chance.choice(self._values[other]))
        if self._is_toml:
            text = "\n".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in document.items())
        else:
            text = json.dumps(document, separators=(",", ":"), default=str)
        depth = chance.choice(_DEPTHS)
        return text.replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()
