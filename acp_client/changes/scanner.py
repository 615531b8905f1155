"""Finds which files of one root may have changed, by asking git with an index of our own.

git walks the tree and applies the ignore rules, in other processes, so the work left for Python
grows with the changes alone. It stores no content: attributes and filters never touch ours.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ..base.limits import Limits
from .disk import Survey
from .git import UNCONFIGURED, Git, GitFailed, names, stop

_OTHERS = ("ls-files", "-z", "--others", "--exclude-standard")
_STALE = ("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=dirty")
_IGNORED = (*_OTHERS, "--ignored", "--directory")
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_PLACEHOLDER = ".acp-client-placeholder"
_REINDEX_AT = 100  # looking at fewer files again costs less than writing the index


class Scanner:
    def __init__(self, root: str, store: Path, limits: Limits) -> None:
        self.root = root
        self.ignored: set[str] = set()
        """The files and whole folders that the rules left out, when last asked."""
        self._prefix = os.path.join(root, "")
        self._index = store / "index"
        self._limits = limits
        self._unindexed: set[str] = set()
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
        self._include_committed(root)

    def scan(self, *, ignored_too: bool) -> set[str]:
        """Return every path that the index does not vouch for."""
        with contextlib.suppress(FileNotFoundError):
            # Else git would read, at every scan, the files that are as new as the index.
            os.utime(self._index)
        with contextlib.ExitStack() as stack:
            running = []
            for command in (_STALE, _OTHERS, _IGNORED)[: 3 if ignored_too else 2]:
                running.append(self._git.start(*command))
                stack.callback(stop, running[-1])
            stale, others, *ignored = (names(self._git.finish(each)) for each in running)
        # git does not list a repository that has taken the place of an indexed file.
        others += [f"{name}/" for name in stale if os.path.lexists(f"{self._prefix}{name}/.git")]
        while nested := [name for name in others if name.endswith("/")]:
            self._enter(nested)
            others, *ignored = (names(self._git.run(*each)) for each in (_OTHERS, _IGNORED))
            if set(nested) & set(others):
                raise GitFailed(f"git would not look into the repository {nested[0]!r}.")
        if ignored and ignored_too:
            self.ignored = set(self._paths(_outermost_ignored(ignored[0])))
        # A stale file stays suspect: if its folder is moved back, git finds it unchanged again.
        self.suspect(self._paths(others + stale))
        return set(self._unindexed)

    def suspect(self, paths: Iterable[str]) -> None:
        self._unindexed.update(path for path in paths if path.startswith(self._prefix))

    def empty_folders(self) -> list[str]:
        """Folders without an indexed file, which a revert must not take for the agent's."""
        listed = self._paths(
            n for n in names(self._git.run(*_OTHERS, "--directory")) if n[-1] == "/"
        )
        return [folder for top in listed for folder, _, files in os.walk(top) if not files]

    def index(self, paths: set[str]) -> None:
        """Have git vouch for `paths` from now on, if that pays. Read them only after this."""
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
        gone = [path for path in gone if os.path.basename(path) != _PLACEHOLDER]
        self._unindexable = len(paths) - len(present) - len(gone)
        with contextlib.suppress(GitFailed):  # a file changed under git; the next scan tries again
            self._update(gone, "--force-remove")
            self._update(present, "--add", "--remove", "--replace", "--info-only")
            self._unindexed.difference_update(present, gone)

    def _update(self, paths: list[str], *flags: str) -> None:
        if paths:
            lines = (path[len(self._prefix) :].replace(os.sep, "/") for path in paths)
            self._git.run("update-index", *flags, "-z", "--stdin", lines=lines)

    def _enter(self, repositories: list[str]) -> None:
        """git walks into a nested repository only if the index has a path inside it."""
        above = self._git.run("rev-parse", "--show-prefix").removesuffix("\n")
        lines = (f"100644 {_EMPTY_BLOB}\t{above}{name}{_PLACEHOLDER}" for name in repositories)
        self._git.run("update-index", "--add", "--replace", "-z", "--index-info", lines=lines)
        for folder in self._paths(repositories):
            self._include_committed(folder)

    def _include_committed(self, folder: str) -> None:
        """A file that its repository tracks is not ignored, whatever the rules say."""
        listed = names(Git(folder, self._limits.handler_seconds).ask("ls-files", "-z"))
        for name in listed:
            # The index is a file of the workspace, so it could name anything.
            path = os.path.normpath(os.path.join(folder, name))
            if ".git" not in name.lower().split("/"):
                self.suspect([path])

    def _paths(self, listed: Iterable[str]) -> list[str]:
        return [self._prefix + name.rstrip("/").replace("/", os.sep) for name in listed]


def _outermost_ignored(listed: list[str]) -> list[str]:
    """Drop each folder that is listed only because all that it holds so far is ignored."""
    following = [*listed[1:], ""]
    return [
        name
        for name, after in zip(listed, following, strict=False)
        if not (name.endswith("/") and after.startswith(name))
    ]
