"""One named agent, and how a table of the config file becomes one.

No value of `env` or `headers` appears in a repr or an error.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult

import attrs

from ..base.paths import is_url
from ..base.text import as_text, did_you_mean, excerpt, mask, secrets_in, shown_url, shown_words
from ..base.timeouts import Activity, parse_ms

if TYPE_CHECKING:
    from ..host.judge import Rule

_Reader = Callable[[str, object], Any]


@attrs.frozen
class AgentEntry:
    """How to start or reach an agent. A timer that is None inherits."""

    name: str
    command: tuple[str, ...] | None = attrs.field(default=None, repr=False)
    url: str | None = attrs.field(default=None, repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str | None = None
    inherit_env: bool = True
    timeout_ms: float | None = None
    startup_timeout_ms: float | None = None
    tool_timeout_ms: float | None = None
    deadline_ms: float | None = None
    activity: Activity | None = None
    fallbacks: tuple[str, ...] = ()
    mode: str | None = None
    """The mode that its sessions start in."""
    state: tuple[str, ...] = ()
    """The folders in which it keeps its own files, as absolute paths."""
    mcp_servers: tuple[Mapping[str, object], ...] = attrs.field(default=(), repr=False)
    """The MCP servers of each of its sessions, in the protocol's form."""
    rules: tuple[Rule, ...] = ()
    remote_paths: bool | None = None
    """Whether its paths are those of another machine or a container."""

    @property
    def shown(self) -> str:
        """The command line or the URL, without what looks like a credential."""
        line = shown_url(self.url) if self.url else _shown_command(self.command or ())
        return mask(line, secrets_in(self.env) | secrets_in(self.headers))


def is_local_http(url: SplitResult) -> bool:
    """Say whether `url` is plain HTTP to this machine, the one place where it needs no TLS."""
    return url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")


def _shown_command(argv: Sequence[str]) -> str:
    pairs = zip(argv, shown_words(argv), strict=True)
    return " ".join(shlex.quote(word) if shown == word else shown for word, shown in pairs)


def unknown_key(key: str, known: Collection[str]) -> str:
    """Say that `key` is not a setting, and which one may have been meant."""
    advice = did_you_mean(key, known) or f"The settings are: {', '.join(known)}."
    return f"{key[:60]!r} is not a setting. {advice}"


def read_ms(key: str, value: object) -> float:
    return parse_ms(key, excerpt(as_text(value), 60))


def read_path(key: str, value: object, folder: Path) -> str:
    """Read a path from the config file's folder, since the working directory is not trusted."""
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError(f"{key} must be a path. Put a Windows path in single quotes.")
    return str(folder / os.path.expanduser(value))


def read_entry(name: str, table: object, folder: Path) -> AgentEntry:
    """Raise `ValueError` with the cause if the table cannot be used."""
    if not isinstance(table, dict):
        raise ValueError('It must be a table, with a line such as command = ["opencode", "acp"].')
    others: dict[str, _Reader] = {
        "cwd": partial(read_path, folder=folder),
        "inherit_env": _read_flag,
        "timeout_ms": read_ms,
        "startup_timeout_ms": read_ms,
        "tool_timeout_ms": read_ms,
        "deadline_ms": read_ms,
        "activity": _read_activity,
        "fallbacks": _read_list,
        "mode": _read_mode,
        "remote_paths": _read_flag,
        "state": partial(_read_folders, folder=folder),
        "mcp_servers": partial(_read_servers, folder=folder),
        "rules": lambda key, value: (),  # read by the caller, which knows their lines
    }
    return AgentEntry(name, **_read_settings(table, folder, **others))


def _read_settings(table: dict[str, object], folder: Path, **others: _Reader) -> dict[str, Any]:
    """Read the table of something that is either started here or reached at a URL."""
    command: _Reader = partial(_read_command, folder=folder)
    readers = {"command": command, "url": _read_url, "headers": _read_table, "env": _read_table}
    readers |= others
    if "args" in table:
        raise ValueError('There is no args setting. Write command = ["program", "argument"].')
    for key in table:
        if key not in readers:
            raise ValueError(unknown_key(key, readers))
    settings = {key: readers[key](key, value) for key, value in table.items()}
    if "url" in settings:
        for key in ("command", "env", "inherit_env"):
            if key in table:
                raise ValueError(f"It has both url and {key}, which is for a local program.")
    elif settings.get("headers"):
        raise ValueError("It has headers but no url.")
    return settings


def _read_servers(key: str, value: object, folder: Path) -> tuple[dict[str, object], ...]:
    if not isinstance(value, dict) or not all(isinstance(t, dict) for t in value.values()):
        raise ValueError(f"Each MCP server must be a table, headed [agents.NAME.{key}.SERVER].")
    servers = []
    for name, table in value.items():
        try:
            servers.append(_read_server(name, table, folder))
        except ValueError as error:
            raise ValueError(f"{key}.{excerpt(name, 60)}: {error}") from None
    return tuple(servers)


def _read_server(name: str, table: dict[str, object], folder: Path) -> dict[str, object]:
    settings = _read_settings(table, folder)
    named = settings.get("env") or settings.get("headers") or {}
    pairs = [{"name": key, "value": value} for key, value in named.items()]
    if "command" in settings:
        program, *args = settings["command"]
        return {"name": name, "command": program, "args": args, "env": pairs}
    if not settings.get("url", "").lower().startswith("http"):
        raise ValueError("It needs a command, or a url that begins with http:// or https://.")
    return {"type": "http", "name": name, "url": settings["url"], "headers": pairs}


def _read_mode(key: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError('mode must be the id of one of the agent\'s modes, such as mode = "plan".')
    return value


def _read_folders(key: str, value: object, folder: Path) -> tuple[str, ...]:
    paths = value if isinstance(value, list) else [value]
    return tuple(read_path(key, path, folder) for path in paths)


def _read_list(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f'{key} must be a list of strings, such as {key} = ["one", "two"].')
    return tuple(value)


def _read_command(key: str, value: object, folder: Path) -> tuple[str, ...]:
    argv = _read_list(key, value)
    if not argv or not argv[0] or any("\0" in word for word in argv):
        raise ValueError("command must name a program, and hold no NUL character.")
    is_path = os.path.dirname(argv[0]) or not argv[0].isprintable()
    return (read_path("The program", argv[0], folder) if is_path else argv[0], *argv[1:])


def _read_url(key: str, value: object) -> str:
    if not isinstance(value, str) or not is_url(value):
        raise ValueError("url must begin with ws://, wss://, http:// or https://.")
    return value


def _read_table(key: str, value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f'{key} must be a table, such as {key} = {{ NAME = "value" }}.')
    for name, item in value.items():
        if not isinstance(item, str):
            raise ValueError(f"{key}.{excerpt(name, 60)} must be a string. Put it in quotes.")
    return value


def _read_flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false, without quotes.")
    return value


def _read_activity(key: str, value: object) -> object:
    if value not in ("connection", "session"):
        raise ValueError('activity must be "connection" or "session".')
    return value
