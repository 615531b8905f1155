"""Leases: claims on an agent, which is not stopped under them. They count, and never exclude."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from ..api.home import at_home, leaves
from ..errors import ConnectionClosed, RequestTimeout

if TYPE_CHECKING:
    from ..api.client import Client
    from ..api.session import Session
    from .supervisor import PooledAgent, Shared

Acquire: TypeAlias = "Callable[[], Awaitable[PooledAgent]]"

_around: ContextVar[tuple[Lease, ...]] = ContextVar("leases", default=())


class Lease:
    """For `async with`, which gives the agent's client."""

    def __init__(self, shared: Shared, acquire: Acquire) -> None:
        self._runtime = shared.runtime
        self._shared = shared
        self._acquire = acquire
        self._agent: PooledAgent | None = None
        # Noted now, not on entry: `sync` enters in a copy of its caller's context.
        _around.set((*(lease for lease in _around.get() if lease._agent), self))

    @at_home
    async def __aenter__(self) -> Client:
        if self._agent is not None:
            raise RuntimeError("This lease is held already. Call pool.lease() again for another.")
        self._agent = await self._acquire()
        return self._agent.client

    @leaves
    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        agent, self._agent = self._agent, None
        assert agent is not None
        agent.release(error, agent.client.sessions.values())


def enclosing_agent(shared: Shared) -> PooledAgent | None:
    """Return the agent of the innermost lease around the caller, if it is still healthy."""
    for lease in reversed(_around.get()):
        if lease._shared is shared and lease._agent is not None and lease._agent.is_sound():
            return lease._agent
    return None


@asynccontextmanager
async def prepared(
    shared: Shared, acquire: Acquire, prepare: Callable[[PooledAgent], Awaitable[Session]]
) -> AsyncIterator[tuple[PooledAgent, Session]]:
    """Hold a lease for the block, after `prepare`, which is repeated if its agent breaks.

    Only `prepare` is ever repeated, so it must send no prompt.
    """
    attempts_left = shared.max_restarts
    while True:
        agent = await acquire()
        try:
            session = await prepare(agent)
            if agent.client.error is not None:
                raise ConnectionClosed(f"The agent went before it was used: {agent.client.error}")
        except BaseException as error:
            agent.release(error)
            was_silent = isinstance(error, RequestTimeout) and error.reason == "silence"
            may_help = was_silent or isinstance(error, ConnectionClosed)
            if not (attempts_left and may_help and await agent.was_at_fault()):
                raise
            attempts_left -= 1
        else:
            break
    try:
        yield agent, session
    except BaseException as error:
        agent.release(error, [session])
        raise
    agent.release(None, [session])
