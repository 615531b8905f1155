"""The table of a connection's sessions: it finds the channel for each message."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from . import models
from .base.text import excerpt
from .channel import Channel
from .errors import NOT_FOUND, AcpError, ProtocolError, RpcError, SessionClosed
from .protocol.keys import session_id_of

if TYPE_CHECKING:
    from .base.timeouts import Timeouts
    from .host.workspace import Workspace
    from .link import Link

logger = logging.getLogger("acp_client")

UNNAMED = object()
"""The timer key of requests that create a session, and the parent of sessions that speak early."""

_SPARE_EARLY_SESSIONS = 16
_REMEMBERED_CLOSED = 1000
_MAX_CHILDREN = 1000


class Router:
    def __init__(self, link: Link) -> None:
        self.channels: dict[str, Channel] = {}
        self._link = link
        self._setups: dict[Workspace, None] = {}  # of sessions whose id we do not know yet
        self._setup_roots: Counter[Path] = Counter()
        self._early: dict[str, Channel] = {}  # traffic that may prove to be theirs
        self._closed: dict[str, None] = {}

    def deliver(self, params: Any, size: int) -> None:
        try:
            channel = self.channels[params["sessionId"]]
            update = params["update"]
        except (KeyError, TypeError):
            self._deliver_stray(params, size)
        else:
            channel.deliver(update, size)

    def mend(self, message: dict[str, Any]) -> None:
        from .halves import Halves

        params: Any = message.get("params")
        if message.get("method") == "session/update" and (channel := self.find(params)):
            Halves.mend(channel, params.get("update"))

    def find(self, params: Any) -> Channel | None:
        """Return the channel that `params` name, making one if it may be a session being set up."""
        session_id = session_id_of(params)
        if session_id is None:
            return None
        channel = self.channels.get(session_id) or self._early.get(session_id)
        has_room = len(self._early) < len(self._setups) + _SPARE_EARLY_SESSIONS
        if channel is None and self._setups and has_room and session_id not in self._closed:
            # Until the result says which set-up it is, it may touch only what all of them may.
            some = next(reversed(self._setups))
            roots = [root for root in some.roots if self._setup_roots[root] == len(self._setups)]
            workspace = attrs.evolve(some, session_id=session_id, roots=tuple(roots))
            channel = Channel(self._link, workspace, self._link.connection.timeouts)
            self._early[session_id] = channel
            self._link.connection.timer.clock.parents[session_id] = UNNAMED
        return channel

    def key_to_hold(self, params: Any) -> str | None:
        """A request for a session that we do not know might be what any turn is waiting for."""
        channel = self.find(params)
        return channel.id if channel else None

    def was_closed(self, params: Any) -> bool:
        return session_id_of(params) in self._closed

    def workspace_of(self, params: Any) -> Workspace:
        if channel := self.find(params):
            return channel.workspace
        raise RpcError(NOT_FOUND, "Unknown session", {"sessionId": session_id_of(params)})

    def has_healthy_session(self, besides: Channel) -> bool:
        return bool(self._setups) or any(
            channel is not besides and not (channel.parent or channel.stuck or channel.closed)
            for channel in self.channels.values()
        )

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
                for channel in list(self._early.values()):
                    logger.warning("Traffic for the unknown session %s", excerpt(channel.id))
                    self.close(channel, SessionClosed("The session was never set up."))

    def adopt(self, session_id: str, workspace: Workspace, timeouts: Timeouts) -> Channel:
        """Register a new session, with whatever came for it early."""
        if session_id in self.channels:
            raise ProtocolError(f"The agent gave a second session the id {excerpt(session_id)}.")
        channel = self._early.pop(session_id, None)
        if channel is None:
            channel = Channel(self._link, attrs.evolve(workspace, session_id=session_id), timeouts)
        channel.workspace.cwd, channel.workspace.roots = workspace.cwd, workspace.roots
        channel.timeouts = timeouts
        self._link.connection.timer.clock.parents.pop(session_id, None)
        self._closed.pop(session_id, None)
        self.channels[session_id] = channel
        return channel

    @contextmanager
    def restoring(self, workspace: Workspace, timeouts: Timeouts) -> Iterator[Channel]:
        """Route a session's replay to a fresh channel. If the agent refuses, an older one stays."""
        session_id = workspace.session_id
        older = self.channels.get(session_id)
        if older is not None and (older.turn is not None or older.session is None):
            raise AcpError(f"Session {excerpt(session_id)} is busy, and cannot be restored now.")
        for child in list(older.children.values()) if older else ():
            self.close(child, SessionClosed("The subagent's parent was loaded or resumed again."))
        self.channels.pop(session_id, None)
        channel = self.adopt(session_id, workspace, timeouts)
        channel.restored = True
        try:
            yield channel
        except BaseException as error:
            self.close(channel, SessionClosed("The session could not be restored."))
            # After any other failure the replay may yet come, and would pass for an answer.
            if older and isinstance(error, RpcError) and self._link.connection.error is None:
                self._closed.pop(session_id, None)
                self.channels[session_id], older = older, None
            raise
        finally:
            if older is not None:
                older.close(SessionClosed("The session was loaded or resumed again."))

    def update_child(self, parent: Channel, update: models.SubagentUpdate) -> None:
        child = parent.children.get(update.session_id) or self._add_child(parent, update.session_id)
        if child is None:
            return
        if update.capabilities is not models.UNSET:
            child.can_cancel = bool(update.capabilities and update.capabilities.cancel)
        child.state.describe_subagent(update)

    def close(self, channel: Channel, error: AcpError) -> None:
        """Drop a session and its children, and release what they hold on this side."""
        connection = self._link.connection
        connection.server.cancel_key(channel.id)
        family = [channel]
        for member in family:
            family += member.children.values()
            for table in (self.channels, self._early):
                if table.get(member.id) is member:
                    del table[member.id]
                    connection.timer.clock.parents.pop(member.id, None)
                    self._closed[member.id] = None
                    self._link.release(member.id)
            if member.parent is not None:
                member.descendants.pop(member.id, None)
            member.close(error)
        if channel.parent is not None:
            channel.parent.children.pop(channel.id, None)
        while len(self._closed) > _REMEMBERED_CLOSED:
            del self._closed[next(iter(self._closed))]

    def close_all(self, error: AcpError) -> None:
        for channel in [*self.channels.values(), *self._early.values()]:
            channel.close(error)

    def _add_child(self, parent: Channel, child_id: str) -> Channel | None:
        clock = self._link.connection.timer.clock
        if child_id in self.channels or child_id in clock.lineage(parent.id):
            logger.warning("The subagent %s has the id of another session.", excerpt(child_id))
            return None
        if len(parent.descendants) >= _MAX_CHILDREN:
            spare = (c for c in parent.descendants.values() if not c.children and c is not parent)
            if (oldest := next(spare, None)) is None:
                logger.warning("Subagents are nested more than %d deep.", _MAX_CHILDREN)
                return None
            self.close(oldest, SessionClosed(f"Only the last {_MAX_CHILDREN} subagents are kept."))
        # A child has its parent's roots, whatever directories it reports.
        child = parent.children[child_id] = self.adopt(child_id, parent.workspace, parent.timeouts)
        child.parent, child.can_cancel, child.descendants = parent, False, parent.descendants
        parent.descendants[child_id] = child
        child.state.history.report_to(parent.state.history)
        clock.parents[child_id] = parent.id
        return child

    def _deliver_stray(self, params: Any, size: int) -> None:
        if channel := self.find(params):
            channel.deliver(params.get("update", params), size)
        else:
            level = logging.DEBUG if self.was_closed(params) else logging.WARNING
            logger.log(
                level, "An update for no open session: %s", excerpt(str(session_id_of(params)))
            )
