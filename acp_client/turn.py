"""The two ways to read updates as they come: one turn's, or all of a session's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import trio

from .errors import SlowConsumer
from .feed import Feed

if TYPE_CHECKING:
    from .channel import Channel
    from .state.result import TurnResult
    from .turn_call import TurnCall


class Turn(Feed):
    """A turn's updates. Entering the block sends the prompt, and leaving it early cancels."""

    def __init__(self, call: TurnCall) -> None:
        super().__init__(call.connection)
        self._call = call
        self._entered = False
        call.feed = self

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("A turn runs once. Call session.stream() again for another.")
        self._entered = True
        try:
            await self._call.begin()
        except BaseException:
            self._call.abandon()
            raise
        return self

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        self._call.abandon()
        self.end(discard=True)

    @property
    def result(self) -> TurnResult:
        """The turn's result once it has ended, and until then the turn so far."""
        return self._call.result or self._call.so_far()

    async def wait(self) -> TurnResult:
        """Pass over the remaining updates, and return the result."""
        while await self.next_batch():
            pass
        return self.result

    def _source(self) -> object:
        return self._call

    def _check_entered(self) -> None:
        if not self._entered:
            raise RuntimeError("Read a turn inside its block: `with session.stream(...) as turn:`.")

    def _overflow(self, error: SlowConsumer) -> None:
        self._call.fail_caller(error, discard=True)
        self._call.cancel()


class Updates(Feed):
    """Every update of a session while the block is open, between turns too."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel.connection)
        self._channel = channel

    async def __aenter__(self) -> Self:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._channel.check_open()
        self._channel.attach(self)
        return self

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        self._channel.detach(self)
        self.end(discard=True)

    def _check_entered(self) -> None:
        if self not in self._channel.feeds:
            raise RuntimeError(
                "Read updates inside their block: `with session.updates() as updates:`."
            )

    def _overflow(self, error: SlowConsumer) -> None:
        self._channel.detach(self)
        self.end(error, discard=True)
