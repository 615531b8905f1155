"""What a rule is held against: one call's kind, names, paths and command. No I/O.

Agents give these in different places, and this is the one module that knows where.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..state.entries import ToolCallState
from .shell import Command

LONGEST_PATH = 4096
_TEXT_KEY = re.compile(
    r"(content|(?<!con)text|string|str|diff|patch|source|description|instruction|prompt|query"
    r"|command|cmd)s?$"
)


@attrs.frozen
class Subject:
    kind: str
    cwd: Path | None
    roots: Sequence[Path]
    paths: Sequence[str] = ()
    strays: Sequence[str] = ()
    """Other values of the input, any of which may be a path under a key that we do not know."""
    tools: Sequence[str] = ()
    """What may be the tool's name, the surest first."""
    command: Command | None = None
    is_whole: bool = True
    """False if `command` is cut short, or comes with variables that may change what it does."""


def subject_of(call: ToolCallState, cwd: Path | None, roots: Sequence[Path]) -> Subject:
    given: dict[str, Any] = call.raw_input if isinstance(call.raw_input, dict) else {}
    command, is_whole = _command(call, given)
    paths = call.paths
    strays = [text for text in _short_texts(call.raw_input) if text not in paths]
    if call.kind == "search" and not paths and "pattern" in given:
        paths = ["."]  # where grep and glob tools look unless they are told
    tools = [name for name in _tools(call) if name and isinstance(name, str) and name != command]
    return Subject(call.kind, cwd, roots, paths, strays, tools, command, is_whole)


def _tools(call: ToolCallState) -> list[object]:
    meta = call.meta or {}
    claude = meta.get("claudeCode")
    gemini, found, _ = call.tool_call_id.rpartition("__")
    return [
        call.name,
        claude.get("toolName") if isinstance(claude, dict) else None,
        meta.get("toolName"),
        gemini,
        # opencode and fast-agent announce a call by its tool's name. Gemini's titles are free text.
        None if found else call.first_title,
    ]


def _command(call: ToolCallState, given: dict[str, Any]) -> tuple[Command | None, bool]:
    command, args = given.get("command") or given.get("cmd"), given.get("args")
    is_whole = not given.get("env")
    if isinstance(command, str) and args:
        command = [command, *args] if isinstance(args, list) else None
    if isinstance(command, str):
        return command, is_whole
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        return command, is_whole
    if call.kind == "execute" and not call.raw_input and call.title:
        # Gemini gives the command only as the title.
        return call.title, not re.search(r"…|(?<!/)\.\.\.$", call.title)
    return None, False


def _short_texts(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case str(text) if 0 < len(text) <= LONGEST_PATH and "\n" not in text:
                yield text
            case list(items):
                waiting += items
            case dict(items):
                waiting += (
                    item for key, item in items.items() if not _TEXT_KEY.search(key.lower())
                )
