"""Runs coroutines that await only a `Waiter`, with no event loop around them. No I/O."""

from __future__ import annotations

import logging
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, Self

from ..base.runtime import Callback


class Cancelled(BaseException):
    """Thrown once into a task that is cancelled."""


class Waiter(list["Task"]):
    """The tasks that are parked at it. As a list, it is made with no Python code."""

    __slots__ = ()

    def __await__(self) -> Generator[Self, None, None]:
        yield self

    def wait(self) -> Self:
        return self

    def wake(self) -> None:
        if self:
            for task in self:
                task.resume()
            self.clear()


class Task:
    __slots__ = ("_cancelled", "_context", "_coroutine", "_done", "_parked_at", "_ready")
    cancellation: type[BaseException] = Cancelled

    def __init__(
        self,
        ready: Callable[[Task], object],
        coroutine: Coroutine[Any, Any, object],
        context: Context,
        done: Callback,
    ) -> None:
        self._ready = ready
        self._coroutine = coroutine
        self._context = context
        self._done = done
        self._cancelled = False
        self._parked_at: Waiter | None = None
        ready(self)

    def resume(self) -> None:
        self._parked_at = None
        self._ready(self)

    def cancel(self) -> None:
        """It takes effect where the task waits, so one that has not begun gets to begin."""
        self._cancelled = True
        if self._parked_at is not None:
            self._parked_at.remove(self)
            self.resume()

    def step(self) -> None:
        run = self._context.run
        coroutine: Any = self._coroutine
        try:
            is_parked = self._cancelled and coroutine.cr_suspended
            waiter = None if is_parked else run(coroutine.send, None)
            while self._cancelled or not isinstance(waiter, Waiter):
                error: BaseException = self.cancellation()
                if not self._cancelled:
                    error = TypeError("A handler of `sync` must be a plain function, not async.")
                self._cancelled = False
                waiter = run(coroutine.throw, error)
        except (StopIteration, self.cancellation):
            self._done()
        except BaseException:
            logging.getLogger("acp_client").exception("A background task failed.")
            self._done()
        else:
            self._parked_at = waiter
            waiter.append(self)
