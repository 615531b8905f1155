"""An agent behind a WebSocket: one message in each text frame.

httpx makes the upgrade, so TLS, proxies, cookies and credentials work as they do over HTTP.
Reading never waits for writing, and pings are answered without counting as activity.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import httpcore
import httpx
import trio
from websockets.frames import Close, CloseCode
from websockets.utils import accept_key, generate_key

from ...base.limits import KIB, Limits
from ..endpoint import NETWORK_ERRORS, Pool, read_body
from ..networked import NetworkTransport, blame_size
from .frames import Frames

_READ_BYTES = 256 * KIB
_BLAME_SECONDS = 10
_SOCKET_ERRORS = (httpcore.NetworkError, OSError)


class WebSocketTransport(NetworkTransport):
    """Reaches a `ws://` or `wss://` URL. Pass one to `open_client` in place of the URL."""

    _schemes = ("ws", "wss")
    _pool: Pool | None = None
    _socket: httpcore.AsyncNetworkStream | None = None
    _largest_sent = 0
    _largest_sent_at = 0.0

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        await super().start(tasks, limits)
        self._pool = self._endpoint.pool(http2=False)
        try:
            response = await self._upgrade(self._pool)
        except NETWORK_ERRORS as error:
            raise self._unreachable(self._endpoint.explain(error)) from None
        self._frames = Frames(limits.max_message_bytes)
        self._sending = trio.StrictFIFOLock()
        self._is_replying = False
        self._finished = trio.Event()
        self._socket = response.extensions["network_stream"]
        self._spawn(self._read)
        self._spawn(self._write)

    async def aclose(self) -> None:
        if self._socket is not None:
            with trio.move_on_after(self._limits.exit_seconds):
                await self._say_goodbye()
        self._lose("It was closed on this side.")
        if self._pool is not None:
            await self._pool.aclose()

    def describe(self) -> str:
        if self._ending is not None:
            return ""
        if self._socket is None:
            return f"{self._endpoint.name} has not accepted the WebSocket yet."
        return f"The WebSocket to {self._endpoint.name} looks open, but the network may be down."

    async def _upgrade(self, pool: Pool) -> httpx.Response:
        key = generate_key()
        headers = {
            "connection": "Upgrade",
            "upgrade": "websocket",
            "sec-websocket-key": key,
            "sec-websocket-version": "13",
        }
        response = await self._endpoint.request(pool, "GET", headers)
        if response.status_code != httpx.codes.SWITCHING_PROTOCOLS:
            body = b"" if response.is_success else await read_body(response)
            why = self._endpoint.explain_status(response, body)
            raise self._unreachable(f"The WebSocket was not accepted. {why}")
        if response.headers.get("sec-websocket-accept") != accept_key(key):
            raise self._unreachable("The server switched to something other than a WebSocket.")
        return response

    async def _read(self) -> None:
        assert self._socket is not None
        frames = self._frames
        why = "It was cut, with no closing frame (code 1006)."
        try:
            while frames.close is None and (data := await self._socket.read(_READ_BYTES)):
                self._reads += 1
                await self._deliver(frames.feed(data))
                if frames.overflowed:
                    self._refuse_large_message()
                    break
                if frames.reply and not self._is_replying:
                    self._is_replying = True
                    self._spawn(self._reply)
        except _SOCKET_ERRORS as error:
            why = f"{why} {self._endpoint.explain(error)}"
        why = why if frames.close is None else self._explain_close(frames.close)
        is_sure = frames.close is not None and frames.close.code == CloseCode.MESSAGE_TOO_BIG
        self._lose(why + blame_size(self._largest_sent_lately(), is_sure=is_sure))
        self._finished.set()

    def _explain_close(self, close: Close) -> str:
        name = next((known.name for known in CloseCode if known == close.code), "")
        code = f"code {int(close.code)}" + (f", {name.lower().replace('_', ' ')}" if name else "")
        reason = f": {self._endpoint.quote(close.reason).rstrip('.')}" if close.reason else ""
        if self._frames.is_broken:
            return f"The server broke the WebSocket protocol ({code}){reason}."
        return f"The server closed it ({code}){reason}."

    async def _write(self) -> None:
        while True:
            messages = await self._next_messages()
            size = max(map(len, messages), default=0)
            if is_largest := size >= self._largest_sent_lately():
                self._largest_sent, self._largest_sent_at = size, math.inf
            await self._send(partial(self._frames.texts, messages))
            if is_largest:
                self._largest_sent_at = trio.current_time()

    def _largest_sent_lately(self) -> int:
        is_recent = trio.current_time() < self._largest_sent_at + _BLAME_SECONDS
        return self._largest_sent if is_recent else 0

    async def _reply(self) -> None:
        while self._frames.reply:
            await self._send(bytes)
        self._is_replying = False

    async def _send(self, encode: Callable[[], bytes]) -> None:
        """Send any reply that is owed, and then what `encode` gives once it is its turn."""
        assert self._socket is not None
        async with self._sending:
            data, self._frames.reply = self._frames.reply + encode(), b""
            # The reader says why, once it has delivered what came before.
            with suppress(*_SOCKET_ERRORS):
                await self._socket.write(data)

    async def _say_goodbye(self) -> None:
        while self._outbox:
            await self._outbox_changed.park()
        self._lose("It was closed on this side.")  # which frees a reader that waits for room
        await self._send(self._frames.goodbye)
        await self._finished.wait()
