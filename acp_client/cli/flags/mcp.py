"""Reads `--mcp`: a command, a URL, or a file of servers as editors keep them.

No value is repeated in an error, since it may hold a key.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ... import content, models
from ...agents.source import parse_json, read_file
from ...base.text import excerpt
from ...protocol.raw import obj
from ..base.ending import BadInput

_FORM = 'Write NAME=COMMAND or NAME=URL, as in --mcp "git=uvx mcp-server-git", or name a JSON file.'
_NOT_IN_ACP = {"envFile", "includeTools", "excludeTools", "disabledTools"}


def read_servers(values: Iterable[str]) -> list[models.McpServer]:
    servers: dict[str, models.McpServer] = {}
    for value in values:
        for name, server in _read_value(value.strip()).items():
            if servers.setdefault(name, server) is not server:
                raise BadInput(f"Two MCP servers are named {excerpt(name)}. {_FORM}")
    return list(servers.values())


def _read_value(value: str) -> dict[str, models.McpServer]:
    named = re.fullmatch(r"([\w-]+)=(.*)", value, re.S)
    name, rest = named.groups() if named else ("", value)
    try:
        if _is_http(rest):
            name = name or re.sub(r"\W", "-", urlsplit(rest).hostname or "http")
            return {name: content.mcp_http(name, rest)}
        is_file = os.path.isfile(value) or not any(map(str.isspace, value))
        if not named and value.lower().endswith(".json") and is_file:
            return _read_file(value)
        # A backslash in a Windows path is no escape.
        argv = shlex.split(rest.replace("\\", "\\\\") if os.name == "nt" else rest)
    except ValueError as error:
        raise BadInput(f"--mcp cannot be used: {error}") from None
    if not argv or "://" in argv[0]:
        raise BadInput(f"--mcp needs a command, or a URL that begins with http or https. {_FORM}")
    name = name or re.sub(r"\W", "-", Path(argv[0]).stem)
    return {name: content.mcp_stdio(name, [os.path.expanduser(argv[0]), *argv[1:]])}


def _is_http(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _read_file(path: str) -> dict[str, models.McpServer]:
    document = obj(parse_json(read_file(path), path))
    tables = document.get("mcpServers", document.get("servers"))
    if not isinstance(tables, dict):
        raise ValueError(f'{path} has no "mcpServers" object.')
    servers = {}
    for name, table in tables.items():
        try:
            if not isinstance(table, dict):
                raise ValueError("it must be an object.")
            if table.get("disabled") is not True and table.get("enabled") is not False:
                servers[name] = _read_table(name, table)
        except ValueError as error:
            raise ValueError(f"the server {excerpt(name)} in {path}: {error}") from None
    return servers


def _read_table(name: str, table: dict[str, Any]) -> models.McpServer:
    for key in sorted(_NOT_IN_ACP & {key for key in table if table[key]}):
        raise ValueError(f"an agent cannot be told of {key}, so the server would run without it.")
    if "command" in table:
        args = table.get("args") or []
        if not isinstance(args, list):
            raise ValueError("args must be a list.")
        argv = [_text("command", table["command"]), *(_text("args", each) for each in args)]
        if not argv[0].strip():
            raise ValueError("command is empty.")
        return content.mcp_stdio(name, argv, _pairs("env", table))
    if not _is_http(url := _text("url", table.get("url", ""))):
        raise ValueError("it needs a command, or a url that begins with http:// or https://.")
    server = content.mcp_http(name, url, _pairs("headers", table))
    if table.get("type") == "sse":
        return models.McpServerSse(name=name, url=url, headers=server.headers)
    return server


def _pairs(key: str, table: dict[str, Any]) -> dict[str, str]:
    if not isinstance(pairs := table.get(key) or {}, dict):
        raise ValueError(f"{key} must be an object.")
    return {name: _text(key, value) for name, value in pairs.items()}


def _text(key: str, value: object) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`, by which such files keep keys out of git."""

    def variable(match: re.Match[str]) -> str:
        if match[3]:
            raise ValueError(f"{key} has an editor's ${{input:...}}. Write ${{VARIABLE}} instead.")
        if (found := os.environ.get(match[1]) or match[2]) is None:
            raise ValueError(f"{key} needs the variable {match[1]}, which is not set.")
        return found

    if not isinstance(value, str):
        raise ValueError(f"{key} must hold only strings.")
    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}|(\$\{input:)", variable, value)
