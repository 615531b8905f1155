"""Tracks the roots of one session. Any thread may call; calls wait for one another."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from ..base.limits import Limits
from ..state.changes import Changes, FileChange, Run, Version, run_here
from .errors import TrackingError
from .ledger import Ledger
from .mirror import UNKNOWN, Arrival, Mirror
from .restore import restore
from .spool import Spool
from .unified import diff_of


@attrs.define(eq=False)
class Span:
    """A stretch of time: what each path that changed in it was at its start."""

    entry: int = 0
    began: int = 0
    before: dict[str, Version | None] = attrs.Factory(dict)
    shared: set[str] = attrs.Factory(set)
    lost_sight: bool = False
    """Whether the ledger was lost meanwhile, and with it who else was at work."""


class Tracker:
    def __init__(
        self,
        roots: Iterable[str | os.PathLike[str]],
        limits: Limits,
        run: Run = run_here,
    ) -> None:
        """Copy the roots, of which the first is the session's folder. `run` serves `revert`."""
        self._roots = list(dict.fromkeys(os.path.realpath(root) for root in roots))
        self._limits = limits
        self._run = run
        self._lock = threading.RLock()
        self._session = Span()
        self._turns: list[Span] = []
        self._results = Spool()  # lives for as long as a result does
        with _explained(), contextlib.ExitStack() as stack:
            self._ledger = Ledger(self._roots)
            self._entries = stack.enter_context(contextlib.ExitStack())
            self._entries.callback(self._ledger.close)
            self._mirror = Mirror(self._roots, self._ledger.folder, limits)
            stack.callback(self._mirror.close)
            self._mirror.refresh()
            self._inventory = self._ledger.inventory()
            self._close = weakref.finalize(self, _close_in, os.getpid(), stack.pop_all())

    def begin(self) -> Span:
        """Call before the prompt is sent, and pass the result to `end` however the turn ends."""
        with self._working():
            turn = Span(self._ledger.begin())
            try:
                self._refresh()
            except BaseException:
                self._ledger.end(turn.entry, [])
                raise
            turn.began = self._mirror.looked
            self._turns.append(turn)
            return turn

    def end(self, turn: Span) -> Changes:
        try:
            with self._working():
                self._finish(turn)
                return self._changes(turn)
        finally:
            with self._lock, contextlib.suppress(ValueError):
                self._turns.remove(turn)  # if the store could not be rebuilt

    def so_far(self, span: Span) -> Changes:
        with self._working():
            self._refresh()
            return self._changes(span)

    def since_start(self) -> Changes:
        """What differs now from when the tracker was opened. A turn may be running."""
        return self.so_far(self._session)

    def close(self) -> None:
        """Remove the private store. Results stay readable, and can still be reverted."""
        with self._lock:
            self._close()
            self._session, self._turns, self._results = Span(), [], Spool()

    def undo(
        self, files: Sequence[FileChange], folders: Mapping[Path, int | None], shared: bool
    ) -> None:
        """Revert as a turn of our own, so that nobody takes it for someone else's work."""
        with self._lock:
            if not self._close.alive:
                return restore(files, folders, shared)
            turn = self.begin()
            try:
                restore(files, folders, shared)
            finally:
                with self._working():
                    self._finish(turn)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock, _explained():
            if not self._close.alive:
                raise TrackingError("Changes are no longer tracked: the session is closed.")
            if not all(map(os.path.lexists, self._inventory)):
                self._rebuild()
            yield
            self._inventory = self._ledger.inventory()

    def _rebuild(self) -> None:
        """The cache folder has been cleaned. The copy was never there, so nothing is lost."""
        self._inventory = [self._ledger.folder]  # so that this is tried again if it fails
        self._entries.close()
        self._ledger = Ledger(self._roots)
        self._entries.callback(self._ledger.close)
        self._mirror.index_in(self._ledger.folder)
        for turn in self._turns:
            turn.entry, turn.lost_sight = self._ledger.begin(), True
        self._inventory = self._ledger.inventory()

    def _finish(self, turn: Span) -> None:
        written = None
        try:
            self._refresh()
            written = list(turn.before)
        finally:
            self._turns.remove(turn)
            self._ledger.end(turn.entry, written)

    def _refresh(self) -> None:
        changed = self._mirror.refresh()
        seen = self._mirror.seen
        if not self._turns:
            self._session.shared.update(changed)
        for span in (self._session, *self._turns):
            for path, old in changed.items():
                span.before.setdefault(path, old)
        for turn in self._turns:
            if turn.lost_sight:
                turn.shared.update(turn.before)
            for other in self._ledger.others_during(turn.entry) if changed else ():
                turn.shared.update(filter(other.may_have_written, changed))
            self._session.shared.update(turn.shared.intersection(changed))
        for path in changed:  # nobody's work is in a file that is as it was
            if self._session.before[path] == (seen[path].version if path in seen else None):
                self._session.shared.discard(path)
                self._mirror.arrivals.pop(path, None)

    def _changes(self, span: Span) -> Changes:
        files = []
        folders: dict[Path, int | None] = {}
        roots = [Path(root) for root in self._roots]
        for name, old in sorted(span.before.items()):
            path, seen = Path(name), self._mirror.seen.get(name)
            new = seen.version if seen else None
            if old and old.is_folder:
                folders[path], old = old.mode, None
            if new and new.is_folder:
                folders.setdefault(path, None)
                new = None
            if old != new:
                root = next(root for root in roots if path.is_relative_to(root))
                arrival = self._mirror.arrivals.get(name) if new else None
                if arrival and arrival.looked <= span.began:
                    arrival = None
                why_not = self._why_not_revertible(old, new, arrival)
                old, new = self._copy(old), self._copy(new)
                shared = name in span.shared or arrival is not None
                files.append(
                    FileChange(
                        path, root, _name(path, roots[0]), old, new, diff_of, why_not, shared
                    )
                )
        # A folder that someone else may have made or removed goes only with a file in it.
        above = {folder for change in files for folder in change.path.parents} if folders else ()
        folders = {
            p: mode for p, mode in folders.items() if p in above or str(p) not in span.shared
        }
        return Changes(files, cwd=roots[0], folders=folders, undo=_Undo(self), run=self._run)

    def _copy(self, version: Version | None) -> Version | None:
        if version and version.content:
            return Version(version.mode, self._results.keep(version.content.read()))
        return version

    def _why_not_revertible(
        self, old: Version | None, new: Version | None, arrival: Arrival | None
    ) -> str | None:
        if old is UNKNOWN:
            return "was ignored before, so no copy of it was kept"
        if any(version and not version.content for version in (old, new)):
            limit = self._limits.max_file_bytes
            return f"is unreadable or too large to keep (Limits.max_file_bytes is {limit:,})"
        if arrival and arrival.is_from_ignored:
            return "may be the only copy of an ignored file that was moved"
        return None


class _Undo:
    """Reverts through the tracker while there is one. A result does not keep it alive."""

    def __init__(self, tracker: Tracker | None = None) -> None:
        self._tracker = weakref.ref(tracker) if tracker else lambda: None

    def __call__(
        self, files: Sequence[FileChange], folders: Mapping[Path, int | None], shared: bool
    ) -> None:
        tracker = self._tracker()
        (tracker.undo if tracker else restore)(files, folders, shared)

    def __reduce__(self) -> tuple[object, ...]:
        return _Undo, ()


def _name(path: Path, cwd: Path) -> str:
    """Not from its own root, where two files of one name could be taken for each other."""
    with contextlib.suppress(ValueError):  # it is on another drive
        path = Path(os.path.relpath(path, cwd))
    return path.as_posix()


def _close_in(pid: int, stack: contextlib.ExitStack) -> None:
    if os.getpid() == pid:  # a forked child that exits must leave its parent's store alone
        stack.close()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise TrackingError(f"Changes cannot be tracked: {error}") from error
