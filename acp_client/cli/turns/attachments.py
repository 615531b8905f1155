"""Finds a prompt's text and files before the agent starts, and sends each in a form it accepts."""

from __future__ import annotations

import fnmatch
import mimetypes
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ...agents.source import decode
from ...base.limits import MIB, Limits
from ..base.ending import BadInput, checking_input
from ..base.output import say

if TYPE_CHECKING:
    from ...api.client import Client
    from ...models import ContentBlock

MAX_FILES = 1000
MAX_BYTES = Limits().max_file_bytes

_WILDCARD = re.compile(r"[*?\[{]")
_SEARCH_SECONDS = Limits().search_seconds


def read_stdin() -> str:
    return decode(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"", "Stdin", MAX_BYTES)


def read_argument(text: str) -> str:
    """Restore the bytes that an ASCII locale could not decode."""
    return decode(text.encode("utf-8", "surrogateescape"), "The prompt")


def find_files(patterns: Iterable[str]) -> list[Path]:
    """Return each file that is named or matched, once. Call it on one of trio's threads."""
    sizes: dict[Path, int] = {}
    for pattern in map(os.path.expanduser, patterns):
        if os.path.isfile(pattern):
            files = [Path(pattern).resolve()]
        else:
            with checking_input():
                files = list(islice(_expand(pattern), MAX_FILES + 1))
        if not files:
            raise BadInput(f"--attach {pattern} matches no file.{_advice(pattern)}")
        sizes |= {file: file.stat().st_size for file in files}
        if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
            raise BadInput(
                f"--attach {pattern} passes the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES // MIB} MiB. Narrow it, or let the agent read the files itself."
            )
    return list(sizes)


def _advice(pattern: str) -> str:
    if os.path.isdir(pattern):
        return f" For a folder's files, use '{os.path.join(pattern, '**')}'."
    if _WILDCARD.search(pattern):
        return (
            " A wildcard passes over hidden files, links and whatever .gitignore or .ignore "
            "names. To send such a file, name it outright."
        )
    return ""


def _expand(pattern: str) -> Iterator[Path]:
    """Yield the files that a wildcard matches, apart from those that a search leaves out."""
    if not _WILDCARD.search(pattern) or pattern.endswith(("/", os.sep)):
        return
    from ...base.patterns import OutOfTime, glob_rules
    from ...host.walk import walk

    base, parts = Path(), list(Path(pattern).parts)
    while parts[1:] and os.path.isdir(base / parts[0]):  # its name may look wild, as [id] does
        base /= parts.pop(0)
    base, glob, here = base.resolve(), "/".join(parts), Path.cwd().resolve()
    # The walk starts above `base`, since the pattern may lead through an ignored folder.
    root = next((up for up in (base, *base.parents) if here.is_relative_to(up)), base)
    lead = list(base.relative_to(root).parts)
    dotted = [word for word in re.split(r"[/{,}]", glob) if word.startswith(".")]

    def wanted(relative: str, folder: bool) -> bool:
        names = relative.split("/")
        if len(names) <= len(lead):
            return folder and os.path.normcase(names[-1]) == os.path.normcase(lead[len(names) - 1])
        below = names[len(lead) :]
        if below[-1].startswith(".") and not any(fnmatch.fnmatch(below[-1], w) for w in dotted):
            return False
        if folder:
            return "**" in glob or len(below) < len(parts)
        return bool(rules.verdict("/".join(below), folder=False))

    deadline = time.monotonic() + _SEARCH_SECONDS
    try:
        rules = glob_rules(f"./{glob}", deadline)
        yield from (Path(path) for path, _ in walk(root, deadline, wanted))
    except OutOfTime:
        raise BadInput(f"--attach {pattern} took over {_SEARCH_SECONDS:g} s. Narrow it.") from None


def block_for(path: Path, client: Client) -> ContentBlock:
    from ... import content

    media = mimetypes.guess_type(path)[0] or ""
    # Models take no other kinds of image, and an SVG is text.
    is_image = media in ("image/png", "image/jpeg", "image/gif") or path.suffix.lower() == ".webp"
    if is_image and client.supports("image"):
        return content.image(path)
    if media.startswith("audio/") and client.supports("audio"):
        return content.audio(path)
    if not client.supports("embedded_context"):
        return content.link(path)
    block = content.file(path)
    if not hasattr(block.resource, "text") and (not media or media.startswith("text/")):
        say(f"Warning: {path} is not UTF-8, so it goes as bytes. If it is text, save it as UTF-8.")
    return block
