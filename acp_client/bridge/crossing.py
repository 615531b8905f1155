"""Calls into trio from a caller's thread, and out of trio to a caller's handler.

An interrupted call is cancelled on the trio side too, and has ended there before it raises here.
"""

from __future__ import annotations

import inspect
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import trio

from ..errors import ConnectionClosed
from . import loop

T = TypeVar("T")

Work: TypeAlias = Callable[[], Awaitable[T]]
Report: TypeAlias = Callable[[object, BaseException | None], None]
"""Takes a handler's result or its error, on any thread."""

# A wait on a lock does not see Ctrl-C on Windows, nor a signal that another thread took.
_SIGNAL_CHECK_SECONDS = 0.2


class Bridge(ABC):
    """The crossing for one client, connection or pool, and for all that comes from it."""

    def __init__(self) -> None:
        self.views: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def job(self, work: Work[T], report: Callable[[], object]) -> loop.Job[T]:
        if self.is_inherited:
            raise ConnectionClosed(
                f"This agent belongs to process {self._pid}. A forked child must open its own."
            )
        if loop.is_this_thread():
            raise RuntimeError(
                "This call would wait for the thread that it is on. Make it from a plain handler "
                "or another thread, not from a tap, a future's callback or trio code."
            )
        return loop.Job(work, report)

    def block(self, work: Work[T]) -> T:
        """Run `work` on trio, and block until it has ended."""
        ended = threading.Lock()
        ended.acquire()
        job = self.job(work, ended.release)

        def wait() -> None:
            while job.running:
                ended.acquire(timeout=_SIGNAL_CHECK_SECONDS)
            job.join()

        try:
            job.start()
            wait()
        except BaseException:
            job.cancel()
            wait()  # A second Ctrl-C ends this wait, and the work winds down by itself.
            raise
        return job.result()

    def run_plain(self, function: Callable[[], T]) -> T:
        """Call a function that does not wait, but must be on the trio thread."""

        async def work() -> T:
            return function()

        return function() if loop.is_this_thread() else self.block(work)

    def outward(self, handler: Any, settle_seconds: float = 0) -> Any:
        """Return a trio function that runs `handler` on the caller's side.

        When that is cancelled the handler is told, given `settle_seconds`, and left behind. What
        is no function is returned as it is, for the core to refuse.
        """
        return partial(self._call_out, handler, settle_seconds) if callable(handler) else handler

    @abstractmethod
    def begin(self, call: Callable[[], object], report: Report) -> Callable[[], object]:
        """From trio: start `call` on the caller's side, and return a function that cancels it."""

    @abstractmethod
    def call_back(self, work: Work[object]) -> object:
        """From a handler: run `work` on trio, in the handler's own style, and cancelled with it."""

    async def _call_out(
        self, handler: Callable[..., object], settle_seconds: float, /, *args: object
    ) -> object:
        token, ended = trio.lowlevel.current_trio_token(), trio.Event()
        outcome: list[Any] = []

        def report(result: object, error: BaseException | None) -> None:
            outcome.extend((result, error))
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

        await trio.lowlevel.checkpoint_if_cancelled()
        cancel = self.begin(partial(handler, *args), report)
        try:
            await ended.wait()
        except trio.Cancelled:
            cancel()
            if settle_seconds:
                with trio.move_on_after(settle_seconds, shield=True):
                    await ended.wait()
            raise
        result, error = outcome
        if error is not None:
            raise error
        return await settled(result)


async def settled(result: object) -> object:
    while inspect.isawaitable(result):
        result = await result
    return result
