"""The changes as users hold them. They need no tracker, so they outlive it and they pickle."""

from __future__ import annotations

import copy
import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, overload

import attrs

Run = Callable[[Callable[[], None]], Any]
"""Runs blocking work in the manner of one interface: at once, or by returning an awaitable."""
Undo = Callable[[Sequence["FileChange"], Mapping[Path, int | None], bool], None]


def run_here(work: Callable[[], None]) -> None:
    work()


class Content(Protocol):
    """The bytes of a file, wherever they are kept."""

    @property
    def digest(self) -> bytes: ...
    @property
    def size(self) -> int: ...
    def read(self) -> bytes: ...


@attrs.frozen(weakref_slot=False)
class Version:
    """A file, a link or a folder at one moment."""

    mode: int
    content: Content | None = None
    stamp: tuple[int, ...] = ()
    """Stands for a content that was not kept: it differs whenever that may."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@attrs.frozen(repr=False)
class FileChange:
    """One file or link that differs."""

    path: Path
    """Absolute, below the root with its links resolved."""
    root: Path
    name: str
    """The path from the session's folder, with forward slashes."""
    _before: Version | None
    _after: Version | None
    _differ: Callable[[FileChange, int], str]
    why_not_revertible: str | None = None
    shared: bool = False
    """Whether someone else's work may be in this change, such as another session's."""

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "added" if not self._before else "modified" if self._after else "deleted"

    @property
    def old(self) -> bytes | None:
        """The bytes before, or a link's target. None if there was no file or it was not kept."""
        return _bytes(self._before)

    @property
    def new(self) -> bytes | None:
        """The same, after."""
        return _bytes(self._after)

    @property
    def old_mode(self) -> int | None:
        """As `st_mode`, so it tells a link from a file."""
        return self._before.mode or None if self._before else None

    @property
    def new_mode(self) -> int | None:
        return self._after.mode or None if self._after else None

    @property
    def revertible(self) -> bool:
        return self.why_not_revertible is None

    def versions(self) -> tuple[Version | None, Version | None]:
        return self._before, self._after

    def diff(self, context: int = 3) -> str:
        """A unified diff in git's format. It holds the file's own control characters."""
        return self._differ(self, context)

    def __repr__(self) -> str:
        return f"<FileChange {self.kind} {self.name!r}>"


def _bytes(version: Version | None) -> bytes | None:
    return version.content.read() if version and version.content else None


Named = str | os.PathLike[str] | FileChange


class Changes(Sequence[FileChange]):
    """The files that differ, in order of path."""

    def __init__(
        self,
        files: Iterable[FileChange] = (),
        *,
        cwd: Path = Path(),
        folders: Mapping[Path, int | None] | None = None,
        undo: Undo | None = None,
        run: Run = run_here,
    ) -> None:
        """`folders` has the former mode of each folder that came or went, or None if it came."""
        self._files = tuple(files)
        self._cwd = cwd
        self._folders = folders or {}
        self._reverted: set[Path] = set()
        self._undo = undo
        self._run = run

    @overload
    def __getitem__(self, index: int) -> FileChange: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[FileChange]: ...
    def __getitem__(self, index: int | slice) -> FileChange | Sequence[FileChange]:
        return self._files[index]

    def __len__(self) -> int:
        return len(self._files)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Changes | list | tuple) and self._files == tuple(other)

    def __repr__(self) -> str:
        return f"Changes({list(self._files)})"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_run": run_here}  # the event loop stays behind

    def __deepcopy__(self, memo: object) -> Changes:
        return self

    def diff(self, context: int = 3) -> str:
        """The diffs of all the files."""
        return "".join(change.diff(context) for change in self._files)

    def revert(self, paths: Named | Iterable[Named] | None = None, *, shared: bool = False) -> Any:
        """Put all the files back as they were, or those in `paths`. Await it, but under `sync`.

        If one has changed again, is not `revertible` or is `shared`, this raises `RevertConflict`
        and writes nothing. `shared=True` takes the last kind too, whoever wrote them.
        """
        known = self._files
        if isinstance(paths, str | os.PathLike | FileChange):
            paths = [paths]
        named = None if paths is None else list(paths)

        def work() -> None:
            files = known if named is None else self._select(named)
            reverted = self._reverted | {change.path for change in files}
            folders = self._folders
            if named is not None and not (files and len(reverted) == len(known)):
                above = {folder for change in files for folder in change.path.parents}
                folders = {path: mode for path, mode in folders.items() if path in above}
            if (files or folders) and self._undo:
                self._undo(files, folders, shared)
            self._reverted = reverted

        return self._run(work)

    def _select(self, named: list[Named]) -> list[FileChange]:
        known = {change.path: change for change in self._files}
        chosen = {}
        for item in named:
            path = item.path if isinstance(item, FileChange) else self._cwd / item
            if path not in known:
                path = path.parent.resolve() / path.name
            if path not in known:
                raise ValueError(f"{str(path)!r} is not among these changes. Nothing was reverted.")
            chosen[path] = known[path]
        return list(chosen.values())


class UnknownChanges(Changes):
    """Stands for changes that could not be read, so that the rest of the result is not lost."""

    def __init__(self, error: Exception) -> None:
        self._error = error
        self._run = run_here

    def __repr__(self) -> str:
        return f"<Changes that are unknown: {self._error}>"

    def __getattr__(self, name: str) -> Any:
        raise copy.copy(self._error) if name == "_files" else AttributeError(name)
