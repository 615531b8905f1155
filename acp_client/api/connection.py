"""JSON-RPC with timers, as users hold it: by itself, and as the lower half of a client."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from ..base.timeouts import Timeouts, TimerOptions, check_ms
from ..errors import ConnectionClosed
from ..rpc.handler import Handler
from ..rpc.peer import Direction, Peer
from ..rpc.request import Request
from ..runtime.driver import Driver
from ..transport.base import Transport
from .home import Closable, at_home, leaves

Tap = Callable[[Direction, bytes], object]
"""Sees each line, noise included, without its newline. It must not block."""


def serve(
    peer: Peer, method: str, function: Callable[[Any], object], timeout_ms: float | None = None
) -> None:
    if not callable(function):
        raise TypeError(f"The handler of {method} must be a function, not {function!r}.")
    seconds = peer.limits.handler_seconds
    if timeout_ms is not None:
        seconds = check_ms("timeout_ms", timeout_ms) / 1000
    peer.incoming.handlers[method] = Handler(peer.runtime.adapt(function), seconds)


class ConnectionView:
    """The part that never waits, and so is the same under `sync`."""

    _driver: Driver
    _peer: Peer
    _additions: list[Callable[[Peer], object]]
    """What the user has added, to be added again if the agent is restarted."""

    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._peer.timeouts

    @property
    def transport(self) -> Transport:
        return self._driver.transport

    @property
    def error(self) -> ConnectionClosed | None:
        """Why the connection has closed, or None while it is open."""
        return self._peer.error

    def add_handler(
        self, method: str, function: Callable[[Any], object], *, timeout_ms: float | None = None
    ) -> None:
        """Serve a request or notification with `function(params)`.

        `timeout_ms` replaces the watchdog of `Limits.handler_seconds`.
        """
        self._add(lambda peer: serve(peer, method, function, timeout_ms))

    def add_tap(self, tap: Tap) -> None:
        """Show each line to `tap(direction, line)`, which must not block."""

        def show(direction: Direction, lines: list[bytes]) -> None:
            for line in lines:
                tap(direction, line.removesuffix(b"\n"))

        self._add(lambda peer: peer.taps.append(show))

    def _add(self, addition: Callable[[Peer], object]) -> None:
        addition(self._peer)
        self._additions.append(addition)


class BaseConnection(ConnectionView, Closable):
    def __init__(self, driver: Driver, peer: Peer) -> None:
        self._runtime = driver.runtime
        self._driver, self._peer = driver, peer
        self._additions = []

    @at_home
    async def notify(self, method: str, params: Any = None) -> None:
        await self._runtime.checkpoint()
        self._peer.check_open()
        self._peer.notify(method, params)

    @at_home
    async def wait_closed(self) -> None:
        """Wait until the connection has ended, for any reason, and nothing is left running."""
        await self._driver.wait_stopped()

    @leaves
    async def aclose(self) -> None:
        """Reject what is pending and stop the agent. It finishes even if it is cancelled."""
        self._peer.close()
        await self._driver.wait_stopped(shielded=True)


class Connection(BaseConnection):
    """Made by `open_connection`."""

    @at_home
    async def request(self, method: str, params: Any = None, **timers: Unpack[TimerOptions]) -> Any:
        """Send a request, and return its raw result."""
        timeouts = self.timeouts.for_call(timers)
        await self._runtime.check_cancelled()
        return await Request(self._peer, method, params, timeouts).outcome()

    @at_home
    async def send_raw(self, data: bytes) -> None:
        """Send `data` as it is, between whole frames. No newline is added."""
        await self._runtime.checkpoint()
        self._peer.check_open()
        self._peer.write(data, None)
