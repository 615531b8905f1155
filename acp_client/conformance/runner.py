"""Runs probes side by side, each with its own agent, scratch folder and deadline.

Nothing outlives a probe, however it ends.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import attrs
import trio

from ..api.connect import open_connection
from ..api.defaults import make_it_ask
from ..api.launch import resolve
from ..api.options import ClientOptions, StrPath
from ..base.timeouts import Setting, Timeouts
from ..errors import ConnectionClosed
from ..recording import numbered
from ..transport.agent_process import AgentProcess
from ..transport.base import Transport
from .harness.driver import Abandoned, Driver, Setup
from .harness.settings import CheckOptions, Target, validate
from .harness.shutdown import shut_down, tidy
from .harness.tamper import Tampered
from .judge import judge
from .obstacles import no_turn, obstacles
from .probes import LOGOUT, Probe, choose
from .probes.base import Step
from .reports.evidence import Excerpter
from .reports.report import Report
from .reports.results import ProbeResult
from .traffic.transcript import Medium, Transcript

SILENCE_MS = 120_000
QUICK_MS = 30_000
DEADLINE_MS = 600_000

_DEFAULT = "the default"
_MEDIA: dict[str, Medium] = {"WebSocketTransport": "websocket", "HttpTransport": "http"}


class Run:
    """Everything that can be wrong with the arguments is found here, before anything starts."""

    def __init__(self, agent: Target, options: CheckOptions) -> None:
        validate("check", options)
        if not (isinstance(agent, Sequence) or callable(agent)):
            raise TypeError(
                "agent must be an argv list, a configured name, a URL, or a function that makes a "
                f"transport for each probe, not {type(agent).__name__}."
            )
        version: int = options.get("protocol_version", 1)
        self._jobs = options.get("jobs", min((os.cpu_count() or 1) + 2, 8))
        launch = resolve(agent, cast(ClientOptions, options), "set on check")
        self._make_transport = launch.make_transport
        self._spare: Transport | None = self._make_transport()
        self._medium = _medium(self._spare)
        self._setup = Setup(options, version, *_timeouts(launch.timeouts), launch.limits)
        self._probes, self._unfit = choose(options, self._medium in _MEDIA.values())
        self._recordings = _made(options.get("record"))
        self._earlier = self._recordings and numbered(self._recordings / ".earlier")
        self._results: dict[Probe, ProbeResult] = {}
        self._transcripts: dict[Probe, list[Transcript]] = {probe: [] for probe in self._probes}

    async def run(self) -> Report:
        started = trio.current_time()
        first, *rest = self._probes
        # Alone, it warms the agent's caches, and spares a dead agent a timeout for each probe.
        await self._probe(first)
        if not obstacles(self._transcripts[first], self._setup.version):
            waiting = [probe for probe in rest if probe is not LOGOUT]

            async def work() -> None:
                while waiting and not self._loses_turns():
                    await self._probe(waiting.pop(0))

            async with trio.open_nursery() as nursery:
                for _ in waiting[: self._jobs]:
                    nursery.start_soon(work)
            if LOGOUT in rest:
                await self._probe(LOGOUT)
        results = [self._results.get(p) or ProbeResult(p.name, "skipped") for p in self._probes]
        results += [ProbeResult(name, "skipped", why) for name, why in self._unfit.items()]
        level = self._setup.options.get("level", "must")
        report = judge(self._traffic(), self._setup.version, self._medium, results, level)
        partial = bool(self._setup.options.get("probes"))
        return attrs.evolve(report, seconds=trio.current_time() - started, partial=partial)

    def _traffic(self) -> list[Transcript]:
        return [each for probe in self._probes for each in self._transcripts[probe]]

    def _loses_turns(self) -> bool:
        """Say whether a turn hung or died, and none has worked. Each probe would wait in vain."""
        traffic = self._traffic()
        lost = any(turn.call.given_up for t in traffic for turn in t.turns)
        return lost and bool(no_turn(traffic))

    async def _probe(self, probe: Probe) -> None:
        started, deadline = trio.current_time(), self._setup.timeouts.deadline
        result = ProbeResult(probe.name, "finished")
        with (
            tempfile.TemporaryDirectory(prefix="acp-check-", ignore_cleanup_errors=True) as folder,
            trio.move_on_after(deadline.seconds) as scope,
        ):
            for step in probe.steps:
                result = await self._step(probe, step, Path(folder).resolve())
                if result.outcome != "finished":
                    break
        if scope.cancelled_caught:
            why = f"It did not end within {deadline.seconds:g} s ({deadline})."
            result = ProbeResult(probe.name, "overran", why)
        result = self._results[probe] = attrs.evolve(result, seconds=trio.current_time() - started)
        if progress := self._setup.options.get("progress"):
            progress(result, len(self._results), len(self._probes))

    async def _step(self, probe: Probe, step: Step, folder: Path) -> ProbeResult:
        if step is not probe.steps[0] and not any(folder.iterdir()):
            return ProbeResult(probe.name, "finished")  # the step before left nothing to pick up
        name = probe.name if step is probe.steps[0] else f"{probe.name}-{step.__name__}"
        transcript = Transcript(name, self._medium, self._setup.version)
        self._transcripts[probe].append(transcript)
        transport, self._spare = self._spare or self._make_transport(), None
        make_it_ask(transport, {})
        timeouts = self._setup.timeouts
        longest = max(timeouts.silence.ms, timeouts.startup.ms)
        record = self._recordings and self._recordings / f"{name}.jsonl"
        if record and self._earlier and record.is_file():
            # Left beside the new ones, they would be judged and compared with them.
            self._earlier.mkdir(exist_ok=True)
            record.rename(self._earlier / record.name)
        why = ""
        try:
            async with open_connection(
                Tampered(transport), limits=self._setup.limits, timeout_ms=longest, record=record
            ) as connection:
                driver = Driver(self._setup, connection, transcript, folder)
                try:
                    await step(driver)
                    await tidy(driver)
                except (Abandoned, ConnectionClosed) as error:
                    why = str(error)
                if driver.flooded:
                    return ProbeResult(probe.name, "overran", driver.flooded)
                await shut_down(driver, abandoned=bool(why))
        except ConnectionClosed as error:
            why = str(error)
        detail = why and Excerpter(transcript).clean(why)
        return ProbeResult(probe.name, "abandoned" if why else "finished", detail)


def _made(folder: StrPath | None) -> Path | None:
    if folder is None:
        return None
    path = Path(folder).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    return path


def _medium(transport: Transport) -> Medium:
    # By name, since importing the classes needs the `remote` extra.
    fallback: Medium = "stdio" if isinstance(transport, AgentProcess) else "memory"
    return _MEDIA.get(type(transport).__name__, fallback)


def _timeouts(given: Timeouts) -> tuple[Timeouts, Setting]:
    """Our prompts are small, so the defaults can be shorter than a client's."""
    timeouts = given.override(
        _DEFAULT,
        timeout_ms=SILENCE_MS if given.silence.source == _DEFAULT else None,
        deadline_ms=DEADLINE_MS if given.deadline.source == _DEFAULT else None,
    )
    quick = Setting("timeout_ms", QUICK_MS, "the default for a request that needs no work")
    return timeouts, quick if given.silence.source == _DEFAULT else given.silence
