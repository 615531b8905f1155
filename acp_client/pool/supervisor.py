"""Keeps one place of a pool filled with a healthy agent.

An agent that is known to be broken gets no new lease, and is stopped when its last one ends. One
that is in doubt gets none until it has shown itself healthy, which takes at most a cancel's grace.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import attrs

from ..base.runtime import Runtime, Tasks
from ..errors import AcpError, AgentNotStarted, ConnectionClosed, RequestTimeout

if TYPE_CHECKING:
    from ..api.client import Client
    from ..api.options import SessionOptions, StrPath
    from ..api.session import Session
    from .candidates import Candidates

logger = logging.getLogger("acp_client")

_PROBE = "_acp_client/ping"
_LONGEST_BACKOFF_SECONDS = 30
_SOUND_UPTIME_SECONDS = 60
_FALSE_STARTS = 2  # one may be bad luck, and a fallback would not have the agent's sessions


@attrs.frozen
class Shared:
    """What the supervisors of one pool have in common."""

    candidates: Candidates
    runtime: Runtime
    tasks: Tasks
    max_restarts: int
    backoff_seconds: float
    grace_seconds: float
    running: set[Client] = attrs.Factory(set)
    """Every agent that has yet to stop, those that were replaced too."""

    def check_open(self) -> None:
        if self.tasks.closed:
            raise ConnectionClosed("The pool is closed.")


class Supervisor:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.agent: PooledAgent | None = None
        self.sessions = 0
        self.failures = 0
        """In a row, with no finished work between them."""
        self.starts = 0
        self.false_starts: Counter[int] = Counter()
        """By rank, how many agents in a row broke while they set up their first session."""
        self.changed = shared.runtime.waiter()
        self._waiting = 0
        self._starting = False
        self._retry_at = -float("inf")
        self._cause: BaseException | None = None

    @property
    def is_down(self) -> bool:
        is_spent = self.failures > self.shared.max_restarts and self.agent is None
        return is_spent and self.shared.runtime.now() < self._retry_at

    def preference(self) -> tuple[int, ...]:
        """The lowest is the best place for new work. A running agent is used before a new one."""
        agent = self.agent
        leases, doubts = (agent.leases, agent.doubts) if agent else (0, 0)
        return self.is_down, self._waiting + leases, doubts, self.sessions, agent is None

    async def start(self) -> None:
        rank, client = await self.shared.candidates.start(
            lambda rank: self.false_starts[rank] // _FALSE_STARTS
        )
        self.starts += 1
        self.shared.running.add(client)
        self.agent = PooledAgent(self, rank, client)
        if self.shared.tasks.closed:
            await client.aclose()
        self.shared.tasks.start(self.agent.live)

    async def lease(self) -> PooledAgent:
        """Wait for a healthy agent, starting one if need be, and count a lease on it."""
        self._waiting += 1
        try:
            while True:
                self.shared.check_open()
                agent = self.agent
                if agent is not None and agent.is_sound() and not agent.doubts:
                    agent.leases += 1
                    return agent
                if self.agent is None and not self._starting:
                    self._check_not_down()
                    self._starting = True
                    self.shared.tasks.start(self._refill)
                await self.changed.wait()
        finally:
            self._waiting -= 1

    def failed(self, cause: BaseException) -> None:
        if self.shared.runtime.is_exiting:
            self.shared.tasks.close()
        self.agent, self._cause = None, cause
        self.failures += 1
        if self.failures > self.shared.max_restarts:
            delay: float = _LONGEST_BACKOFF_SECONDS
        else:
            delay = self.shared.backoff_seconds * ((1 << min(self.failures - 1, 32)) // 2)
        self._retry_at = self.shared.runtime.now() + min(delay, _LONGEST_BACKOFF_SECONDS)
        if not self.shared.tasks.closed:
            logger.warning("An agent of the pool failed (%d in a row): %s", self.failures, cause)
        self.changed.wake()

    async def _refill(self) -> None:
        try:
            runtime = self.shared.runtime
            await runtime.wait(runtime.waiter(), lambda: False, max(self._retry_at, runtime.now()))
            await self.start()
        except (Exception, SystemExit) as error:  # a function of the user's may name the agent
            self.failed(error)
        finally:
            self._starting = False
            self.changed.wake()

    def _check_not_down(self) -> None:
        if self.is_down:
            seconds = self._retry_at - self.shared.runtime.now()
            raise AgentNotStarted(
                f"The agent has used up its restarts (max_restarts={self.shared.max_restarts}), so "
                f"nothing was sent. The pool will try again for a call made in "
                f"{seconds:.0f} s. The last failure:\n{self._cause}"
            ) from self._cause


class PooledAgent:
    def __init__(self, supervisor: Supervisor, rank: int, client: Client) -> None:
        self.supervisor = supervisor
        self.rank = rank
        self.client = client
        self.leases = 0
        self.doubts = 0
        self._shared = supervisor.shared
        self._born = self._shared.runtime.now()
        self._was_asked = self._has_worked = False

    async def live(self) -> None:
        await self.client.wait_closed()
        self._shared.running.discard(self.client)
        self.is_sound()

    def is_sound(self) -> bool:
        """Say whether the agent still has its place, having given that up if it is broken."""
        if self.client.error is not None:
            self._retire(self.client.error)
        elif self.client.has_runaway:
            self._retire(AcpError("A turn ran on after its cancel."))
        return self.supervisor.agent is self

    async def new_session(self, cwd: StrPath | None, options: SessionOptions) -> Session:
        self._was_asked = True
        session = await self.client.new_session(cwd, **options)
        self._has_worked = True
        self.supervisor.false_starts.clear()
        return session

    def release(self, error: BaseException | None, sessions: Iterable[Session] = ()) -> None:
        """End a lease, and look into any sign of trouble in its `error` or its `sessions`."""
        self.leases -= 1
        if not self.is_sound():
            self._stop_if_unused()
        elif cancelling := [s for s in sessions if s._is_cancelling()]:
            for session in cancelling:
                self._doubt(session)
        elif isinstance(error, RequestTimeout):
            self._doubt(None)
        elif error is None:
            self.supervisor.failures = 0

    async def was_at_fault(self) -> bool:
        while self.is_sound() and self.doubts:
            await self.supervisor.changed.wait()
        return self.supervisor.agent is not self

    def discard(self, session: Session) -> None:
        """Free a session in the background, once it is known whether its last turn ran away."""

        async def discard() -> None:
            await session._wait_out_cancel()
            await self.free(session)

        self._shared.tasks.start(discard)

    async def free(self, session: Session) -> None:
        try:
            if self.client.supports("close"):
                await session.close(deadline_ms=self._shared.grace_seconds * 1000)
        except RequestTimeout:
            self._doubt(None)
        except AcpError as error:
            logger.debug("A session could not be closed: %s", error)
        await session.forget()

    def _doubt(self, session: Session | None) -> None:
        if not self._shared.tasks.closed:
            self.doubts += 1
            self._shared.tasks.start(partial(self._examine, session))

    async def _examine(self, session: Session | None) -> None:
        try:
            await (self._probe() if session is None else session._wait_out_cancel())
            self.is_sound()
        finally:
            self.doubts -= 1
            self.supervisor.changed.wake()

    async def _probe(self) -> None:
        """Any answer shows that the agent is not frozen, and "method not found" is the usual."""
        ms = self._shared.grace_seconds * 1000
        with suppress(AcpError):
            try:
                await self.client.request(_PROBE, {}, timeout_ms=ms, deadline_ms=2 * ms)
            except RequestTimeout as error:
                if error.reason == "silence":
                    self._retire(AcpError("It timed out, and then answered nothing at all."))

    def _retire(self, cause: BaseException) -> None:
        if self.supervisor.agent is self:
            if self._shared.runtime.now() - self._born > _SOUND_UPTIME_SECONDS:
                self.supervisor.failures = 0
            if self._was_asked and not self._has_worked:
                self.supervisor.false_starts[self.rank] += 1
            self.supervisor.failed(cause)
            self._stop_if_unused()

    def _stop_if_unused(self) -> None:
        if not self.leases:
            self._shared.tasks.start(self.client.aclose)
