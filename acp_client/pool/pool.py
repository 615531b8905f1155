"""A pool, as users hold it. It repeats the setting up of a session, and never a prompt."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from ..api.connect import Opening
from ..api.home import Closable, at_home, leaves
from ..api.options import ClientOptions, OutputSpec, SessionOptions, StrPath
from ..base.limits import Limits
from ..base.runtime import Runtime, Tasks
from ..base.timeouts import Timeouts, check_names, timers_in
from ..errors import AgentNotStarted
from ..runtime.trio_runtime import TrioRuntime
from .candidates import AgentSource, Candidates, Fallback
from .lease import Acquire, Lease, enclosing_agent, prepared
from .outcomes import Outcome, Outcomes, Prompts, Task
from .session import PooledSession, with_model
from .supervisor import PooledAgent, Shared, Supervisor

if TYPE_CHECKING:
    from ..api.client import Client
    from ..api.session import Session
    from ..protocol.prompt import Prompt
    from ..state.result import Output, TurnResult


class PoolOptions(ClientOptions, total=False):
    size: int
    fallbacks: Sequence[AgentSource | Fallback] | None
    max_restarts: int
    backoff_ms: int


def open_pool(agent: AgentSource, **options: Unpack[PoolOptions]) -> Opening[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    return pool_on(TrioRuntime(), agent, options)


def pool_on(runtime: Runtime, agent: AgentSource, options: PoolOptions) -> Opening[Pool]:
    check_names("open_pool", options, PoolOptions)
    rest: Any = dict(options)
    size = _check_count("size", rest.pop("size", 1), 1)
    max_restarts = _check_count("max_restarts", rest.pop("max_restarts", 10), 0)
    backoff_ms = _check_count("backoff_ms", rest.pop("backoff_ms", 100), 0)
    candidates = Candidates(runtime, agent, rest.pop("fallbacks", None), rest)
    grace = (options.get("limits") or Limits()).cancel_grace_seconds

    async def start() -> Pool:
        tasks = Tasks(runtime, copy_context(), own=True)
        first = Supervisor(
            Shared(candidates, runtime, tasks, max_restarts, backoff_ms / 1000, grace)
        )
        await first.start()
        return Pool(first, size)

    return Opening(runtime, start)


def _check_count(option: str, value: object, least: int) -> int:
    if type(value) is not int:
        raise TypeError(f"{option} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{option} must be at least {least}, not {value}.")
    return value


def _check_typed(output: object, options: SessionOptions) -> None:
    """Raise now what each prompt would fail with."""
    if output is not None:
        from ..typed.answer import shape_of_output

        shape_of_output(output)
    if tools := options.get("tools"):
        from ..tools.function import tools_from

        tools_from(tools)


class PoolView:
    """The part that never waits, and so is the same under `sync`."""

    _shared: Shared
    _size: int
    _supervisors: list[Supervisor]

    @property
    def size(self) -> int:
        return self._size

    @property
    def closed(self) -> bool:
        return self._shared.tasks.closed

    @property
    def restarts(self) -> int:
        """How many agents were started in the place of broken ones."""
        return sum(max(supervisor.starts - 1, 0) for supervisor in self._supervisors)


class Pool(PoolView, Closable):
    """Made by `open_pool`."""

    def __init__(self, first: Supervisor, size: int) -> None:
        self._runtime = first.shared.runtime
        self._shared = first.shared
        self._size = size
        self._supervisors = [first]

    def __repr__(self) -> str:
        return f"<Pool of {self._size}>"

    @property
    def clients(self) -> list[Client]:
        """The agents that are taking work now. To use one, take a lease."""
        agents = [supervisor.agent for supervisor in self._supervisors]
        return [agent.client for agent in agents if agent and not agent.client.closed]

    def lease(self) -> AbstractAsyncContextManager[Client]:
        """Borrow the least busy agent's client. Leases and prompts inside the block share it."""
        return Lease(self._shared, self._acquire_nested)

    @at_home
    async def new_session(
        self,
        cwd: StrPath | None = None,
        *,
        model: str | None = None,
        **options: Unpack[SessionOptions],
    ) -> PooledSession:
        """Start a conversation that is resumed or loaded if its agent is replaced."""
        set_up = partial(_set_up, cwd, model, options)
        async with prepared(self._shared, self._acquire_nested, set_up) as (agent, session):
            return PooledSession(agent, session)

    @at_home
    async def prompt(
        self,
        prompt: Prompt,
        cwd: StrPath | None = None,
        *,
        model: str | None = None,
        output: OutputSpec[Output] = None,
        **options: Unpack[SessionOptions],
    ) -> TurnResult[Output]:
        """Run one turn in a session of its own, which is then freed."""
        outcome = Outcome(0, Task(prompt))
        return await self._run(self._acquire_nested, cwd, model, output, options, outcome)

    def map(
        self,
        prompts: Prompts,
        cwd: StrPath | None = None,
        *,
        concurrency: int | None = None,
        model: str | None = None,
        output: OutputSpec[Any] = None,
        **options: Unpack[SessionOptions],
    ) -> Outcomes:
        """Run each prompt as `prompt` does, `concurrency` at a time, giving outcomes as they come.

        By default that is `size`, so each prompt has an agent to itself.
        """
        is_one = isinstance(prompts, str | bytes | Mapping)
        if is_one or not isinstance(prompts, Iterable | AsyncIterable):
            raise TypeError(
                f"map takes a list or other iterable of prompts, not a {type(prompts).__name__}. "
                "For one prompt, call pool.prompt()."
            )
        check_names("map", options, SessionOptions)
        Timeouts().for_call(timers_in(options))
        _check_typed(output, options)
        count = self._size if concurrency is None else _check_count("concurrency", concurrency, 1)
        run = partial(self._run, self._acquire, cwd, model, output, options)
        return Outcomes(self._runtime, prompts, count, run, self._shared.check_open)

    @leaves
    async def aclose(self) -> None:
        """Reject what is pending and stop every agent. It finishes even if it is cancelled."""
        self._shared.tasks.close()
        for client in list(self._shared.running):
            self._shared.tasks.start(client.aclose)
        for supervisor in self._supervisors:
            supervisor.changed.wake()
        await self._shared.tasks.aclose()

    async def _run(
        self,
        acquire: Acquire,
        cwd: StrPath | None,
        model: str | None,
        output: OutputSpec[Any],
        options: SessionOptions,
        outcome: Outcome,
    ) -> TurnResult[Any]:
        task = outcome.task
        options = options | task.options
        if task.mode:
            options["mode"] = task.mode
        set_up = partial(_set_up, task.cwd or cwd, task.model or model, options)
        async with prepared(self._shared, acquire, set_up) as (agent, session):
            outcome.session_id = session.id
            try:
                return await session.prompt(task.prompt, output=output)
            finally:
                agent.discard(session)

    async def _acquire_nested(self) -> PooledAgent:
        await self._runtime.check_cancelled()
        self._shared.check_open()
        if (agent := enclosing_agent(self._shared)) is None:
            return await self._acquire()
        agent.leases += 1
        return agent

    async def _acquire(self) -> PooledAgent:
        supervisors = self._supervisors
        best = min(supervisors, key=Supervisor.preference)
        if (
            len(supervisors) < self._size
            and (fresh := Supervisor(self._shared)).preference() < best.preference()
        ):
            supervisors.append(best := fresh)
        try:
            return await best.lease()
        except AgentNotStarted:
            if not (filled := [each for each in supervisors if each.agent is not None]):
                raise
        return await min(filled, key=Supervisor.preference).lease()


async def _set_up(
    cwd: StrPath | None, model: str | None, options: SessionOptions, agent: PooledAgent
) -> Session:
    return await with_model(agent, await agent.new_session(cwd, options), model)
