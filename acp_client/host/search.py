"""Finds files and lines in a session's roots.

A search checks its own time and returns what it has. One that is stuck in a system call cannot, so
a watchdog leaves it behind.
"""

import io
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import attrs

from ..engine.workspace import Workspace
from ..errors import WatchdogTimeout
from .context import Host
from .disk import read_bytes
from .workspace import quoted

T = TypeVar("T")

MAX_MATCHES = 1000
_LONGEST_LINE = 2000
# Syntax that can match in a line and yet fail in its file: anchors, lookaround and atomic matching.
_NEEDS_LINES = re.compile(r"\\[AZzGRX]|\(\?(?!:|P<|i[:)])|\(\*|[*+?}]\+")


@attrs.frozen
class GrepMatch:
    """A line that matched. `line` counts from 1, and `text` is at most 2,000 characters of it."""

    path: Path
    line: int
    text: str


@attrs.frozen
class SearchResult(Generic[T]):
    """What a search found, sorted by path."""

    matches: list[T]
    truncated: bool = False
    """There are more matches than `max_matches`."""
    timed_out: bool = False
    """The search was ended after `Limits.search_seconds`, so there may be more."""


async def glob(
    host: Host, workspace: Workspace, pattern: str, *, max_matches: int = MAX_MATCHES
) -> SearchResult[Path]:
    """Find the files that match a glob. One without a slash matches names at any depth."""
    _check_pattern(pattern, "pattern")

    def find(deadline: float) -> Iterator[Path]:
        return map(Path, _files(workspace, pattern, deadline))

    return await _search(find, lambda path: path, workspace, host, max_matches)


async def grep(
    host: Host,
    workspace: Workspace,
    pattern: str,
    *,
    glob: str | None = None,
    regex: bool = True,
    ignore_case: bool = False,
    max_matches: int = MAX_MATCHES,
) -> SearchResult[GrepMatch]:
    """Find the lines of text files that contain a regular expression, or else plain text."""
    _check_pattern(pattern, "pattern")
    if glob is not None:
        _check_pattern(glob, "glob")
    source = pattern if regex else re.escape(pattern)

    def find(deadline: float) -> Iterator[GrepMatch]:
        from ..base.patterns import OutOfTime, bounded, compile_expression, may_match

        search = compile_expression(source, ignore_case=ignore_case).search
        # Most files have no match, and one pass over the whole text shows that.
        can_skim = not regex or not _NEEDS_LINES.search(source)
        for path in _files(workspace, glob, deadline):
            text = _text(path, host.limits.max_file_bytes)
            if can_skim and not may_match(search, text, deadline):
                continue
            for number, line in enumerate(io.StringIO(text, newline="\n"), 1):
                if time.monotonic() > deadline:
                    raise OutOfTime
                line = line.removesuffix("\n")
                if found := bounded(search, line, deadline):
                    start = max(min(found.start() - 100, len(line) - _LONGEST_LINE), 0)
                    yield GrepMatch(Path(path), number, line[start : start + _LONGEST_LINE])

    return await _search(find, lambda match: match.path, workspace, host, max_matches)


def _check_pattern(pattern: object, name: str) -> None:
    if not isinstance(pattern, str):
        raise TypeError(f"{name} must be a string, not {type(pattern).__name__}.")


def _text(path: str, limit: int) -> str:
    try:
        data = read_bytes(path, limit)
    except OSError:
        return ""
    return "" if b"\0" in data else data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _files(workspace: Workspace, pattern: str | None, deadline: float) -> Iterator[str]:
    from ..base.patterns import glob_rules
    from .walk import walk

    rules = None if pattern is None else glob_rules(pattern, deadline)
    roots = sorted({workspace.cwd, *workspace.roots})
    seen: set[str] = set()
    for root in roots:
        for path, relative in walk(root, deadline):
            # One root may lie inside another.
            if path not in seen and (rules is None or rules.verdict(relative, folder=False)):
                if len(roots) > 1:
                    seen.add(path)
                yield path


async def _search(
    find: Callable[[float], Iterator[T]],
    path_of: Callable[[T], Path],
    workspace: Workspace,
    host: Host,
    max_matches: int,
) -> SearchResult[T]:
    if type(max_matches) is not int:
        raise TypeError(f"max_matches must be an int, not {max_matches!r}.")
    if max_matches < 1:
        raise ValueError(f"max_matches must be at least 1, not {max_matches}.")
    limits = host.limits
    deadline = time.monotonic() + min(limits.search_seconds, 1e6)

    def collect() -> SearchResult[T]:
        from ..base.patterns import OutOfTime

        matches: list[T] = []
        truncated = timed_out = False
        try:
            for match in find(deadline):
                if truncated := len(matches) == max_matches:
                    break
                matches.append(match)
        except OutOfTime:
            timed_out = True
        matches.sort(key=lambda match: path_of(match).parts)
        return SearchResult(matches, truncated, timed_out)

    if result := await host.from_disk(collect, late=None):
        return result
    raise WatchdogTimeout(
        f"The search of {quoted(workspace.cwd)} was given up after {limits.handler_seconds:g} s"
        " (Limits.handler_seconds). One of its folders may be on a mount that does not answer."
    )
