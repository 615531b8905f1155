"""Matches names against globs and ignore files, and text against expressions, by a deadline.

Any of these patterns may backtrack for hours. `re` would hold the GIL all that time and freeze the
host, so matching is done by `regex`, which can release it and can give up.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable

import regex

from .globs import alternatives, translate

_Method = Callable[..., "regex.Match[str] | None"]

_GIL_SECONDS = 0.02
_MOST_REPEATS = 100_000
_COUNT = re.compile(r"([)\s]?)\{([0-9]+)[,}]")


class OutOfTime(Exception):
    """The search has reached its deadline."""


def bounded(method: _Method, subject: str, deadline: float) -> regex.Match[str] | None:
    """Call a pattern's `match` or `search`, or raise `OutOfTime`."""
    try:
        # Getting the GIL back from a busy thread takes far longer than an ordinary match.
        return method(subject, concurrent=False, timeout=_GIL_SECONDS)
    except TimeoutError:
        try:
            return method(subject, concurrent=True, timeout=max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise OutOfTime from None


def may_match(search: _Method, text: str, deadline: float) -> bool:
    """Skim a whole file. Across lines a match can cost far more, so this gives up early."""
    seconds = min(_GIL_SECONDS + len(text) * 1e-7, max(deadline - time.monotonic(), 0))
    try:
        return search(text, concurrent=len(text) > 65_536, timeout=seconds) is not None
    except TimeoutError:
        return True


def compile_expression(source: str, *, ignore_case: bool) -> regex.Pattern[str]:
    # Counted repeats are written out in memory, and those of groups may multiply.
    groups = singles = 1
    for of_group, digits in _COUNT.findall(source):
        count = max(int(digits[:20]), 1)
        groups, singles = (groups * count, singles) if of_group else (groups, max(singles, count))
        if groups * singles > _MOST_REPEATS:
            raise ValueError(f"The pattern's counted repeats come to more than {_MOST_REPEATS}.")
    try:
        return regex.compile(source, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, RecursionError) as error:
        raise ValueError(
            f"The pattern is not a valid regular expression: {error}."
            " To search for plain text, pass regex=False."
        ) from None


class PatternList:
    """The lines of an ignore file. They judge an entry by itself, not by the folders above it."""

    def __init__(self, lines: Iterable[str], deadline: float, *, ignore_case: bool = False) -> None:
        self._deadline = deadline
        self._verdicts: list[bool] = []
        # By whether a line is about a whole path or a name, and whether it is for folders only.
        groups: dict[tuple[bool, bool], list[str]] = {}
        for line in lines:
            if time.monotonic() > deadline:
                raise OutOfTime
            line = trimmed(line)
            glob = line.removeprefix("!")
            body = glob.removesuffix("/")
            try:
                expression = translate(body.removeprefix("/"))
            except ValueError:
                continue  # as git does
            if expression and not line.startswith("#"):
                group = groups.setdefault(("/" in body, body != glob), [])
                group.append(f"(?:{expression})(?P<r{len(self._verdicts)}>)")
                self._verdicts.append(glob == line)
        flags = regex.DOTALL | (regex.IGNORECASE | regex.FULLCASE if ignore_case else 0)
        # The last line that matches decides, and the first alternative that matches is reported.
        self._groups = [
            (*key, regex.compile("|".join(reversed(group)), flags).fullmatch)
            for key, group in groups.items()
        ]

    def __bool__(self) -> bool:
        return bool(self._verdicts)

    def verdict(self, path: str, *, folder: bool, deadline: float | None = None) -> bool | None:
        """Say if a relative path is selected, deselected by a `!` line, or not mentioned."""
        name, last = path.rpartition("/")[2], -1
        for by_path, for_folders, match in self._groups:
            if (folder or not for_folders) and (
                found := bounded(match, path if by_path else name, deadline or self._deadline)
            ):
                last = max(last, int(str(found.lastgroup)[1:]))
        return self._verdicts[last] if last >= 0 else None


def trimmed(line: str) -> str:
    """Drop the spaces at the end of a line, but for one that is escaped."""
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]


def glob_rules(pattern: str, deadline: float) -> PatternList:
    """Return rules that select the files which `pattern` names."""
    lines = []
    for glob in alternatives(pattern):
        glob = glob[1:] if glob.startswith("./") else glob
        glob = f"\\{glob}" if glob.startswith(("!", "#")) else glob
        lines.append(f"{glob}**" if glob.endswith("/") else glob)
    if rules := PatternList(lines, deadline):
        return rules
    raise ValueError(f"{pattern!r} is not a valid glob. Try one like '*.py' or 'src/**/*.ts'.")
