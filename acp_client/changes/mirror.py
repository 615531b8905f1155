"""Our copy of the roots: every file as it was when we last looked."""

import itertools
import os
import stat
import tempfile
import time
from collections.abc import Collection, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from ..base.limits import MIB, Limits
from ..base.paths import real_path
from ..state.changes import Version
from . import disk
from .errors import TrackingError
from .places import reverted_folder, shared_folder
from .scanner import Scanner, is_repository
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

    def is_same_file(self, other: "Seen | None") -> bool:
        # On Windows, a file that replaces another is given its time of birth, which is the ctime.
        return other is not None and any(
            self.stamp[part] == other.stamp[part] for part in (disk.INODE, disk.CTIME)
        )


class Arrival(NamedTuple):
    """Marks a file whose content may be older than its place here, with no other copy left."""

    looked: int
    is_from_ignored: bool


class Mirror:
    def __init__(self, roots: Sequence[str], store: Path, limits: Limits) -> None:
        self.seen: dict[str, Seen] = {}
        self.arrivals: dict[str, Arrival] = {}
        self.looked = 0
        self._roots = roots
        self._limits = limits
        self._limit = limits.max_file_bytes
        self._skip = tuple(os.path.join(ours, "") for ours in (shared_folder(), reverted_folder()))
        self._spool = Spool()
        self._recent: set[str] = set()
        self._ignored: set[str] = set()
        for root in roots:
            _refuse_a_home(root)
        self.index_in(store)

    def refresh(self) -> dict[str, Version | None]:
        """Look again, and return what each path that differs was before."""
        now, ignored = time.time_ns(), self._ignored
        paths = self._suspects()
        survey = disk.Survey(self._roots)
        found = {path: self._look(path, survey.status(path), now) for path in sorted(paths)}
        for path, status in survey.folders.items():
            found[path] = self._look(path, status, now)
        _drop_other_spellings(found, self.seen)

        before: dict[str, Version | None] = {}
        former: dict[str, Seen] = {}
        for path, seen in found.items():
            known = self.seen.pop(path, None)
            old = known.version if known else None
            if seen:
                self.seen[path] = seen
            if seen and not known and ignored and _is_within(path, ignored):
                if seen.version.is_folder or seen.written_by < self.looked:
                    continue
                old = UNKNOWN
            if old != (seen.version if seen else None):
                before[path] = old
                if known and known.version.content:
                    former[path] = known
        if self.looked:
            unlisted = ignored - self._ignored - former.keys()
            self._note_arrivals(before, former, not all(map(os.path.lexists, unlisted)), now)
        # git compares whole seconds, so it would miss a second write within the same one.
        self._recent = {
            path
            for path, seen in found.items()
            if seen and seen.written_by + disk.SECOND > now and not seen.version.is_folder
        }
        self.looked = now
        return before

    def index_in(self, store: Path) -> None:
        """Begin the indexes afresh, at the next look."""
        self._store = store
        self._scanners: dict[str, Scanner] = {}

    def close(self) -> None:
        self._spool.close()
        self.seen, self._scanners = {}, {}

    def _suspects(self) -> set[str]:
        survey, paths = disk.Survey(self._roots), set(self._recent)
        scanners: dict[str, Scanner] = {}
        ignored: set[str] = set()
        waiting = [*self._roots, *filter(is_repository, self._scanners)]
        for folder in waiting:
            if folder not in scanners and survey.is_folder(folder):
                scanners[folder] = self._scanners.get(folder) or self._new_scanner(folder)
                scan = scanners[folder].scan()
                paths |= scan.folders
                ignored |= scan.ignored
                waiting += scan.repositories
        if scanners.keys() != self._scanners.keys():
            # What is in a folder that has gained or lost its scanner, no index vouches for.
            tops = tuple(os.path.join(top, "") for top in scanners.keys() ^ self._scanners.keys())
            unsure = [path for path in self.seen if (path + os.sep).startswith(tops)]
            paths.update(unsure)
            for scanner in scanners.values():
                scanner.suspect(unsure)
        self._scanners, self._ignored = scanners, ignored
        for scanner in scanners.values():
            scanner.suspects = {p for p in scanner.suspects if not p.startswith(self._skip)}
            paths |= scanner.suspects
        for root in () if self.looked else self._roots:
            self._refuse_too_much(root, paths)
        for scanner in scanners.values():
            scanner.index()
        return {path for path in paths if not path.startswith(self._skip)}

    def _new_scanner(self, folder: str) -> Scanner:
        return Scanner(folder, Path(tempfile.mkdtemp(dir=self._store)), self._limits)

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

    def _note_arrivals(
        self, changed: Collection[str], former: dict[str, Seen], lost_ignored: bool, now: int
    ) -> None:
        """After `mv .env env.bak` or `mv ~/data.csv .`, a revert would delete the only copy."""
        by_content = {old.version.content: path for path, old in former.items()}
        by_inode = {old.stamp[disk.INODE]: path for path, old in former.items()}
        arrivals, strangers = {}, {}
        for path in changed:
            new = self.seen.get(path)
            if not (new and new.version.content) or new.is_same_file(former.get(path)):
                continue
            # A new file may be given the inode of one that was removed, so only an old one counts.
            is_old = disk.existed_by(path) < self.looked
            source = by_content.get(new.version.content)
            if source := source or (by_inode.get(new.stamp[disk.INODE]) if is_old else None):
                if source in self.arrivals:
                    arrivals[path] = self.arrivals[source]
            elif is_old:
                strangers[path] = new.version.content, Arrival(now, lost_ignored)
        if strangers:
            kept = {seen.version.content for p, seen in self.seen.items() if p not in changed}
            arrivals |= {path: mark for path, (data, mark) in strangers.items() if data not in kept}
        self.arrivals |= arrivals

    def _refuse_too_much(self, root: str, paths: set[str]) -> None:
        prefix, survey = os.path.join(root, ""), disk.Survey([root])
        inside = (survey.status(path) for path in paths if path.startswith(prefix))
        files = (status for status in inside if status and not stat.S_ISDIR(status.st_mode))
        sizes = [status.st_size for status in itertools.islice(files, MAX_FILES + 1)]
        if len(sizes) > MAX_FILES:
            raise _too_large(root, f"it has more than {MAX_FILES:,} files that are not ignored")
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


def _is_within(path: str, places: Container[str]) -> bool:
    return path in places or any(str(parent) in places for parent in Path(path).parents)


def _drop_other_spellings(found: dict[str, Seen | None], known: dict[str, Seen]) -> None:
    """Where case does not count, a file renamed to `README` is still the `readme` that we know."""
    stamps = {(p.casefold(), seen.stamp) for p, seen in found.items() if seen and p in known}
    for path, seen in list(found.items()):
        if seen and seen.stamp and path not in known and (path.casefold(), seen.stamp) in stamps:
            del found[path]
