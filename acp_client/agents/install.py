"""Downloads, checks and unpacks an agent that the registry has as a binary. Blocking."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import orjson

from ..base.limits import MIB
from ..base.text import printable
from ..errors import AcpError, ConfigError
from .archive import inside, unpack
from .download import FAILURES, cause_of, open_url
from .installed import MANIFEST, NAME, home
from .registry import Binary

MAX_BYTES = 2048 * MIB
SILENCE_SECONDS = 60.0

_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz")
_INSTALLERS = (".dmg", ".pkg", ".deb", ".rpm", ".msi", ".appimage")
_FILES = "files-"

Progress = Callable[[int, int | None], None]
"""Is given the bytes so far and, if it is known, their total."""


def install(name: str, binary: Binary, progress: Progress) -> Path:
    """Return the program's path. After a failure, an earlier install is as it was."""
    folder = home() / name
    folder.mkdir(parents=True, exist_ok=True)
    files = Path(tempfile.mkdtemp(prefix=_FILES, dir=folder))
    try:
        program = _fill(files, binary, progress)
        command = [str(program.relative_to(folder)), *binary.args]
        with tempfile.NamedTemporaryFile(dir=files, delete=False) as manifest:
            manifest.write(orjson.dumps({"command": command, "env": binary.env}))
        os.replace(manifest.name, folder / MANIFEST)
    except BaseException as error:
        shutil.rmtree(files, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()
        if isinstance(error, FAILURES):
            raise AcpError(printable(f"{name} was not installed: {cause_of(error)}.")) from None
        raise
    for older in set(folder.glob(f"{_FILES}*")) - {files}:
        shutil.rmtree(older, ignore_errors=True)  # Windows keeps a program that is running
    return program


def remove(name: str) -> None:
    if not (NAME.fullmatch(name) and (home() / name).is_dir()):
        raise ConfigError(printable(f"No agent named {name[:80]!r} is installed in {home()}."))
    (home() / name / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(home() / name)


def _fill(files: Path, binary: Binary, progress: Progress) -> Path:
    program, source = inside(files, binary.program), urlsplit(binary.url).path.lower()
    if source.endswith(_INSTALLERS):
        raise ValueError("it comes as an installer, which you have to run yourself")
    with tempfile.TemporaryFile(dir=files.parent) as download:
        digest = _download(binary.url, download, progress)
        if binary.sha256 not in (None, digest):
            raise ValueError(f"its SHA-256 is {digest}, and the registry says {binary.sha256}")
        download.seek(0)
        if source.endswith((".zip", *_TARS)):
            unpack(download, files, is_zip=source.endswith(".zip"))
        else:
            program.parent.mkdir(parents=True, exist_ok=True)
            with program.open("wb") as copy:
                shutil.copyfileobj(download, copy)
    if not program.is_file():
        raise ValueError(f"its archive has no {binary.program!a}")
    program.chmod(0o755)
    return program


def _download(url: str, file: IO[bytes], progress: Progress) -> str:
    digest = hashlib.sha256()
    with open_url(url, SILENCE_SECONDS) as response:
        total = response.length
        while max(total or 0, file.tell()) <= MAX_BYTES:
            if not (data := response.read(MIB)):
                if total not in (None, file.tell()):
                    raise ValueError(f"the download ended after {file.tell():,} of {total:,} bytes")
                return digest.hexdigest()
            file.write(data)
            digest.update(data)
            progress(file.tell(), total)
    raise ValueError(f"it is over the limit of {MAX_BYTES // MIB} MiB")
