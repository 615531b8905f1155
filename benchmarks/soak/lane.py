"""One interface, version and way of holding an agent, driven through episodes of turns.

Calm episodes share an agent that lasts for the whole run, where a leak would gather and where
nothing may fail unless it was told to. Each stormy episode opens its own, and harms it.
"""

import contextlib
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import orjson
import psutil

from acp_client import (
    AcpError,
    AgentMessageChunk,
    ConnectionClosed,
    Limits,
    SessionStuck,
    Task,
    TextContent,
    allow_all,
)

from .gateway import gateway
from .interfaces import INTERFACES
from .ledger import Ledger
from .orders import (
    GRACE_SECONDS,
    HARMFUL,
    TIMEOUT_SECONDS,
    Order,
    Outcome,
    faults_in_call,
    faults_in_turn,
)

_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
_OPTIONS = {
    "timeout_ms": TIMEOUT_SECONDS * 1000,
    "startup_timeout_ms": 5000,
    "activity": "session",
    "permissions": allow_all,
    "limits": Limits(cancel_grace_seconds=GRACE_SECONDS, exit_seconds=0.3, terminate_seconds=0.3),
}
_CALLERS = 4
_POOL_SIZE = 2
_EPISODE_TURNS = 300
_SESSION_TURNS = 50
_MAPPED_SHARE = 0.3
_TRIES_TO_RECOVER = 2 * _POOL_SIZE + 1


@attrs.define
class _Episode:
    label: str
    """The last word of its agents' argv."""
    stormy: bool
    turns_left: Iterator[int] = attrs.field(init=False)
    harmed: bool = False
    signallers: list[threading.Timer] = attrs.Factory(list)

    def note(self, order: Order, chance: random.Random) -> None:
        """Do the part of an order that is not the agent's or the caller's."""
        self.harmed |= order.fault in HARMFUL
        if order.fault in ("kill", "freeze"):
            self.signal_soon(order.fault, order.delay, chance)

    def signal_soon(self, fault: str, delay: float, chance: random.Random) -> None:
        self.harmed = True
        timer = threading.Timer(delay, self._signal, (fault, random.Random(chance.random())))
        self.signallers.append(timer)
        timer.start()

    def calm_down(self) -> None:
        for timer in self.signallers:
            timer.join()

    def _signal(self, fault: str, chance: random.Random) -> None:
        children = psutil.Process().children(recursive=True)
        chance.shuffle(children)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.cmdline()[-1:] == [self.label]:
                    child.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
                    if fault == "freeze" and chance.random() < 0.5:
                        time.sleep(chance.uniform(0, 1.5 * TIMEOUT_SECONDS))
                        child.resume()
                    return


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
        self._interface = INTERFACES[interface]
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
        calm = _Episode(self._label, stormy=False)
        with self._agent(calm) as agent:
            async with self._open(agent) as lasting:
                for stage in stages:
                    while self._turns < stage:
                        storm = _Episode(f"{self._label}-{self._turns}", stormy=True)
                        with self._agent(storm) as victim:
                            await self._storm(storm, victim, stage)
                        await self._play(calm, lasting, stage)
                    pause()

    def _agent(self, episode: _Episode) -> contextlib.AbstractContextManager[list[str] | str]:
        argv = [*_AGENT, episode.label]
        return contextlib.nullcontext(argv) if self._over == "stdio" else gateway(self._over, argv)

    def _open(self, agent: list[str] | str) -> Any:
        function, size = (
            ("open_pool", {"size": _POOL_SIZE}) if self._pooled else ("open_client", {})
        )
        options = {"protocol_version": self._version, **_OPTIONS, **size}
        return self._interface.open(function, agent, **options)

    async def _storm(self, episode: _Episode, agent: list[str] | str, stage: int) -> None:
        chance = self._chance
        if chance.random() < 0.1:
            episode.signal_soon(chance.choice(("kill", "freeze")), chance.uniform(0, 0.1), chance)
        stack = contextlib.AsyncExitStack()
        if holder := await self._call(
            episode, "open", stack.enter_async_context(self._open(agent))
        ):
            try:
                await self._play(episode, holder, stage)
                episode.calm_down()
                if self._pooled:
                    await self._see_it_recover(episode, holder)
            finally:
                await self._call(episode, "close", stack.aclose())
        episode.calm_down()

    async def _see_it_recover(self, episode: _Episode, pool: Any) -> None:
        order = Order("last")
        for _ in range(_TRIES_TO_RECOVER):
            if await self._call(episode, "pool.prompt", pool.prompt(_spelt(order))):
                return
        self._ledger.blame(episode.label, ["the pool did not recover"])

    async def _play(self, episode: _Episode, holder: Any, stage: int) -> None:
        end = min(self._turns + self._chance.randint(1, 2 * _EPISODE_TURNS), stage)
        episode.turns_left = iter(range(self._turns, end))
        if self._pooled and self._chance.random() < _MAPPED_SHARE:
            await self._map(episode, holder)
        else:
            await self._interface.together([partial(self._converse, episode, holder)] * _CALLERS)
        self._turns = next(episode.turns_left, end)

    async def _converse(self, episode: _Episode, holder: Any) -> None:
        """Open sessions and take turns in them, until the episode or the agent has ended."""
        while session := await self._call(episode, "new_session", holder.new_session()):
            try:
                for number in episode.turns_left:
                    order = Order.draw(self._chance, f"{self.name}-{number}", episode.stormy)
                    failed = await self._take_turn(episode, session, order)
                    if (failed and self._chance.random() < 0.5) or number % _SESSION_TURNS == 0:
                        break
                else:
                    return
            finally:
                await self._call(episode, "session.close", session.close())

    async def _map(self, episode: _Episode, pool: Any) -> None:
        """Run the episode through `pool.map`, where each prompt must come back once."""
        due: dict[Order, tuple[float, contextlib.ExitStack]] = {}

        def tasks() -> Iterator[Task]:
            for number in episode.turns_left:
                order = Order.draw(self._chance, f"{self.name}-{number}", episode.stormy)
                order = attrs.evolve(order, caller="prompt")
                due[order] = time.monotonic(), (watch := contextlib.ExitStack())
                watch.enter_context(self._ledger.calling(order))
                episode.note(order, self._chance)
                yield Task(_spelt(order), order)

        async with pool.map(tasks(), concurrency=_CALLERS) as outcomes:
            async for done in outcomes:
                began, watch = due.pop(order := done.task.key)
                watch.close()
                outcome = Outcome(done.result, done.error, seconds=time.monotonic() - began)
                if done.session_id is None:
                    faults = faults_in_call(done.error, outcome.seconds, episode.harmed)
                    self._ledger.blame(f"the set-up of {order}", faults)
                else:
                    self._judge(episode, order, outcome)
        self._ledger.blame(episode.label, (f"{order} had no outcome" for order in due))

    async def _call(self, episode: _Episode, name: str, call: Coroutine[Any, Any, Any]) -> Any:
        """Judge a call that is not a turn, and return its result, or None if it failed."""
        what, began = f"{name} in {episode.label}", time.monotonic()
        result = failure = None
        with self._ledger.calling(what):
            try:
                result = await call
            except AcpError as error:
                failure = error
        self._ledger.blame(what, faults_in_call(failure, time.monotonic() - began, episode.harmed))
        return result

    async def _take_turn(self, episode: _Episode, session: Any, order: Order) -> bool:
        """Judge a turn, and return whether it raised."""
        outcome, began = Outcome(), time.monotonic()
        episode.note(order, self._chance)
        with self._ledger.calling(order):
            try:
                work = partial(
                    _prompt if order.caller == "prompt" else _stream, session, order, outcome
                )
                if order.caller != "interrupt":
                    await work()
                elif not await self._interface.within(order.delay, work):
                    outcome.result, outcome.gave_up = None, True
            except AcpError as error:
                outcome.error = error
        outcome.seconds = time.monotonic() - began
        self._judge(episode, order, outcome)
        return outcome.error is not None

    def _judge(self, episode: _Episode, order: Order, outcome: Outcome) -> None:
        self._ledger.count(order.fault, outcome.name)
        self._ledger.blame(order, faults_in_turn(order, outcome, episode.harmed))


def _spelt(order: Order) -> str:
    return orjson.dumps(attrs.asdict(order)).decode()


async def _prompt(session: Any, order: Order, outcome: Outcome) -> None:
    outcome.result = await session.prompt(_spelt(order))


async def _stream(session: Any, order: Order, outcome: Outcome) -> None:
    async with session.stream(_spelt(order)) as turn:
        async for update in turn:
            if isinstance(update, AgentMessageChunk) and isinstance(update.content, TextContent):
                outcome.streamed.append(update.content.text)
            if len(outcome.streamed) >= order.after:
                if order.caller == "leave":
                    outcome.gave_up = True
                    return
                if order.caller == "cancel":
                    with contextlib.suppress(ConnectionClosed, SessionStuck):  # the turn says so
                        await session.cancel()
    outcome.result = turn.result
