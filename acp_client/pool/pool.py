"""A pool, as users hold it. It repeats the setting up of a session, and never a prompt."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import trio

from ..base.limits import Limits
from ..base.timeouts import Timeouts, check_names, timers_in
from ..errors import AgentNotStarted
from ..options import ClientOptions, SessionOptions, StrPath
from .background import Background
from .lease import Acquire, Lease, enclosing_member, prepared
from .outcomes import Outcome, Outcomes, Prompts, Task
from .roster import AgentSource, Fallback, Roster
from .session import PooledSession, with_model
from .slot import Member, Slot, Terms

if TYPE_CHECKING:
    from ..client import Client
    from ..prompt import Prompt
    from ..session import Session
    from ..state.result import TurnResult


class PoolOptions(ClientOptions, total=False):
    size: int
    fallbacks: Sequence[AgentSource | Fallback] | None
    max_restarts: int
    backoff_ms: int


def open_pool(
    agent: AgentSource, **options: Unpack[PoolOptions]
) -> AbstractAsyncContextManager[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    check_names("open_pool", options, PoolOptions)
    rest: Any = dict(options)
    size = _check_count("size", rest.pop("size", 1), 1)
    max_restarts = _check_count("max_restarts", rest.pop("max_restarts", 10), 0)
    backoff_ms = _check_count("backoff_ms", rest.pop("backoff_ms", 100), 0)
    roster = Roster(agent, rest.pop("fallbacks", None), rest)
    grace = (options.get("limits") or Limits()).cancel_grace_seconds
    return Pool(Terms(roster, Background(), max_restarts, backoff_ms / 1000, grace), size)


def _check_count(option: str, value: object, least: int) -> int:
    if type(value) is not int:
        raise TypeError(f"{option} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{option} must be at least {least}, not {value}.")
    return value


class Pool:
    """Made by `open_pool`."""

    def __init__(self, terms: Terms, size: int) -> None:
        self._terms = terms
        self._size = size
        self._slots: list[Slot] = []

    async def __aenter__(self) -> Self:
        if self._slots:
            raise RuntimeError("This was opened already. Make the call again for another pool.")
        self._slots.append(Slot(self._terms))
        await self._slots[0].start()
        return self

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Pool of {self._size}>"

    @property
    def size(self) -> int:
        return self._size

    @property
    def closed(self) -> bool:
        return self._terms.background.closed

    @property
    def clients(self) -> list[Client]:
        """The agents that are taking work now. To use one, take a lease."""
        members = [slot.member for slot in self._slots]
        return [member.client for member in members if member and not member.client.closed]

    @property
    def restarts(self) -> int:
        """How many agents were started in the place of broken ones."""
        return sum(max(slot.starts - 1, 0) for slot in self._slots)

    def lease(self) -> AbstractAsyncContextManager[Client]:
        """Borrow the least busy agent's client. Leases and prompts inside the block share it."""
        return Lease(self._terms, self._acquire_nested)

    async def new_session(
        self,
        cwd: StrPath | None = None,
        *,
        model: str | None = None,
        **options: Unpack[SessionOptions],
    ) -> PooledSession:
        """Start a conversation that is resumed or loaded if its agent is replaced."""
        set_up = partial(_set_up, cwd, model, options)
        async with prepared(self._terms, self._acquire_nested, set_up) as (member, session):
            return PooledSession(member, session, cwd, model, options)

    async def prompt(
        self,
        prompt: Prompt,
        cwd: StrPath | None = None,
        *,
        model: str | None = None,
        **options: Unpack[SessionOptions],
    ) -> TurnResult:
        """Run one turn in a session of its own, which is then freed."""
        outcome = Outcome(0, Task(prompt))
        return await self._run(self._acquire_nested, cwd, model, options, outcome)

    def map(
        self,
        prompts: Prompts,
        cwd: StrPath | None = None,
        *,
        concurrency: int | None = None,
        model: str | None = None,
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
        count = self._size if concurrency is None else _check_count("concurrency", concurrency, 1)
        run = partial(self._run, self._acquire, cwd, model, options)
        return Outcomes(prompts, count, run, self._terms.check_open)

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """Reject what is pending and stop every agent. It finishes even if it is cancelled."""
        await self._terms.background.aclose()

    async def _run(
        self,
        acquire: Acquire,
        cwd: StrPath | None,
        model: str | None,
        options: SessionOptions,
        outcome: Outcome,
    ) -> TurnResult:
        task = outcome.task
        options = options | task.options
        if task.mode:
            options["mode"] = task.mode
        set_up = partial(_set_up, task.cwd or cwd, task.model or model, options)
        async with prepared(self._terms, acquire, set_up) as (member, session):
            outcome.session_id = session.id
            try:
                return await session.prompt(task.prompt)
            finally:
                member.discard(session)

    async def _acquire_nested(self) -> Member:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._terms.check_open()
        if (member := enclosing_member(self._terms)) is None:
            return await self._acquire()
        member.leases += 1
        return member

    async def _acquire(self) -> Member:
        slots = self._slots
        best = min(slots, key=Slot.preference)
        if (
            len(slots) < self._size
            and (fresh := Slot(self._terms)).preference() < best.preference()
        ):
            slots.append(best := fresh)
        try:
            return await best.lease()
        except AgentNotStarted:
            if not (filled := [slot for slot in slots if slot.member is not None]):
                raise
        return await min(filled, key=Slot.preference).lease()


async def _set_up(
    cwd: StrPath | None, model: str | None, options: SessionOptions, member: Member
) -> Session:
    return await with_model(member, await member.new_session(cwd, options), model)
