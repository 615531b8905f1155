"""Lists a workspace's regular files in sorted order, blocking. No link is ever followed."""

import os
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from ..base.limits import MIB
from ..base.patterns import OutOfTime, PatternList
from ..changes.git import Git
from .disk import read_bytes

_IGNORE_FILES = (".gitignore", ".ignore")
_GIT_SECONDS = 2


@attrs.frozen
class _Layer:
    """One folder's rules, and where a path from the root is cut and extended to be its own."""

    rules: PatternList
    cut: int
    prefix: str = ""


def walk(
    root: Path, deadline: float, wanted: Callable[[str, bool], bool] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each file that is not ignored: its path, and its path from `root` with slashes.

    `wanted(relative, is_folder)` may pass over a file, or a folder with all that is in it.
    """
    if os.path.realpath(root) != str(root):
        return
    # A stack rather than recursion, since folders can be nested deeper than Python calls can.
    stack = [_enter(str(root), "", _inherited(root, deadline), deadline)]
    while stack:
        entries, prefix, layers = stack[-1]
        for entry in entries:
            trio.from_thread.check_cancelled()
            if time.monotonic() > deadline:
                raise OutOfTime
            relative = prefix + entry.name
            try:
                folder = entry.is_dir(follow_symlinks=False) and not _is_junction(entry)
                listed = folder or entry.is_file(follow_symlinks=False)
            except OSError:
                continue
            if not listed or entry.name == ".git" or (wanted and not wanted(relative, folder)):
                continue
            if _is_ignored(layers, relative, folder):
                continue
            if not folder:
                yield entry.path, relative
            else:
                stack.append(_enter(entry.path, f"{relative}/", layers, deadline))
                break
        else:
            stack.pop()


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and os.path.realpath(entry.path) != entry.path


def _is_ignored(layers: list[_Layer], relative: str, folder: bool) -> bool:
    for layer in layers:
        path = layer.prefix + relative[layer.cut :]
        bytewise = path if path.isascii() else os.fsencode(path).decode("latin-1")
        verdict = layer.rules.verdict(bytewise, folder=folder)
        if verdict is not None:
            return verdict
    return False


def _enter(
    folder: str, prefix: str, layers: list[_Layer], deadline: float
) -> tuple[Iterator[os.DirEntry[str]], str, list[_Layer]]:
    entries = {}
    with suppress(OSError), os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    if ".git" in entries:
        layers = []  # another repository, which the rules of the outer one do not reach
    if any(name in entries for name in (".git", *_IGNORE_FILES)):
        layers = [_Layer(_rules(Path(folder), deadline), len(prefix)), *layers]
    return (entries[name] for name in sorted(entries)), prefix, layers


def _inherited(root: Path, deadline: float) -> list[_Layer]:
    """Return the rules of the folders above `root` in its repository, if any, innermost first."""
    folders = [root, *root.parents]
    top = next((i for i, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return [
        _Layer(_rules(folder, deadline), 0, f"{root.relative_to(folder).as_posix()}/")
        for folder in folders[1 : top + 1]
    ]


def _rules(folder: Path, deadline: float) -> PatternList:
    git = folder / ".git"
    # In a worktree or a submodule, .git is a file that leads to the real folder.
    if link := _text(git).removeprefix("gitdir:").strip():
        git = folder / link
        git /= _text(git / "commondir").strip()
    files = [git / "info" / "exclude", *(folder / name for name in _IGNORE_FILES)]
    if os.path.isdir(git):
        files.insert(0, _global_excludes(folder))
    # Git matches bytes, not characters, and Latin-1 has one character for each.
    text = b"\n".join(map(_content, files)).decode("latin-1")
    return PatternList((line.removesuffix("\r") for line in text.split("\n")), deadline)


def _global_excludes(repository: Path) -> Path:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    named = ""
    with suppress(OSError):
        named = Git(str(repository), _GIT_SECONDS).ask("config", "--path", "core.excludesFile")
    return Path(os.path.realpath(repository / (named or Path(home, "git/ignore"))))


def _text(path: Path) -> str:
    return _content(path).decode(errors="surrogateescape")


def _content(path: Path) -> bytes:
    try:
        return read_bytes(path, MIB).removeprefix(BOM_UTF8)
    except (OSError, ValueError):
        return b""
