"""The half of each public class that never waits, and so is the same in both bridges.

A view holds one core object. It reads here only what is safe to read from any thread.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from ..errors import AcpError
from ..session import Session
from . import loop
from .crossing import Bridge, Work

if TYPE_CHECKING:
    from pathlib import Path

    from .. import models
    from ..base.timeouts import Timeouts
    from ..client import Client
    from ..errors import ConnectionClosed
    from ..protocol.features import Feature
    from ..rpc.connection import Connection, Tap
    from ..state.result import TurnResult
    from ..state.session_state import SessionState
    from ..transport.base import Transport
    from ..turn import Turn

Core = TypeVar("Core")
Peer = TypeVar("Peer", bound="Client | Connection")
Item = TypeVar("Item")


class Source(Protocol[Item]):
    """An iterator of the core that hands out `_taken`, from its end, before it waits for more."""

    _taken: list[Item]

    async def __anext__(self) -> Item: ...

    async def __aenter__(self) -> object: ...

    async def __aexit__(self, *exc_info: object) -> None: ...


class View(Generic[Core]):
    def __init__(self, core: Core, bridge: Bridge) -> None:
        self._core = core
        self._bridge = bridge

    def __repr__(self) -> str:
        return repr(self._core)

    @classmethod
    def _of(cls, core: Core, bridge: Bridge) -> Self:
        """Return the one view of `core`."""
        view: Self = bridge.views.setdefault(id(core), cls(core, bridge))
        return view


class Entry(Generic[Core]):
    """The trio side of a `with` block. Whether it was entered is settled there.

    So a caller who was interrupted while entering can always leave, and nothing stays open.
    """

    def __init__(self, manager: AbstractAsyncContextManager[Core], *, holds: bool = False) -> None:
        self._manager = manager
        self._holds = holds
        self._entered: list[Any] = []

    @property
    def depth(self) -> int:
        return len(self._entered)

    async def enter(self) -> Core:
        value: Any = await self._manager.__aenter__()
        self._entered.append(value)
        if self._holds:
            loop.hold(value)
        entered: Core = value
        return entered

    def leaving(self, error: object) -> Work[None]:
        """Return the work that leaves the block. Of the caller's errors it learns only ours."""
        return partial(self._leave, error if isinstance(error, AcpError) else None)

    async def _leave(self, error: AcpError | None) -> None:
        value = self._entered.pop()
        try:
            await self._manager.__aexit__(type(error) if error else None, error, None)
        finally:
            if self._holds:
                loop.release(value)


async def close(resource: loop.Resource) -> None:
    try:
        await resource.aclose()
    finally:
        loop.release(resource)


class SourceView(View[Source[Item]]):
    """Items cross in batches. A batch stays in the core until it is read, so none is lost."""

    def __init__(self, core: Source[Item], bridge: Bridge) -> None:
        super().__init__(core, bridge)
        self._entry: Entry[object] = Entry(core)
        self._is_over = False
        """Nothing is left on the trio side, either to fetch or to end."""

    async def _fill(self) -> bool:
        """On trio: wait until the core has taken a batch, or return False at the end."""
        item = await anext(self._core, None)
        if item is not None:
            self._core._taken.append(item)
        return item is not None

    def _drain(self) -> list[Item]:
        taken, batch = self._core._taken, []
        try:
            while True:
                batch.append(taken.pop())
        except IndexError:
            return batch


class TurnView(SourceView["models.SessionUpdate"]):
    _core: Turn

    @property
    def result(self) -> TurnResult:
        """The turn's result once it has ended, and until then the turn so far."""
        return self._core._call.result or self._bridge.run_plain(lambda: self._core.result)

    async def _fill(self) -> bool:
        filled, turn = await super()._fill(), self._core
        # Knowing this now saves a short turn two of its four crossings.
        self._is_over = turn._ended and not turn._gathered and turn._error is None
        return filled


class SessionView(View[Session]):
    @property
    def id(self) -> str:
        return self._core.id

    @property
    def cwd(self) -> Path:
        return self._core.cwd

    @property
    def roots(self) -> tuple[Path, ...]:
        """The real folders that files, terminals and search are confined to."""
        return self._core.roots

    @property
    def state(self) -> SessionState:
        return self._core.state

    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._core.timeouts

    @property
    def timeout_ms(self) -> float:
        return self._core.timeout_ms

    @property
    def meta(self) -> dict[str, object] | None:
        """The `_meta` of the result that set the session up."""
        return self._core.meta

    @property
    def closed(self) -> bool:
        return self._core.closed

    @property
    def children(self) -> dict[str, Self]:
        """The subagents, by id. They can be watched and, if the agent allows it, cancelled."""
        return {key: self._of(child, self._bridge) for key, child in self._core.children.items()}


class PeerView(View[Peer]):
    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._core.timeouts

    @property
    def transport(self) -> Transport:
        return self._core.transport

    @property
    def error(self) -> ConnectionClosed | None:
        """Why the connection has closed, or None while it is open."""
        return self._core.error

    def add_handler(
        self, method: str, function: Callable[[Any], object], *, timeout_ms: float | None = None
    ) -> None:
        """Serve a request or notification with `function(params)`."""
        moved = self._bridge.outward(function)
        self._bridge.run_plain(lambda: self._core.add_handler(method, moved, timeout_ms=timeout_ms))


class ConnectionView(PeerView["Connection"]):
    def add_tap(self, tap: Tap) -> None:
        """Show each line to `tap`, which runs on the library's thread and must not block."""
        self._bridge.run_plain(lambda: self._core.add_tap(tap))


class ClientView(PeerView["Client"]):
    @property
    def protocol_version(self) -> int:
        """The version that was agreed."""
        return self._core.protocol_version

    @property
    def agent_info(self) -> models.Implementation | None:
        """What the agent says it is. That proves nothing."""
        return self._core.agent_info

    @property
    def initialize_result(self) -> dict[str, object]:
        """The agent's whole answer, in wire form, for extensions and `_meta`."""
        return self._core.initialize_result

    @property
    def auth_methods(self) -> list[models.AuthMethod]:
        return self._core.auth_methods

    @property
    def last_auth_status(self) -> models.AuthStatusResponse | None:
        """The latest status that the agent announced or was asked for."""
        return self._core.last_auth_status

    @property
    def timeout_ms(self) -> float:
        return self._core.timeout_ms

    @property
    def pid(self) -> int | None:
        """The agent's process id, if we started it."""
        return self._core.pid

    @property
    def closed(self) -> bool:
        return self._core.closed

    @property
    def has_runaway(self) -> bool:
        """Whether a turn outlived its cancel and was never seen to end."""
        return self._core.has_runaway

    def supports(self, feature: Feature) -> bool:
        return self._core.supports(feature)
