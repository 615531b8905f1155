"""One call of a blocking handler. A thread cannot be stopped, so a cancel is only announced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from .scheduler import Waiter

if TYPE_CHECKING:
    from concurrent.futures import Future

_current: ContextVar[HandlerCall | None] = ContextVar("acp_client handler", default=None)


class HandlerCall:
    """`run` and `cancellation` are for the handler's thread, and the rest for the loop."""

    ended = _cancelled = False
    _value: Any = None
    _error: BaseException | None = None

    def __init__(self, handler: Callable[..., Any], args: tuple[object, ...]) -> None:
        self.waiter = Waiter()
        self._handler = handler
        self._args = args
        self._context = copy_context()
        self._futures: list[Future[None]] = []

    current = staticmethod(_current.get)

    def run(self) -> None:
        try:
            if not self._cancelled:
                self._context.run(_current.set, self)
                self._value = self._context.run(self._handler, *self._args)
        except BaseException as error:
            self._error = error
        del self._context  # it refers to us

    def end(self) -> None:
        self.ended = True
        self.waiter.wake()

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> None:
        self._cancelled = True
        self._announce()

    def cancellation(self) -> Future[None]:
        """It is made only when asked for, since that costs more than a quick handler does."""
        from concurrent.futures import Future

        if not self._futures:
            future: Future[None] = Future()
            future.set_running_or_notify_cancel()
            self._futures.append(future)
            self._announce()
        return self._futures[0]

    def _announce(self) -> None:
        if self._cancelled and self._futures:
            from concurrent.futures import InvalidStateError

            with suppress(InvalidStateError):  # both threads may get here
                self._futures[0].set_result(None)
