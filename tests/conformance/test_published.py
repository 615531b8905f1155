"""The rule table, the coverage table and the workflow file say what is true."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from fnmatch import filter as matching
from pathlib import Path

import pytest

from acp_client.conformance import CLIENT_RULES, RULES, table
from fixtures.reference_agent.checks import COMMAND
from fixtures.systems import posix_only

ROOT = Path(__file__).parents[2]
IDS = [rule.id for rule in RULES + CLIENT_RULES]


def test_every_rule_is_described_and_in_the_printed_table():
    assert len(set(IDS)) == len(IDS)
    assert all(rule.summary and rule.advice and rule.page for rule in RULES + CLIENT_RULES)
    assert re.findall(r"^\| `(.*?)`", table.render(), re.M) == IDS


def test_the_coverage_table_names_rules_that_exist():
    text = (ROOT / "docs/reference/acp-tck.md").read_text("utf-8")
    named = re.findall(r"`([a-z]+\.[\w*-]+)`", text)
    assert named and [name for name in named if not matching(IDS, name)] == []


@posix_only("the workflow's shell")
@pytest.mark.parametrize(("known", "status"), [("initialize.agent-info", 0), ("", 1)])
def test_the_workflows_check_step_fails_only_on_a_new_fault(tmp_path, known, status):
    workflow = (ROOT / "examples/conformance.yml").read_text("utf-8")
    script = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", workflow)[1])
    command = shlex.join([sys.executable, "-m", "acp_client", "check", "--probe", "handshake"])
    (tmp_path / "acp-baseline.txt").write_text(f"acp-client-baseline 1\n{known}\n")
    env = os.environ | {"AGENT": " ".join([*COMMAND, "initialize.agent-info"])}
    argv = ["sh", "-ec", script.replace("acp-client check", command)]
    assert subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True).returncode == status
    kept = {path.name for path in (tmp_path / "acp-report").rglob("*.*")}
    assert kept == {"index.html", "junit.xml", "report.json", "handshake.jsonl"}
