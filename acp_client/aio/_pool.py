"""The pool, for asyncio."""

from __future__ import annotations

from .. import pool
from ..bridge.pool_views import PooledSessionView, PoolView, mapping
from ._calls import Closable, Reader, awaiting, entering
from ._client import Client, Session, Turn


class Outcomes(Reader[pool.Outcome]):
    """The outcomes of `map`, as they come. Leaving the block early cancels what is running."""


class PooledSession(PooledSessionView):
    """Made by `pool.new_session`. After its agent is replaced, the next use resumes or loads it."""

    lease = entering(pool.PooledSession.lease, Session)
    stream = entering(pool.PooledSession.stream, Turn)
    prompt = awaiting(pool.PooledSession.prompt)
    cancel = awaiting(pool.PooledSession.cancel)
    close = awaiting(pool.PooledSession.close)


class Pool(PoolView, Closable):
    """Made by `open_pool` and `connect_pool`."""

    lease = entering(pool.Pool.lease, Client)
    new_session = awaiting(pool.Pool.new_session, PooledSession)
    prompt = awaiting(pool.Pool.prompt)
    map = mapping(pool.Pool.map, Outcomes)

    @property
    def clients(self) -> list[Client]:
        """The agents that are taking work now. To use one, take a lease."""
        return [Client._of(client, self._bridge) for client in self._core.clients]
