"""Puts a message into a few words. It may be of any shape, since broken traffic is what we draw."""

from __future__ import annotations

import orjson

from ..base.text import as_text
from ..protocol.raw import Raw, items, obj

_MAIN_FIELDS = ("path", "command", "message", "cwd", "modeId", "methodId", "terminalId", "title")


def words(value: object) -> str:
    """Return text as it is, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return orjson.dumps(value).decode()
    except TypeError:
        return as_text(value)


def of_content(content: object) -> str:
    if isinstance(content, list):
        return " ".join(of_content(obj(block)) for block in content)
    block = obj(content)
    if block.get("type") == "text":
        return words(block.get("text"))
    uri = block.get("uri") or obj(block.get("resource")).get("uri")
    return f"[{words(block.get('type'))} {words(uri)}".strip() + "]" if block else ""


def of_request(method: str, params: Raw) -> str:
    if method == "initialize":
        return _introduction(params)
    if method == "session/prompt":
        return of_content(params.get("prompt"))
    if method == "session/request_permission":
        call = obj(params.get("toolCall") or obj(params.get("subject")).get("toolCall"))
        return words(params.get("title") or call.get("title") or call.get("toolCallId"))
    if method == "session/set_config_option":
        return f"{words(params.get('configId'))} = {words(params.get('value'))}"
    main = next((params[name] for name in _MAIN_FIELDS if name in params), None)
    return " ".join(map(words, [main, *items(params.get("args"))]))


def of_result(method: str, params: Raw, result: Raw) -> str:
    if method == "initialize":
        return _introduction(result)
    if outcome := obj(result.get("outcome")):
        offered = map(obj, items(params.get("options")))
        kinds = (o.get("kind") for o in offered if o.get("optionId") == outcome.get("optionId"))
        return words(next(kinds, None) or outcome.get("optionId") or outcome.get("outcome"))
    if result.get("exitCode") is not None:
        return f"exit code {words(result['exitCode'])}"
    names = ("action", "sessionId", "terminalId", "signal")
    return words(next((result[name] for name in names if result.get(name)), "ok"))


def of_error(error: object) -> str:
    code, message, data = (words(obj(error).get(key)) for key in ("code", "message", "data"))
    return f"error {code}: {message or words(error)} {data}".strip()


def of_update(update: Raw) -> str:
    if entries := items(update.get("entries") or obj(update.get("plan")).get("entries")):
        steps = map(obj, entries)
        return "; ".join(f"{words(s.get('content'))} ({words(s.get('status'))})" for s in steps)
    if commands := items(update.get("availableCommands")):
        return ", ".join(words(obj(command).get("name")) for command in commands)
    if options := items(update.get("configOptions")):
        pairs = ((o.get("configId", o.get("id")), o.get("currentValue")) for o in map(obj, options))
        return ", ".join(f"{words(name)} = {words(value)}" for name, value in pairs)
    shown = (key for key in update if key not in ("sessionUpdate", "_meta"))
    return ", ".join(f"{key} = {words(update[key])}" for key in shown)


def _introduction(body: Raw) -> str:
    info = obj(body.get("info") or body.get("clientInfo") or body.get("agentInfo"))
    name = f"{words(info.get('name', 'unnamed'))} {words(info.get('version'))}".strip()
    return f"{name}, protocol {words(body.get('protocolVersion'))}"
