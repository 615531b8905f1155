"""Tests an agent against the protocol.

Probes drive the agent and rules read the traffic, so every rule sees all of it, and a recording
can be judged like a live run. A rule that saw nothing is not exercised, and never a pass.
"""

from __future__ import annotations

import time
from typing import Unpack

import attrs
import trio

from ..options import StrPath
from ..recording import read_recording
from .harness.settings import CheckOptions, Prompts, Target, validate
from .judge import find_failures, judge, transcripts_of
from .pytest_rules import rule_tests
from .reports.baseline import read_baseline, write_baseline
from .reports.report import Report, read_report
from .reports.results import Evidence, Failure, Line, Measures, ProbeResult, RuleResult, Verdict
from .rules import RULES, Level, Rule
from .runner import Run

__all__ = [
    "RULES",
    "CheckOptions",
    "Evidence",
    "Failure",
    "Level",
    "Line",
    "Measures",
    "ProbeResult",
    "Prompts",
    "Report",
    "Rule",
    "RuleResult",
    "Verdict",
    "check",
    "check_async",
    "check_transcript",
    "find_failures",
    "read_baseline",
    "read_report",
    "rule_tests",
    "write_baseline",
]


def check(agent: Target, **options: Unpack[CheckOptions]) -> Report:
    """Run every probe against an agent, and judge the traffic. From asyncio, use a thread."""
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("check() blocks. In trio, use `await check_async(...)`.")
    return trio.run(Run(agent, options).run)


async def check_async(agent: Target, **options: Unpack[CheckOptions]) -> Report:
    """`check`, for trio."""
    return await Run(agent, options).run()


def check_transcript(path: StrPath, *, level: Level = "must") -> Report:
    """Judge a recording. Rules that need a probe are not exercised."""
    validate("check_transcript", {"level": level})
    started = time.monotonic()
    transcripts = transcripts_of(read_recording(path))
    version = next((t.version for t in transcripts if t.handshake), 1)
    report = judge(transcripts, version, "recording", level=level)
    return attrs.evolve(report, seconds=time.monotonic() - started, partial=True)
