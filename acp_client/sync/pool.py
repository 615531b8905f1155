"""The pool, for blocking code."""

from __future__ import annotations

from .. import pool
from ..pool.pool import PoolView
from ..pool.session import PooledSessionView
from .client import Client, Session, Turn
from .facade import Closable, Reader, Viewing, blocking, entering, reading
from .submitting import submitting


class Outcomes(Reader[pool.Outcome]):
    """The outcomes of `map`, as they come. Leaving the block early cancels what is running."""


class PooledSession(Viewing, PooledSessionView):
    """Made by `pool.new_session`. After its agent is replaced, the next use resumes or loads it."""

    lease = entering(pool.PooledSession.lease, Session._of)
    stream = entering(pool.PooledSession.stream, Turn)
    prompt = blocking(pool.PooledSession.prompt)
    submit = submitting(pool.PooledSession.prompt)
    cancel = blocking(pool.PooledSession.cancel)
    close = blocking(pool.PooledSession.close)


class Pool(Closable, PoolView):
    """Made by `open_pool` and `connect_pool`."""

    lease = entering(pool.Pool.lease, Client._of)
    new_session = blocking(pool.Pool.new_session, PooledSession)
    prompt = blocking(pool.Pool.prompt)
    map = reading(pool.Pool.map, Outcomes)

    @property
    def clients(self) -> list[Client]:
        """The agents that are taking work now. To use one, take a lease."""
        return [Client._of(client) for client in self._inner.clients]
