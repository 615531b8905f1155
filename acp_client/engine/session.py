"""One session: its state, its queue of turns, and those who read its updates.

At most one turn is with the agent at a time. Updates are handled in wire order, with no wait.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

from .. import models
from ..base.text import excerpt
from ..base.timeouts import Timeouts
from ..errors import AcpError, ConnectionClosed, SessionClosed, SessionStuck
from ..protocol.convert import decode_update
from ..protocol.dialect import BUSY, Ending
from ..protocol.intake import chunks_in, fold_unstable
from ..protocol.prompt import PreparedPrompt
from ..protocol.raw import Raw
from ..rpc import runs
from ..rpc.clock import Alarm
from ..rpc.request import Request
from ..state.session_state import Folder, SessionState
from .backlog import Backlog
from .counterpart import Counterpart
from .split_character import Half, text_block
from .turn import CANCELLING, DONE, QUEUED, RUNAWAY, RUNNING, Turn
from .workspace import Workspace

News: TypeAlias = (
    "models.SubagentUpdate | Literal['runaway', 'overflow', 'interrupted', 'finished']"
)
"""What a session cannot settle alone, since it concerns other sessions too."""

_SPELLS_FOR_A_MISSING_REPLAY = 4


class Subscriber(Protocol):
    def put(self, update: models.SessionUpdate, size: int, /) -> None: ...

    def end(self, error: AcpError | None = None) -> None: ...


class Session:
    parent_id: str | None = None
    holder: Any = None
    """What the user holds it by, once it is set up."""
    turn: Turn | None = None
    closed: AcpError | None = None
    stuck: SessionStuck | None = None
    can_cancel = True
    was_cancelled = False
    """Whether the last work was cancelled, and none has begun since."""
    restored = False
    gate: Callable[[Turn], bool] | None = None
    """Says whether a turn may be sent now. If not, it sends that turn itself, later."""
    on_end: Callable[[], object] | None = None
    """Called once it is closed for good."""
    is_interrupted = False
    """Whether it closed with its agent, and so may be restored on another."""
    _successor: Session | None = None
    _reports_running = _replay_is_over = False
    _half: Half | None = None

    def __init__(
        self,
        counterpart: Counterpart,
        workspace: Workspace,
        timeouts: Timeouts,
        report: Callable[[Session, News], None],
    ) -> None:
        self.id = workspace.session_id
        self.counterpart = counterpart
        self.workspace = workspace
        self.timeouts = timeouts
        self.children: dict[str, Session] = {}
        self.subscribers: tuple[Subscriber, ...] = ()
        self.queue: OrderedDict[Turn, None] = OrderedDict()
        self._peer = counterpart.peer
        self._report = report
        self._replay_changed = counterpart.peer.runtime.waiter()
        self._fold_into(SessionState(counterpart.peer.limits))

    def deliver(self, raw: Any, size: int) -> None:
        if self._half is not None and self._half.is_passed_by(raw):
            self._flush_half()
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
            fold = self._folder(type(update))
        steers = fold(update, size)
        for subscriber in self.subscribers:
            subscriber.put(update, size)
        if steers is True:
            self._steer(update)
        watch = self._history.watch
        watch.room -= size
        if watch.room < 0:
            self._report(self, "overflow")

    def deliver_run(self, raw: Any, texts: list[str], size: int) -> bool:
        """Take chunks that differ only in their text, if plain. The state gets them as one."""
        match raw:
            case {
                "sessionUpdate": "agent_message_chunk" | "agent_thought_chunk" as tag,
                "content": {"type": "text", "text": runs.SLOT, **more} as block,
            } if not (more or self._half or "_meta" in raw):
                decode = self._decoders[tag]
            case _:
                return False
        block["text"] = "".join(texts)
        try:
            whole = decode(raw)
        except Exception:
            return False
        self._folder(type(whole))(whole, size)
        for block["text"] in texts if self.subscribers else ():
            update = decode(raw)
            for subscriber in self.subscribers:
                subscriber.put(update, size)
        self._history.watch.room -= size * len(texts)
        if self._history.watch.room < 0:
            self._report(self, "overflow")
        return True

    def mend(self, update: Any) -> None:
        """Take an update that has lone surrogates, before they are replaced."""
        if text_block(update) is not None:
            if self._half is not None and self._half.rejoin(update):
                self._half = None
            if half := Half.cut_from(update):
                self._flush_half()
                self._half = half

    def attach(self, subscriber: Subscriber) -> None:
        self.subscribers += (subscriber,)

    def detach(self, subscriber: Subscriber) -> None:
        self.subscribers = tuple([other for other in self.subscribers if other is not subscriber])

    def fill(self, backlog: Backlog[models.SessionUpdate]) -> None:
        """Put each update in `backlog`, until that ends."""
        backlog.on_end = self.detach
        self.attach(backlog)

    def family(self) -> list[Session]:
        """Return this session and its subagents at every depth, each after its parent."""
        members = [self]
        for member in members:
            members += member.children.values()
        return members

    def check_open(self) -> None:
        if self.closed is not None:
            raise self._copy(self.closed)

    def new_turn(
        self, prompt: PreparedPrompt, timeouts: Timeouts, make: Callable[..., Turn] = Turn
    ) -> Turn:
        """It changes nothing here, so any thread may call it."""
        return make(
            self.counterpart,
            self.state,
            self.workspace,
            prompt,
            timeouts,
            self._follow,
            self._flush_half,
        )

    def enqueue(self, turn: Turn) -> None:
        """Once it is `self.turn`, its caller sends it."""
        if self.stuck is not None:
            raise copy.copy(self.stuck)
        self.check_open()
        if self.turn is None:
            self.turn = turn
        else:
            self.check_may_wait()
            self.queue[turn] = None
            self.state.set_queue_length(len(self.queue))
            turn.wait_in_queue()

    def check_may_wait(self) -> None:
        if self.turn is not None and self._peer.incoming.is_serving_caller(self.id):
            raise RuntimeError(
                "A handler cannot prompt the session that it is answering: that turn waits for the "
                "handler, and the prompt would wait for that turn. Use another session, or prompt "
                "after the handler has returned."
            )

    def send(self, turn: Turn) -> None:
        if self.gate is not None and not self.gate(turn):
            return
        activity = self.state.reported_activity
        if self._peer.incoming.jobs and activity not in BUSY:
            self._peer.incoming.release_key(self.id)  # they are of no work that holds this up
        end = self.counterpart.dialect.turn_end(activity, self._reports_running)
        if "idempotencyKey" in turn.prompt.params:
            end.allow_for_retry(self._history.is_earlier_prompt)
        turn.send(end, self.restored)

    def cancel_work(self) -> None:
        self.was_cancelled = self.parent_id is None
        self._peer.notify("session/cancel", {"sessionId": self.id})
        # Background work survives a cancel, so while there is any the agent says what to drop.
        if not self.state.background:
            self._peer.incoming.cancel_key(self.id)

    def give_up(self, stuck: SessionStuck) -> None:
        """Fail the callers of a runaway turn, and of those behind it."""
        assert self.turn is not None
        self.stuck = stuck
        self.turn.fail_caller(copy.copy(stuck), discard=True)
        self._fail_queue(stuck)

    async def wait_out_cancel(self) -> None:
        """If the turn was cancelled, wait until it has ended or become a runaway."""
        turn = self.turn
        while turn is not None and turn.phase is CANCELLING:
            await turn.changed.wait()

    async def wait_for_replay(self, seconds: float, *, expected: bool) -> None:
        """Wait out replay that trails the load's result, which would pass for the next answer."""
        peer, history = self._peer, self._history
        give_up_at = peer.timer.now() + min(seconds, peer.limits.handler_seconds)
        extent = None
        while extent != history.extent and not self._replay_is_over:
            extent, quiet = history.extent, peer.limits.replay_settle_seconds
            if expected and (self.counterpart.dialect.marks_replay_end or not history.entries):
                quiet *= _SPELLS_FOR_A_MISSING_REPLAY
            if (left := give_up_at - peer.timer.now()) <= 0:
                return
            peer.timer.start(alarm := Alarm(self._replay_changed.wake, deadline=min(quiet, left)))
            try:
                await peer.flow.park(self._replay_changed)
            finally:
                peer.timer.stop(alarm)

    def forget_child_activity(self) -> None:
        """What replay said of subagents is history."""
        for child in self.family()[1:]:
            child.can_cancel = False
            child.state.set_activity(None)

    def forget(self) -> None:
        """Close on this side. A turn keeps its cancel's grace, and drops the session as it ends."""
        self.close(SessionClosed(f"Session {excerpt(self.id)} is closed."))
        if self.turn is not None:
            self.turn.cancel()
        else:
            self._report(self, "finished")

    def send_close(self, params: Raw, timeouts: Timeouts) -> Request:
        def closed_there(result: object) -> None:
            if self.turn is not None:
                self.turn.ended(Ending("cancelled"))

        params = {"sessionId": self.id, **params}
        return Request(self._peer, "session/close", params, timeouts, closed_there)

    def close(self, error: AcpError, *, interrupted: bool = False) -> None:
        """Refuse all further use. A turn that is with the agent ends by its own call."""
        if self.closed is not None:
            return
        self.closed = error
        self.is_interrupted = interrupted and self.holder is not None and self.parent_id is None
        self._fail_queue(error)
        if self.turn is not None and self.turn.phase is QUEUED:
            self.turn.failed(self._copy(error))
        self._end_replay()
        crashed = self.fault() is not None
        self.state.close(str(error), crashed=crashed, interrupted=self.is_interrupted)
        for subscriber in self.subscribers:
            if self.turn is None or subscriber is not self.turn.backlog:
                self.detach(subscriber)
                subscriber.end(self.fault())
        if self.is_interrupted:
            self._report(self, "interrupted")
        elif self.on_end is not None:
            self.on_end()

    def end(self, error: AcpError | None = None) -> None:
        """If it was interrupted, give up on restoring it."""
        if self.is_interrupted:
            self.is_interrupted, self.closed = False, error or self.closed
            self.state.close(str(self.closed))
            if self.on_end is not None:
                self.on_end()

    def take_over(self, older: Session) -> None:
        """Continue the session of another agent, with its state and its holder."""
        older.close(SessionClosed("The session has moved to another agent."), interrupted=True)
        fresh, state = self.state, older.state
        state.end_turn(None)
        older._fold_into(fresh)  # its agent may not have stopped yet
        older.is_interrupted, older._successor, older.on_end = False, self, None
        self.holder = older.holder
        self._fold_into(state)
        for child in self.family()[1:]:
            child.state.history.report_to(state.history)
        state.reopen(fresh)

    def latest(self) -> Session:
        """Return the session that has taken this one over, or else this one."""
        session = self
        while session._successor is not None:
            session = session._successor
        return session

    def fault(self) -> AcpError | None:
        """Return why the session is closed, unless that was asked for."""
        if isinstance(self.closed, ConnectionClosed) and not self._peer.closed_here:
            return self._copy(self.closed)
        return None

    def _fold_into(self, state: SessionState) -> None:
        self.state, self._history = state, state.history
        self._decoders = self.counterpart.dialect.update_decoders(state)
        self._folders: dict[type, Folder] = {}

    def _folder(self, kind: type) -> Folder:
        if kind not in self._folders:
            self._folders[kind] = self.state.folder(kind)
        return self._folders[kind]

    def _follow(self, turn: Turn) -> None:
        phase = turn.phase
        if phase is RUNNING:
            self.was_cancelled = False
            if turn.backlog is not None:
                self.fill(turn.backlog)
        elif phase is CANCELLING:
            self.cancel_work()
        elif phase is RUNAWAY:
            self._report(self, "runaway")
        elif phase is DONE and turn is self.turn:
            self._next_turn(turn)
        else:
            self.queue.pop(turn, None)
            self.state.set_queue_length(len(self.queue))

    def _next_turn(self, last: Turn) -> None:
        self._flush_half()
        self.state.end_turn(last.result.stop_reason if last.result else None)
        if self._peer.incoming.jobs:
            self._peer.incoming.release_key(self.id)
        if self.closed is None:
            self.stuck = None
        self.turn = self.queue.popitem(last=False)[0] if self.queue else None
        if self.turn is not None:
            self.state.set_queue_length(len(self.queue))
            self.turn.changed.wake()
        elif self.closed is not None:
            self._report(self, "finished")

    def _flush_half(self) -> None:
        if self._half is not None:
            half, self._half = self._half, None
            self.deliver(half.replacement(), 1)

    def _end_replay(self) -> None:
        self._replay_is_over = True
        self._replay_changed.wake()

    def _fail_queue(self, error: AcpError) -> None:
        while self.queue:
            self.queue.popitem(last=False)[0].failed(self._copy(error))

    def _copy(self, error: AcpError) -> AcpError:
        return self._peer.closing_error() if error is self._peer.error else copy.copy(error)

    def _steer(self, update: Any) -> None:
        if isinstance(update, models.Unknown):
            fold_unstable(self.state, update.raw)
        elif update.session_update == "subagent_update":
            self._report(self, update)
        elif update.session_update == "replay_complete":
            self.forget_child_activity()
            self._end_replay()
        else:
            if self.turn is not None:
                self.turn.observe(update)
            if getattr(update, "state", None) == "running":
                self._reports_running, self.was_cancelled = True, False
