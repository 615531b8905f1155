"""A conversation that outlives its agent's process or connection."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack

from ..api.home import HomeBlock, at_home
from ..api.options import OutputSpec, PromptOptions
from ..base.text import excerpt
from ..errors import SessionClosed
from .lease import prepared

if TYPE_CHECKING:
    from ..api.session import Session
    from ..api.stream import Turn
    from ..protocol.prompt import Prompt
    from ..state.result import Output, TurnResult
    from ..state.session_state import SessionState
    from .supervisor import PooledAgent


class PooledSessionView:
    """The part that never waits, and so is the same under `sync`."""

    _session: Session

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def state(self) -> SessionState:
        return self._session.state


class PooledSession(PooledSessionView):
    """Made by `pool.new_session`. After its agent is replaced, the next use resumes or loads it.

    A turn that was running when the agent broke raises, and is not sent again.
    """

    def __init__(self, agent: PooledAgent, session: Session) -> None:
        self._agent = agent
        self._session = session
        self._users = 0
        self._closed = False
        self._runtime = agent.supervisor.shared.runtime
        self._is_restoring = False
        self._restored = self._runtime.waiter()
        agent.supervisor.sessions += 1
        if (tracking := session._tracking) is not None:
            tracking.disown(session._core)
            agent.supervisor.shared.tasks.start(tracking.keep_open)

    def __repr__(self) -> str:
        return f"<PooledSession {self.id!r}>"

    def lease(self) -> AbstractAsyncContextManager[Session]:
        """Give the live session, restored if need be, with all of its methods."""
        return HomeBlock(self._runtime, self._lease())

    @asynccontextmanager
    async def _lease(self) -> AsyncIterator[Session]:
        self._check_open()
        shared = self._agent.supervisor.shared
        async with prepared(shared, self._acquire, self._restore) as (_, session):
            self._users += 1
            try:
                yield session
            finally:
                self._users -= 1

    @at_home
    async def prompt(
        self, prompt: Prompt, *, output: OutputSpec[Output] = None, **options: Unpack[PromptOptions]
    ) -> TurnResult[Output]:
        """Run a turn, after any that are ahead of it. Cancelling the task cancels the turn."""
        async with self._lease() as session:
            return await session.prompt(prompt, output=output, **options)

    def stream(
        self, prompt: Prompt, *, output: OutputSpec[Any] = None, **options: Unpack[PromptOptions]
    ) -> AbstractAsyncContextManager[Turn]:
        """Run a turn with `async with`, and read its updates with `async for`."""

        @asynccontextmanager
        async def leased() -> AsyncIterator[Turn]:
            async with (
                self._lease() as session,
                session.stream(prompt, output=output, **options) as turn,
            ):
                yield turn

        return HomeBlock(self._runtime, leased())

    @at_home
    async def cancel(self) -> None:
        """Ask the agent to end the running turn, whose caller then gets its result as usual."""
        await (self._runtime.checkpoint() if self._session.closed else self._session.cancel())

    @at_home
    async def close(self) -> None:
        """Cancel the session's work and free it, in the agent too if it can. It can be repeated."""
        if not self._closed:
            self._closed = True
            self._agent.supervisor.sessions -= 1
        try:
            await self._agent.free(self._session)
        finally:
            if (tracking := self._session._tracking) is not None:
                tracking.close()
        if tracking is not None and self._session._core.turn is None:
            await tracking.aclose()

    def _check_may_wait(self) -> None:
        self._session._check_may_wait()

    def _check_open(self) -> None:
        if self._closed:
            raise SessionClosed(f"Session {excerpt(self.id)} is closed.")

    async def _acquire(self) -> PooledAgent:
        # While it is in use it stays where it is, so that two agents never work on it at once.
        if self._users and not self._agent.client.closed:
            await self._runtime.check_cancelled()
            self._agent.leases += 1
            return self._agent
        return await self._agent.supervisor.lease()

    async def _restore(self, agent: PooledAgent) -> Session:
        await self._runtime.wait(self._restored, lambda: not self._is_restoring)
        if agent is not self._agent:
            self._is_restoring = True
            try:
                await self._reopen(agent)
                self._agent = agent
            finally:
                self._is_restoring = False
                self._restored.wake()
        if self._closed:
            agent.discard(self._session)
        self._check_open()
        return self._session

    async def _reopen(self, agent: PooledAgent) -> None:
        from ..api.restoring import lost, restore

        client, candidates = agent.client, agent.supervisor.shared.candidates
        if agent.rank != self._agent.rank:
            ours, theirs = candidates.name(self._agent.rank), candidates.name(agent.rank)
            reason = f"{theirs}, which runs now, does not have the sessions of {ours}."
            raise lost(self._session, reason)
        await restore(self._session, client._services, client._defaults)


async def with_model(agent: PooledAgent, session: Session, model: str | None) -> Session:
    try:
        if model is not None:
            await session.set_model(model)
    except BaseException:
        agent.discard(session)
        raise
    return session
