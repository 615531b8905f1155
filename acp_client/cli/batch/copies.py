"""`--isolate`: copies of a folder, with no way back into the original. Blocking."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from ...base.paths import user_folder
from ...changes.git import Git, GitFailed

_GIT_SECONDS = 600


@contextmanager
def open_copies(results: Path) -> Iterator[Path]:
    """Give the batch a folder for its copies. Call it while the results are locked.

    The place follows from the results' path, so a resumed batch clears up after a killed one. It
    is away from the project, whose root an agent would find by looking upwards.
    """
    home = user_folder("cache").resolve() / "copies"
    root = home / hashlib.sha256(os.fsencode(results.resolve())).hexdigest()[:16]
    remove(root)
    root.mkdir(0o700, parents=True, exist_ok=True)
    try:
        yield root
    finally:
        remove(root)


def make_copy(source: Path, root: Path, wanted: Callable[[Path], bool]) -> Path:
    """Copy the real folder `source`, under its own name, into a new folder in `root`.

    Call it on one of trio's threads.
    """
    top = Path(tempfile.mkdtemp(dir=root)) / (source.name or "root")
    folders, checkouts = [(source, top)], []
    try:
        for folder, copy in folders:
            copy.mkdir()
            for entry in list(os.scandir(folder)):
                trio.from_thread.check_cancelled()
                path, place = folder / entry.name, copy / entry.name
                if path == root.parent or not wanted(path):
                    continue
                if entry.name == ".git" and _leads_away(path, source):
                    checkouts.append((folder, copy))
                elif entry.is_symlink():
                    place.symlink_to(_link_target(path, source, top), entry.is_dir())
                elif entry.is_dir():
                    folders.append((path, place))
                elif entry.is_file():
                    with suppress(FileNotFoundError):  # it has gone since it was listed
                        shutil.copy2(path, place)
        for folder, copy in checkouts:
            _give_own_repository(folder, copy)
    except BaseException:
        remove(top.parent)
        raise
    return top


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    # What is read-only is left, such as git's objects on Windows.
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files * (os.name == "nt")):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _link_target(link: Path, source: Path, top: Path) -> str:
    """A link into the folder leads into the copy, and any other to where it led."""
    text = os.readlink(link)
    if not os.path.isabs(text) and not os.path.normpath(
        link.parent.relative_to(source) / text
    ).startswith(".."):
        return text
    real = Path(os.path.realpath(link))
    return str(top / real.relative_to(source) if real.is_relative_to(source) else real)


def _leads_away(git: Path, source: Path) -> bool:
    """Say whether a `.git` leads to a repository that a copy would share, as in a worktree."""
    if git.is_dir():
        return git.is_symlink()
    text = os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip() if git.is_file() else ""
    return os.path.isabs(text) or not (git.parent / text).resolve().is_relative_to(source)


def _give_own_repository(folder: Path, copy: Path) -> None:
    """Clone the history. If git cannot, as for a worktree that was pruned, the copy has none."""
    with (
        suppress(FileNotFoundError, GitFailed),
        tempfile.TemporaryDirectory(dir=copy.parent) as clone,
    ):
        git = Git(str(copy), _GIT_SECONDS, {"GIT_ALLOW_PROTOCOL": "file"}).run
        git("clone", "--shared", "--no-checkout", "--", str(folder), clone)
        git("-C", clone, "remote", "remove", "origin")
        Path(clone, ".git").rename(copy / ".git")
        git("reset", "--quiet")
