"""Our copy of the roots: every file as it was when we last looked."""

import itertools
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base.limits import MIB, Limits
from ..base.paths import real_path
from ..state.changes import Version
from . import disk
from .errors import TrackingError
from .scanner import Scanner
from .spool import Spool

MAX_FILES = 200_000
MAX_BYTES = 2048 * MIB
_MAX_KEPT = 2 * MAX_BYTES  # with what the turns write
_MAX_FILES_IN_A_HOME = 5000

UNKNOWN = Version(0, stamp=(0,))
"""What a file was while the ignore rules hid it."""


class Seen(NamedTuple):
    version: Version
    stamp: tuple[int, ...]
    written_by: int
    looked: int

    @property
    def modified_by(self) -> int:
        return disk.tick_after(self.stamp[2]) if self.stamp else self.looked


class Mirror:
    def __init__(self, roots: Sequence[str], store: Path, skip: Path, limits: Limits) -> None:
        self.seen: dict[str, Seen] = {}
        self.only_copies: set[str] = set()
        """Files that may have been moved here from an ignored place."""
        self.brought_in: set[str] = set()
        """Files that were new to us at the last look, though they were written earlier."""
        self._roots = roots
        self._limits = limits
        self._limit = limits.max_file_bytes
        self._skip = os.path.join(skip, "")
        self._spool = Spool()
        self._recent: set[str] = set()
        self._looked = 0
        for root in roots:
            _refuse_a_home(root)
        self._scanners = [Scanner(root, store / str(n), limits) for n, root in enumerate(roots)]

    def refresh(self, *, ignored_too: bool) -> dict[str, Version | None]:
        """Look again, and return what each path that differs was before.

        Pass `ignored_too` before the agent works, to know later what it brought to light.
        """
        now = time.time_ns()
        ignored = set().union(*(scanner.ignored for scanner in self._scanners))
        paths = self._suspects(ignored_too)
        survey = disk.Survey(self._roots)
        found = {path: self._look(path, survey.status(path), now) for path in sorted(paths)}
        for path, status in survey.folders.items():
            found[path] = self._look(path, status, now)
        _drop_other_spellings(found, self.seen)

        before: dict[str, Version | None] = {}
        older: dict[str, Version] = {}
        for path, seen in found.items():
            known = self.seen.pop(path, None)
            old = known.version if known else None
            if seen:
                self.seen[path] = seen
            if seen and not known and ignored and _is_within(path, ignored):
                if seen.version.is_folder or seen.written_by < self._looked:
                    continue
                old = UNKNOWN
            if old != (seen.version if seen else None):
                before[path] = old
                is_another = seen and not (known and known.stamp[-1:] == seen.stamp[-1:])
                if seen and is_another and seen.modified_by < self._looked:
                    older[path] = seen.version
        self._note_moves(before, older, ignored)
        # git compares whole seconds, so it would miss a second write within the same one.
        self._recent = {
            path
            for path, seen in found.items()
            if seen and seen.written_by + disk.SECOND > now and not seen.version.is_folder
        }
        self._looked = now
        return before

    def index_again(self, store: Path) -> None:
        scanners = [
            Scanner(root, store / str(n), self._limits) for n, root in enumerate(self._roots)
        ]
        for new, old in zip(scanners, self._scanners, strict=True):
            new.ignored = old.ignored
            new.suspect(self.seen)
        self._scanners = scanners

    def close(self) -> None:
        self._spool.close()
        self.seen = {}
        self._scanners = []

    def _suspects(self, ignored_too: bool) -> set[str]:
        paths = set(self._recent)
        for scanner in self._scanners:
            if not os.path.isdir(scanner.root):
                scanner.suspect(self.seen)
                paths.update(self.seen)
                continue
            listed = scanner.scan(ignored_too=ignored_too)
            listed = {path for path in listed if not path.startswith(self._skip)}
            if not self._looked:
                self._refuse_too_much(scanner.root, listed)
            scanner.index(listed)
            paths |= listed
            if not self._looked:
                paths.update([scanner.root], scanner.empty_folders())
        return paths

    def _look(self, path: str, status: os.stat_result | None, now: int) -> Seen | None:
        if status is None:
            return None
        if stat.S_ISDIR(status.st_mode):
            return Seen(Version(status.st_mode), (), 0, now)
        stamp, known = disk.stamp_of(status), self.seen.get(path)
        # A write within one tick of the last leaves the same stamp, so only age makes it proof.
        if known and known.stamp == stamp and known.written_by < known.looked:
            return known
        data = disk.read(path, status, min(self._limit, _MAX_KEPT - self._spool.size))
        if data is None:
            version = Version(status.st_mode, stamp=stamp)
        else:
            version = Version(status.st_mode, self._spool.keep(data))
        return Seen(version, stamp, disk.written_by(status), now)

    def _note_moves(
        self, before: dict[str, Version | None], older: dict[str, Version], ignored: set[str]
    ) -> None:
        """After `mv .env env.bak` or `mv ~/data.csv .`, a revert would delete the only copy."""
        self.only_copies.difference_update(path for path in before if path not in self.seen)
        self.brought_in = set()
        if older := {path: version for path, version in older.items() if version.content}:
            kept = {old.content for old in before.values() if old}
            kept.update(s.version.content for path, s in self.seen.items() if path not in before)
            self.brought_in = {path for path, new in older.items() if new.content not in kept}
        if self.brought_in and not all(map(os.path.lexists, ignored)):
            self.only_copies.update(self.brought_in)

    def _refuse_too_much(self, root: str, paths: set[str]) -> None:
        if len(paths) > MAX_FILES:
            raise _too_large(root, f"it has more than {MAX_FILES:,} files that are not ignored")
        survey = disk.Survey([root])
        sizes = (status.st_size for status in map(survey.status, paths) if status)
        if sum(size for size in sizes if size <= self._limit) > MAX_BYTES:
            raise _too_large(root, f"its files come to more than {MAX_BYTES // MIB:,} MiB")


def _refuse_a_home(root: str) -> None:
    """git says nothing until it has walked everything, which here could take minutes."""
    if real_path("~").is_relative_to(root):
        entries = (name for _, folders, files in os.walk(root) for name in folders + files)
        if next(itertools.islice(entries, _MAX_FILES_IN_A_HOME, None), None):
            raise _too_large(root, "it holds your whole home folder")


def _too_large(root: str, why: str) -> TrackingError:
    return TrackingError(
        f"{root!r} is too large to track changes in: {why}. "
        "Use the project's own folder, or name what can be left out in a .gitignore file."
    )


def _is_within(path: str, places: set[str]) -> bool:
    return path in places or any(str(parent) in places for parent in Path(path).parents)


def _drop_other_spellings(found: dict[str, Seen | None], known: dict[str, Seen]) -> None:
    """Where case does not count, a file renamed to `README` is still the `readme` that we know."""
    stamps = {(p.casefold(), seen.stamp) for p, seen in found.items() if seen and p in known}
    for path, seen in list(found.items()):
        if seen and seen.stamp and path not in known and (path.casefold(), seen.stamp) in stamps:
            del found[path]
