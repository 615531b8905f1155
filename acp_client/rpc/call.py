"""An outgoing request while it waits, and the error that it gets if it waits too long."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import trio

from ..base.timeouts import Setting, Timeouts
from ..errors import AcpError, RequestTimeout
from .clock import Reason, Wait

if TYPE_CHECKING:
    from .connection import Connection

CANCEL_REQUEST = "$/cancel_request"


class Call(Wait):
    """Lives from `Connection.begin` to `Connection.finish`, which may be long after its response.

    The connection calls `answered` or `failed` from its reader, so in wire order.
    """

    id = 0
    error: BaseException | None = None
    written_at: float | None = -math.inf
    """When its frame left the writer's queue, or None while it is there."""

    def __init__(
        self, connection: Connection, method: str, timeouts: Timeouts, key: Hashable
    ) -> None:
        self.connection = connection
        self.method = method
        self.timeouts = timeouts
        self.key = key
        self.silence = timeouts.silence.ms / 1000
        self.deadline = timeouts.deadline.ms / 1000
        self.own_traffic = timeouts.activity == "session"

    def owed_since(self) -> float:
        # A peer that is steadily reading a large request is not ignoring it.
        written_at = self.written_at
        progress_at = self.connection.writer.progress_at if written_at is None else written_at
        return max(self.started_at, progress_at)

    def answered(self, result: Any) -> None:
        raise NotImplementedError

    def failed(self, error: AcpError) -> None:
        raise NotImplementedError

    def timeout_error(
        self, reason: Reason, limit: Setting, detail: str = "", advice: str = ""
    ) -> RequestTimeout:
        if reason == "deadline":
            limit, advice = self.timeouts.deadline, ""
            happened = "did not end within"
        elif self.own_traffic and self.key is not None:
            happened = "got no message for its session for"
        else:
            happened = "got no message for"
        lines = [
            f"{self.method} (id {self.id}) {happened} {limit.seconds:g} s ({limit}).",
            detail,
            self.connection.describe(),
            advice or f"Raise {limit.option} if the agent needs longer.",
        ]
        return RequestTimeout(
            self.connection.mask("\n".join(filter(None, lines))),
            method=self.method,
            request_id=self.id,
            timeout_ms=limit.ms,
            reason=reason,
        )


class Request(Call):
    """A call that ends with its response. `then` turns the result into the caller's value."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        timeouts: Timeouts,
        key: Hashable,
        then: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(connection, method, timeouts, key)
        self._then = then
        self._value: Any = None
        self.done = trio.Event()

    async def outcome(self) -> Any:
        try:
            await self.done.wait()
        except BaseException as error:
            if not self.done.is_set():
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
        self._give_up(self.timeout_error(reason, self.timeouts.silence))

    def _give_up(self, error: BaseException) -> None:
        self._end(error)
        self.connection.post(CANCEL_REQUEST, {"requestId": self.id})

    def _end(self, error: BaseException | None) -> None:
        self.error = error
        self.connection.finish(self)
        self.done.set()
