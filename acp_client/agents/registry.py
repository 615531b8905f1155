"""Reads the public agent registry's format from a file or URL that the user named.

An entry becomes an `npx` or `uvx` command. Its package is only ever a name and a version, never a
flag of the launcher, a path or a URL. Archives are not downloaded.
"""

from __future__ import annotations

import http.client
import re
import shutil
import threading
import urllib.request
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs
import orjson

from ..base.text import as_text, excerpt, printable
from ..base.version import __version__
from ..errors import ConfigError
from .entry import AgentEntry, is_local_http, is_url, read_entry, shown_url
from .source import MAX_BYTES, decode, read_file, slip_in

FETCH_SECONDS = 15.0

_ID = re.compile(r"[a-z][a-z0-9-]*")
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_VERSION = r"[A-Za-z0-9^~][A-Za-z0-9._+-]*"
_LAUNCHERS = {
    "npx": (["npx", "--yes"], re.compile(rf"(@{_NAME}/)?{_NAME}(@{_VERSION})?")),
    "uvx": (["uvx"], re.compile(rf"{_NAME}(\[[A-Za-z0-9,_-]+\])?((==|@){_VERSION})?")),
}
_ARCHIVE = re.compile(r"\.(tgz|tar|gz|zip|whl)$", re.I)  # a launcher reads such a name as a path


@attrs.frozen
class Registry:
    entries: dict[str, AgentEntry] = attrs.Factory(dict)
    unusable: dict[str, str] = attrs.Factory(dict)
    """Why each of the other agents cannot be run."""


def load_registry(source: str) -> Registry:
    where = printable(shown_url(source) if is_url(source) else source)
    text = decode(_fetch(source, where), where) if is_url(source) else read_file(Path(source))
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        advice = slip_in(text[error.pos :])
        raise ConfigError(f"The registry {where} is not valid JSON: {error}.{advice}") from None
    agents = document.get("agents") if isinstance(document, dict) else None
    if not isinstance(agents, list):
        raise ConfigError(f'The registry {where} has no "agents" list.')
    registry = Registry()
    installed = {launcher for launcher in _LAUNCHERS if shutil.which(launcher)}
    for number, agent in enumerate(agents, 1):
        name = agent.get("id") if isinstance(agent, dict) else None
        if not isinstance(name, str) or not _ID.fullmatch(name):
            registry.unusable[f"#{number}"] = "Its id must be lower-case letters, digits and -."
        elif name not in registry.entries:
            try:
                registry.entries[name] = _read_agent(name, agent.get("distribution"), installed)
            except ValueError as error:
                registry.unusable[name] = str(error)
    return registry


def _read_agent(name: str, ways: Any, installed: set[str]) -> AgentEntry:
    ways = ways if isinstance(ways, dict) else {}
    offered = [launcher for launcher in _LAUNCHERS if isinstance(ways.get(launcher), dict)]
    if not offered:
        raise ValueError(
            f"It has no npx or uvx package. Install it yourself, and give [agents.{name}] a "
            "command in the config file."
        )
    launcher = next((each for each in offered if each in installed), offered[0])
    (start, pattern), way = _LAUNCHERS[launcher], ways[launcher]
    package, args = way.get("package"), way.get("args") or []
    if not isinstance(package, str) or not pattern.fullmatch(package) or _ARCHIVE.search(package):
        raise ValueError(f"{as_text(package)[:80]!a} is not a package's name and version.")
    if not isinstance(args, list):
        raise ValueError("Its args must be a list of strings.")
    table = {"command": [*start, package, *args], "env": way.get("env") or {}}
    return read_entry(name, table, Path())


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_local_http(parts):
        raise ValueError("a registry names commands to run, so it must come over https")
    if parts.username is not None or not url.isprintable() or " " in url:
        raise ValueError("its URL must hold no user name, password or space")


class _CheckedRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: Any, fp: Any, *rest: Any, **named: Any) -> Any:
        fp.close()  # or its body would be read, whatever its size
        _check_url(rest[-1])
        return super().redirect_request(req, fp, *rest, **named)


def _fetch(url: str, where: str) -> bytes:
    body: Future[bytes] = Future()

    def download() -> None:
        try:
            _check_url(url)
            request = urllib.request.Request(url, None, {"User-Agent": f"acp-client/{__version__}"})
            opener = urllib.request.build_opener(_CheckedRedirects)
            with opener.open(request, timeout=FETCH_SECONDS) as response:
                body.set_result(response.read(MAX_BYTES + 1))
        except (OSError, ValueError, http.client.HTTPException) as error:
            body.set_exception(error)

    # A socket's timeout bounds neither the name lookup nor a server that drips.
    threading.Thread(target=download, name="acp_client registry", daemon=True).start()
    try:
        return body.result(FETCH_SECONDS)
    except TimeoutError:
        cause = f"it took over {FETCH_SECONDS:g} s"
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = excerpt(str(getattr(error, "reason", error)))
    raise ConfigError(f"The registry {where} could not be fetched: {cause}.")
