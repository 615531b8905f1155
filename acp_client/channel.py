"""One session as the connection sees it: where its updates go, and whose turn it is.

At most one turn is with the agent at a time. Nothing here waits, so it all runs in wire order.
"""

from __future__ import annotations

import copy
import logging
from collections import OrderedDict
from typing import TYPE_CHECKING, Any, Protocol

import trio

from . import models
from .base.text import excerpt
from .errors import AcpError, ConnectionClosed, SessionClosed, SessionStuck
from .protocol.convert import decode_update
from .protocol.dialect import Ending, Raw
from .protocol.intake import chunks_in, fold_unstable
from .rpc.call import Request
from .rpc.clock import Alarm
from .state.session_state import Folder, SessionState

if TYPE_CHECKING:
    from .base.timeouts import Timeouts
    from .halves import Halves
    from .host.workspace import Workspace
    from .link import Link
    from .session import Session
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
        self.descendants: dict[str, Channel] = {}
        """Every subagent below a top session, oldest first. Its subagents share this table."""
        self.can_cancel = True
        self.was_cancelled = False
        """Whether the last work was cancelled, and none has begun since."""
        self.restored = False
        self.reports_running = False
        self.feeds: tuple[Listener, ...] = ()
        self.turn: TurnCall | None = None
        self.halves: Halves | None = None
        self.stuck: SessionStuck | None = None
        self.closed: AcpError | None = None
        self._queue: OrderedDict[TurnCall, None] = OrderedDict()
        self._decoders = link.dialect.update_decoders(self.state)
        self._history = self.state.history
        self._folders: dict[type, Folder] = {}
        self._replay_is_over = False
        self._replay_spell: trio.Event | None = None

    def deliver(self, raw: Any, size: int) -> None:
        if self.halves is not None:
            self.halves.before(raw)
        try:
            update = self._decoders[raw["sessionUpdate"]](raw)
        except Exception:
            if chunks := chunks_in(raw):
                for chunk in chunks:
                    self.deliver(chunk, size // len(chunks))
                return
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
        watch = self._history.watch
        watch.room -= size
        if watch.room < 0:
            self._overflow()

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
            self._queue[turn] = None

    def retire(self, turn: TurnCall) -> None:
        if turn is self.turn:
            self.state.end_turn(turn.result.stop_reason if turn.result else None)
            if self.stuck is not None and self.closed is None:
                self.stuck = None
                self.link.runaways.discard(self)
            self.turn = self._queue.popitem(last=False)[0] if self._queue else None
            if self.turn is not None:
                self.turn.wake()
            elif self.closed is not None:
                self.link.router.close(self, self.closed)
        else:
            self._queue.pop(turn, None)

    @property
    def is_cancelling(self) -> bool:
        """Whether a request that comes now belongs to cancelled work."""
        if self.was_cancelled and not self.state.background:
            return True
        channel: Channel | None = self
        while channel is not None and not (channel.turn and channel.turn.cancelled):
            channel = channel.parent
        return channel is not None

    def cancel_work(self) -> None:
        self.was_cancelled = self.parent is None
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
            self.send_close({}, self.timeouts)
            link.router.close(self, stuck)
            turn.failed(stuck)
        if is_last:
            self.connection.close(ConnectionClosed(f"{happened} {remedy}"))

    async def wait_for_replay(self, seconds: float, *, expected: bool = True) -> None:
        """Wait out replay that trails the load's result, which would pass for the next answer."""
        connection, history = self.connection, self.state.history
        give_up_at = trio.current_time() + min(seconds, connection.limits.handler_seconds)
        extent = None
        while extent != history.extent and not self._replay_is_over:
            extent, quiet = history.extent, connection.limits.replay_settle_seconds
            if expected and (self.link.dialect.marks_replay_end or not history.entries):
                quiet *= _SPELLS_FOR_A_MISSING_REPLAY
            if (left := give_up_at - trio.current_time()) <= 0:
                return
            self._replay_spell = trio.Event()
            alarm = Alarm(self._replay_spell.set, deadline=min(quiet, left))
            connection.timer.start(alarm)
            connection.flow.demand(alarm)
            try:
                await self._replay_spell.wait()
            finally:
                connection.timer.stop(alarm)
                connection.flow.satisfied(alarm)

    def forget_child_activity(self) -> None:
        """What replay said of subagents is history."""
        for child in self.descendants.values():
            child.can_cancel = False
            child.state.set_activity(None)

    def forget(self) -> None:
        """Close on this side. A turn keeps its cancel's grace, and drops the session as it ends."""
        error = SessionClosed(f"Session {excerpt(self.id)} is closed.")
        self.close(error)
        if self.turn is not None:
            self.turn.cancel()
        else:
            self.link.router.close(self, error)

    def send_close(self, params: Raw, timeouts: Timeouts) -> Request:
        def closed_there(result: object) -> None:
            if self.turn is not None:
                self.turn.ended(Ending("cancelled"))

        request = Request(self.connection, "session/close", timeouts, self.id, closed_there)
        self.connection.begin(request, {"sessionId": self.id, **params})
        return request

    def close(self, error: AcpError) -> None:
        """Refuse all further use. A turn that is with the agent ends by its own call."""
        if self.closed is not None:
            return
        self.closed = error
        self._fail_queue(error)
        if self.turn is not None and not self.turn.sent:
            self.turn.failed(self._copy(error))
        self._end_replay()
        is_fault = isinstance(error, ConnectionClosed) and not self.connection.closed_here
        self.state.close(str(error), crashed=is_fault)
        for feed in self.feeds:
            if self.turn is None or feed is not self.turn.feed:
                self.detach(feed)
                feed.end(self._copy(error) if is_fault else None)

    def _end_replay(self) -> None:
        self._replay_is_over = True
        if self._replay_spell is not None:
            self._replay_spell.set()

    def _fail_queue(self, error: AcpError) -> None:
        while self._queue:
            self._queue.popitem(last=False)[0].failed(self._copy(error))

    def _copy(self, error: AcpError) -> AcpError:
        from_connection = error is self.connection.error
        return self.connection.closing_error() if from_connection else copy.copy(error)

    def _overflow(self) -> None:
        top = self
        while top.parent is not None:
            top = top.parent
        if top.turn is not None:
            top.turn.overflow()

    def _steer(self, update: Any) -> None:
        if isinstance(update, models.Unknown):
            fold_unstable(self.state, update.raw)
        elif update.session_update == "subagent_update":
            self.link.router.update_child(self, update)
        elif update.session_update == "replay_complete":
            self.forget_child_activity()
            self._end_replay()
        else:
            if self.turn is not None and self.turn.sent:
                self.turn.observe(update)
            if getattr(update, "state", None) == "running":
                self.reports_running, self.was_cancelled = True, False
