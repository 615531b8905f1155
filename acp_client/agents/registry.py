"""Reads the public agent registry's format from a file or URL that the user named.

An entry becomes an `npx` or `uvx` command, or a `Binary` that can be installed. A package is only
ever a name and a version, never a flag of the launcher, a path or a URL.
"""

from __future__ import annotations

import platform
import re
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import attrs

from ..base.paths import is_url
from ..base.text import as_text, excerpt, printable, shown_url
from ..errors import ConfigError
from ..protocol.raw import dig, obj
from .download import FAILURES, cause_of, open_url
from .entry import AgentEntry, read_entry
from .installed import NAME
from .source import MAX_BYTES, decode, parse_json, read_file

FETCH_SECONDS = 15.0

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_VERSION = r"[A-Za-z0-9^~][A-Za-z0-9._+-]*"
_LAUNCHERS = {
    "npx": (["npx", "--yes"], re.compile(rf"(@{_NAME}/)?{_NAME}(@{_VERSION})?")),
    "uvx": (["uvx"], re.compile(rf"{_NAME}(\[[A-Za-z0-9,_-]+\])?((==|@){_VERSION})?")),
}
_ARCHIVE = re.compile(r"\.(tgz|tar|gz|zip|whl)$", re.I)  # a launcher reads such a name as a path


@attrs.frozen
class Binary:
    """An agent's download for this machine."""

    version: str
    url: str = attrs.field(repr=False)
    sha256: str | None
    program: str
    args: tuple[str, ...]
    env: dict[str, str] = attrs.field(repr=False)


@attrs.frozen
class Registry:
    entries: dict[str, AgentEntry] = attrs.Factory(dict)
    unusable: dict[str, str] = attrs.Factory(dict)
    """Why each of the other agents cannot be run."""
    binaries: dict[str, Binary] = attrs.Factory(dict)


def this_machine() -> str:
    """Return the registry's name for this system and processor."""
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return f"{platform.system().lower()}-{machine}"


def load_registry(source: str) -> Registry:
    where = printable(shown_url(source) if is_url(source) else source)
    text = decode(_fetch(source, where), where) if is_url(source) else read_file(source)
    agents = dig(parse_json(text, f"The registry {where}"), "agents")
    if not isinstance(agents, list):
        raise ConfigError(f'The registry {where} has no "agents" list.')
    registry = Registry()
    installed = {launcher for launcher in _LAUNCHERS if shutil.which(launcher)}
    for number, agent in enumerate(agents, 1):
        name = dig(agent, "id")
        if not isinstance(name, str) or not NAME.fullmatch(name):
            registry.unusable[f"#{number}"] = "Its id must be lower-case letters, digits and -."
        elif name not in registry.entries and name not in registry.unusable:
            ways = obj(agent.get("distribution"))
            try:
                registry.binaries[name] = _read_binary(name, agent.get("version"), ways)
                otherwise = f"It ships as a binary. Get it with `acp-client install {name}`."
            except ValueError as error:
                otherwise = str(error)
            try:
                registry.entries[name] = _read_package(name, ways, installed, otherwise)
            except ValueError as error:
                registry.unusable[name] = str(error)
    return registry


def _read_binary(name: str, version: object, ways: dict[str, Any]) -> Binary:
    machine = this_machine()
    build = obj(ways.get("binary")).get(machine)
    if not isinstance(build, dict):
        raise ValueError(
            f"It has no npx or uvx package, and no binary for {machine}. Install it yourself, and "
            f"give [agents.{name}] a command in the config file."
        )
    url, program, digest = (build.get(key) for key in ("archive", "cmd", "sha256"))
    if not (isinstance(url, str) and isinstance(program, str)):
        raise ValueError("Its binary needs an archive and a cmd.")
    if digest is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", as_text(digest)):
        raise ValueError("Its sha256 must be 64 hexadecimal digits.")
    entry = _entry(name, [name], build)
    shown, args = excerpt(as_text(version or ""), 40), (entry.command or ())[1:]
    return Binary(shown, url, digest and str(digest).lower(), program, args, dict(entry.env))


def _read_package(
    name: str, ways: dict[str, Any], installed: set[str], otherwise: str
) -> AgentEntry:
    offered = [launcher for launcher in _LAUNCHERS if isinstance(ways.get(launcher), dict)]
    if not offered:
        raise ValueError(otherwise)
    launcher = next((each for each in offered if each in installed), offered[0])
    (start, pattern), way = _LAUNCHERS[launcher], ways[launcher]
    package = way.get("package")
    if not isinstance(package, str) or not pattern.fullmatch(package) or _ARCHIVE.search(package):
        raise ValueError(f"{as_text(package)[:80]!a} is not a package's name and version.")
    return _entry(name, [*start, package], way)


def _entry(name: str, start: list[str], way: dict[str, Any]) -> AgentEntry:
    if not isinstance(args := way.get("args") or [], list):
        raise ValueError("Its args must be a list of strings.")
    return read_entry(name, {"command": [*start, *args], "env": way.get("env") or {}}, Path())


def _fetch(url: str, where: str) -> bytes:
    body: Future[bytes] = Future()

    def download() -> None:
        try:
            with open_url(url, FETCH_SECONDS) as response:
                body.set_result(response.read(MAX_BYTES + 1))
        except FAILURES as error:
            body.set_exception(error)

    # A socket's timeout bounds neither the name lookup nor a server that drips.
    threading.Thread(target=download, name="acp_client registry", daemon=True).start()
    try:
        return body.result(FETCH_SECONDS)
    except TimeoutError:
        cause = f"it took over {FETCH_SECONDS:g} s"
    except FAILURES as error:
        cause = cause_of(error)
    raise ConfigError(f"The registry {where} could not be fetched: {cause}.")
