"""A conversation that outlives its agent's process or connection."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Unpack

import trio

from ..base.text import excerpt
from ..errors import RpcError, SessionClosed
from ..options import CallOptions, SessionOptions, StrPath
from .lease import prepared

if TYPE_CHECKING:
    from ..prompt import Prompt
    from ..session import Session
    from ..state.result import TurnResult
    from ..state.session_state import SessionState
    from ..turn import Turn
    from .slot import Member


class PooledSession:
    """Made by `pool.new_session`. After its agent is replaced, the next use resumes or loads it.

    A turn that was running when the agent broke raises, and is not sent again.
    """

    def __init__(
        self,
        member: Member,
        session: Session,
        cwd: StrPath | None,
        model: str | None,
        options: SessionOptions,
    ) -> None:
        self._member = member
        self._session = session
        self._cwd = cwd if member.client._defaults.remote_paths else None
        self._model = model
        self._options = options
        self._first_mode = session.state.mode
        self._users = 0
        self._closed = False
        self._restoring = trio.Lock()
        member.slot.sessions += 1

    def __repr__(self) -> str:
        return f"<PooledSession {self.id!r}>"

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def state(self) -> SessionState:
        """The state as the present agent knows it. A resumed session's has no earlier messages."""
        return self._session.state

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Session]:
        """Give the live session, restored if need be, with all of its methods."""
        self._check_open()
        async with prepared(self._member.slot.terms, self._acquire, self._restore) as (_, session):
            self._users += 1
            try:
                yield session
            finally:
                self._users -= 1

    async def prompt(self, prompt: Prompt, **options: Unpack[CallOptions]) -> TurnResult:
        """Run a turn, after any that are ahead of it. Cancelling the task cancels the turn."""
        async with self.lease() as session:
            return await session.prompt(prompt, **options)

    @asynccontextmanager
    async def stream(self, prompt: Prompt, **options: Unpack[CallOptions]) -> AsyncIterator[Turn]:
        """Run a turn with `async with`, and read its updates with `async for`."""
        async with self.lease() as session, session.stream(prompt, **options) as turn:
            yield turn

    async def cancel(self) -> None:
        """Ask the agent to end the running turn, whose caller then gets its result as usual."""
        await (trio.lowlevel.checkpoint() if self._session.closed else self._session.cancel())

    async def close(self) -> None:
        """Cancel the session's work and free it, in the agent too if it can. It can be repeated."""
        if not self._closed:
            self._closed = True
            self._member.slot.sessions -= 1
        await self._member.free(self._session)

    def _check_open(self) -> None:
        if self._closed:
            raise SessionClosed(f"Session {excerpt(self.id)} is closed.")

    async def _acquire(self) -> Member:
        # While it is in use it stays where it is, so that two agents never work on it at once.
        if self._users and not self._member.client.closed:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._member.leases += 1
            return self._member
        return await self._member.slot.lease()

    async def _restore(self, member: Member) -> Session:
        if member is not self._member:
            async with self._restoring:
                if member is not self._member:
                    self._session, self._member = await self._reopen(member), member
        if self._closed:
            member.discard(self._session)
        self._check_open()
        return self._session

    async def _reopen(self, member: Member) -> Session:
        client, roster = member.client, member.slot.terms.roster

        def lost(reason: str) -> SessionClosed:
            return SessionClosed(
                f"The agent of session {excerpt(self.id)} was replaced, and {reason} Nothing was "
                "sent. Start a new session."
            )

        if member.rank != self._member.rank:
            ours, theirs = roster.name(self._member.rank), roster.name(member.rank)
            raise lost(f"{theirs}, which runs now, does not have the sessions of {ours}.")
        if not (client.supports("resume") or client.supports("load")):
            raise lost("it can neither resume nor load a session.")
        reopen = client.resume_session if client.supports("resume") else client.load_session
        if (mode := self.state.mode) != self._first_mode:
            self._options, self._first_mode = self._options | {"mode": mode}, mode
        try:
            session = await reopen(self.id, self._cwd or self._session.cwd, **self._options)
        except RpcError as error:
            raise lost(f"the new one refused to restore it: {error}.") from error
        return await with_model(member, session, self._model)


async def with_model(member: Member, session: Session, model: str | None) -> Session:
    try:
        if model is not None:
            await session.set_model(model)
    except BaseException:
        member.discard(session)
        raise
    return session
