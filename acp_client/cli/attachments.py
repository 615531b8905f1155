"""Finds a prompt's text and files before the agent starts, and sends each in a form it accepts."""

from __future__ import annotations

import glob
import mimetypes
import os
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..limits import MIB, Limits
from .common import BadInput

if TYPE_CHECKING:
    from ..client import Client
    from ..protocol.models import ContentBlock

MAX_FILES = 1000
MAX_BYTES = Limits().max_file_bytes

_MOST_MATCHES = 100 * MAX_FILES  # folders match too, and a link may lead round in a circle


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_BYTES:
        raise BadInput(f"Stdin is over the limit of {MAX_BYTES // MIB} MiB.")
    return decode(data, "Stdin")


def read_argument(text: str) -> str:
    """Restore the bytes that an ASCII locale could not decode."""
    return decode(text.encode("utf-8", "surrogateescape"), "The prompt")


def decode(data: bytes, what: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{what} is not UTF-8 (line {line}). Save it again as UTF-8.") from None


def find_files(patterns: Iterable[str]) -> list[Path]:
    """Expand each pattern as a shell would, with `**` for any depth. Each file comes once."""
    sizes: dict[Path, int] = {}
    for pattern in map(os.path.expanduser, patterns):
        names = [pattern] if os.path.exists(pattern) else glob.iglob(pattern, recursive=True)
        matches = sorted(islice(names, _MOST_MATCHES))
        files = [Path(name).resolve() for name in matches if os.path.isfile(name)]
        if not files:
            advice = f" For a folder's files, use '{os.path.join(pattern, '**')}'."
            raise BadInput(f"--attach {pattern} matches no file.{advice * os.path.isdir(pattern)}")
        sizes |= {file: file.stat().st_size for file in files}
        too_many = len(sizes) > MAX_FILES or len(matches) == _MOST_MATCHES
        if too_many or sum(sizes.values()) > MAX_BYTES:
            raise BadInput(
                f"--attach {pattern} passes the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES // MIB} MiB. Narrow it, or let the agent read the files itself."
            )
    return list(sizes)


def block_for(path: Path, client: Client) -> ContentBlock:
    from .. import content

    media = mimetypes.guess_type(path)[0] or ""
    # Models take no other kinds of image, and an SVG is text.
    is_image = media in ("image/png", "image/jpeg", "image/gif") or path.suffix.lower() == ".webp"
    if is_image and client.supports("image"):
        return content.image(path)
    if media.startswith("audio/") and client.supports("audio"):
        return content.audio(path)
    return content.file(path) if client.supports("embedded_context") else content.link(path)
