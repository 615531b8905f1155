"""Tests an agent against the protocol.

Probes drive the agent and rules read the traffic, so every rule sees all of it, and a recording
can be judged like a live run. A rule that saw nothing is not exercised, and never a pass.
"""

from __future__ import annotations

import os
import time
from typing import Unpack

import attrs
import trio

from ..base.paths import StrPath
from ..recording import find_recordings, read_recording
from .harness.settings import CheckOptions, Prompts, Target, validate
from .judge import find_failures, judge, transcripts_of
from .pytest_rules import rule_tests
from .reports.baseline import read_baseline, write_baseline
from .reports.report import Report, read_report
from .reports.results import Evidence, Failure, Line, Measures, ProbeResult, RuleResult, Verdict
from .rules import CLIENT_RULES, RULES, Level, Rule, Side
from .runner import Run

__all__ = [
    "CLIENT_RULES",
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
    "Side",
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


def check_transcript(path: StrPath, *, level: Level = "must", side: Side = "agent") -> Report:
    """Judge a recording, or a folder of them. Rules that need a probe are not exercised."""
    validate("check_transcript", {"level": level})
    started, path = time.monotonic(), os.path.expanduser(path)
    transcripts = [
        transcript
        for file in find_recordings(path)
        for transcript in transcripts_of(read_recording(file), file.name * os.path.isdir(path))
    ]
    version = next((t.version for t in transcripts if t.handshake), transcripts[0].version)
    report = judge(transcripts, version, "recording", level=level, side=side)
    return attrs.evolve(report, seconds=time.monotonic() - started, partial=True)
