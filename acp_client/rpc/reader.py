"""Turns the transport's bytes into dispatched messages.

Dispatch is synchronous, so wire order holds by construction. The time is taken once per read, and
only a read that completes a valid message counts as activity.
"""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import trio
from orjson import JSONDecodeError, loads

from ..base.limits import KIB, MIB
from ..base.text import as_text, excerpt
from ..errors import INVALID_REQUEST, ConnectionClosed, ProtocolError, RpcError
from .framing import LineSplitter

if TYPE_CHECKING:
    from .call import Call
    from .connection import Connection

logger = logging.getLogger("acp_client")

Route = Callable[[Any, int], None]
"""Takes a notification's params and its size on the wire. It must neither block nor raise."""

_RECENT = 5
_LOUD_NOISE = 10  # lines that are warned of; the rest go to the debug log
_READS_BEFORE_EXPIRY = 16
_FULL_READ = 32 * KIB
_FAIR_BATCH = 8 * KIB
_LONG_RUN = 2 * MIB
_WORTH_A_WAKE = KIB  # dispatching this much takes about as long as waking one consumer
_KINDS = [re.compile(rb'"%s"\s*:\s*"([\w$/.-]{1,60})"' % k) for k in (b"sessionUpdate", b"method")]


class Reader:
    def __init__(self, connection: Connection) -> None:
        self.routes: dict[str, Route] = {}
        self.mend: Callable[[dict[str, Any]], None] | None = None
        """Sees a message that may hold half a character, before the half is replaced."""
        self._connection = connection
        self._transport = connection.transport
        self._clock = connection.timer.clock
        self._splitter = LineSplitter(connection.limits.max_message_bytes)
        self._recent: deque[bytes] = deque(maxlen=_RECENT)
        self._noise = 0
        self._heard = False
        self._keys: set[Hashable] = set()

    async def run(self) -> None:
        connection, flow = self._connection, self._connection.flow
        while connection.error is None:
            await self._transport.wait_readable()
            flow.wakes = 0
            size = total = self._read()
            while size >= _FULL_READ and total < _run_length(flow.wakes):
                total += (size := 0 if flow.lagging else self._read())
            if flow.lagging and flow.paused:
                held = self._clock.hold(None)
                await flow.wait_resumed()
                self._clock.release(held, trio.current_time())

    def read_waiting_input(self) -> None:
        for _ in range(_READS_BEFORE_EXPIRY):
            if self._connection.flow.paused or not self._read():
                break

    def describe(self) -> str:
        """Say what came lately, by kind and without content."""
        kinds = [_kind(line) for line in self._recent if b'"jsonrpc"' in line]
        said = [f"Last messages: {', '.join(kinds)}."] if kinds else []
        if self._noise:
            said.append(f"Lines on stdout that were not JSON-RPC: {self._noise}.")
        if self._splitter.unfinished_bytes:
            said.append(f"A line of {self._splitter.unfinished_bytes:,} bytes is unfinished.")
        return " ".join(said)

    def _read(self) -> int:
        connection = self._connection
        if connection.error is not None:
            return 0
        try:
            data = self._transport.read_nowait()
        except ConnectionClosed as error:
            if last := self._splitter.finish():
                self._dispatch([last])
            connection.close(error)
            return 0
        if lines := self._splitter.feed(data):
            self._dispatch(lines)
        if self._splitter.overflowed:
            connection.close(
                ConnectionClosed(
                    f"The agent sent a message of more than {connection.limits.max_message_bytes:,}"
                    " bytes, so the connection was closed. Raise Limits.max_message_bytes to"
                    " accept it."
                )
            )
        return len(data)

    def _dispatch(self, lines: list[bytes]) -> None:
        connection = self._connection
        if connection.taps:
            connection.tell_taps("in", lines)
        routes, handlers = self.routes, connection.server.handlers
        key_of, keys = connection.key_of, self._keys if self._clock.selective else None
        heard = False
        for line in lines:
            try:
                message = loads(line)
            except JSONDecodeError:
                self._salvage(line)
                continue
            try:
                if plain := "id" not in message and message["jsonrpc"] == "2.0":
                    method, params = message["method"], message["params"]
                    route = routes[method]
            except (KeyError, TypeError):
                plain = False
            if plain and method not in handlers:
                # Nearly all traffic takes this short cut past `_accept`.
                heard = True
                if keys is not None:
                    keys.add(key_of(params))
                route(params, len(line))
            else:
                self._accept(message, line)
        for line in lines[-_RECENT:]:
            self._recent.append(line if len(line) < 1000 else line[:500] + line[-500:])
        if heard or self._heard:
            # Taken last, so that time spent in a handler that blocks is not the peer's silence.
            now = trio.current_time()
            self._heard = False
            self._clock.heard(now)
            while self._keys:
                self._clock.heard_from(self._keys.pop(), now)

    def _accept(self, message: Any, line: bytes) -> None:
        connection = self._connection
        if connection.error is not None:
            return
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            if isinstance(message, list) and b'"jsonrpc"' in line:
                connection.server.refuse(None, RpcError(INVALID_REQUEST, "Batches are not allowed"))
            return self._skip(line.decode(errors="replace"))
        method = message.get("method")
        if method is None and "id" in message:
            return self._accept_response(message)
        if not _can_echo(message.get("id")):
            return connection.server.refuse(None, RpcError(INVALID_REQUEST, "Bad id"))
        if not isinstance(method, str):
            if "id" in message:
                connection.server.refuse(message["id"], RpcError(INVALID_REQUEST, "Bad method"))
            return self._skip(line.decode(errors="replace"))
        params = message.get("params")
        self._heard = True
        if self._clock.selective:
            self._keys.add(connection.key_of(params))
        route = self.routes.get(method)
        if "id" in message and (message["id"] is not None or route is None):
            return connection.server.serve(message["id"], method, params)
        if route is not None:
            route(params, len(line))
        if method in connection.server.handlers:
            connection.server.notify(method, params, len(line))
        elif route is None:
            logger.debug("The notification %s has no handler.", excerpt(method))

    def _accept_response(self, message: dict[str, Any]) -> None:
        error = message.get("error")
        valid = error is not None or "result" in message
        self._heard |= valid
        call = self._claim(message["id"])
        if call is None:
            about = "" if error is None else f": {self._quote(error)}"
            if self._connection.has_sent(message["id"]):
                logger.info("A late or repeated response to id %s%s", message["id"], about)
            else:
                logger.warning(
                    "A response to the unknown id %s%s", self._quote(message["id"]), about
                )
        elif not valid:
            self._fail(call, "has neither a result nor an error")
        elif error is None:
            call.answered(message["result"])
        elif isinstance(error, dict) and type(error.get("code")) is int:
            text, mask = as_text(error.get("message", "")), self._connection.mask
            call.failed(RpcError(error["code"], text, error.get("data"), mask=mask))
        else:
            self._fail(call, f"has an error without an integer code: {self._quote(error)}")

    def _claim(self, request_id: object) -> Call | None:
        """Take from the pending table the call that `request_id` names beyond doubt."""
        if type(request_id) is not int:
            if (isinstance(request_id, str) and re.fullmatch(r"[1-9][0-9]{0,17}", request_id)) or (
                isinstance(request_id, float) and request_id.is_integer()
            ):
                request_id = int(request_id)
            else:
                return None
        call = self._connection.pending.pop(request_id, None)
        if call is not None and self._clock.selective:
            self._keys.add(call.key)
        return call

    def _fail(self, call: Call, fault: str) -> None:
        call.failed(ProtocolError(f"The agent's response to {call.method} (id {call.id}) {fault}."))

    def _salvage(self, line: bytes) -> None:
        from . import salvage

        too_deep = f"is nested too deeply (keep within {salvage.MAX_DEPTH} levels)"
        for found in salvage.salvage(line.removesuffix(b"\n")):
            if isinstance(found, salvage.Noise):
                self._skip(found)
            elif isinstance(found, salvage.BrokenResponse):
                if call := self._claim(int(found)):
                    self._fail(call, "is not valid JSON")
            elif isinstance(found, salvage.TooDeep) and "id" in found:
                if "method" in found:
                    refusal = RpcError(INVALID_REQUEST, f"The request {too_deep}")
                    self._connection.server.refuse(found["id"], refusal)
                elif call := self._claim(found["id"]):
                    self._fail(call, too_deep)
            else:
                if isinstance(found, salvage.TooDeep):
                    logger.warning("A notification %s. Its deepest values became null.", too_deep)
                if self.mend is not None:
                    self.mend(found)
                salvage.scrub(found)
                self._accept(found, line)

    def _skip(self, noise: str) -> None:
        self._noise += 1
        level = logging.WARNING if self._noise <= _LOUD_NOISE else logging.DEBUG
        if logger.isEnabledFor(level):
            logger.log(
                level, "Skipped output that is not JSON-RPC: %s", self._quote(noise.rstrip())
            )

    def _quote(self, value: object) -> str:
        return excerpt(self._connection.mask(as_text(value)))


def _run_length(wakes: int) -> int:
    """Return how many bytes to read before that many woken consumers get to run.

    Waking one costs as much as several messages, so each is given a fair batch. A long run delays
    every other task, so it goes on only while it is shorter than the consumers' own pass.
    """
    return min(wakes * _FAIR_BATCH, max(_LONG_RUN, wakes * _WORTH_A_WAKE))


def _can_echo(request_id: object) -> bool:
    if isinstance(request_id, int):
        return -(2**63) <= request_id < 2**64
    return not isinstance(request_id, dict | list)


def _kind(line: bytes) -> str:
    for pattern in _KINDS:
        if found := pattern.search(line):
            return found[1].decode()
    return "a response"
