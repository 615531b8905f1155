"""Runs the rules as pytest tests, one for each, from a single check of the agent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Unpack

import trio

from ..base.paths import StrPath
from .harness.settings import CheckOptions, Target, validate
from .reports.baseline import read_baseline
from .reports.report import Report
from .rules import RULES
from .runner import Run

_CAN_BE_JUDGED = "agent-can-be-judged"


def rule_tests(
    agent: Target,
    *,
    baseline: StrPath | None = None,
    **options: Unpack[CheckOptions],
) -> Callable[[str], None]:
    """Return a test to keep under a `test_` name. A failure that does not count is `xfail`."""
    import pytest

    validate("rule_tests", options)
    known = read_baseline(baseline) if baseline is not None else frozenset()
    ids = [rule.id for rule in RULES if options.get("protocol_version", 1) in rule.levels]

    @functools.cache
    def run() -> Report:
        return trio.run(Run(agent, options).run).with_baseline(known)

    def test(rule: str) -> None:
        report = run()
        if rule == _CAN_BE_JUDGED:
            if report.blockers:
                details = [probe.detail for probe in report.probes if probe.detail]
                pytest.fail("\n".join([*report.blockers, *details[:1]]), pytrace=False)
            return
        result = report[rule]
        if result.verdict == "fail":
            if not result.fatal:
                pytest.xfail(f"{result.summary} {result.evidence[0].message}")
            pytest.fail(result.explain(), pytrace=False)
        if result.verdict != "pass":
            pytest.skip(result.reason)

    return pytest.mark.parametrize("rule", [_CAN_BE_JUDGED, *ids])(test)
