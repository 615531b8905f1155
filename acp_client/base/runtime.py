"""What the package asks of an event loop, so that one piece of code serves all three interfaces.

Code above this awaits only a `Waiter`, or something built from one. It must be right under both
kinds of cancellation: trio's, which lasts, and asyncio's, which strikes once.
"""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Callable[[], Awaitable[T]]
Callback: TypeAlias = Callable[[], object]


class Waiter(Protocol):
    """Parks tasks until the next `wake`. It remembers nothing, so wait in a loop."""

    def wait(self) -> Awaitable[object]: ...

    def wake(self) -> None: ...


class Handle(Protocol):
    """A task or a timer."""

    def cancel(self) -> object: ...


async def resolved(result: T | Awaitable[T]) -> T:
    """Return what a function gave, whether it was plain or async."""
    value: Any = result
    while hasattr(value, "__await__"):  # an async handler may return what another one gave it
        value = await value
    settled: T = value
    return settled


class Runtime(ABC):
    """One event loop. Only `post` may be called from another thread."""

    Cancelled: type[BaseException]
    now: Callable[[], float]
    waiter: Callable[[], Waiter]
    inherited = False
    """Whether this process is a fork of the one whose loop it is."""
    is_exiting = False
    """Whether the program is ending, and has closed what was left open."""

    @abstractmethod
    def spawn(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        """Run `work`, which must not raise, beside the user's tasks. Then call `done`."""

    def spawn_own(
        self, work: Work[object], context: Context | None = None, done: Callback | None = None
    ) -> Handle:
        """Like `spawn`, for work that awaits no code of the user's. Only we can cancel it."""
        return self.spawn(work, context, done)

    @abstractmethod
    def call_at(self, when: float, callback: Callback) -> Handle: ...

    @abstractmethod
    def post(self, callback: Callback) -> None:
        """Have the loop call `callback` soon, in order. It works from any thread."""

    @abstractmethod
    def on_trio(self, work: Callable[..., Awaitable[T]], /, *args: object) -> Awaitable[T]:
        """Run code that is written for trio. If this is cancelled, that code ends first."""

    @abstractmethod
    def from_trio(
        self, handler: Callable[..., Any], /, *args: object, settle_seconds: float = 0
    ) -> Awaitable[Any]:
        """From such code: call a handler of the user's, in the user's own style.

        If this is cancelled the handler is told, given `settle_seconds`, and left behind.
        """

    @abstractmethod
    def start_on_trio(
        self, work: Work[object], done: Callable[[BaseException | None], object]
    ) -> Handle:
        """Start such code with no task of this loop waiting for it. `done` gets its error here."""

    def adapt(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        """Return a user's handler as a function that gives its result, or an awaitable of it."""
        return handler

    def for_handler(self, work: Callback) -> Any:
        """Return what a handler expects of a call to us: an awaitable, or else the result."""
        return work()

    def is_home(self) -> bool:
        """Say whether the caller may simply call the engine."""
        return True

    def visit(self, work: Work[T]) -> Awaitable[T]:
        """Run `work` on this loop, for a caller that may not."""
        return work()

    def enter(self, work: Callable[[], T]) -> T:
        """Call into the engine from where Ctrl-C may land, and have that wait."""
        return work()

    def pass_interrupt_on(self, error: BaseException) -> None:  # noqa: B027
        """Hand a Ctrl-C or an exit that landed in our code to the user's, where it belongs."""

    def see_threads_out(self) -> None:  # noqa: B027
        """Join any thread of ours that has just run out of work."""

    async def checkpoint(self) -> None:  # noqa: B027
        """Let the user's other tasks run."""

    async def give_way(self) -> None:  # noqa: B027
        """A checkpoint that is there for fairness alone, and so need not happen every time."""

    async def check_cancelled(self) -> None:  # noqa: B027
        """Raise if the caller has been cancelled already, and so should start nothing."""

    async def wait(
        self, waiter: Waiter, ready: Callable[[], object], until: float = math.inf
    ) -> None:
        """Wait for `ready()` to hold, or for the time `until`."""
        late: list[bool] = []

        def ring() -> None:
            late.append(True)
            waiter.wake()

        timer = None if until == math.inf else self.call_at(until, ring)
        try:
            while not (ready() or late):
                await waiter.wait()
        finally:
            if timer is not None:
                timer.cancel()

    async def wait_shielded(
        self, waiter: Waiter, ready: Callable[[], object], until: float = math.inf
    ) -> None:
        """Like `wait`, but a cancellation takes effect only afterwards."""
        cancelled = None
        while True:
            try:
                await self.wait(waiter, ready, until)
                break
            except self.Cancelled as error:
                cancelled = error
        if cancelled is not None:
            raise cancelled


class Tasks:
    """Like a nursery that any task may close, and that lets no error reach the user's block."""

    def __init__(self, runtime: Runtime, context: Context | None = None, own: bool = False) -> None:
        self.closed = False
        self._runtime = runtime
        self._spawn = runtime.spawn_own if own else runtime.spawn
        self._context = context
        self._running: dict[object, Handle] = {}
        self._emptied = runtime.waiter()

    def start(self, work: Work[object]) -> Handle:
        async def run() -> None:
            try:
                await work()
            except Exception:
                logging.getLogger("acp_client").exception("A background task failed.")
            finally:
                del self._running[run]
                if not self._running:
                    self._emptied.wake()

        context = None if self._context is None else self._context.copy()
        task = self._running[run] = self._spawn(run, context)
        if self.closed:
            task.cancel()
        return task

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            for task in list(self._running.values()):
                task.cancel()

    async def aclose(self, until: float = math.inf) -> None:
        """Cancel every task, and wait for them even if this is cancelled."""
        self.close()
        await self._runtime.wait_shielded(self._emptied, lambda: not self._running, until)
