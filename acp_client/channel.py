"""One session as the connection sees it: where its updates go, and whose turn it is.

At most one turn is with the agent at a time. Nothing here waits, so it all runs in wire order.
"""

from __future__ import annotations

import copy
import logging
from collections import deque
from typing import TYPE_CHECKING, Any, Protocol

import trio

from .errors import AcpError, ConnectionClosed, SessionStuck
from .protocol import models
from .protocol.convert import decode_update
from .rpc.call import Request
from .rpc.clock import Alarm
from .state import Folder, SessionState
from .text import excerpt

if TYPE_CHECKING:
    from .halves import Halves
    from .host.workspace import Workspace
    from .link import Link
    from .session import Session
    from .timeouts import Timeouts
    from .turn_call import TurnCall

logger = logging.getLogger("acp_client")

_SPELLS_FOR_A_MISSING_REPLAY = 4


class Listener(Protocol):
    def put(self, update: models.SessionUpdate, size: int) -> None: ...

    def end(self, error: AcpError | None = None) -> None: ...


class Channel:
    def __init__(self, link: Link, workspace: Workspace, timeouts: Timeouts) -> None:
        self.id = workspace.session_id
        self.link = link
        self.connection = link.connection
        self.workspace = workspace
        self.timeouts = timeouts
        self.state = SessionState(link.connection.limits)
        self.session: Session | None = None
        self.parent: Channel | None = None
        self.children: dict[str, Channel] = {}
        self.can_cancel = True
        self.restored = False
        self.reports_running = False
        self.feeds: tuple[Listener, ...] = ()
        self.turn: TurnCall | None = None
        self.halves: Halves | None = None
        self.stuck: SessionStuck | None = None
        self.closed: AcpError | None = None
        self._queue: deque[TurnCall] = deque()
        self._decoders = link.dialect.update_decoders(self.state.history.is_announced)
        self._folders: dict[type, Folder] = {}
        self._replayed: trio.Event | None = None

    def deliver(self, raw: Any, size: int) -> None:
        if self.halves is not None:
            self.halves.before(raw)
        try:
            update = self._decoders[raw["sessionUpdate"]](raw)
        except Exception:
            update = decode_update(raw)
        try:
            fold = self._folders[type(update)]
        except KeyError:
            fold = self._folders[type(update)] = self.state.folder(type(update))
        steers = fold(update, size)
        for feed in self.feeds:
            feed.put(update, size)
        if steers is True:
            self._steer(update)

    def flush_half_character(self) -> None:
        if self.halves is not None:
            self.halves.flush()

    def attach(self, feed: Listener) -> None:
        self.feeds += (feed,)

    def detach(self, feed: Listener) -> None:
        self.feeds = tuple([other for other in self.feeds if other is not feed])

    def check_open(self) -> None:
        if self.closed is not None:
            raise self._copy(self.closed)

    def enqueue(self, turn: TurnCall) -> None:
        if self.stuck is not None:
            raise copy.copy(self.stuck)
        self.check_open()
        if self.turn is None:
            self.turn = turn
        else:
            self._queue.append(turn)

    def retire(self, turn: TurnCall) -> None:
        if turn is self.turn:
            self.state.history.end_turn()
            if self.stuck is not None and self.closed is None:
                self.stuck = None
                self.link.runaways.discard(self)
            self.turn = self._queue.popleft() if self._queue else None
            if self.turn is not None:
                self.turn.wake()
            elif self.closed is not None:
                self.link.router.close(self, self.closed)
        elif turn in self._queue:
            self._queue.remove(turn)

    @property
    def is_cancelling(self) -> bool:
        """Whether this session, or one above it, has a cancelled turn that has not ended."""
        channel: Channel | None = self
        while channel is not None and not (channel.turn and channel.turn.cancelled):
            channel = channel.parent
        return channel is not None

    def cancel_work(self) -> None:
        self.connection.post("session/cancel", {"sessionId": self.id})
        # Background work survives a cancel, so while there is any the agent says what to drop.
        if not self.state.background:
            self.connection.server.cancel_key(self.id)

    def ran_away(self) -> None:
        """Give up on a turn that has outlived its cancel's grace."""
        link, grace = self.link, self.connection.limits.cancel_grace_seconds
        can_close = link.dialect.supports("close") and self.closed is None
        is_last = not link.router.has_healthy_session(besides=self)
        if is_last:
            remedy = "The agent was stopped: open a new client."
        elif can_close:
            remedy = "The session was closed: start a new one."
        else:
            remedy = "The session is unusable until that turn ends: start a new one."
        happened = f"A turn of session {excerpt(self.id)} ran on for {grace:g} s after its cancel."
        logger.warning("%s %s", happened, remedy)
        self.stuck = stuck = SessionStuck(f"{happened} {remedy}")
        assert self.turn is not None
        link.runaways.add(self)
        turn = self.turn
        turn.fail_caller(copy.copy(stuck), discard=True)
        self._fail_queue(stuck)
        if can_close:
            request = Request(self.connection, "session/close", self.timeouts, self.id)
            self.connection.begin(request, {"sessionId": self.id})
            link.router.close(self, stuck)
            turn.failed(stuck)
        if is_last:
            self.connection.close(ConnectionClosed(f"{happened} {remedy}"))

    async def wait_for_replay(self) -> None:
        """Wait out replay that trails the load's result, which would pass for the next answer."""
        connection, limits = self.connection, self.connection.limits
        if self._replayed is not None or self.closed is not None:
            return
        self._replayed = replayed = trio.Event()
        quiet = limits.replay_settle_seconds
        if self.link.dialect.marks_replay_end or not self.state.history.entries:
            quiet *= _SPELLS_FOR_A_MISSING_REPLAY
        alarm = Alarm(replayed.set, silence=quiet, deadline=limits.handler_seconds, key=self.id)
        connection.timer.start(alarm)
        connection.flow.demand(alarm)
        try:
            await replayed.wait()
        finally:
            connection.timer.stop(alarm)
            connection.flow.satisfied(alarm)

    def forget_child_activity(self) -> None:
        """What replay said of subagents is history."""
        for child in self.children.values():
            child.can_cancel = False
            child.state.set_activity(None)
            child.forget_child_activity()

    def close(self, error: AcpError) -> None:
        """Refuse all further use. A turn that is with the agent ends by its own call."""
        if self.closed is not None:
            return
        self.closed = error
        self._fail_queue(error)
        if self.turn is not None and not self.turn.sent:
            self.turn.failed(self._copy(error))
        if self.state.activity != "idle":
            self.state.reported_activity = "unknown"
        if self._replayed is not None:
            self._replayed.set()
        is_fault = isinstance(error, ConnectionClosed) and not self.connection.closed_here
        for feed in self.feeds:
            if self.turn is None or feed is not self.turn.feed:
                self.detach(feed)
                feed.end(self._copy(error) if is_fault else None)

    def _fail_queue(self, error: AcpError) -> None:
        while self._queue:
            self._queue.popleft().failed(self._copy(error))

    def _copy(self, error: AcpError) -> AcpError:
        from_connection = error is self.connection.error
        return self.connection.closing_error() if from_connection else copy.copy(error)

    def _steer(self, update: Any) -> None:
        if update.session_update == "subagent_update":
            self.link.router.update_child(self, update)
        elif update.session_update == "replay_complete":
            self.forget_child_activity()
            self._replayed = self._replayed or trio.Event()
            self._replayed.set()
        else:
            if self.turn is not None and self.turn.sent:
                self.turn.observe(update)
            self.reports_running |= self.state.reported_activity == "running"
