"""Turns lines into dispatched messages.

Dispatch is synchronous, so wire order holds by construction. The time is taken once per read, and
only a read that completes a valid message counts as activity.
"""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from itertools import chain
from typing import Any

from orjson import JSONDecodeError, loads

from ..base.text import excerpt
from ..errors import INVALID_REQUEST, RpcError
from .incoming import Incoming
from .outgoing import Outgoing
from .runs import Run, as_run
from .timer import Timer

logger = logging.getLogger("acp_client")

Route = Callable[[Any, int], None]
"""Takes a notification's params and its size on the wire. It must neither block nor raise."""

RunRoute = Callable[[Any, list[str], int], bool]
"""Takes a run's params, texts and mean size. If it returns False, they come one by one."""

_SHORTEST_RUN = 16
_LONGEST_RUN = 256
_RECENT = 5
_LOUD_NOISE = 10  # lines that are warned of; the rest go to the debug log
_KINDS = [re.compile(rb'"%s"\s*:\s*"([\w$/.-]{1,60})"' % k) for k in (b"sessionUpdate", b"method")]


class Reader:
    def __init__(
        self,
        outgoing: Outgoing,
        incoming: Incoming,
        timer: Timer,
        key_of: Callable[[Any], Hashable],
        mask: Callable[[str], str],
        mend: Callable[[dict[str, Any]], None],
    ) -> None:
        self.routes: dict[str, Route] = {}
        self.run_routes: dict[str, RunRoute] = {}
        self._outgoing = outgoing
        self._incoming = incoming
        self._clock = timer.clock
        self._now = timer.now
        self._key_of = key_of
        self._mask = mask
        self._mend = mend
        self._recent: deque[bytes] = deque(maxlen=_RECENT)
        self._noise = 0
        self._heard = self._is_closed = False
        self._keys: set[Hashable] = set()

    def close(self) -> None:
        """Pass over what is left of the read that is being dispatched."""
        self._is_closed = True
        self.routes.clear()
        self.run_routes.clear()

    def describe(self) -> str:
        """Say what came lately, by kind and without content."""
        kinds = [_kind(line) for line in self._recent if b'"jsonrpc"' in line]
        said = [f"Last messages: {', '.join(kinds)}."] if kinds else []
        if self._noise:
            said.append(f"Lines on stdout that were not JSON-RPC: {self._noise}.")
        return " ".join(said)

    def dispatch(self, lines: list[bytes]) -> None:
        routes, handlers = self.routes, self._incoming.handlers
        key_of, keys = self._key_of, self._keys if self._clock.selective else None
        heard = False
        for line in lines if len(lines) < _SHORTEST_RUN else chain.from_iterable(self._rest(lines)):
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
            now = self._now()
            self._heard = False
            self._clock.heard(now)
            while self._keys:
                self._clock.heard_from(self._keys.pop(), now)

    def _rest(self, lines: list[bytes]) -> Iterator[list[bytes]]:
        """Dispatch the runs among `lines`, each in its turn, and yield the other lines."""
        at, stride = 0, 1
        while at < len(lines):
            if run := as_run(lines[at : at + _LONGEST_RUN], _SHORTEST_RUN):
                block, stride = lines[at : at + len(run.pieces)], 1
            else:  # Looking costs as much as a line does, so it is done ever more rarely.
                block, stride = lines[at : at + stride], min(2 * stride, _LONGEST_RUN)
            at += len(block)
            if not (run and self._accept_run(run, sum(map(len, block)) // len(block))):
                yield block

    def _accept_run(self, run: Run, size: int) -> bool:
        match run.message():
            case {"jsonrpc": "2.0", "method": str(method), "params": params, **more} if (
                method in self.run_routes and not more and method not in self._incoming.handlers
            ):
                if self.run_routes[method](params, run.texts(), size):
                    self._hear(params)
                    return True
        return False

    def _hear(self, params: Any) -> None:
        self._heard = True
        if self._clock.selective:
            self._keys.add(self._key_of(params))

    def _accept(self, message: Any, line: bytes) -> None:
        incoming = self._incoming
        if self._is_closed:
            return
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            if isinstance(message, list) and b'"jsonrpc"' in line:
                incoming.refuse(None, RpcError(INVALID_REQUEST, "Batches are not allowed"))
            return self._skip(line.decode(errors="replace"))
        method = message.get("method")
        if method is None and "id" in message:
            self._heard |= "result" in message or message.get("error") is not None
            call = self._outgoing.respond(message)
            if self._clock.selective and call is not None:
                self._keys.add(call.key)
            return
        if not _can_echo(message.get("id")):
            return incoming.refuse(None, RpcError(INVALID_REQUEST, "Bad id"))
        if not isinstance(method, str):
            if "id" in message:
                incoming.refuse(message["id"], RpcError(INVALID_REQUEST, "Bad method"))
            return self._skip(line.decode(errors="replace"))
        self._hear(params := message.get("params"))
        route = self.routes.get(method)
        if "id" in message and (message["id"] is not None or route is None):
            return incoming.serve(message["id"], method, params)
        if route is not None:
            route(params, len(line))
        if method in incoming.handlers:
            incoming.notify(method, params, len(line))
        elif route is None:
            logger.debug("The notification %s has no handler.", excerpt(method))

    def _salvage(self, line: bytes) -> None:
        from . import salvage

        too_deep = f"is nested too deeply (keep within {salvage.MAX_DEPTH} levels)"
        for found in salvage.salvage(line.removesuffix(b"\n")):
            if isinstance(found, salvage.Noise):
                self._skip(found)
            elif isinstance(found, salvage.BrokenResponse):
                if call := self._outgoing.claim(int(found)):
                    self._outgoing.fail(call, "is not valid JSON")
            elif isinstance(found, salvage.TooDeep) and "id" in found:
                if "method" in found:
                    refusal = RpcError(INVALID_REQUEST, f"The request {too_deep}")
                    self._incoming.refuse(found["id"], refusal)
                elif call := self._outgoing.claim(found["id"]):
                    self._outgoing.fail(call, too_deep)
            else:
                if isinstance(found, salvage.TooDeep):
                    logger.warning("A notification %s. Its deepest values became null.", too_deep)
                self._mend(found)
                salvage.scrub(found)
                self._accept(found, line)

    def _skip(self, noise: str) -> None:
        self._noise += 1
        level = logging.WARNING if self._noise <= _LOUD_NOISE else logging.DEBUG
        if logger.isEnabledFor(level):
            shown = excerpt(self._mask(noise.rstrip()))
            logger.log(level, "Skipped output that is not JSON-RPC: %s", shown)


def _can_echo(request_id: object) -> bool:
    if isinstance(request_id, int):
        return -(2**63) <= request_id < 2**64
    return not isinstance(request_id, dict | list)


def _kind(line: bytes) -> str:
    for pattern in _KINDS:
        if found := pattern.search(line):
            return found[1].decode()
    return "a response"
