"""What a connection needs of the thing that carries its bytes.

Reading and writing never wait; waiting is a separate call. So the connection can look for input
just before it declares silence, and can write from the middle of a dispatch.
"""

from abc import ABC, abstractmethod
from collections.abc import Set
from typing import TYPE_CHECKING

import trio

from ..base.limits import Limits
from ..errors import ConnectionClosed

if TYPE_CHECKING:
    from ..process.sandbox import Sandbox


class Transport(ABC):
    """Newline-delimited frames, in and out. One object serves one connection."""

    secrets: Set[str] = frozenset()
    """Credentials given to this transport, to be masked in logs, errors and recordings."""
    is_remote = False
    sandbox: "Sandbox | None" = None
    """As it holds for the agent, and so for whatever is done on its behalf."""
    stderr_mark = 0
    """How many bytes the agent has written to stderr."""
    unresponsive = False
    """Set before `aclose` if the peer never answered, and so need not be given time to leave."""

    @abstractmethod
    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        """Start or reach the agent, or raise `AgentNotStarted`.

        Background work goes in `tasks`, never raises, and is cancelled after `aclose` returns.
        """

    @abstractmethod
    def read_nowait(self) -> bytes:
        """Return some waiting input, cut anywhere, or `b""` if there is none.

        Once all input has been returned and no more can come, raise `ConnectionClosed`, saying why.
        """

    @abstractmethod
    async def wait_readable(self) -> None:
        """Wait until `read_nowait` may have something to return or raise. Always a checkpoint."""

    @abstractmethod
    def write_nowait(self, data: bytes | memoryview) -> int:
        """Take what can be taken of one frame, or of its remainder, and return the byte count.

        Never raises: if the peer has gone, discard the data and let `read_nowait` say why.
        """

    @abstractmethod
    async def wait_writable(self) -> None:
        """Wait until `write_nowait` may take more. Always a checkpoint."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release everything, in bounded time and without raising.

        Called once, shielded from cancellation, when nobody is reading or writing any more.
        Also called after a `start` that failed or was cancelled.
        """

    async def catch_up(self) -> None:  # noqa: B027
        """Take in what waits below, so that `read_nowait` has it before silence is declared."""

    def stderr_since(self, mark: int) -> str:
        """Return what the agent has logged since `stderr_mark` had this value."""
        return ""

    async def wait_ended(self) -> None:
        """Wait until no more input can come, if that can be known without reading what has."""
        await trio.sleep_forever()

    def describe(self) -> str:
        """Say, in printable sentences for an error message, how the other side is doing."""
        return ""


class Ending(Transport):
    """A transport that may learn why it has ended before all of its input has been read."""

    def __init__(self) -> None:
        self._ending: ConnectionClosed | None = None
        self._ended = trio.Event()

    async def wait_ended(self) -> None:
        await self._ended.wait()

    def _end(self, error: ConnectionClosed) -> None:
        """Have `read_nowait` raise `error` after the input so far. The first cause wins."""
        if self._ending is None:
            self._ending = error
            self._ended.set()
            self._wake_all()

    @abstractmethod
    def _wake_all(self) -> None:
        """End each wait to read or to write."""


class Pipes(Transport):
    """A transport that another loop may watch, read and write by itself, between `start` and
    `aclose`. Its reads and writes then come from that loop's thread."""

    descriptors: tuple[int, int]
    """The one to write to, and the one to read from."""
    output_has_ended = False
