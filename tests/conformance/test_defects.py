"""Every rule fails on a live agent that has its defect."""

from importlib import import_module

import attrs
import pytest

from acp_client.conformance import RULES, check
from fixtures.reference_agent.checks import BRIEF, COMMAND, check_in_memory
from fixtures.reference_agent.defects import DEFECTS

JUDGE = import_module("acp_client.conformance.judge")
POINTING = {rule.id for rule in RULES if rule.fields or rule.id.endswith("shape")}
NEVER_EXITS = ("process.exits-on-end-of-input", "process.exits-during-turn")


def planted(rule, version):
    defect = DEFECTS[rule]
    options = {"probes": [defect.probes[version]], "protocol_version": version}
    if defect.probes[version] == "logout":
        options |= {"allow_logout": True, "sign_in": "token"}
    if rule == "fs.errors-handled":  # a hang, on the real clock
        options["timeout_ms"] = 1000
    if defect.process:
        limits = attrs.evolve(BRIEF, exit_seconds=0.02) if rule in NEVER_EXITS else BRIEF
        return check([*COMMAND, rule], limits=limits, **options)
    return check_in_memory(*defect.edits, **options)


def versions_to_try(rule):
    """A process is slow to start, and ends in the same way on either version."""
    return list(rule.levels)[:1] if DEFECTS[rule.id].process else rule.levels


def test_every_rule_has_a_defect_and_every_defect_a_rule():
    assert sorted(DEFECTS) == sorted(rule.id for rule in RULES)


@pytest.mark.parametrize(
    ("rule", "version"), [(rule.id, version) for rule in RULES for version in versions_to_try(rule)]
)
def test_a_rule_fails_on_its_defect(rule, version, monkeypatch):
    # Alone, so that no other rule's failure can stand in for its own.
    monkeypatch.setattr(
        JUDGE, "rules_for", lambda side: [each for each in RULES if each.id == rule]
    )
    report = planted(rule, version)
    result = report[rule]
    assert result.verdict == "fail", report.probes
    assert result.evidence[0].message
    (line,) = [line for line in result.evidence[0].excerpt if line.subject]
    if rule in POINTING:
        assert result.evidence[0].field and line.span
    assert result.level != "must" or not report.conformant
