"""Finds where a path that an agent named really is, and matches it against a rule's patterns.

To be allowed, a path must match in its real form. To be refused, any spelling of it will do.
"""

from __future__ import annotations

import math
import os
import re
import time
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from ..base.globs import alternatives, translate
from ..base.patterns import OutOfTime, PatternList
from .workspace import without_links

_MATCH_SECONDS = 5
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.I)
# Windows drops a stream's name, and the dots and spaces at the end of each part.
_IGNORED_BY_WINDOWS = re.compile(r"(?<=[^/]{2}):[^/]*|(?<=[^/. ])[. ]++(?=/|:|\Z)")
ABSOLUTE = re.compile(r"!?(/[^/*]+/[^/*]|/?[A-Za-z]:/)")
_ANY_CHILD = "\0"


@attrs.frozen
class Place:
    inside: Sequence[str] = ()
    """The real path, relative to each root that holds it."""
    spellings: Sequence[str] = ()
    """The path as given too, and as Windows reads it. They are absolute only outside the roots."""
    absolute: Sequence[str] = ()
    is_folder: bool = False

    @property
    def in_git(self) -> bool:
        return any(".git" in name.lower().split("/") for name in self.spellings)


def locate(name: str, cwd: Path | None, roots: Sequence[Path]) -> Place:
    """Look `name` up on the disk, blocking. What cannot be placed is inside no root."""
    is_local = not _URL.match(name)
    try:
        if name[:5].lower() == "file:":
            name, is_local = _from_uri(name)
        given = os.path.join(cwd or "", os.path.expanduser(name))
    except ValueError:
        return Place()
    real = without_links(given) if is_local else None

    def relative(path: Path) -> list[str]:
        return [_nfc(path.relative_to(r).as_posix()) for r in roots if path.is_relative_to(r)]

    inside = relative(Path(real)) if real else []
    forms = [Path(form) for form in {real or given, os.path.normpath(given)}]
    absolute = [_nfc(form.as_posix()) for form in forms]
    spellings = [spelling for form in forms for spelling in relative(form)]
    spellings += [] if inside else absolute
    is_folder = real is not None and os.path.isdir(real)
    return Place(inside, _with_windows(spellings), _with_windows(absolute), is_folder)


def _from_uri(uri: str) -> tuple[str, bool]:
    from urllib.parse import unquote, urlsplit

    parts = urlsplit(uri)
    path = unquote(parts.path)
    path = path[1:] if os.name == "nt" and re.match("/[A-Za-z]:", path) else path
    return path, parts.netloc in ("", "localhost") and not (parts.query or parts.fragment)


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _with_windows(names: list[str]) -> list[str]:
    return list({*names, *(_IGNORED_BY_WINDOWS.sub("", name) for name in names)})


def pattern_lines(patterns: Sequence[str]) -> list[str]:
    """Return a rule's patterns as plain lines of .gitignore. One that is a slip is refused."""
    lines = []
    for pattern in patterns:
        for choice in alternatives(pattern.strip()):
            glob = choice.removeprefix("!")
            sign = choice[: len(choice) - len(glob)]
            if glob.startswith("~/"):
                home = Path(os.path.realpath(Path.home())).as_posix().rstrip("/")
                glob = re.sub(r"[\[*?]", r"\\\g<0>", home) + glob[1:]
            glob = "/**" if glob in (".", "./") else glob[1:] if glob.startswith("./") else glob
            try:
                _check(glob)
            except ValueError as error:
                raise ValueError(f"The pattern {pattern!r} can match nothing: {error}.") from None
            lines.append(sign + glob)
    if lines and all(line.startswith("!") for line in lines):
        raise ValueError("Patterns that all begin with ! match nothing. Put '*' before them.")
    return lines


def _check(glob: str) -> None:
    translate(glob)
    if glob.startswith("#"):
        raise ValueError("# begins a comment, so write \\# for a name")
    if re.search(r"\\[\w.]", glob) or not glob.replace("\u00a0", " ").isprintable():
        raise ValueError("write it on one line, with / between folders")
    if {"", ".", ".."} & set(glob.removeprefix("/").removesuffix("/").split("/")):
        raise ValueError("it has a part that is empty, . or ..")


class PathPatterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        lines = [_nfc(line) for line in pattern_lines(patterns)]
        absolute = [line for line in lines if line.startswith("!") or ABSOLUTE.match(line)]
        self._exact = PatternList(lines, math.inf)
        self._loose = PatternList(lines, math.inf, ignore_case=True)
        self._absolute = PatternList(absolute, math.inf, ignore_case=True)
        self._git = PatternList([line for line in lines if ".git" in line.split("/")], math.inf)

    def hold(self, place: Place) -> bool:
        """Say whether `place` is surely among the patterns, and under no `!`."""
        return any(
            True in _verdicts(self._exact, name, place)
            and False not in _verdicts(self._loose, name, place)
            for name in place.inside
        )

    def name_git(self, place: Place) -> bool:
        """Say whether a pattern that spells out `.git` matches `place`."""
        return any(True in _verdicts(self._git, name, place) for name in place.inside)

    def touch(self, place: Place) -> bool:
        """Say whether `place` may be among the patterns. No `!` counts below a folder that is."""
        pairs = ((self._loose, place.spellings), (self._absolute, place.absolute))
        return any(
            True in _verdicts(rules, name, place)
            for rules, names in pairs
            if rules
            for name in names
        )


def _verdicts(rules: PatternList, name: str, place: Place) -> Iterator[bool | None]:
    """Judge each folder on the way to `name`, then `name`, and for a folder all that it holds."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    parts += [_ANY_CHILD] * place.is_folder
    deadline = time.monotonic() + _MATCH_SECONDS
    for count in range(1, len(parts) + 1):
        if time.monotonic() > deadline:
            raise OutOfTime
        yield rules.verdict("/".join(parts[:count]), folder=count < len(parts), deadline=deadline)
