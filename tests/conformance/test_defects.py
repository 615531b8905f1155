"""Every rule fails on a live agent that has its defect."""

import sys
from pathlib import Path

import pytest
import trio
from trio.testing import MockClock

from acp_client import Limits
from acp_client.conformance import RULES, check, check_async
from fixtures.reference_agent import __file__ as package
from fixtures.reference_agent.defects import DEFECTS
from fixtures.reference_agent.memory import InMemory

# These wait on threads and processes, which a clock that jumps would overtake.
NEED_REAL_TIME = {1: ("tools", "refusals", "partial"), 2: ()}
BRIEF = Limits(replay_settle_seconds=0.001, exit_seconds=0.05, exit_status_seconds=0.2)
HANGS = ("fs.errors-handled", "process.exits-on-end-of-input", "process.exits-during-turn")


def planted(rule, version):
    defect = DEFECTS[rule]
    options = {"probes": [defect.probe], "protocol_version": version}
    if defect.probe == "logout":
        options |= {"allow_logout": True, "sign_in": "token"}
    if not (defect.process or defect.probe in NEED_REAL_TIME[version]):
        clock = MockClock(autojump_threshold=0)
        return trio.run(lambda: check_async(lambda: InMemory(defect.edits), **options), clock=clock)
    agent = [sys.executable, "-S", Path(package).parent, rule]
    if rule in HANGS:
        options |= {"timeout_ms": 1000, "startup_timeout_ms": 60_000}
    return check(
        agent if defect.process else lambda: InMemory(defect.edits), limits=BRIEF, **options
    )


def versions_to_try(rule):
    """A process is slow to start, and ends in the same way on either version."""
    return list(rule.levels)[:1] if DEFECTS[rule.id].process else rule.levels


def test_every_rule_has_a_defect_and_every_defect_a_rule():
    assert sorted(DEFECTS) == sorted(rule.id for rule in RULES)


@pytest.mark.parametrize(
    ("rule", "version"),
    [(rule.id, version) for rule in RULES for version in versions_to_try(rule)],
)
def test_a_rule_fails_on_its_defect(rule, version):
    report = planted(rule, version)
    result = report[rule]
    assert result.verdict == "fail", report.probes
    assert result.evidence[0].message
    assert any(line.subject for line in result.evidence[0].excerpt)
    assert result.level != "must" or not report.conformant
