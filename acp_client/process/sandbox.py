"""What a confined process may read and write. The system's own tools enforce it.

Of the paths that a sandbox names, the nearest one above a file decides, and hiding wins a tie.
"""

import enum
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import attrs

from ..base.paths import StrPath, real_path
from ..changes.places import reverted_folder
from .command import checked_text

_WILDCARD = re.compile(r"[*?\[]")
_MATCH_SECONDS = 5
# What git runs or obeys, outside the sandbox, the next time that the user calls it.
_GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
_GIT_CONTROL = re.compile(
    rf"/\.git(/((modules|worktrees)/.+/)?({'|'.join(map(re.escape, _GIT_CONTROLS))})(/|$)|$)", re.I
)


class Access(enum.IntEnum):
    WRITE = 0
    READ = 1
    HIDDEN = 2


def _texts(given: StrPath | Iterable[StrPath]) -> list[str]:
    items = [given] if isinstance(given, str | bytes | os.PathLike) else given
    texts = [checked_text(item, "A path of the sandbox") for item in items]
    if "" in texts:
        raise ValueError('A path of the sandbox is empty. For the current folder, give ".".')
    return texts


def _real_paths(given: StrPath | Iterable[StrPath]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(map(real_path, _texts(given))))


def _paths_and_patterns(given: StrPath | Iterable[StrPath]) -> tuple[Path | str, ...]:
    def sort_out(item: StrPath) -> Path | str:
        (text,) = _texts([item])
        if not isinstance(item, str):
            return real_path(text)
        is_path = os.path.isabs(text) or text.startswith(("~", "../"))
        return real_path(text) if is_path and not _WILDCARD.search(text) else text

    return tuple(map(sort_out, [given] if isinstance(given, str | os.PathLike) else given))


def _comparable(path: Path) -> Path:
    return Path(str(path).lower()) if sys.platform == "darwin" else path


@attrs.frozen(slots=False)
class Sandbox:
    """Has the operating system hold an agent, and the commands that we run for it, to these bounds.

    Everything is read-only but the folders in `write`. What `hide` names cannot be read at all.
    """

    write: tuple[Path, ...] = attrs.field(default=(), converter=_real_paths)
    hide: tuple[Path | str, ...] = attrs.field(default=(), converter=_paths_and_patterns)
    """Paths, or patterns as in .gitignore, where `./name` stands for the top of a folder."""
    network: bool = attrs.field(default=True, validator=attrs.validators.instance_of(bool))
    folders: tuple[Path, ...] = attrs.field(default=(), converter=_real_paths, kw_only=True)
    """Where patterns apply, besides the folders in `write` and the agent's working directory."""
    state: tuple[Path, ...] = attrs.field(default=(), converter=_real_paths, kw_only=True)
    """The agent's own files and folders. They are writable, and a missing one is made a folder."""

    def can_read(self, path: StrPath) -> bool:
        """Say whether the sandbox lets an absolute path be read. It blocks, to follow links."""
        return self._access(path) is not Access.HIDDEN

    def can_write(self, path: StrPath) -> bool:
        """Say whether the sandbox lets an absolute path be written. It blocks, to follow links."""
        return self._access(path) is Access.WRITE and not any(
            _GIT_CONTROL.search(form.as_posix()) for form in (Path(path), real_path(path))
        )

    def started_in(self, cwd: StrPath) -> "Sandbox":
        """Return this sandbox with its patterns applied below `cwd` too."""
        return attrs.evolve(self, folders=(*self.folders, cwd))

    def layout(self, entering: Callable[[str], object] = str) -> dict[Path, Access]:
        """Look at the disk, and return each path at which access changes, outermost first.

        A writable folder that lies in another is listed so that it cannot be renamed, which would
        carry what it holds away from the rule that names it. `entering` is told of each folder that
        is about to be searched.
        """
        for path in self.state:
            if not os.path.lexists(path):
                with suppress(OSError):  # then the agent could not have made it either
                    path.mkdir(0o700, parents=True)
        for path in self.write:
            if not path.exists():
                raise ValueError(f"{str(path)!r}, in write, does not exist. Create it first")
        for path in (*self.write, *self.state):
            if real_path(path) != path:
                raise ValueError(f"{str(path)!r} has been replaced by a link")

        places = {p: a for p, a in self._named.items() if a is Access.HIDDEN or p.exists()}
        # A link may have been removed since, to bring its target out of hiding.
        places |= self._link_targets
        fixed = list(places)
        has_exceptions = any(str(text).startswith("!") for text in self.hide)
        for folder in self.write:
            for control in map(real_path, _git_controls(folder, places)):
                if nearest(places, control) is Access.WRITE:
                    places[control] = Access.READ
                    fixed.append(control)
        for folder, matches in self._patterns:
            for path in _matching(folder, matches, entering):
                if (real := real_path(path)).exists():
                    places[real] = Access.HIDDEN
                    if real != path:
                        self._link_targets[real] = Access.HIDDEN
                    by_name_alone = real == path and matches(path.name + "/" * real.is_dir())
                    if has_exceptions or not by_name_alone:
                        fixed.append(real)
        for parent in {parent for path in fixed for parent in path.parents}:
            if parent.is_dir() and nearest(places, parent) is Access.WRITE:
                places[parent] = Access.WRITE
        return {
            path: access
            for path, access in sorted(places.items(), key=lambda item: item[0].parts)
            if access is not Access.HIDDEN or nearest(places, path.parent) is not Access.HIDDEN
        }

    def anchors(self) -> list[Path]:
        """Return the paths, which need not exist, at or below which something may be hidden."""
        return [*self._hidden_paths(), *(folder for folder, _ in self._patterns)]

    def hidden_at(self, place: str, entering: Callable[[str], object]) -> Iterator[Path]:
        """Yield what is to be hidden at or below a path that has just appeared."""
        below = os.path.join(place, "")
        found = [path for path in self._hidden_paths() if f"{path}/".startswith(below)]
        for folder, matches in self._patterns:
            if (top := os.path.join(folder, "")).startswith(below):
                found += _matching(folder, matches, entering)
            elif place.startswith(top):
                if matches(name := place[len(top) :] + "/" * os.path.isdir(place)):
                    found.append(Path(place))
                elif name.endswith("/") and not os.path.islink(place):
                    found += _matching(folder, matches, entering, name)
        for path in found:
            if (real := real_path(path)) != path:
                self._link_targets[real] = Access.HIDDEN
            yield real

    def catch_up(self) -> None:
        """Wait, briefly, until what has appeared so far is hidden from the commands that run."""
        for wait in list(self.lookouts):
            wait()

    @cached_property
    def lookouts(self) -> set[Callable[[], None]]:
        return set()

    def _hidden_paths(self) -> list[Path]:
        places = self._named | self._link_targets
        return [path for path, access in places.items() if access is Access.HIDDEN]

    def _access(self, path: StrPath) -> Access:
        real = real_path(path)
        for folder, matches in self._patterns:
            for form in map(_comparable, (real, Path(os.path.abspath(path)))):
                if form.is_relative_to(top := _comparable(folder)) and form != top:
                    name = form.relative_to(top)
                    above = (f"{each.as_posix()}/" for each in name.parents[:-1])
                    if any(map(matches, (name.as_posix() + "/" * os.path.isdir(real), *above))):
                        return Access.HIDDEN
        places = self._named | self._link_targets
        return nearest({_comparable(p): access for p, access in places.items()}, _comparable(real))

    @cached_property
    def _named(self) -> dict[Path, Access]:
        hidden = {path: Access.HIDDEN for path in self.hide if isinstance(path, Path)}
        if self.hide:  # a hidden file may have been reverted
            hidden[reverted_folder()] = Access.HIDDEN
        return dict.fromkeys((*self.write, *self.state), Access.WRITE) | hidden

    @cached_property
    def _link_targets(self) -> dict[Path, Access]:
        """Where the links led that a pattern has matched."""
        return {}

    @cached_property
    def _patterns(self) -> list[tuple[Path, Callable[[str], bool]]]:
        """Each folder that has patterns, and the test for a path relative to it."""
        lines: dict[Path, list[str]] = {}
        for text in self.hide:
            if isinstance(text, Path):
                continue
            if os.path.isabs(text) or text.startswith(("~/", "../")):
                top = _WILDCARD.split(text)[0].rpartition("/")[0]
                lines.setdefault(real_path(top or "/"), []).append(text[len(top) :])
            else:
                for folder in dict.fromkeys((*self.write, *self.folders)):
                    lines.setdefault(folder, []).append(re.sub(r"^(!?)\./", r"\1/", text))
        return [(folder, _matcher(patterns)) for folder, patterns in lines.items()]


def checked_sandbox(value: object) -> Sandbox:
    if not isinstance(value, Sandbox):
        raise TypeError(f"sandbox must be an acp_client.Sandbox, not {type(value).__name__}.")
    return value


def nearest(places: dict[Path, Access], path: Path) -> Access:
    """Return the access that the nearest of `places` at or above `path` gives."""
    return next((places[p] for p in (path, *path.parents) if p in places), Access.READ)


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Return the test for one entry by itself. A folder's name ends in a slash."""
    from ..base.globs import translate
    from ..base.patterns import OutOfTime, PatternList

    lines = []
    for pattern in patterns:
        try:
            translate(pattern)
        except ValueError as error:
            raise ValueError(f"{pattern!r}, in hide, can match nothing: {error}") from None
        # To cover a folder is to hide what is put there later too, and takes only one mount.
        lines += [pattern, re.sub(r"^(!?+)/?+(.+/)\*\*$", r"\1/\2", pattern)]
    listed = PatternList(lines, math.inf, ignore_case=sys.platform == "darwin")

    def matches(name: str) -> bool:
        bare, deadline = name.removesuffix("/"), time.monotonic() + _MATCH_SECONDS
        with suppress(OutOfTime):
            return bool(listed.verdict(bare, folder=bare != name, deadline=deadline))
        return True

    return matches


def _matching(
    top: Path, matches: Callable[[str], bool], entering: Callable[[str], object], start: str = ""
) -> Iterator[Path]:
    waiting = [start]
    while waiting:
        prefix = waiting.pop()
        entering(folder := os.path.join(top, prefix))
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if isinstance(error, PermissionError):
                yield top / prefix  # the agent might open it up, and we cannot tell what it holds
            continue
        for entry in entries:
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            name = prefix + entry.name + "/" * is_folder
            if matches(name):
                yield Path(entry.path)
            elif is_folder and not entry.is_symlink() and not name.endswith(".git/objects/"):
                waiting.append(name)


def _git_controls(folder: Path, places: dict[Path, Access]) -> Iterator[Path]:
    for git in [folder] if folder.name == ".git" else [folder / ".git", *folder.glob("*/.git")]:
        if os.path.isfile(git):
            yield git
        elif os.path.isdir(git) and nearest(places, real_path(git)) is Access.WRITE:
            with suppress(OSError):
                (git / "hooks").mkdir(exist_ok=True)  # only what exists can be made read-only
            for inner in (git, *git.glob("modules/*"), *git.glob("worktrees/*")):
                yield from filter(os.path.exists, (inner / name for name in _GIT_CONTROLS))
