"""What the WebSocket and HTTP transports share: their arguments, their tasks and their errors.

A network carries whole messages, so a line that is cut short never reaches the other side.
"""

import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from http.cookiejar import CookieJar
from typing import ClassVar

import trio

from ..base.limits import MIB, Limits
from ..errors import AgentNotStarted, ConnectionClosed
from .buffered import BufferedTransport
from .endpoint import Endpoint

logger = logging.getLogger("acp_client")

_LARGE_BYTES = MIB  # the least at which servers commonly draw the line
_QUIET_PASSES = 30  # several times what one read takes through TLS, httpcore and httpx
_MOST_PASSES = 3000


class NetworkTransport(BufferedTransport):
    is_remote = True
    _schemes: ClassVar[tuple[str, str]]

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        cookies: Mapping[str, str] | CookieJar | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__()
        self._endpoint = Endpoint(url, self._schemes, headers, cookies, ssl_context)
        self.secrets = self._endpoint.secrets
        self._limits = Limits()
        self._tasks: trio.Nursery | None = None
        self._unfinished = bytearray()
        self._reads = 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._endpoint.name!r})"

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        if self._tasks is not None:
            raise AgentNotStarted(f"{self!r} was used already. Make one for each connection.")
        self._tasks, self._limits = tasks, limits
        await self._endpoint.prepare()

    async def catch_up(self) -> None:
        """Take in what waits on the sockets, so that a stall of ours is not taken for silence.

        It counts passes of the event loop, not time, since the host may stall again meanwhile.
        """
        quiet = 0
        for _ in range(_MOST_PASSES):
            if self._inbox or self._ending is not None or quiet == _QUIET_PASSES:
                return
            reads = self._reads
            await trio.lowlevel.checkpoint()
            quiet = quiet + 1 if reads == self._reads else 0

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                logger.exception("The transport failed.")
                self._lose(f"The transport failed with {type(error).__name__}.")

        assert self._tasks is not None
        self._tasks.start_soon(guarded)

    async def _next_messages(self) -> list[bytes]:
        """Wait for output. Raw output may hold any number of lines, or end within one."""
        *lines, rest = (await self._next_frame()).split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        return [line for line in lines if line and not line.isspace()]

    def _unreachable(self, why: str) -> AgentNotStarted:
        return AgentNotStarted(f"Could not connect to {self._endpoint.name}. {why}")

    def _lose(self, why: str) -> None:
        self._end(ConnectionClosed(f"The connection to {self._endpoint.name} has ended. {why}"))

    def _refuse_large_message(self) -> None:
        self._lose(
            f"The agent sent a message of more than {self._limits.max_message_bytes:,} bytes. "
            "Raise Limits.max_message_bytes to accept it."
        )


def blame_size(size: int, *, is_sure: bool = False) -> str:
    """A sentence to follow a failure that came with a message of `size` bytes, if that is large."""
    if size < _LARGE_BYTES and not is_sure:
        return ""
    return (
        f" The likely cause is the size of the message that was sent, {size:,} bytes: servers "
        "built on the official SDKs take 16 MiB, and proxies often less. Send less at a time."
    )
