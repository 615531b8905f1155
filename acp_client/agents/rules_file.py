"""Reads the `[[rules]]` of a rules file or the config file. Any slip is an error with its line."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..base.paths import StrPath
from ..base.text import printable
from ..errors import ConfigError
from ..host.permissions import Policy
from ..host.rules import Rule, Rules
from .entry import unknown_key
from .source import parse_toml, read_file

_FIELDS = ("action", "kinds", "paths", "tools", "commands")
_KEY = re.compile(r"""[\w-](?=["']?[ \t]*=)""")
_HEADING = re.compile(r"""\s*\[\[?[\w\s.'"-]+\]\]?\s*(#.*)?""")


def load_rules(
    path: StrPath, *, ask: Policy | None = None, ask_timeout_ms: float | None = None
) -> Rules:
    """Read a rules file into a policy, or raise `ConfigError`. The keywords go to `Rules`."""
    text = read_file(path)
    document = parse_toml(text, path)
    try:
        for key in document.keys() - {"rules"}:
            advice = "Begin each rule with [[rules]]."
            raise ValueError(f"{_line(text, [key])}{key[:60]!r} is outside any rule. {advice}")
        if not document:
            raise ValueError("It holds no rule. Begin each with [[rules]].")
        rules = read_rules(document["rules"], text, ["rules"])
    except ValueError as error:
        raise ConfigError(printable(f"{path}: {error}")) from None
    return Rules(rules, ask=ask, ask_timeout_ms=ask_timeout_ms)


def read_rules(tables: object, text: str, keys: Sequence[str]) -> tuple[Rule, ...]:
    """Read what `keys` lead to in the TOML `text`, or raise `ValueError`."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        heading = f"[[{'.'.join(keys)}]]"
        raise ValueError(f"{_line(text, keys)}Each rule must be a table, headed {heading}.")
    rules = []
    for index, table in enumerate(tables):
        key = "action"
        try:
            for key, value in table.items():
                _check(key, value)
            key = "action"
            if key not in table:
                raise ValueError('It needs action = "allow", "deny" or "ask".')
            rules.append(Rule(**table))
        except ValueError as error:
            line = _line(text, [*keys, index, key])
            raise ValueError(f"{line}rule {index + 1}: {error}") from None
    return tuple(rules)


def _check(key: str, value: Any) -> None:
    if key not in _FIELDS:
        raise ValueError(unknown_key(key, _FIELDS))
    items = value if isinstance(value, list) else [value]
    if not items:
        raise ValueError(f"{key} is empty. Leave it out if the rule is for any.")
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be text in quotes, or a list of such.")
    for item in items if key == "paths" else ():
        if re.search(r"[,;]\s|,[.*]", re.sub(r"\{[^{}]*\}", "", item)):
            raise ValueError(f'{item!r} seems to be several patterns. Write ["one", "two"].')
    Rule(**{"action": "deny", key: value})


def _line(text: str, keys: Sequence[str | int]) -> str:
    """Return "line N: " for what `keys` lead to, or for the nearest thing that is there.

    tomllib keeps no places, so each key is given its line as a suffix and the text is read again.
    """
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        lines.append(_KEY.sub(rf"\g<0>--{number}", line))
        if line.lstrip().startswith("[") and _HEADING.fullmatch(line):
            lines.append(f"heading--{number} = 0")
    number = 0
    with suppress(ValueError, LookupError, StopIteration):
        node: Any = tomllib.loads("\n".join(lines))
        for key in keys:
            if isinstance(key, str):
                key = next(name for name in node if name.rsplit("--", 1)[0] == key)
            node = node[key]
            table = node[0] if isinstance(node, list) and node else node
            names = [str(key), *(table if isinstance(table, dict) else ())]
            marks = (re.search(r"--(\d+)$", name) for name in names)
            number = next((int(mark[1]) for mark in marks if mark), number)
    return f"line {number}: " if number else ""
