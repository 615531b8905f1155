"""Matches names against globs and ignore files, and text against expressions, by a deadline.

Any of these patterns may backtrack for hours. `re` would hold the GIL all that time and freeze the
host, so matching is done by `regex`, which can release it and can give up.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import pathspec
import regex

_Method = Callable[..., "regex.Match[str] | None"]

_GIL_SECONDS = 0.02
_MOST_ALTERNATIVES = 256
_MOST_REPEATS = 100_000
_COUNT = re.compile(r"([)\s]?)\{([0-9]+)[,}]")
_BRACES = re.compile(r"(?<!\\)\{([^{},]*+,[^{}]*+)\}")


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


class Rules:
    """The lines of an ignore file. They judge an entry by itself, not by the folders above it."""

    def __init__(self, lines: Iterable[str], deadline: float) -> None:
        self._deadline = deadline
        self._verdicts: list[bool] = []
        by_name: list[str] = []
        by_path: list[str] = []
        for line in lines:
            if time.monotonic() > deadline:
                raise OutOfTime
            line = line if line.endswith("\\ ") else line.rstrip(" ")
            glob = line.removeprefix("!")
            if not line.startswith("#") and (expression := _translate(glob)):
                kind = by_path if "/" in glob.removesuffix("/") else by_name
                kind.append(f"(?:{expression})(?P<r{len(self._verdicts)}>)")
                self._verdicts.append(glob == line)
        # The last line that matches decides, and the first alternative that matches is reported.
        self._by_name, self._by_path = (
            regex.compile("|".join(reversed(kind)), regex.DOTALL).match if kind else None
            for kind in (by_name, by_path)
        )

    def __bool__(self) -> bool:
        return bool(self._verdicts)

    def verdict(self, path: str, *, folder: bool) -> bool | None:
        """Say if a relative path is selected, deselected by a `!` line, or not mentioned."""
        end = "/\0d" if folder else "/\0f"
        last = -1
        for match, subject in ((self._by_name, path.rpartition("/")[2]), (self._by_path, path)):
            if match and (found := bounded(match, subject + end, self._deadline)):
                last = max(last, int(str(found.lastgroup)[1:]))
        return self._verdicts[last] if last >= 0 else None


def _translate(glob: str) -> str | None:
    """Return the expression for a glob, or `None` if it is malformed, as git skips those."""
    # A pattern of pathspec's also matches everything below what it names. A last segment that no
    # path can contain prevents that, and tells folders from files.
    end = "/\0d" if glob.endswith("/") else "/\0?"
    glob = glob.removesuffix("/").removeprefix("/")
    if glob.rpartition("/")[2] == "**":
        glob += "/*"
    with suppress(ValueError, re.error):
        for pattern in pathspec.GitIgnoreSpec.from_lines(
            [f"/{glob}{end}"] if glob else []
        ).patterns:
            if pattern.regex:
                return str(pattern.regex.pattern)
    return None


def glob_rules(pattern: str, deadline: float) -> Rules:
    """Return rules that select the files which `pattern` names."""
    done, waiting = [], [pattern]
    while waiting:
        glob = waiting.pop()
        if found := _BRACES.search(glob):
            before, after = glob[: found.start()], glob[found.end() :]
            waiting += [before + choice + after for choice in found[1].split(",")]
        else:
            glob = glob[1:] if glob.startswith("./") else glob
            glob = f"\\{glob}" if glob.startswith(("!", "#")) else glob
            done.append(f"{glob}**" if glob.endswith("/") else glob)
        if len(done) + len(waiting) > _MOST_ALTERNATIVES:
            raise ValueError(f"The glob has more than {_MOST_ALTERNATIVES} alternatives.")
    if rules := Rules(done, deadline):
        return rules
    raise ValueError(f"{pattern!r} is not a valid glob. Try one like '*.py' or 'src/**/*.ts'.")
