"""One agent, as far as we know it. It owns the peer, the dialect and the table of sessions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Any

import attrs

from .. import models
from ..base.limits import Limits
from ..base.timeouts import Timeouts
from ..errors import ConnectionClosed, RpcError
from ..protocol.dialect import decode_optional
from ..protocol.negotiation import Offer, choose_dialect, initialize_params, may_retry_as_v1
from ..protocol.raw import session_id_of
from ..rpc.peer import Hooks, Observer, Peer
from ..rpc.wire import Wire
from ..state.entries import ToolCallState
from .counterpart import Counterpart, Stderr
from .sessions import Sessions
from .workspace import Workspace


class Agent(Hooks):
    def __init__(
        self,
        wire: Wire,
        timeouts: Timeouts,
        limits: Limits,
        stderr: Stderr,
        would_refuse: Callable[[ToolCallState, Workspace], bool],
        observer: Observer | None,
    ) -> None:
        self.peer = Peer(wire, timeouts, limits, session_id_of, self, observer)
        self.counterpart = Counterpart(self.peer, stderr, would_refuse)
        self.sessions = Sessions(self.counterpart)
        self.auth_status: models.AuthStatusResponse | None = None
        self.on_close: list[Callable[[], object]] = []
        self.peer.reader.routes["session/update"] = self.sessions.deliver
        self.peer.reader.run_routes["session/update"] = self.sessions.deliver_run
        self.peer.reader.routes["auth/status_update"] = self.note_auth_status

    async def initialize(self, version: int, offer: Offer) -> None:
        def settle(result: Any) -> None:
            self.counterpart.dialect = choose_dialect(version, result)

        params, timeouts = initialize_params(version, offer), self.peer.timeouts.for_startup()
        try:
            await self.counterpart.call("initialize", params, timeouts, settle)
        except RpcError as error:
            if not may_retry_as_v1(version, error):
                raise
            await self.initialize(1, offer)

    def note_auth_status(self, raw: Any, size: int = 0) -> Any:
        """Keep and return the status, or return None if it is malformed."""
        status = decode_optional(models.AuthStatusResponse, raw)
        if status and status.state not in ("authenticated", "unauthenticated", "not_required"):
            status = attrs.evolve(status, state="unknown")
        self.auth_status = status or self.auth_status
        return status

    def parent_of(self, key: Hashable) -> Hashable:
        return self.sessions.parent_of(key)

    def context_for(self, key: Any) -> Context | None:
        session = self.sessions.open.get(key)
        turn = session and self.sessions.top_of(session).turn
        return turn.handler_context() if turn else None

    def mend(self, message: dict[str, Any]) -> None:
        params: Any = message.get("params")
        if message.get("method") == "session/update" and (session := self.sessions.find(params)):
            session.mend(params.get("update"))

    def leaving(self) -> None:
        self.sessions.cancel_all()  # a remote agent outlives the connection, and would work on

    def closed(self, error: ConnectionClosed) -> None:
        self.sessions.close_all(error)
        for callback in self.on_close:
            callback()
