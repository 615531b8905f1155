"""Reads the traffic that editors log: one JSON-RPC message a line, or the array that Zed copies.

A line may have a time and a label around its message, as text or as JSON. Labels differ from log
to log, so the sender is worked out from the protocol, and what a label means is learned from that.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import orjson

from ..protocol.raw import Raw, dumps
from .format import FORMAT, Direction, Record, RecordingError

logger = logging.getLogger("acp_client")


_AGENTS_METHOD = re.compile(
    r"\w+/(update|status_update|request_permission)$|(fs|elicitation)/|terminal/(?!cancel)"
)
_CLIENTS_METHOD = re.compile(
    r"(initialize|authenticate|logout)$|(session|auth|providers|quota|terminal|tool_call)/"
)
_OTHER: dict[Direction, Direction] = {"in": "out", "out": "in"}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)?[T ]?(\d\d:\d\d:\d\d(?:[.,]\d+)?)(Z|[+-]\d\d:?\d\d)?")
_NUMBER = re.compile(r"[\d\s]+")
_ARRAY = re.compile(rb"\[\s*(\{|$)")
_OBJECT = re.compile(r'\{\s*"')
_OBJECTS_TRIED = 4  # a logger's own fields may come first


def read_log(lines: Iterator[tuple[int, bytes]], name: str) -> Iterator[Record]:
    first = next(lines)
    lines = itertools.chain([first], lines)
    found = _in_array(lines, name) if _ARRAY.match(first[1]) else _in_lines(lines, name)
    senders, clock, count = _Senders(), _Clock(), 0
    for label, message in found:
        count += 1
        try:
            direction = senders.of(message, _NUMBER.sub("", _TIME.sub("", label)))
            raw = dumps(message)
        except RecursionError:
            raise RecordingError(f"Message {count} of {name} is nested too deeply.") from None
        yield Record(clock.read(label), direction, message, raw)
    if not count:
        raise RecordingError(
            f"{name} is not a recording, nor a log with one JSON-RPC message a line in UTF-8."
        )


def _in_array(lines: Iterable[tuple[int, bytes]], name: str) -> Iterator[tuple[str, Raw]]:
    numbers, texts = zip(*lines, strict=True)
    try:
        items = orjson.loads(b"\n".join(texts))
    except orjson.JSONDecodeError as error:
        number = numbers[error.lineno - 1]
        raise RecordingError(f"Line {number} of {name} is damaged: {error.msg}.") from None
    if any(isinstance(item, dict) and item.get("format") == FORMAT for item in items[:1]):
        raise RecordingError(f"{name} is a recording as one array. It needs one entry a line.")
    return filter(None, map(_unwrap, items))


def _in_lines(lines: Iterable[tuple[int, bytes]], name: str) -> Iterator[tuple[str, Raw]]:
    damaged: list[int] = []
    has_messages = False
    for number, line in lines:
        if found := _in_line(line):
            has_messages = True
            yield found
        elif b'"format":"%s"' % FORMAT.encode() in line:
            raise RecordingError(f"{name} has other text before its header, on line {number}.")
        elif b'"jsonrpc"' in line:
            damaged.append(number)
    if damaged and has_messages:
        logger.warning(
            "Line %d of %s is not one whole message in UTF-8 JSON, and is passed over (%d in all).",
            *(damaged[0], name, len(damaged)),
        )


def _in_line(line: bytes) -> tuple[str, Raw] | None:
    with contextlib.suppress(ValueError):
        return _unwrap(orjson.loads(line))
    with contextlib.suppress(UnicodeDecodeError):
        text = line.decode()
        for start in itertools.islice(_OBJECT.finditer(text), _OBJECTS_TRIED):
            with contextlib.suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, start.start())
                if found := _unwrap(value):
                    if '"jsonrpc"' in text[end:]:
                        break
                    return text[: start.start()] + found[0], found[1]
    return None


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value and ("method" in value or "id" in value)


def _unwrap(item: Any) -> tuple[str, Raw] | None:
    """Return the text around a message, and the message."""
    if not isinstance(item, dict):
        return None
    if "_direction" in item and "_type" in item:
        return str(item["_direction"]), _from_zed(item)
    if _is_message(item):
        return "", item
    for key, value in item.items():
        found = ("", value) if _is_message(value) else None
        if isinstance(value, str) and '"jsonrpc"' in value:
            found = _in_line(value.encode(errors="replace"))
        if found:
            words = [word for other, word in item.items() if other != key and type(word) is str]
            return " ".join([*words, found[0]]), found[1]
    return None


def _from_zed(item: Raw) -> Raw:
    """Zed gives a response its request's method, and calls its result or its error `params`."""
    message, body = {"jsonrpc": "2.0"}, item.get("params")
    if item["_type"] != "notification":
        message["id"] = item.get("id")  # type: ignore[assignment]
    if item["_type"] != "response":
        return message | {"method": item.get("method")} | ({} if body is None else {"params": body})
    is_error = isinstance(body, dict) and body.keys() - {"data"} == {"code", "message"}
    return message | {"error" if is_error else "result": body}


class _Clock:
    """Seconds since the first time in the log. They never go back, and stay 0 if it has none."""

    def __init__(self) -> None:
        self._last: datetime | None = None
        self._t = 0.0

    def read(self, label: str) -> float:
        if found := _TIME.search(label):
            with contextlib.suppress(ValueError):
                now = datetime.fromisoformat(
                    f"{found[1] or '2000-01-01'}T{found[2]}{found[3] or ''}"
                )
                now = now if now.tzinfo else now.replace(tzinfo=UTC)
                step = (now - (self._last or now)).total_seconds()
                if not found[1] and step < -43_200:
                    step += 86_400  # past midnight
                if step >= 0:
                    self._t, self._last = round(self._t + step, 6), now
        return self._t


class _Senders:
    def __init__(self) -> None:
        self._open: dict[str, dict[Direction, str]] = {}
        """By id, the method of each side's unanswered request, the later one last."""
        self._labels: dict[str, set[Direction]] = {}
        self._sides_seen: set[Direction] = set()

    def of(self, message: Raw, label: str) -> Direction:
        key, method = repr(message.get("id")), message.get("method")
        sure = self._by_protocol(message)
        if sure:
            self._labels.setdefault(label, set()).add(sure)
            self._sides_seen.add(sure)
        direction = sure or self._by_label(label) or self._guess(message)
        if method is None:
            self._open.get(key, {}).pop(_OTHER[direction], None)
            if not self._open.get(key, True):
                del self._open[key]
        elif "id" in message:
            self._open.setdefault(key, {})[direction] = str(method)
        return direction

    def _by_protocol(self, message: Raw) -> Direction | None:
        if (method := message.get("method")) is None:
            askers = self._open.get(repr(message.get("id")), {})
            return _OTHER[next(iter(askers))] if len(askers) == 1 else None
        if _AGENTS_METHOD.match(str(method)):
            return "in"
        return "out" if _CLIENTS_METHOD.match(str(method)) else None

    def _by_label(self, label: str) -> Direction | None:
        sides = self._labels.get(label, ())
        return next(iter(sides)) if len(sides) == 1 and len(self._sides_seen) == 2 else None

    def _guess(self, message: Raw) -> Direction:
        match message:
            case {"method": "$/cancel_request", "params": {"requestId": request_id}}:
                return next(reversed(self._open.get(repr(request_id), {})), "out")
            case {"method": _, "id": _}:
                # An agent asks while it works on something, and a client when it likes.
                return "in" if any("out" in askers for askers in self._open.values()) else "out"
            case {"method": _} | {"result": {"stopReason": _} | {"messageId": _}}:
                return "in"
        # Both sides count from 0, so both may be waiting under one id. Requests nest.
        return _OTHER[next(reversed(self._open.get(repr(message.get("id")), {})), "out")]
