"""Fetches the official schemas, which their makers publish in an npm package, and pins them."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from . import VERSIONS

PACKAGE = "@agentclientprotocol/sdk"
PIN = Path(__file__).with_name("pin.json")
FILES = [f"v{v}/{name}" for v in VERSIONS for name in ("schema.json", "schema.unstable.json")]


def download(release: str) -> dict[str, bytes]:
    """The schema files of one release, by their path."""
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", release):
        raise ValueError(f"{release!r} is not an exact release of {PACKAGE}, such as 2.14.0")
    npm = shutil.which("npm")
    if npm is None:
        raise ValueError("fetching the schemas needs npm on the PATH; install Node.js")
    with tempfile.TemporaryDirectory() as folder:
        command = [npm, "pack", "--ignore-scripts", "--loglevel=error", f"{PACKAGE}@{release}"]
        if subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode:
            raise ValueError(f"npm could not fetch {PACKAGE} {release}; its reason is above")
        (archive,) = Path(folder).glob("*.tgz")
        with tarfile.open(archive) as tar:
            return {name: _member(tar, f"package/schema/{name}") for name in FILES}


def _member(tar: tarfile.TarFile, path: str) -> bytes:
    file = tar.extractfile(path) if path in tar.getnames() else None
    if file is None:
        raise ValueError(f"that release of {PACKAGE} has no {path}; choose a later one")
    return file.read()


def checksums(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def pin(release: str, files: dict[str, bytes]) -> None:
    record = {"package": PACKAGE, "version": release, "sha256": checksums(files)}
    PIN.write_bytes(json.dumps(record, indent=2).encode() + b"\n")


def download_pinned() -> dict[str, bytes]:
    record = json.loads(PIN.read_bytes())
    files = download(record["version"])
    if checksums(files) != record["sha256"]:
        raise ValueError(f"the schemas of {PACKAGE} {record['version']} do not match {PIN.name}")
    return files
