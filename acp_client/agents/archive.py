"""Unpacks a zip or tar file that nobody has vouched for. Nothing is written outside its folder.

`extractall` will not do: zipfile's drops modes and links, and tarfile's has no filter before
Python 3.11.4. Links are made last, so that no file is ever written through one.
"""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

import attrs

from ..base.limits import MIB
from ..base.text import excerpt

MAX_BYTES = 4096 * MIB
MAX_MEMBERS = 100_000

_LONGEST_LINK = 4096


@attrs.frozen
class _Member:
    name: str
    mode: int
    size: int = 0
    data: IO[bytes] | None = None
    link: str | None = None


def inside(folder: Path, name: str) -> Path:
    """Return the place of a relative name, with either kind of slash, or raise `ValueError`."""
    path = PureWindowsPath(name)
    is_odd = os.name == "nt" and any(":" in part or not part.strip(". ") for part in path.parts)
    if path.anchor or ".." in path.parts or is_odd:
        raise ValueError(f"{name[:200]!a} leads outside its folder")
    return folder.joinpath(*path.parts)


def unpack(file: IO[bytes], folder: Path, *, is_zip: bool) -> None:
    """Fill the empty `folder`, or raise `ValueError` with the cause."""
    links: dict[Path, str] = {}
    size = 0
    try:
        for count, member in enumerate(_zip_members(file) if is_zip else _tar_members(file), 1):
            if (size := size + member.size) > MAX_BYTES or count > MAX_MEMBERS:
                raise ValueError(f"it holds over {MAX_BYTES // MIB} MiB or {MAX_MEMBERS:,} files")
            path = inside(folder, member.name)
            if member.link is None and member.data is None:
                path.mkdir(parents=True, exist_ok=True)
                continue
            # Every folder is made before any link is, so a link cannot take a folder's place.
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.link is not None:
                links[path] = member.link
            elif member.data is not None:
                with member.data, path.open("wb") as copy:
                    shutil.copyfileobj(member.data, copy)
                path.chmod(0o755 if member.mode & 0o111 else 0o644)
    except Exception as error:  # each decompressor has errors of its own
        if isinstance(error, ValueError) or getattr(error, "errno", None):  # ours, or the disk's
            raise
        raise ValueError(f"it is damaged ({excerpt(str(error), 80) or 'cut short'})") from None
    for path, target in links.items():
        path.symlink_to(target)
    for path in links:
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise ValueError(f"the link {path.name!a} leads outside its folder")


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name, mode = info.filename, info.external_attr >> 16
            if name.endswith(("/", "\\")):
                yield _Member(name, mode)
            elif stat.S_ISLNK(mode):
                with archive.open(info) as data:
                    yield _Member(name, mode, link=os.fsdecode(data.read(_LONGEST_LINK)))
            else:
                yield _Member(name, mode, info.file_size, archive.open(info))


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    sizes: dict[str, int] = {}
    with tarfile.open(fileobj=file) as archive:
        for info in archive:
            if info.isdir():
                yield _Member(info.name, info.mode)
            elif info.issym():
                yield _Member(info.name, info.mode, link=info.linkname)
            elif info.isreg() or (info.islnk() and info.linkname in sizes):
                # A hard link becomes a copy, from the archive and never from the disk.
                size = sizes[info.name] = sizes[info.linkname] if info.islnk() else info.size
                yield _Member(info.name, info.mode, size, archive.extractfile(info))
            else:
                raise ValueError(f"{info.name[:200]!a} is not a file, a folder or a link inside it")
        archive.fileobj.read(MIB)  # the checksum of what was decompressed is tested at the end
