"""A call that ends with its response."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ..base.timeouts import Timeouts
from ..errors import AcpError
from .call import CANCEL_REQUEST, Call
from .clock import Reason
from .peer import Peer


class Request(Call):
    """Making one sends it. `then` takes its result in wire order, before any later message."""

    ended = False
    _value: Any = None

    def __init__(
        self,
        peer: Peer,
        method: str,
        params: Any,
        timeouts: Timeouts,
        then: Callable[[Any], Any] | None = None,
        key: Hashable = None,
    ) -> None:
        super().__init__(method, timeouts, key or peer.key_of(params))
        self._peer = peer
        self._then = then
        self._waiter = peer.runtime.waiter()
        peer.begin(self, params)

    async def outcome(self, *, withdraw: bool = True) -> Any:
        """Return the value. If this is cancelled the request is withdrawn, or else goes on."""
        try:
            self._peer.expect_input()
            if self.ended:
                await self._peer.runtime.give_way()
            while not self.ended:
                await self._waiter.wait()
        except BaseException as error:
            if withdraw and not self.ended:
                self._give_up(error)
            raise
        if self.error is not None:
            raise self.error
        return self._value

    def answered(self, result: Any) -> None:
        try:
            self._value = result if self._then is None else self._then(result)
        except Exception as error:
            self._end(error)
        else:
            self._end(None)

    def failed(self, error: AcpError) -> None:
        self._end(error)

    def expire(self, reason: Reason) -> None:
        self._give_up(self._peer.timeout_error(self, reason, self.timeouts.silence))

    def _give_up(self, error: BaseException) -> None:
        self._end(error)
        self._peer.notify(CANCEL_REQUEST, {"requestId": self.id})

    def _end(self, error: BaseException | None) -> None:
        self.ended, self.error = True, error
        self._peer.finish(self)
        self._waiter.wake()
