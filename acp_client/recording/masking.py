"""Takes the credentials out of a line of traffic, and changes no line that has none."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

import orjson

from ..base.text import MASK, is_secret_name, mask as mask_text, shown_words, with_bare_token
from .format import Direction

_NEEDLESS_ESCAPE = re.compile(rb"\\u00[3-7]")  # of a letter or a digit, which `mask` takes as is
_PERSONAL = ("name", "email", "organization")
_REMEMBERED_SECRETS = 256  # every line is searched for each, and the agent can name new ones


class Masker:
    """Masks by position in a message, and remembers what it found there in case it is echoed."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask_known = mask
        self._clients: set[str] = set()
        self._agents: dict[str, None] = {}

    def can_pass(self, direction: Direction, lines: bytes) -> bool:
        """Say whether lines of JSON are sure to hold nothing to mask, without parsing them."""
        if direction == "out" or _may_be_private(lines):
            return False
        if b"\\" in lines and _NEEDLESS_ESCAPE.search(lines):
            return False
        text = lines.decode(errors="replace")
        return self.text(text) == text

    def clean(self, direction: Direction, line: bytes) -> tuple[bytes, bool]:
        """Return the line to record, and whether it is a JSON object."""
        try:
            message = orjson.loads(line)
            # An escape can hide a secret from a search of the line.
            text = "\0".join(_strings(message)) if b"\\" in line else line.decode()
            if direction == "out" or _may_be_private(line) or self.text(text) != text:
                masked = self._masked(message, direction)
                line = line if masked == message else orjson.dumps(masked)
        except (ValueError, TypeError, RecursionError):
            return self._clean_noise(direction, line), False
        return line, isinstance(message, dict)

    def text(self, text: str) -> str:
        """Mask the secrets that are known so far."""
        if self._clients or self._agents:
            text = mask_text(text, (*self._clients, *self._agents))
        return self._mask_known(text)

    def _clean_noise(self, direction: Direction, line: bytes) -> bytes:
        text = line.decode(errors="surrogateescape")
        # A message may follow a banner, or be JSON only to a lenient parser.
        with contextlib.suppress(ValueError, RecursionError):
            start = text.index('{"')
            message, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            if (masked := self._masked(message, direction)) != message:
                text = text[:start] + json.dumps(masked) + text[end:]
        return self.text(text).encode(errors="surrogateescape")

    def _masked(self, message: Any, direction: Direction) -> Any:
        return _map_strings(self._by_position(message, direction == "out"), self.text, self.text)

    def _by_position(self, value: Any, is_ours: bool) -> Any:
        """`is_ours` is set where any variable or header may be a credential, whatever its name."""
        if isinstance(value, list):
            return [self._by_position(item, is_ours) for item in value]
        if not isinstance(value, dict):
            return value
        masked = {}
        for key, item in value.items():
            if key in ("env", "headers"):
                masked[key] = self._pairs(item, is_ours)
            elif key in ("account", "accounts") and isinstance(item, dict | list):
                masked[key] = self._accounts(item)
            elif is_ours and key != "idempotencyKey" and is_secret_name(key):
                masked[key] = self._hide(self._by_position(item, is_ours), is_ours)
            elif is_ours and key in ("args", "url") and value.keys() & {"command", "headers"}:
                masked[key] = self._words(item)
            elif key == "data" and ("terminalId" in value or value.keys() <= {"data", "_meta"}):
                masked[key] = self._terminal_output(self._by_position(item, is_ours))
            else:
                masked[key] = self._by_position(item, is_ours or key == "authMethods")
        return masked

    def _pairs(self, pairs: Any, is_ours: bool) -> Any:
        def hide(name: object, value: Any) -> Any:
            return self._hide(value, is_ours) if is_ours or is_secret_name(str(name)) else value

        if isinstance(pairs, dict):
            return {name: hide(name, value) for name, value in pairs.items()}
        if not isinstance(pairs, list):
            return pairs
        return [
            {**pair, "value": hide(pair.get("name"), pair["value"])}
            if isinstance(pair, dict) and "value" in pair
            else pair
            for pair in pairs
        ]

    def _words(self, words: Any) -> Any:
        """An MCP server's arguments, or its URL."""
        if isinstance(words, str):
            return self._words([words])[0]
        if isinstance(words, list) and all(isinstance(word, str) for word in words):
            return shown_words(words, lambda secret: self._hide(secret, is_ours=True))
        return self._by_position(words, is_ours=True)

    def _accounts(self, accounts: Any) -> Any:
        for account in accounts if isinstance(accounts, list) else [accounts]:
            for key in _PERSONAL if isinstance(account, dict) else ():
                self._hide(account.get(key), is_ours=False)
        return _map_strings(accounts, lambda text: MASK, str)

    def _terminal_output(self, data: Any) -> Any:
        try:
            text = base64.b64decode(data, validate=True).decode(errors="surrogateescape")
        except (ValueError, TypeError):
            return data
        if (masked := self.text(text)) == text:
            return data
        return base64.b64encode(masked.encode(errors="surrogateescape")).decode()

    def _hide(self, value: Any, is_ours: bool) -> Any:
        if not isinstance(value, str):
            return value
        for secret in with_bare_token(value):
            if is_ours:
                self._clients.add(secret)
            else:
                self._agents[secret] = None
        while len(self._agents) > _REMEMBERED_SECRETS:
            del self._agents[next(iter(self._agents))]
        return MASK


def _may_be_private(lines: bytes) -> bool:
    return (
        b'"env"' in lines or b'"headers"' in lines or b'"account' in lines or b'"terminal_' in lines
    )


def _map_strings(value: Any, of_value: Callable[[str], str], of_key: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {of_key(key): _map_strings(item, of_value, of_key) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, of_value, of_key) for item in value]
    return of_value(value) if isinstance(value, str) else value


def _strings(message: object) -> list[str]:
    values, strings = [message], []
    for value in values:
        if type(value) is str:
            strings.append(value)
        elif type(value) is dict:
            strings += value
            values += value.values()
        elif type(value) is list:
            values += value
    return strings
