"""Finds the messages in a line that the strict parser refused. No I/O, and linear time.

Such a line may have a BOM, a prompt or a terminal escape in front, invalid UTF-8, half of a
surrogate pair, NaN, two messages, or nesting too deep for any parser.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..base.text import printable

MAX_DEPTH = 200
_MAX_FALSE_STARTS = 8

_DECODER = json.JSONDecoder(strict=False)
_OBJECT_START = re.compile(r'\{\s*"')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.S)
_SURROGATE = re.compile("[\ud800-\udfff]")
# An agent that logs its traffic on stdout repeats its messages, and ours, behind such a label.
_LOG_LABEL = re.compile(
    r"(?:\b(?:debug|trace|send|sent|recv|receiv|request|response|message|notif|incoming|outgoing"
    r"|got\b|stdin|stdout|(?:json-?)?rpc)|->|<-|[\u2190\u2192]).{0,200}[\s:=]\Z|(?:->|<-)\s\Z",
    re.I,
)
_VERSION = r'(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?'
_RESPONSE_START = re.compile(
    rf'\s*\{{\s*{_VERSION}"id"\s*:\s*(\d{{1,18}})\s*,\s*{_VERSION}"(?:result|error)"'
)


class Noise(str):
    """Text that is no message."""


class TooDeep(dict[str, Any]):
    """A message whose values below `MAX_DEPTH` were replaced with null."""


class BrokenResponse(int):
    """The id of something that begins as a response and is not JSON."""


def salvage(line: bytes) -> Iterator[dict[str, Any] | Noise | BrokenResponse]:
    """Yield the objects in `line` and the text around them. Strings may hold lone surrogates."""
    text = line.decode("utf-8-sig", "replace")
    if '"jsonrpc"' not in text:
        if text.strip():
            yield Noise(text)
        return
    done = position = false_starts = 0
    pruned = False
    while false_starts < _MAX_FALSE_STARTS and (found := _OBJECT_START.search(text, position)):
        start = found.start()
        if _LOG_LABEL.search(printable(text[max(done, start - 500) : start])):
            break
        try:
            value, end = _DECODER.raw_decode(text, start)
            if not pruned and _is_too_deep(text[start:end]):
                raise RecursionError  # where the parser itself gives up depends on the Python
            position = end
        except RecursionError:
            text, pruned = text[:start] + _prune(text[start:]), True
            false_starts += 1
            continue
        except ValueError:
            if response := _RESPONSE_START.match(text, start):
                yield BrokenResponse(response[1])
            position = found.end()
            false_starts += 1
            continue
        if "jsonrpc" in value:
            if text[done:start].strip():
                yield Noise(text[done:start])
            yield TooDeep(value) if pruned else value
            done = position
    if text[done:].strip():
        yield Noise(text[done:])


def _is_too_deep(text: str) -> bool:
    return text.count("[") + text.count("{") >= MAX_DEPTH and _prune(text) != text


def _prune(text: str) -> str:
    kept: list[str] = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        if first in "[{":
            depth += 1
            if depth == MAX_DEPTH:
                kept += text[start : token.start()], "null"
                start = len(text)
        elif first != '"':
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return "".join([*kept, text[start:]])


def whole_characters(text: str) -> str:
    """Join the halves of surrogate pairs, and replace lone halves with U+FFFD."""
    if _SURROGATE.search(text) is None:
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def scrub(message: dict[str, Any]) -> None:
    """Make every string of `message` encodable, in place."""
    containers: list[Any] = [message]
    while containers:
        container = containers.pop()
        is_object = isinstance(container, dict)
        for key, value in list(container.items() if is_object else enumerate(container)):
            if isinstance(key, str) and (clean := whole_characters(key)) is not key:
                container[clean] = container.pop(key)
                key = clean
            if isinstance(value, str):
                container[key] = whole_characters(value)
            elif isinstance(value, dict | list):
                containers.append(value)
