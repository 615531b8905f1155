"""Where each trial works, and which files it has changed there."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from ...base.limits import Limits
from ...changes.errors import TrackingError
from ...changes.tracker import Span, Tracker
from ..base.output import say
from ..base.own_files import OwnFiles
from ..base.records import changes_record
from . import copies
from .tally import Record

if TYPE_CHECKING:
    from ...process.sandbox import Sandbox
    from ...state.result import TurnResult

_KINDS = {"edit": "modified", "move": "modified", "delete": "deleted"}
_MOST_WATCHED = 8  # each tracker begins with a copy of its folder, and keeps it


@attrs.define
class Place:
    folder: str
    sandbox: Sandbox | None
    """For a check that runs here."""
    _own_files: OwnFiles
    _tracker: Tracker | None = None
    _keeps_diff: bool = False
    _span: Span | None = attrs.field(default=None, init=False)

    def own_copy(self, file: Path, original: str) -> Path:
        """Return this place's copy of a file of the `original` folder, or else that file."""
        with suppress(ValueError):
            name = file.resolve().relative_to(os.path.realpath(original))
            if self.folder != original and (copy := Path(self.folder, name)).is_file():
                return copy
        return file

    async def begin(self) -> None:
        if self._tracker:
            self._span = await trio.to_thread.run_sync(self._tracker.begin)

    async def changes(self, result: TurnResult) -> Record:
        """Return what differs on disk since `begin` or, if that is not known, what tools edited."""
        if self._span:
            try:
                return await trio.to_thread.run_sync(self._compare)
            except TrackingError as error:
                say(f"Warning: {error}")
        changes: dict[str, str] = {}
        for call in result.tool_calls:
            if call.status == "completed" and call.kind in _KINDS:
                changes |= dict.fromkeys(call.paths, _KINDS[call.kind])
                changes |= {diff.path: diff.kind for diff in call.diffs}
        return {"changes": [{"path": self._name(p), "kind": kind} for p, kind in changes.items()]}

    def _compare(self) -> Record:
        assert self._tracker and self._span
        found = [each for each in self._tracker.end(self._span) if each.path not in self._own_files]
        return changes_record(found, self._keeps_diff)

    def _name(self, path: str) -> str:
        with suppress(ValueError):
            return Path(path).relative_to(os.path.realpath(self.folder)).as_posix()
        return path


@attrs.define
class SharedFolders:
    """Trials work in the folders themselves. The disk shows whose work a change is only if they
    are `alone`: on this machine, and one at a time."""

    _own_files: OwnFiles
    _alone: bool
    _trackers: dict[str, Tracker | None] = attrs.field(factory=dict, init=False)

    def confine(self, sandbox: Sandbox) -> Sandbox:
        return sandbox

    @asynccontextmanager
    async def enter(self, folder: str, sandbox: Sandbox | None) -> AsyncIterator[Place]:
        if self._alone and folder not in self._trackers:
            await trio.to_thread.run_sync(self._watch, folder)
        yield Place(folder, sandbox, self._own_files, self._trackers.get(folder))

    def close(self, keep: int = 0) -> None:
        while len(self._trackers) > keep:
            if tracker := self._trackers.pop(next(iter(self._trackers))):
                tracker.close()

    def _watch(self, folder: str) -> None:
        self.close(keep=_MOST_WATCHED - 1)
        self._trackers[folder] = None
        try:
            self._trackers[folder] = Tracker([folder], Limits())
        except TrackingError as error:  # such as for a whole home folder
            say(f"Warning: Results will list only the files that the agent's edits name. {error}")


@attrs.frozen
class Copies:
    """Each trial works in a copy, below `root`."""

    _own_files: OwnFiles
    _sources: Collection[Path]
    _root: Path

    def confine(self, sandbox: Sandbox) -> Sandbox:
        """Return `sandbox` with the copies writable in place of the originals."""
        write = [
            self._root if any(map(path.is_relative_to, self._sources)) else path
            for path in sandbox.write
        ]
        folders = (*sandbox.folders, *sandbox.write, self._root)
        return attrs.evolve(sandbox, write=write, folders=folders)

    @asynccontextmanager
    async def enter(self, folder: str, sandbox: Sandbox | None) -> AsyncIterator[Place]:
        def wanted(path: Path) -> bool:
            # A sandbox hides what was there when the agent started, and the copies come later.
            return path not in self._own_files and (sandbox is None or sandbox.can_read(path))

        source, tracker = Path(folder).resolve(), None
        copy = await trio.to_thread.run_sync(copies.make_copy, source, self._root, wanted)
        try:
            tracker = await trio.to_thread.run_sync(Tracker, [copy], Limits())
            if sandbox:
                sandbox = attrs.evolve(self.confine(sandbox), write=[copy])
            yield Place(str(copy), sandbox, self._own_files, tracker, True)
        finally:
            with trio.CancelScope(shield=True):
                if tracker:
                    await trio.to_thread.run_sync(tracker.close)
                await trio.to_thread.run_sync(copies.remove, copy.parent)
