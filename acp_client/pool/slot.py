"""One place in a pool, and the agent that fills it for the time being.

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
import trio

from ..base.threads import poll
from ..errors import AcpError, AgentNotStarted, ConnectionClosed, RequestTimeout

if TYPE_CHECKING:
    from ..client import Client
    from ..options import SessionOptions, StrPath
    from ..session import Session
    from .background import Background
    from .roster import Roster

logger = logging.getLogger("acp_client")

_PROBE = "_acp_client/ping"
_LONGEST_BACKOFF_SECONDS = 30
_SOUND_UPTIME_SECONDS = 60
_FALSE_STARTS = 2  # one may be bad luck, and a fallback would not have the agent's sessions


@attrs.frozen
class Terms:
    """What the slots of one pool have in common."""

    roster: Roster
    background: Background
    max_restarts: int
    backoff_seconds: float
    grace_seconds: float

    def check_open(self) -> None:
        if self.background.closed:
            raise ConnectionClosed("The pool is closed.")


class Slot:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.member: Member | None = None
        self.sessions = 0
        self.failures = 0
        """In a row, with no finished work between them."""
        self.starts = 0
        self.false_starts: Counter[int] = Counter()
        """By rank, how many agents in a row broke while they set up their first session."""
        self.changed = trio.lowlevel.ParkingLot()
        self._waiting = 0
        self._starting = False
        self._retry_at = -float("inf")
        self._cause: BaseException | None = None

    @property
    def is_down(self) -> bool:
        is_spent = self.failures > self.terms.max_restarts and self.member is None
        return is_spent and trio.current_time() < self._retry_at

    def preference(self) -> tuple[int, ...]:
        """The lowest is the best place for new work. A running agent is used before a new one."""
        member = self.member
        leases, doubts = (member.leases, member.doubts) if member else (0, 0)
        return self.is_down, self._waiting + leases, doubts, self.sessions, member is None

    async def start(self) -> None:
        rank, client = await self.terms.roster.start(
            lambda rank: self.false_starts[rank] // _FALSE_STARTS
        )
        self.starts += 1
        self.member = Member(self, rank, client)
        if self.terms.background.closed:
            await client.aclose()
        self.terms.background.start(self.member.live)

    async def lease(self) -> Member:
        """Wait for a healthy agent, starting one if need be, and count a lease on it."""
        self._waiting += 1
        try:
            while True:
                self.terms.check_open()
                member = self.member
                if member is not None and member.is_sound() and not member.doubts:
                    member.leases += 1
                    return member
                if self.member is None and not self._starting:
                    self._check_not_down()
                    self._starting = True
                    self.terms.background.start(self._refill)
                await self.changed.park()
        finally:
            self._waiting -= 1

    def failed(self, cause: BaseException) -> None:
        self.member, self._cause = None, cause
        self.failures += 1
        if self.failures > self.terms.max_restarts:
            delay: float = _LONGEST_BACKOFF_SECONDS
        else:
            delay = self.terms.backoff_seconds * ((1 << min(self.failures - 1, 32)) // 2)
        self._retry_at = trio.current_time() + min(delay, _LONGEST_BACKOFF_SECONDS)
        if not self.terms.background.closed:
            logger.warning("An agent of the pool failed (%d in a row): %s", self.failures, cause)
        self.changed.unpark_all()

    async def _refill(self) -> None:
        try:
            await trio.sleep_until(self._retry_at)
            await self.start()
        except (Exception, SystemExit) as error:  # a function of the user's may name the agent
            self.failed(error)
        finally:
            self._starting = False
            self.changed.unpark_all()

    def _check_not_down(self) -> None:
        if self.is_down:
            raise AgentNotStarted(
                f"The agent has used up its restarts (max_restarts={self.terms.max_restarts}), so "
                f"nothing was sent. The pool will try again for a call made in "
                f"{self._retry_at - trio.current_time():.0f} s. The last failure:\n{self._cause}"
            ) from self._cause


class Member:
    def __init__(self, slot: Slot, rank: int, client: Client) -> None:
        self.slot = slot
        self.rank = rank
        self.client = client
        self.leases = 0
        self.doubts = 0
        self._terms = slot.terms
        self._born = trio.current_time()
        self._wanted = trio.CancelScope()
        self._was_asked = self._has_worked = False

    async def live(self) -> None:
        try:
            with self._wanted:
                await self.client.wait_closed()
            self.is_sound()
        finally:
            await self.client.aclose()

    def is_sound(self) -> bool:
        """Say whether the agent still has its place, having given that up if it is broken."""
        if self.client.error is not None:
            self._retire(self.client.error)
        elif self.client.has_runaway:
            self._retire(AcpError("A turn ran on after its cancel."))
        return self.slot.member is self

    async def new_session(self, cwd: StrPath | None, options: SessionOptions) -> Session:
        self._was_asked = True
        session = await self.client.new_session(cwd, **options)
        self._has_worked = True
        self.slot.false_starts.clear()
        return session

    def release(self, error: BaseException | None, sessions: Iterable[Session] = ()) -> None:
        """End a lease, and look into any sign of trouble in its `error` or its `sessions`."""
        self.leases -= 1
        if not self.is_sound():
            self._stop_if_unused()
        elif cancelling := [s for s in sessions if _cancelled_turn(s)]:
            for session in cancelling:
                self._doubt(session)
        elif isinstance(error, RequestTimeout):
            self._doubt(None)
        elif error is None:
            self.slot.failures = 0

    async def was_at_fault(self) -> bool:
        while self.is_sound() and self.doubts:
            await self.slot.changed.park()
        return self.slot.member is not self

    def discard(self, session: Session) -> None:
        """Free a session in the background, once it is known whether its last turn ran away."""

        async def discard() -> None:
            await self._wait_out_cancel(session)
            await self.free(session)

        self._terms.background.start(discard)

    async def free(self, session: Session) -> None:
        try:
            if self.client.supports("close"):
                await session.close(deadline_ms=self._terms.grace_seconds * 1000)
        except RequestTimeout:
            self._doubt(None)
        except AcpError as error:
            logger.debug("A session could not be closed: %s", error)
        await session.forget()

    def _doubt(self, session: Session | None) -> None:
        if not self._terms.background.closed:
            self.doubts += 1
            self._terms.background.start(partial(self._examine, session))

    async def _examine(self, session: Session | None) -> None:
        try:
            await (self._probe() if session is None else self._wait_out_cancel(session))
            self.is_sound()
        finally:
            self.doubts -= 1
            self.slot.changed.unpark_all()

    async def _wait_out_cancel(self, session: Session) -> None:
        if turn := _cancelled_turn(session):
            await poll(lambda: _cancelled_turn(session) is not turn or not self.is_sound())

    async def _probe(self) -> None:
        """Any answer shows that the agent is not frozen, and "method not found" is the usual."""
        ms = self._terms.grace_seconds * 1000
        with suppress(AcpError):
            try:
                await self.client.request(_PROBE, {}, timeout_ms=ms, deadline_ms=2 * ms)
            except RequestTimeout as error:
                if error.reason == "silence":
                    self._retire(AcpError("It timed out, and then answered nothing at all."))

    def _retire(self, cause: BaseException) -> None:
        if self.slot.member is self:
            if trio.current_time() - self._born > _SOUND_UPTIME_SECONDS:
                self.slot.failures = 0
            if self._was_asked and not self._has_worked:
                self.slot.false_starts[self.rank] += 1
            self.slot.failed(cause)
            self._stop_if_unused()

    def _stop_if_unused(self) -> None:
        if not self.leases:
            self._wanted.cancel()


def _cancelled_turn(session: Session) -> object:
    turn = session._channel.turn
    return turn if turn is not None and turn.cancelled else None
