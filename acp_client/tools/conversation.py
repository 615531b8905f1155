"""MCP's JSON-RPC with one stub. Lines come and go on trio, and are served on the engine's loop."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import orjson

from ..base.runtime import Handle
from ..errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR
from ..protocol.raw import Raw
from ..runtime.driver import Driver
from . import mcp

Notify: TypeAlias = Callable[[str, Raw], object]
Serve: TypeAlias = Callable[[object, object, Notify], Awaitable[Raw]]
"""Takes a request's method and params, and gives its `result` or its `error` under that key."""


class Conversation:
    def __init__(
        self, driver: Driver, serve: Serve, send: Callable[[bytes], None], most_open: int
    ) -> None:
        self._driver = driver
        self._serve = serve
        self._send = send
        self._most_open = most_open
        self._open: dict[str | int, Handle] = {}

    def receive(self, lines: list[bytes]) -> None:
        for line in filter(bytes.strip, lines):
            self._driver.tell_engine(partial(self._take, line))

    def end(self) -> None:
        self._driver.tell_engine(self._cancel_all)

    def notify(self, method: str, params: Raw) -> None:
        self._say({"method": method, "params": params})

    def _take(self, line: bytes) -> None:
        try:
            message = orjson.loads(line)
        except orjson.JSONDecodeError:
            return self._refuse_unread(line)
        match message:
            case {"method": _, "id": str() | int() as key} if len(self._open) >= self._most_open:
                self._refuse(key, INTERNAL_ERROR, "Too many open requests (max_agent_requests)")
            case {"method": method, "id": str() | int() as key} if key not in self._open:
                work = partial(self._answer, key, method, message.get("params"))
                self._open[key] = self._driver.tasks.start(work)
            case {"method": mcp.CANCELLED, "params": {"requestId": str() | int() as key}}:
                if task := self._open.get(key):
                    task.cancel()
            case {"method": _} if "id" not in message:
                pass
            case _:
                self._refuse(None, INVALID_REQUEST, "Invalid request")

    def _refuse_unread(self, line: bytes) -> None:
        """Half a character is refused by orjson, but the caller must still get its answer."""
        key = None
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            key = orjson.loads(orjson.dumps(json.loads(line)["id"]))
        self._refuse(key, PARSE_ERROR, "The request is not valid JSON, or not valid Unicode.")

    async def _answer(self, key: str | int, method: object, params: object) -> None:
        try:
            self._say({"id": key, **await self._serve(method, params, self.notify)})
        finally:
            del self._open[key]

    def _cancel_all(self) -> None:
        for task in list(self._open.values()):
            task.cancel()

    def _refuse(self, key: object, code: int, text: str) -> None:
        self._say({"id": key, "error": {"code": code, "message": text}})

    def _say(self, message: Raw) -> None:
        frame = orjson.dumps({"jsonrpc": "2.0", **message}, option=orjson.OPT_APPEND_NEWLINE)
        self._driver.tell_trio(partial(self._send, frame))
