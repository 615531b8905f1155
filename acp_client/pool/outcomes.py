"""Many prompts at a time. Each one that is taken from the input has exactly one outcome.

An outcome keeps its place until it is read, so memory does not grow with the input.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias

import attrs
import trio

from ..options import SessionOptions, StrPath
from .background import Background

if TYPE_CHECKING:
    from ..prompt import Prompt
    from ..state.result import TurnResult

Prompts: TypeAlias = "Iterable[Prompt | Task] | AsyncIterable[Prompt | Task]"


@attrs.frozen
class Task:
    """A prompt for `pool.map`, with what differs from the others. `key` is yours, to know it by."""

    prompt: Prompt
    key: object = None
    cwd: StrPath | None = attrs.field(default=None, kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    mode: str | None = attrs.field(default=None, kw_only=True)
    options: SessionOptions = attrs.field(factory=SessionOptions, kw_only=True)


@attrs.define
class Outcome:
    """What became of one prompt: a `result` or an `error`."""

    index: int
    """The prompt's place in the input, from 0."""
    task: Task
    result: TurnResult | None = None
    error: Exception | None = None
    session_id: str | None = None
    """None if no session was set up. Then the prompt was not sent, and is safe to run again."""


class Outcomes:
    """For `async with`, then `async for`. Leaving the block early cancels what is running."""

    def __init__(
        self,
        prompts: Prompts,
        concurrency: int,
        run: Callable[[Outcome], Awaitable[TurnResult]],
        check_open: Callable[[], None],
    ) -> None:
        self._prompts = prompts
        self._run = run
        self._check_open = check_open
        self._places = trio.Semaphore(concurrency)
        self._background: Background | None = None
        self._count = 0
        self._running = 0
        self._feeding = True
        self._error: BaseException | None = None
        self._finished: list[Outcome] = []
        self._taken: list[Outcome] = []  # reversed, to pop from the end
        self._changed = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> Self:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._background is not None:
            raise RuntimeError("These prompts were run already. Call pool.map() again for more.")
        self._check_open()
        self._background = Background()
        self._background.start(self._feed)
        return self

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        assert self._background is not None
        await self._background.aclose()
        self._feeding, self._running = False, 0
        self._changed.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Outcome:
        if self._background is None:
            raise RuntimeError("Begin first: `async with pool.map(...) as outcomes:`.")
        await trio.lowlevel.checkpoint()
        while not self._taken:
            if self._finished:
                self._taken, self._finished = self._finished[::-1], []
                for _ in self._taken:
                    self._places.release()
            elif self._feeding or self._running:
                await self._changed.park()
            else:
                raise self._error or StopAsyncIteration
        return self._taken.pop()

    async def _feed(self) -> None:
        try:
            await self._places.acquire()
            if isinstance(self._prompts, AsyncIterable):
                async for prompt in self._prompts:
                    await self._begin(prompt)
            else:
                for prompt in self._prompts:
                    await self._begin(prompt)
        except trio.Cancelled:
            raise
        except BaseException as error:  # for the reader, after the outcomes that are still due
            self._error = error
        finally:
            self._feeding = False
            self._changed.unpark_all()

    async def _begin(self, prompt: Prompt | Task) -> None:
        """Start on `prompt`, and wait for room for the next before that is taken."""
        assert self._background is not None
        outcome = Outcome(self._count, prompt if isinstance(prompt, Task) else Task(prompt))
        self._count += 1
        self._running += 1
        self._background.start(partial(self._settle, outcome))
        await self._places.acquire()
        self._check_open()

    async def _settle(self, outcome: Outcome) -> None:
        try:
            outcome.result = await self._run(outcome)
        except Exception as error:
            outcome.error = error
        self._running -= 1
        self._finished.append(outcome)
        self._changed.unpark_all()
