"""Finds what may have changed in one root or nested repository, by asking git with our own index.

git walks the tree and applies the ignore rules, in other processes, so the work left for Python
grows with the changes alone. It stores no content: attributes and filters never touch ours.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Container, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..base.limits import Limits
from .disk import Survey
from .git import UNCONFIGURED, Git, GitFailed, names, stop

_OTHERS = ("ls-files", "-z", "--others", "--exclude-standard")
_STALE = ("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=dirty")
_IGNORED = (*_OTHERS, "--ignored", "--directory")
_HERE = "./"  # a root below the top of its repository, until it has an indexed file
_REINDEX_AT = 100  # looking at fewer files again costs less than writing the index


class Scan(NamedTuple):
    folders: set[str]
    """Those that may have come or gone, though no file in them has."""
    ignored: set[str]
    """The files and whole folders that the rules leave out."""
    repositories: set[str]
    """Those nested here. Each has its own rules, and so needs its own scanner."""


class Scanner:
    def __init__(self, root: str, store: Path, limits: Limits) -> None:
        self.root = root
        self.suspects: set[str] = set()
        """Every file that the index does not vouch for."""
        self._prefix = os.path.join(root, "")
        self._index = store / "index"
        self._limits = limits
        self._folders: set[str] = set()
        self._unindexable = 0

        theirs = Git(root, limits.handler_seconds)
        top = theirs.ask("rev-parse", "--show-toplevel")
        # Rules from above count, unless they would hide the very folder that was asked for.
        inside = top and Path(root).is_relative_to(top)
        if not inside or (Path(top) != Path(root) and theirs.ask("check-ignore", root)):
            top = root
        private = {**UNCONFIGURED, "GIT_DIR": str(store), "GIT_WORK_TREE": top}
        self._git = Git(root, limits.handler_seconds, private)
        self._git.run("init", "--quiet", "--template=")
        if excludes := theirs.ask("config", "--path", "core.excludesFile"):
            self._git.run("config", "core.excludesFile", excludes)
        (store / "info").mkdir(exist_ok=True)
        (store / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        excludes = theirs.ask("rev-parse", "--git-path", "info/exclude")
        if inside and (top != root or Path(root, ".git").exists()):
            with contextlib.suppress(OSError):
                if Path(root, excludes).is_file():
                    (store / "info/exclude").write_bytes(Path(root, excludes).read_bytes())
        # A file that its repository tracks is not ignored, whatever the rules say. That index is a
        # file of the workspace, so it could name anything.
        committed = names(
            theirs.ask("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        )
        committed = [name for name in committed if ".git" not in name.lower().split("/")]
        self._committed = {os.path.normpath(os.path.join(root, name)) for name in committed}
        self.suspect(self._committed)

    def scan(self) -> Scan:
        """Add to `suspects`, and return what else there is to know."""
        with contextlib.suppress(FileNotFoundError):
            # Else git would read, at every scan, the files that are as new as the index.
            os.utime(self._index)
        with contextlib.ExitStack() as stack:
            running = []
            for command in (_STALE, (*_OTHERS, "--directory"), _IGNORED):
                running.append(self._git.start(*command))
                stack.callback(stop, running[-1])
            stale, others, left_out = (names(self._git.finish(each)) for each in running)
        repositories: set[str] = set()

        @cache
        def is_ours(folder: str) -> bool:
            if folder == self.root or not is_ours(os.path.dirname(folder)):
                return folder == self.root
            if is_repository(folder):
                repositories.add(folder)
            return folder not in repositories

        def ours(listed: list[str]) -> dict[str, bool]:
            paths = ((self._path(name), name.endswith("/")) for name in listed if name != _HERE)
            return {path: is_folder for path, is_folder in paths if is_ours(os.path.dirname(path))}

        ignored = set(ours(_outermost_ignored(left_out)))
        changed, listed = list(map(self._path, stale)), ours(others)
        # A stale file stays suspect: if its folder is moved back, git finds it unchanged again.
        self.suspect([*changed, *(path for path in listed if not listed[path])])
        # git names only the outermost folder that has no indexed file, and none that has taken the
        # place of one.
        tops = [self.root] if _HERE in others else [*listed, *changed]
        folders, has_new_files = self._walk(tops, ignored, is_ours)
        if has_new_files:
            listed = ours(names(self._git.run(*_OTHERS)))
            self.suspect(path for path in listed if not listed[path])
        folders.update(map(os.path.dirname, changed))
        former, self._folders = self._folders, folders
        return Scan({self.root, *former, *folders}, ignored, repositories)

    def suspect(self, paths: Iterable[str]) -> None:
        self.suspects.update(path for path in paths if path.startswith(self._prefix))

    def index(self) -> None:
        """Have git vouch for the suspects from now on, if that pays. Read them only after this."""
        paths = self.suspects
        if len(paths) < self._unindexable + _REINDEX_AT:
            return
        survey = Survey([self.root])
        present, gone = [], []
        for path in sorted(paths):  # in any other order, git takes quadratic time
            status = survey.status(path)
            if status is None or stat.S_ISDIR(status.st_mode):
                gone.append(path)
            elif stat.S_ISLNK(status.st_mode) or (
                status.st_size <= self._limits.max_file_bytes and os.access(path, os.R_OK)
            ):
                present.append(path)
        # git would not list one of these if it came back.
        forgotten = set(gone) - self._committed
        self._unindexable = len(paths) - len(present) - len(forgotten)
        with contextlib.suppress(GitFailed):  # a file changed under git; the next scan tries again
            self._update(gone, "--force-remove")
            self._update(present, "--add", "--remove", "--replace", "--info-only")
            self.suspects.difference_update(present, forgotten)

    def _walk(
        self, tops: list[str], ignored: Container[str], is_ours: Callable[[str], bool]
    ) -> tuple[set[str], bool]:
        """Return the folders at or below `tops`, and whether a file in them may be new to us."""
        survey, waiting = Survey([self.root]), list(tops)
        folders, has_new_files = set(), False
        for path in waiting:
            if path not in ignored and survey.is_folder(path) and is_ours(path):
                folders.add(path)
                with contextlib.suppress(OSError), os.scandir(path) as entries:
                    for entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append(entry.path)
                        elif entry.path not in self.suspects and entry.path not in ignored:
                            has_new_files = True
        return folders, has_new_files

    def _update(self, paths: list[str], *flags: str) -> None:
        if paths:
            lines = (path[len(self._prefix) :].replace(os.sep, "/") for path in paths)
            self._git.run("update-index", *flags, "-z", "--stdin", lines=lines)

    def _path(self, name: str) -> str:
        return self._prefix + name.rstrip("/").replace("/", os.sep)


def is_repository(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, ".git"))


def _outermost_ignored(listed: list[str]) -> list[str]:
    """Drop each folder that is listed only because all that it holds so far is ignored."""
    following = [*listed[1:], ""]
    return [
        name
        for name, after in zip(listed, following, strict=False)
        if not (name.endswith("/") and after.startswith(name))
    ]
