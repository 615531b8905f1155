"""Writes one file's change as git would, so that `git apply` and diff viewers take it."""

import base64
import difflib
import hashlib
import io
import os
import stat
import string
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..state.changes import FileChange
from .git import UNCONFIGURED, Git

_QUICK_LINES = 300  # past this, starting git beats difflib, whose time is quadratic or worse
_SECONDS = 60
_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # of a binary patch's lines, from 1

Spelling = Callable[[str], str]


class Side(NamedTuple):
    mode: int | None
    data: bytes | None


def diff_of(change: FileChange, context: int = 3, *, exact_after: Spelling | None = None) -> str:
    """Return a diff to read or, with `exact_after`, one that gives the file's very bytes.

    That is a binary patch, unless the lines are UTF-8 and `exact_after` leaves them as they are.
    """
    before, after = change.versions()
    old = Side(change.old_mode, change.old) if before else None
    new = Side(change.new_mode, change.new) if after else None
    return unified(change.name, old, new, context, exact_after)


def unified(
    name: str, old: Side | None, new: Side | None, context: int, spell: Spelling | None = None
) -> str:
    """A side is None where there is no file."""
    old_mode, new_mode = (side.mode if side else None for side in (old, new))
    if old_mode and new_mode and stat.S_IFMT(old_mode) != stat.S_IFMT(new_mode):
        return unified(name, old, None, context, spell) + unified(name, None, new, context, spell)
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    head = f"diff --git {a} {b}\n"
    if not old:
        head, a = head + f"new file mode {_octal(new_mode)}\n", "/dev/null"
    elif not new:
        head, b = head + f"deleted file mode {_octal(old_mode)}\n", "/dev/null"
    elif old_mode and new_mode and old_mode != new_mode:
        head += f"old mode {_octal(old_mode)}\nnew mode {_octal(new_mode)}\n"
    before, after = (side.data if side else b"" for side in (old, new))
    if before is None or after is None:
        return head + f"Files {a} and {b} differ (their contents were not kept)\n"
    if before == after:
        return head
    if b"\0" in before or b"\0" in after:
        return head + (_binary(old, new) if spell else f"Binary files {a} and {b} differ\n")
    a, b = (label + "\t" if " " in label else label for label in (a, b))
    text = (hunks := _hunks(before, after, context)).decode(errors="replace")
    if spell and (text := spell(text)).encode() != hunks:
        # The lines follow as comments, so that a reader still sees the change.
        return head + _binary(old, new) + "".join(f"# {line}\n" for line in text.split("\n")[:-1])
    return f"{head}--- {a}\n+++ {b}\n{text}"


def _binary(old: Side | None, new: Side | None) -> str:
    names, literals = [], []
    for side in (old, new):
        data = (side and side.data) or b""
        blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False)
        names.append(blob.hexdigest() if side else "0" * 40)
        packed, width = zlib.compress(data), len(_LENGTHS)
        parts = (packed[start : start + width] for start in range(0, len(packed), width))
        lines = (f"{_LENGTHS[len(p) - 1]}{base64.b85encode(p, True).decode()}\n" for p in parts)
        literals.append(f"literal {len(data)}\n{''.join(lines)}\n")
    return f"index {'..'.join(names)}\nGIT binary patch\n{''.join(reversed(literals))}"


def _hunks(before: bytes, after: bytes, context: int) -> bytes:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    if len(old) * len(new) > _QUICK_LINES**2:
        return _hunks_by_git(before, after, context)
    lines = list(difflib.diff_bytes(difflib.unified_diff, old, new, n=context))[2:]
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    )


def _hunks_by_git(before: bytes, after: bytes, context: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").write_bytes(before)
        Path(folder, "b").write_bytes(after)
        git = Git(folder, _SECONDS, {**UNCONFIGURED, "GIT_DIR": os.devnull})
        process = git.start("diff", "--no-index", "--text", f"--unified={context}", "a", "b")
        output = git.finish(process, highest_status=1)
    hunks = output[output.index("\n@@") + 1 :]
    return hunks.encode(sys.getfilesystemencoding(), "surrogateescape")


def _octal(mode: int | None) -> str:
    return "120000" if stat.S_ISLNK(mode or 0) else f"{mode or 0o100644:o}"


def _quoted(name: str) -> str:
    if name.isprintable() and '"' not in name and "\\" not in name:
        return name
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'
