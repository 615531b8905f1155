"""The table of an agent's sessions: it finds the session for each message, and keeps their tree."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from .. import models
from ..base.text import excerpt
from ..base.timeouts import Timeouts
from ..errors import (
    NOT_FOUND,
    AcpError,
    ConnectionClosed,
    ProtocolError,
    RpcError,
    SessionClosed,
    SessionStuck,
)
from ..protocol.raw import session_id_of
from .counterpart import Counterpart
from .session import News, Session
from .turn import RUNNING
from .workspace import Workspace

logger = logging.getLogger("acp_client")

UNNAMED = object()
"""The timer key of requests that create a session, and the parent of sessions that speak early."""

_SPARE_EARLY_SESSIONS = 16
_REMEMBERED_CLOSED = 1000
_MAX_CHILDREN = 1000


class Sessions:
    def __init__(self, counterpart: Counterpart) -> None:
        self.open: dict[str, Session] = {}
        self.on_drop: list[Callable[[str], object]] = []
        """Functions that are told the id of each session that leaves the table."""
        self.interrupted: list[Session] = []
        self._counterpart = counterpart
        self._peer = counterpart.peer
        self._setups: dict[Workspace, None] = {}  # of sessions whose id we do not know yet
        self._setup_roots: Counter[Path] = Counter()
        self._early: dict[str, Session] = {}  # traffic that may prove to be theirs
        self._closed: dict[str, None] = {}
        self._runaways: list[Session] = []

    @property
    def has_runaway(self) -> bool:
        return any(session.stuck is not None for session in self._runaways)

    def deliver(self, params: Any, size: int) -> None:
        try:
            session = self.open[params["sessionId"]]
            update = params["update"]
        except (KeyError, TypeError):
            self._deliver_stray(params, size)
        else:
            session.deliver(update, size)

    def deliver_run(self, params: Any, texts: list[str], size: int) -> bool:
        session = self.open.get(session_id_of(params) or "")
        return session is not None and session.deliver_run(params.get("update"), texts, size)

    def find(self, params: Any) -> Session | None:
        """Return the session that `params` name, making one if it may be one being set up."""
        session_id = session_id_of(params)
        if session_id is None:
            return None
        session = self.open.get(session_id) or self._early.get(session_id)
        if session is None and self._setups and session_id not in self._closed:
            if len(self._early) >= len(self._setups) + _SPARE_EARLY_SESSIONS:
                return None
            # Until the result says which set-up it is, it may touch only what all of them may.
            some = next(reversed(self._setups))
            roots = [root for root in some.roots if self._setup_roots[root] == len(self._setups)]
            workspace = attrs.evolve(some, session_id=session_id, roots=tuple(roots))
            session = self._early[session_id] = self._new(workspace, self._peer.timeouts)
        return session

    def parent_of(self, key: Any) -> Hashable:
        if session := self.open.get(key):
            return session.parent_id
        return UNNAMED if self._setups and isinstance(key, str) else None

    def top_of(self, session: Session) -> Session:
        while session.parent_id is not None and session.parent_id in self.open:
            session = self.open[session.parent_id]
        return session

    def is_cancelled(self, params: Any) -> bool:
        """Say whether a request that comes now belongs to cancelled work."""
        session = self.find(params)
        if session is None:
            return session_id_of(params) in self._closed
        if session.was_cancelled and not session.state.background:
            return True
        turn = self.top_of(session).turn
        return turn is not None and turn.is_cancelled

    def workspace_of(self, params: Any) -> Workspace:
        if session := self.find(params):
            return session.workspace
        raise RpcError(NOT_FOUND, "Unknown session", {"sessionId": session_id_of(params)})

    @contextmanager
    def expecting(self, workspace: Workspace) -> Iterator[None]:
        """Keep the traffic of unknown sessions while a request that creates one is pending."""
        self._setups[workspace] = None
        self._setup_roots.update(workspace.roots)
        try:
            yield
        finally:
            del self._setups[workspace]
            self._setup_roots.subtract(workspace.roots)
            if not self._setups:
                self._setup_roots.clear()
                for session in list(self._early.values()):
                    logger.warning("Traffic for the unknown session %s", excerpt(session.id))
                    self.drop(session, SessionClosed("The session was never set up."))

    def adopt(self, session_id: str, workspace: Workspace, timeouts: Timeouts) -> Session:
        """Register a new session, with whatever came for it early."""
        if session_id in self.open:
            raise ProtocolError(f"The agent gave a second session the id {excerpt(session_id)}.")
        session = self._early.pop(session_id, None)
        if session is None:
            session = self._new(attrs.evolve(workspace, session_id=session_id), timeouts)
        session.workspace.cwd, session.workspace.roots = workspace.cwd, workspace.roots
        session.timeouts = timeouts
        self._closed.pop(session_id, None)
        self.open[session_id] = session
        return session

    @contextmanager
    def restoring(self, workspace: Workspace, timeouts: Timeouts) -> Iterator[Session]:
        """Route a session's replay to a fresh one. If the agent refuses, an older one stays."""
        session_id = workspace.session_id
        older = self.open.get(session_id)
        if older is not None and (older.turn is not None or older.holder is None):
            raise AcpError(f"Session {excerpt(session_id)} is busy, and cannot be restored now.")
        for child in list(older.children.values()) if older else ():
            self.drop(child, SessionClosed("The subagent's parent was loaded or resumed again."))
        self.open.pop(session_id, None)
        session = self.adopt(session_id, workspace, timeouts)
        session.restored = True
        try:
            yield session
        except BaseException as error:
            self.drop(session, SessionClosed("The session could not be restored."))
            # After any other failure the replay may yet come, and would pass for an answer.
            if older and isinstance(error, RpcError) and self._peer.error is None:
                self._closed.pop(session_id, None)
                self.open[session_id], older = older, None
            raise
        finally:
            if older is not None:
                older.close(SessionClosed("The session was loaded or resumed again."))

    def drop(self, session: Session, error: AcpError) -> None:
        """Remove a session and its children, and release what they hold on this side."""
        self._peer.incoming.cancel_key(session.id)
        if parent := self.open.get(session.parent_id or ""):
            parent.children.pop(session.id, None)
        for member in session.family():
            for table in (self.open, self._early):
                if table.get(member.id) is member:
                    del table[member.id]
                    self._closed[member.id] = None
                    for callback in self.on_drop:
                        callback(member.id)
            member.close(error)
        while len(self._closed) > _REMEMBERED_CLOSED:
            del self._closed[next(iter(self._closed))]

    def cancel_all(self) -> None:
        for session in list(self.open.values()):
            if session.turn is not None and session.turn.phase is RUNNING:
                session.cancel_work()

    def close_all(self, error: AcpError) -> None:
        for session in [*self.open.values(), *self._early.values()]:
            session.close(error, interrupted=not self._peer.closed_here)

    def _new(self, workspace: Workspace, timeouts: Timeouts) -> Session:
        return Session(self._counterpart, workspace, timeouts, self._hear)

    def _hear(self, session: Session, news: News) -> None:
        if news == "finished":
            assert session.closed is not None
            self.drop(session, session.closed)
        elif news == "interrupted":
            self.interrupted.append(session)
        elif news == "overflow":
            if (turn := self.top_of(session).turn) is not None:
                turn.overflow()
        elif news == "runaway":
            self._give_up_on(session)
        elif child := session.children.get(news.session_id) or self._add_child(session, news):
            if news.capabilities is not models.UNSET:
                child.can_cancel = bool(news.capabilities and news.capabilities.cancel)
            child.state.describe_subagent(news)

    def _give_up_on(self, session: Session) -> None:
        """Its turn has outlived its cancel's grace."""
        can_close = self._counterpart.dialect.supports("close") and session.closed is None
        is_last = not self._setups and all(
            other is session or other.parent_id or other.stuck or other.closed
            for other in self.open.values()
        )
        if is_last:
            remedy = "The agent was stopped: call restart(), or open a new client."
        elif can_close:
            remedy = "The session was closed: start a new one."
        else:
            remedy = "The session is unusable until that turn ends: start a new one."
        grace = self._peer.limits.cancel_grace_seconds
        happened = (
            f"A turn of session {excerpt(session.id)} ran on for {grace:g} s after its cancel."
        )
        logger.warning("%s %s", happened, remedy)
        turn, stuck = session.turn, SessionStuck(f"{happened} {remedy}")
        self._runaways = [*(other for other in self._runaways if other.stuck), session]
        session.give_up(stuck)
        if can_close and turn is not None:
            session.send_close({}, session.timeouts)
            session.close(stuck, interrupted=is_last)
            self.drop(session, stuck)
            turn.failed(stuck)
        if is_last:
            self._peer.close(ConnectionClosed(f"{happened} {remedy}"))

    def _add_child(self, parent: Session, update: models.SubagentUpdate) -> Session | None:
        child_id = update.session_id
        if child_id in self.open or child_id in self._peer.timer.clock.lineage(parent.id):
            logger.warning("The subagent %s has the id of another session.", excerpt(child_id))
            return None
        if len(family := self.top_of(parent).family()[1:]) >= _MAX_CHILDREN:
            spare = {member.id for member in family if not member.children and member is not parent}
            if (oldest := next(filter(spare.__contains__, self.open), None)) is None:
                logger.warning("Subagents are nested more than %d deep.", _MAX_CHILDREN)
                return None
            reason = f"Only the last {_MAX_CHILDREN} subagents are kept."
            self.drop(self.open[oldest], SessionClosed(reason))
        # A child has its parent's roots, whatever directories it reports.
        child = parent.children[child_id] = self.adopt(child_id, parent.workspace, parent.timeouts)
        child.parent_id, child.can_cancel = parent.id, False
        child.state.history.report_to(parent.state.history)
        return child

    def _deliver_stray(self, params: Any, size: int) -> None:
        if session := self.find(params):
            session.deliver(params.get("update", params), size)
        else:
            session_id = session_id_of(params)
            level = logging.DEBUG if session_id in self._closed else logging.WARNING
            logger.log(level, "An update for no open session: %s", excerpt(str(session_id)))
