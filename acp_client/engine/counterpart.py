"""The agent as its sessions and turns see it: a peer, and the dialect that is spoken over it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol

import attrs

from ..base.timeouts import Timeouts
from ..errors import AUTH_REQUIRED, AcpError, AuthRequired, RpcError
from ..protocol.dialect import Dialect
from ..rpc.peer import Peer
from ..rpc.request import Request
from ..state.entries import ToolCallState
from .workspace import Workspace


class Stderr(Protocol):
    stderr_mark: int

    def stderr_since(self, mark: int) -> str: ...


@attrs.define(eq=False)
class Counterpart:
    peer: Peer
    stderr: Stderr
    would_refuse: Callable[[ToolCallState, Workspace], bool]
    """Says whether the policy would have refused a call that the agent made without asking."""
    dialect: Dialect = attrs.Factory(lambda: Dialect({}))

    async def call(
        self,
        method: str,
        params: Any,
        timeouts: Timeouts,
        then: Callable[[Any], Any] | None = None,
        key: Hashable = None,
    ) -> Any:
        """Send a request. `then` takes its result in wire order, before any later update."""
        await self.peer.runtime.check_cancelled()
        try:
            return await Request(self.peer, method, params, timeouts, then, key).outcome()
        except RpcError as error:
            raise self.explained(error) from None

    def explained(self, error: AcpError) -> AcpError:
        if not isinstance(error, RpcError):
            return error
        error.add_stderr(self.peer.describe())
        if error.code == AUTH_REQUIRED:
            return AuthRequired(error, self.dialect.auth_methods())
        return error
