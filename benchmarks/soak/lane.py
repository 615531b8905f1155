"""One interface, version and way of holding an agent, driven through episodes of turns.

Calm episodes share an agent that lasts for the whole run, where a leak would gather and where
nothing may fail unless it was told to. Each stormy episode opens its own, and harms it.
"""

import contextlib
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from acp_client import (
    AcpError,
    AgentMessageChunk,
    ConnectionClosed,
    Sandbox,
    SessionStuck,
    Task,
    TextContent,
)

from ..interfaces import INTERFACES, done, each, entered
from . import features
from .episode import AGENT, OPTIONS, Episode
from .gateway import gateway
from .host import faults_in_killing_a_host
from .ledger import Ledger
from .orders import Order, Outcome, faults_in_call, faults_in_turn

_CALLERS = 4
_POOL_SIZE = 2
_EPISODE_TURNS = 300
_SESSION_TURNS = 50
_MAPPED_SHARE = 0.3
_SANDBOXED_SHARE = 0.3 if shutil.which("bwrap") else 0
_WATCHED_SHARE = 0.2
_REVERTED_SHARE = 0.5
_KILLED_HOSTS_PER_STORM = 0.2
_MOST_CANCELS = 3  # each is a call of its own, which the turn's bound does not allow for
_TRIES_TO_RECOVER = 2 * _POOL_SIZE + 1


class Lane:
    def __init__(
        self,
        interface: str,
        pooled: bool,
        version: int,
        over: str,
        seed: int,
        mark: str,
        ledger: Ledger,
    ) -> None:
        self.name = f"{interface}-{'pool' if pooled else 'client'}-v{version}"
        self._interface = INTERFACES[interface]()
        self._interface_name = interface
        self._pooled = pooled
        self._version = version
        self._over = over
        self._label = f"{mark}-{self.name}"
        self._ledger = ledger
        self._chance = random.Random(f"{seed}-{self.name}")
        self._turns = 0

    def run(self, stages: list[int], pause: Callable[[], object]) -> None:
        """Take turns until each count in `stages`, and `pause` there with one agent still open."""
        self._interface.run(partial(self._run, stages, pause))

    async def _run(self, stages: list[int], pause: Callable[[], object]) -> None:
        with self._episode(self._label, stormy=False) as (calm, agent):
            async with self._open(calm, agent) as lasting:
                for stage in stages:
                    while self._turns < stage:
                        label = f"{self._label}-{self._turns}"
                        with self._episode(label, stormy=True) as (storm, victim):
                            await self._storm(storm, victim, stage)
                        if self._chance.random() < _KILLED_HOSTS_PER_STORM:
                            faults = faults_in_killing_a_host(self._interface_name, label)
                            self._ledger.blame(label, faults)
                            self._ledger.note("killed hosts")
                        await self._play(calm, lasting, stage)
                    pause()

    @contextlib.contextmanager
    def _episode(self, label: str, stormy: bool) -> Iterator[tuple[Episode, list[str] | str]]:
        argv = [*AGENT, label]
        agent = contextlib.nullcontext(argv) if self._over == "stdio" else gateway(self._over, argv)
        with tempfile.TemporaryDirectory() as folder, agent as address:
            yield Episode(label, stormy, Path(folder).resolve()), address

    def _open(self, episode: Episode, agent: list[str] | str) -> Any:
        options = {"protocol_version": self._version, "cwd": episode.folder, **OPTIONS}
        if self._over != "stdio":
            options["remote_paths"] = False
        elif self._chance.random() < _SANDBOXED_SHARE:
            options["sandbox"] = Sandbox(write=[episode.folder])
            self._ledger.note("sandboxes")
        if self._pooled:
            return entered(self._interface.module.open_pool(agent, size=_POOL_SIZE, **options))
        return entered(self._interface.module.open_client(agent, **options))

    async def _storm(self, episode: Episode, agent: list[str] | str, stage: int) -> None:
        chance = self._chance
        if chance.random() < 0.1:
            episode.signal_soon(chance.choice(("kill", "freeze")), chance.uniform(0, 0.1), chance)
        stack = contextlib.AsyncExitStack()
        opening = partial(stack.enter_async_context, self._open(episode, agent))
        if holder := await self._call(episode, "open", opening):
            try:
                kept = await self._call(episode, "new_session", holder.new_session)
                await self._play(episode, holder, stage)
                episode.calm_down()
                await self._see_it_recover(episode, holder, kept)
            finally:
                await self._call(episode, "close", stack.aclose)
        episode.calm_down()

    async def _see_it_recover(self, episode: Episode, holder: Any, kept: Any) -> None:
        """A pool must work again by itself, and a client's session after a restart."""
        prompt = Order("last").spelt()
        if self._pooled:
            for _ in range(_TRIES_TO_RECOVER):
                if await self._call(episode, "pool.prompt", partial(holder.prompt, prompt)):
                    return
        elif not kept:
            return
        else:
            await self._restart(episode, holder)
            if await self._call(episode, "a prompt after restart", partial(kept.prompt, prompt)):
                return
        self._ledger.blame(episode.label, ["it did not recover"])

    async def _restart(self, episode: Episode, client: Any) -> None:
        episode.harmed = True
        self._ledger.note("restarts")
        await self._call(episode, "restart", client.restart)

    async def _play(self, episode: Episode, holder: Any, stage: int) -> None:
        end = min(self._turns + self._chance.randint(1, 2 * _EPISODE_TURNS), stage)
        episode.turns_left = iter(range(self._turns, end))
        if self._pooled and self._chance.random() < _MAPPED_SHARE:
            await self._map(episode, holder)
        else:
            await self._interface.together([partial(self._converse, episode, holder)] * _CALLERS)
        self._turns = next(episode.turns_left, end)

    async def _converse(self, episode: Episode, holder: Any) -> None:
        """Open sessions and take turns in them, until the episode or the agent has ended."""
        while await self._use_a_session(episode, holder):
            pass

    async def _use_a_session(self, episode: Episode, holder: Any) -> bool:
        """Return whether to open another."""
        chance, can_call_tools = self._chance, self._over == "stdio" or self._version == 2
        options = features.equipment(chance, episode.folder, can_call_tools)
        opening = partial(holder.new_session, **options)
        if not (session := await self._call(episode, "new_session", opening)):
            return False
        is_watched = not (self._pooled or episode.stormy) and chance.random() < _WATCHED_SHARE
        async with entered(session.events() if is_watched else contextlib.nullcontext()) as events:
            try:
                return await self._take_turns(episode, holder, session, options)
            finally:
                await self._call(episode, "session.close", session.close)
                if is_watched:
                    self._ledger.note("watched sessions")
                    await self._check(episode, features.faults_in_events, events, session)

    async def _take_turns(
        self, episode: Episode, holder: Any, session: Any, options: dict[str, Any]
    ) -> bool:
        """Return whether the episode has turns left."""
        chance, offered = self._chance, features.features_of(options)
        for number in episode.turns_left:
            order = Order.draw(chance, f"{self.name}-{number}", episode.stormy, offered)
            outcome = await self._take_turn(episode, session, order)
            changes = outcome.result and outcome.result.changes
            if changes and order.feature == "edit" and chance.random() < _REVERTED_SHARE:
                self._ledger.note("reverts")
                await self._check(episode, features.faults_in_reverting, changes)
            failed = outcome.error is not None and episode.stormy
            if not self._pooled and (
                order.fault == "restart" or (failed and chance.random() < 0.3)
            ):
                await self._restart(episode, holder)
            elif (outcome.error and chance.random() < 0.5) or number % _SESSION_TURNS == 0:
                return True
        return False

    async def _check(self, episode: Episode, faults_in: Callable[..., Any], *what: object) -> None:
        faults = await self._call(episode, faults_in.__name__, partial(faults_in, *what))
        self._ledger.blame(episode.label, faults or ())

    async def _map(self, episode: Episode, pool: Any) -> None:
        """Run the episode through `pool.map`, where each prompt must come back once."""
        due: dict[Order, tuple[float, contextlib.ExitStack]] = {}

        def tasks() -> Iterator[Task]:
            for number in episode.turns_left:
                order = Order.draw(self._chance, f"{self.name}-{number}", episode.stormy)
                order = attrs.evolve(order, caller="prompt", feature="")
                due[order] = time.monotonic(), (watch := contextlib.ExitStack())
                watch.enter_context(self._ledger.calling(order))
                episode.note(order, self._chance)
                yield Task(order.spelt(), order)

        async with entered(pool.map(tasks(), concurrency=_CALLERS)) as outcomes:
            async for ended in each(outcomes):
                began, watch = due.pop(order := ended.task.key)
                watch.close()
                outcome = Outcome(ended.result, ended.error, seconds=time.monotonic() - began)
                if ended.session_id is None:
                    faults = faults_in_call(ended.error, outcome.seconds, episode.harmed)
                    self._ledger.blame(f"the set-up of {order}", faults)
                else:
                    self._judge(episode, order, outcome)
        self._ledger.blame(episode.label, (f"{order} had no outcome" for order in due))

    async def _call(self, episode: Episode, name: str, call: Callable[[], Any]) -> Any:
        """Judge a call that is not a turn, and return its result, or None if it failed."""
        what, began = f"{name} in {episode.label}", time.monotonic()
        result = failure = None
        with self._ledger.calling(what):
            try:
                result = await done(call())
            except AcpError as error:
                failure = error
        self._ledger.blame(what, faults_in_call(failure, time.monotonic() - began, episode.harmed))
        return result

    async def _take_turn(self, episode: Episode, session: Any, order: Order) -> Outcome:
        outcome, began = Outcome(), time.monotonic()
        episode.note(order, self._chance)
        with self._ledger.calling(order):
            try:
                work = partial(
                    _prompt if order.caller == "prompt" or order.feature == "typed" else _stream,
                    session,
                    order,
                    outcome,
                )
                if order.caller != "interrupt":
                    await work()
                elif not await self._interface.within(order.delay, work):
                    outcome.result, outcome.gave_up = None, True
            except AcpError as error:
                outcome.error = error
        outcome.seconds = time.monotonic() - began
        self._judge(episode, order, outcome)
        return outcome

    def _judge(self, episode: Episode, order: Order, outcome: Outcome) -> None:
        self._ledger.count(order.fault, outcome.name)
        self._ledger.blame(order, faults_in_turn(order, outcome, episode.harmed))
        if order.feature:
            self._ledger.note(f"{order.feature} turns")
            self._ledger.blame(order, features.faults_in_feature(order, outcome))


async def _prompt(session: Any, order: Order, outcome: Outcome) -> None:
    typed = {"output": features.Answer} if order.feature == "typed" else {}
    outcome.result = await done(session.prompt(order.spelt(), **typed))


async def _stream(session: Any, order: Order, outcome: Outcome) -> None:
    async with entered(session.stream(order.spelt())) as turn:
        async for update in each(turn):
            if isinstance(update, AgentMessageChunk) and isinstance(update.content, TextContent):
                outcome.streamed.append(update.content.text)
            if len(outcome.streamed) >= order.after:
                if order.caller == "leave":
                    outcome.gave_up = True
                    return
                if order.caller == "cancel" and len(outcome.streamed) < order.after + _MOST_CANCELS:
                    with contextlib.suppress(ConnectionClosed, SessionStuck):  # the turn says so
                        await done(session.cancel())
    outcome.result = turn.result
