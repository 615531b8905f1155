"""Leases: claims on an agent, which is not stopped under them. They count, and never exclude."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

import trio

from ..errors import ConnectionClosed, RequestTimeout

if TYPE_CHECKING:
    from ..client import Client
    from ..session import Session
    from .slot import Member, Terms

Acquire: TypeAlias = "Callable[[], Awaitable[Member]]"

_around: ContextVar[tuple[Lease, ...]] = ContextVar("leases", default=())


class Lease:
    """For `async with`, which gives the agent's client."""

    def __init__(self, terms: Terms, acquire: Acquire) -> None:
        self._terms = terms
        self._acquire = acquire
        self._member: Member | None = None
        # Noted now, not on entry: a bridge enters in a copy of its caller's context.
        _around.set((*(lease for lease in _around.get() if lease._member), self))

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> Client:
        if self._member is not None:
            raise RuntimeError("This lease is held already. Call pool.lease() again for another.")
        self._member = await self._acquire()
        return self._member.client

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        member, self._member = self._member, None
        assert member is not None
        member.release(error, member.client.sessions.values())


def enclosing_member(terms: Terms) -> Member | None:
    """Return the agent of the innermost lease around the caller, if it is still healthy."""
    for lease in reversed(_around.get()):
        if lease._terms is terms and lease._member is not None and lease._member.is_sound():
            return lease._member
    return None


@asynccontextmanager
async def prepared(
    terms: Terms, acquire: Acquire, prepare: Callable[[Member], Awaitable[Session]]
) -> AsyncIterator[tuple[Member, Session]]:
    """Hold a lease for the block, after `prepare`, which is repeated if its agent breaks.

    Only `prepare` is ever repeated, so it must send no prompt.
    """
    attempts_left = terms.max_restarts
    while True:
        member = await acquire()
        try:
            session = await prepare(member)
            if member.client.error is not None:
                raise ConnectionClosed(f"The agent went before it was used: {member.client.error}")
        except BaseException as error:
            member.release(error)
            was_silent = isinstance(error, RequestTimeout) and error.reason == "silence"
            may_help = was_silent or isinstance(error, ConnectionClosed)
            if not (attempts_left and may_help and await member.was_at_fault()):
                raise
            attempts_left -= 1
        else:
            break
    try:
        yield member, session
    except BaseException as error:
        member.release(error, [session])
        raise
    member.release(None, [session])
