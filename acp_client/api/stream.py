"""The ways to read what comes as it comes: one turn's updates, a session's, or its events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Self, TypeVar

from ..base.runtime import Runtime
from ..engine import session, turn
from ..engine.backlog import Backlog
from ..state.result import TurnResult
from .home import at_home, leaves

if TYPE_CHECKING:
    from ..models import SessionUpdate  # noqa: F401
    from ..state.events import Event

T = TypeVar("T")

_SURELY_SENDABLE = 4096


class Reader(Generic[T]):
    """For `async with`, then `async for`. Items are fetched in batches, and none is lost."""

    _runtime: Runtime
    _taken: list[T]
    """The batch that is being read, from its end."""
    _is_over = False
    """Nothing is left to fetch or to end."""

    async def __aenter__(self) -> Self:
        raise NotImplementedError

    async def __aexit__(self, *exc_info: object) -> None:
        raise NotImplementedError

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._taken:
            if self._is_over:
                raise StopAsyncIteration
            await self._fill()
        return self._taken.pop()

    async def next_batch(self) -> list[T]:
        """Wait for items, and return all that have come. An empty list means the end."""
        await (self._runtime.checkpoint() if self._is_over else self._runtime.check_cancelled())
        while not (self._taken or self._is_over):
            await self._fill()
        batch = self._taken[::-1]
        self._taken.clear()
        return batch

    async def _fill(self) -> None:
        """Wait until there is something in `_taken`, or it `_is_over`."""
        raise NotImplementedError


class _Feed(Reader[T]):
    _entered = _is_answer_due = False
    _USE: str

    def __init__(self, core: session.Session) -> None:
        self._core = core
        self._runtime = core.counterpart.peer.runtime
        self._backlog: Backlog[T] = Backlog(core.counterpart.peer)
        self._taken = self._backlog.taken

    @leaves
    async def __aexit__(self, *exc_info: object) -> None:
        self._backlog.end(discard=True)

    @at_home
    async def _fill(self) -> None:
        await self._await_news()
        self._take()

    async def _await_news(self) -> None:
        backlog = self._backlog
        if self._is_answer_due:
            self._is_answer_due = False
            self._core.counterpart.peer.expect_input()
        if backlog.gathered or backlog.ended:
            await self._runtime.give_way()
        elif not self._entered:
            raise RuntimeError(f"Read it inside its block: `with {self._USE}:`.")
        while not (backlog.gathered or backlog.ended):
            await backlog.wait()

    def _take(self) -> None:
        backlog = self._backlog
        backlog.take()
        if backlog.error is None:
            self._is_over = backlog.ended
        elif not self._taken:
            raise backlog.error


async def begin(core: session.Session, call: turn.Turn) -> None:
    """Wait for the session to be free, then send the prompt."""
    peer = core.counterpart.peer
    await peer.runtime.check_cancelled()
    core.enqueue(call)
    while core.turn is not call and call.result is None:
        await peer.flow.park(call.changed)
    if call.error is not None:
        raise call.error
    if call.result is None:
        core.send(call)


class Turn(_Feed["SessionUpdate"]):
    """A turn's updates. Entering the block sends the prompt, and leaving it early cancels."""

    _USE = "session.stream(...) as turn"

    def __init__(self, core: session.Session, call: turn.Turn) -> None:
        super().__init__(core)
        self._call = call
        call.backlog = self._backlog

    @at_home
    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("A turn runs once. Call session.stream() again for another.")
        self._entered, call = True, self._call
        self._backlog.on_overflow = call.fall_behind
        try:
            await begin(self._core, call)
        except BaseException as error:
            if isinstance(error, Exception):
                self._backlog.end(error)
            call.abandon()
            raise
        self._is_answer_due = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._is_over:
            await self._leave()

    @property
    def result(self) -> TurnResult:
        """The turn's result once it has ended, and until then the turn so far."""
        return self._call.result or self._call.so_far()

    async def wait(self) -> TurnResult:
        """Pass over the remaining updates, and return the result."""
        while await self.next_batch():
            pass
        return self.result

    def _can_begin_at_once(self) -> bool:
        """From any thread: say whether, as things stand, entering would neither wait nor raise."""
        core, prompt = self._core, self._call.prompt
        is_plain = len(prompt.params) == 1 and prompt.size < _SURELY_SENDABLE
        return is_plain and not (self._entered or core.turn or core.closed or core.stuck)

    async def _enter_ahead(self) -> None:
        """Enter, and wait for news. Nobody has asked for it, so take it only if that is all."""
        await self.__aenter__()
        await self._await_news()
        if self._backlog.ended:
            self._take()

    @leaves
    async def _leave(self) -> None:
        self._call.abandon()
        self._backlog.end(discard=True)


class Updates(_Feed["SessionUpdate"]):
    """Every update of a session while the block is open, between turns too."""

    _USE = "session.updates() as updates"

    @at_home
    async def __aenter__(self) -> Self:
        await self._runtime.check_cancelled()
        self._core.check_open()
        self._core.fill(self._backlog)
        self._entered = True
        return self


class Events(_Feed["Event"]):
    """A snapshot of a session's state, and then each change to it while the block is open."""

    _USE = "session.events() as events"

    @at_home
    async def __aenter__(self) -> Self:
        from ..state.events import SessionEnded, Snapshot

        def put(event: Event, size: int) -> None:
            backlog.put(event, size)
            if type(event) is SessionEnded:
                backlog.end()
            elif type(event) is Snapshot:
                self._core = self._core.latest()
                backlog.move_to(self._core.counterpart.peer)

        await self._runtime.check_cancelled()
        backlog, state = self._backlog, self._core.latest().state
        backlog.on_end = lambda _: state.unsubscribe(put)
        state.subscribe(put)
        self._entered = True
        return self
