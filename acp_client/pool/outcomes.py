"""Many prompts at a time. Each one that is taken from the input has exactly one outcome.

An outcome keeps its place until it is read, so memory does not grow with the input.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import attrs

from ..api.home import at_home, leaves
from ..api.options import SessionOptions, StrPath
from ..api.stream import Reader
from ..base.runtime import Runtime, Tasks, resolved

if TYPE_CHECKING:
    from ..protocol.prompt import Prompt
    from ..state.result import TurnResult

Prompts: TypeAlias = "Iterable[Prompt | Task] | AsyncIterable[Prompt | Task]"

_END = object()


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


class Outcomes(Reader[Outcome]):
    """The outcomes of `map`, as they come. Leaving the block early cancels what is running."""

    def __init__(
        self,
        runtime: Runtime,
        prompts: Prompts,
        concurrency: int,
        run: Callable[[Outcome], Awaitable[TurnResult]],
        check_open: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._prompts = prompts
        self._run = run
        self._check_open = check_open
        self._room = concurrency
        self._tasks = Tasks(runtime)
        self._count = self._running = 0
        self._entered = self._feeding = False
        self._error: BaseException | None = None
        self._finished: list[Outcome] = []
        self._taken = []
        self._changed = runtime.waiter()

    @at_home
    async def __aenter__(self) -> Self:
        await self._runtime.check_cancelled()
        if self._entered:
            raise RuntimeError("These prompts were run already. Call pool.map() again for more.")
        self._check_open()
        self._entered = self._feeding = True
        self._tasks.start(self._feed)
        return self

    @leaves
    async def __aexit__(self, *exc_info: object) -> None:
        await self._tasks.aclose()

    @at_home
    async def _fill(self) -> None:
        if not self._entered:
            raise RuntimeError("Read it inside its block: `with pool.map(...) as outcomes:`.")
        await self._runtime.checkpoint()
        while not self._finished and (self._feeding or self._running):
            await self._changed.wait()
        if not self._finished and self._error is not None:
            raise self._error
        self._room += len(self._finished)
        self._taken[:0], self._finished = self._finished[::-1], []
        self._is_over = not self._taken
        self._changed.wake()

    async def _feed(self) -> None:
        prompts = self._prompts
        try:
            pull: Callable[[], Any]
            if isinstance(prompts, AsyncIterable):
                pull = partial(anext, aiter(prompts), _END)
            else:
                pull = partial(next, iter(prompts), _END)
                # A lazy input is the user's code, and so runs where handlers do.
                pull = pull if isinstance(prompts, Collection) else self._runtime.adapt(pull)
            while (prompt := await resolved(pull())) is not _END:
                await self._begin(prompt)
        except self._runtime.Cancelled:
            raise
        except BaseException as error:  # for the reader, after the outcomes that are still due
            self._error = error
        finally:
            self._feeding = False
            self._changed.wake()

    async def _begin(self, prompt: Prompt | Task) -> None:
        """Start on `prompt`, and wait for room for the next before that is taken."""
        outcome = Outcome(self._count, prompt if isinstance(prompt, Task) else Task(prompt))
        self._count += 1
        self._running += 1
        self._room -= 1
        self._tasks.start(partial(self._settle, outcome))
        await self._runtime.wait(self._changed, lambda: self._room)
        self._check_open()

    async def _settle(self, outcome: Outcome) -> None:
        try:
            outcome.result = await self._run(outcome)
        except Exception as error:
            outcome.error = error
        finally:
            self._running -= 1
            self._changed.wake()
        self._finished.append(outcome)
