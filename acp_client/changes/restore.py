"""Puts files back. Everything is checked, and written aside, before anything is replaced.

What is taken away goes into an archive first. A file that was moved in and then rewritten cannot be
told from a new one, and may be the only copy.
"""

import contextlib
import os
import secrets
import stat
import sys
import tarfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..state.changes import FileChange, Version
from . import disk
from .errors import RevertConflict, TrackingError
from .places import reverted_folder
from .spool import digest_of

_ARCHIVE_SECONDS = 30 * 24 * 3600
_CHANGED = "has changed again since"
_SHARED = (
    "may hold work by another session or by you, or have been moved in from outside or from an"
    " ignored place; look at its diff, and pass shared=True to revert it all the same"
)


def restore(files: Sequence[FileChange], folders: Mapping[Path, int | None], shared: bool) -> None:
    files = _check(files, shared)
    aside: dict[Path, Path] = {}
    try:
        try:
            survey = _survey(files)
            for change in files:
                if version := change.versions()[0]:
                    folder = _nearest_folder(change, survey)
                    aside[change.path] = folder / f".acp-revert-{secrets.token_hex(8)}"
                    _write(aside[change.path], version, like=survey.status(str(change.path)))
            _archive([change for change in files if change.kind != "deleted"])
        except OSError as error:
            raise TrackingError(f"Nothing was reverted: {error}") from error
        files = _check(files, shared)  # writing took time
        try:
            _commit(files, aside, folders)
        except OSError as error:
            raise TrackingError(
                f"The revert stopped part of the way: {error}. Revert again to finish it."
            ) from error
    finally:
        for path in aside.values():
            with contextlib.suppress(OSError):
                path.unlink()


def _survey(files: Sequence[FileChange]) -> disk.Survey:
    return disk.Survey(str(change.root) for change in files)


def _check(files: Sequence[FileChange], shared: bool) -> list[FileChange]:
    """Return the files that are not yet as they were, if all of those can be put back."""
    survey = _survey(files)
    due = [change for change in files if not _is(change.path, change.versions()[0], survey)]
    leaving = {change.path for change in due if change.kind == "added"}
    reasons = {
        change.path: reason
        for change in due
        if (reason := _obstacle(change, shared, leaving, survey))
    }
    if reasons:
        raise RevertConflict(reasons)
    return due


def _obstacle(
    change: FileChange, shared: bool, leaving: set[Path], survey: disk.Survey
) -> str | None:
    if not change.revertible:
        return change.why_not_revertible
    if not _is(change.path, change.versions()[1], survey):
        return _CHANGED
    if change.shared and not shared:
        return _SHARED
    folder = _nearest_folder(change, survey)
    if not os.access(folder, os.W_OK):
        return "is in a folder that cannot be written to"
    if change.kind == "deleted":
        step = folder / change.path.relative_to(folder).parts[0]
        if not leaving.issuperset(_files_at(step)):
            return "has something else in its place, or in that of its folder"
    return None


def _is(path: Path, version: Version | None, survey: disk.Survey) -> bool:
    status = survey.status(str(path))
    if status is None or stat.S_ISDIR(status.st_mode):
        return version is None
    if version is None or version.content is None or version.mode != status.st_mode:
        return False
    data = disk.read(str(path), status, version.content.size)
    return data is not None and digest_of(data) == version.content.digest


def _nearest_folder(change: FileChange, survey: disk.Survey) -> Path:
    for folder in change.path.parents:
        if survey.is_folder(str(folder)) if folder.is_relative_to(change.root) else folder.is_dir():
            return folder
    return change.root


def _is_real(path: Path) -> bool:
    return os.path.realpath(path) == str(path)


def _files_at(path: Path) -> list[Path]:
    if path.is_dir() and not path.is_symlink():
        return [file for entry in path.iterdir() for file in _files_at(entry)]
    return [path] if os.path.lexists(path) else []


def _write(path: Path, version: Version, like: os.stat_result | None) -> None:
    assert version.content
    data = version.content.read()
    if stat.S_ISLNK(version.mode):
        path.symlink_to(os.fsdecode(data))
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        mode = stat.S_IMODE(version.mode)
        if sys.platform == "win32":
            path.chmod(mode)
        else:
            owner = like or path.parent.stat()
            if os.geteuid() == 0:  # as in a container, where the files are someone else's
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            file.flush()
            os.fchmod(file.fileno(), mode)


def _archive(files: Sequence[FileChange]) -> None:
    folder, now = reverted_folder(), time.time()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        with contextlib.suppress(OSError):  # another revert has got there first
            if old.stat().st_mtime < now - _ARCHIVE_SECONDS:
                old.unlink()
    if files:
        name = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(4)}.tar"
        with tarfile.open(folder / name, "x") as archive:
            for change in files:
                archive.add(change.path, recursive=False)


def _commit(
    files: Sequence[FileChange], aside: Mapping[Path, Path], folders: Mapping[Path, int | None]
) -> None:
    for change in files:
        if sys.platform == "win32" and change.new_mode and stat.S_ISREG(change.new_mode):
            change.path.chmod(stat.S_IWRITE)  # a read-only file cannot be removed there
        if change.kind == "added":
            change.path.unlink()
    for folder in sorted(folders, reverse=True):
        if folders[folder] is None and _is_real(folder):
            with contextlib.suppress(OSError):  # it holds something else
                folder.rmdir()
    made = []

    def make(inner: Path) -> None:
        for folder in reversed([each for each in (inner, *inner.parents) if not each.is_dir()]):
            folder.mkdir(stat.S_IMODE(folders.get(folder) or 0o777) | stat.S_IRWXU)
            made.append(folder)

    for change in files:
        if change.kind == "deleted":
            make(change.path.parent)
            if not change.path.is_symlink():
                for empty, _, _ in os.walk(change.path, topdown=False):
                    os.rmdir(empty)
        if change.kind != "added":
            aside[change.path].replace(change.path)
    for folder, mode in folders.items():
        if mode is not None and _is_real(folder):
            with contextlib.suppress(FileExistsError):  # a file has its place now
                make(folder)
    for folder in reversed(made):
        if mode := folders.get(folder):
            folder.chmod(stat.S_IMODE(mode))
