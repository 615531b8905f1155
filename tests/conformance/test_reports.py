"""The command, its reports, the baseline, and the rules as pytest tests."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from acp_client import ConfigError
from acp_client.cli import main
from acp_client.conformance import read_baseline, rule_tests, write_baseline
from fixtures.reference_agent.checks import COMMAND, check_in_memory
from fixtures.reference_agent.defects import DEFECTS
from fixtures.reference_agent.edits import before, on, put
from fixtures.reference_agent.memory import InMemory

ROOT = Path(__file__).parents[2]
HOSTILE = "</pre><script>alert(1)</script>]]>[/bold][red]\x1b]0;title\x07\x00\uffff\ud800"


def run(*args):
    return CliRunner().invoke(main, ["check", *map(str, args)])


@pytest.fixture(scope="module")
def hostile():
    noise = before(HOSTILE.encode(errors="replace") + b"\n", {"method": HOSTILE})
    return check_in_memory(
        on("initialize=", put("agentInfo.name", HOSTILE), noise), probes=["handshake"]
    )


def test_the_command_writes_every_report_and_a_baseline_excuses_the_failure(tmp_path):
    files = {name: tmp_path / name for name in ("json", "junit", "html", "write-baseline")}
    agent = ["--probe", "handshake", "--", *COMMAND, "transport.clean-stdout"]
    failed = run(*(f"--{name}={files[name]}" for name in ("json", "junit", "html")), *agent)
    assert failed.exit_code == 1
    assert "MUST transport.clean-stdout" in failed.stdout and "Starting up..." in failed.stdout
    assert "[1/1] handshake finished" in failed.stderr
    report = json.loads(files["json"].read_text())
    assert (report["version"], report["conformant"]) == (1, False)
    (rule,) = [rule for rule in report["rules"] if rule["verdict"] == "fail"]
    assert (rule["id"], rule["level"]) == ("transport.clean-stdout", "must")
    assert [line["text"] for line in rule["evidence"][0]["excerpt"] if line["subject"]] == [
        "Starting up..."
    ]
    assert ElementTree.parse(files["junit"]).find("testsuite").get("failures") == "1"
    assert "<svg" in files["html"].read_text("utf-8")

    assert run("--write-baseline", files["write-baseline"], *agent).exit_code == 0
    excused = run("--baseline", files["write-baseline"], "--json", "-", *agent)
    assert excused.exit_code == 0 and json.loads(excused.stdout)["conformant"]
    assert "KNOWN transport.clean-stdout" in excused.stderr


def test_the_command_judges_a_recording():
    result = run("--transcript", ROOT / "fixtures/traces/claude-v2-turn.jsonl", "-v")
    assert result.exit_code == 0 and "ACP v2" in result.stdout and "receipt.echoed" in result.stdout


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "Name one agent"),
        (["--transcript", __file__], "not a recording"),
        (["--transcript", ROOT / "examples"], "has no recording"),
        (["--side", "client", "--", "agent"], "acp-client tap"),
        (["--transcript", __file__, "--", "agent"], "not both"),
        (["--transcript", __file__, "--json", __file__], "file of its own"),
        (["--baseline", __file__, "--json", __file__, "--", "agent"], "file of its own"),
        (["--baseline", __file__, "--", "agent"], "is no rule"),
        (["--json", "no/such/folder/out.json", "--", "agent"], "folder does not exist"),
        (["--transcript", __file__, "--probe", "rpc"], "--probe has no effect"),
        (["--transcript", __file__, "--timeout-ms", "5"], "--timeout-ms has no effect"),
        (["--json", "-", "--junit", "-", "--", "agent"], "Only one report"),
        (["--write-baseline", "-", "--", "agent"], "name of a file"),
        (["--probe", "queue", "--", "agent"], "needs --protocol-version 2"),
        (["--busy-prompt", " ", "--", "agent"], "busy prompt"),
        (["--timeout-ms", "0", "--", "agent"], "above zero"),
    ],
)
def test_bad_usage_exits_with_2(args, said):
    result = run(*args)
    assert result.exit_code == 2 and said in result.stderr


def test_agent_text_stays_text_in_every_report(hostile):
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page := hostile.to_html().encode().decode())
    assert "script" not in tags and "&lt;script&gt;alert(1)" in page
    suite = ElementTree.fromstring(hostile.to_junit().encode()).find("testsuite")
    assert "<script>" in suite.get("name")
    assert "<script>" in json.loads(hostile.to_json())["agent"]


def test_agent_text_stays_text_on_the_console(tmp_path):
    line = {"t": 0, "dir": "in", "text": HOSTILE[:-1]}
    (path := tmp_path / "noise.jsonl").write_text(json.dumps(line))
    shown = run("--transcript", path).stdout
    assert "[/bold][red]\\x1b]0;title\\x07" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("rule", "secret"),
    [("auth.status-has-no-secrets", "x" * 30), ("elicitation.no-credentials-in-url", "12345678")],
)
def test_a_leaked_credential_is_not_leaked_again(rule, secret):
    report = check_in_memory(*DEFECTS[rule].edits, probes=[DEFECTS[rule].probes[1]])
    assert report[rule].verdict == "fail" and secret not in report.to_json()


def test_a_secret_from_the_environment_is_masked():
    echo = "import os; print(os.environ['MY_TOKEN']); exit(os.environ['MY_TOKEN'])"
    result = run(
        "--json", "-", "--env", "MY_TOKEN=hunter2hunter2", "--", sys.executable, "-c", echo
    )
    assert result.exit_code == 1 and "***" in result.stdout and "hunter2" not in result.output


def test_a_baseline_reads_the_same_however_it_was_saved(tmp_path, hostile):
    write_baseline(path := tmp_path / "known.txt", hostile)
    known = read_baseline(path)
    assert known == {result.id for result in hostile.failures}
    assert hostile.with_baseline(known).conformant and not hostile.conformant
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n\t").rstrip())
    assert read_baseline(path) == known


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"acp-client-baseline 2\n", "format 2"),
        (b"\nrpc.answerd\n", r"Line 2 .* Did you mean rpc\.answered\?"),
        ("rpc.answered".encode("utf-16"), "Save it again as UTF-8"),
    ],
)
def test_a_bad_baseline_says_what_is_wrong(tmp_path, content, said):
    (path := tmp_path / "known.txt").write_bytes(content)
    with pytest.raises(ConfigError, match=said):
        read_baseline(path)


def test_an_agent_author_gets_one_pytest_test_for_each_rule(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # it must need none
    (tmp_path / "test_agent.py").write_text(
        "from acp_client.conformance import rule_tests\n"
        f"test_acp = rule_tests({[*COMMAND, 'session.result-shape']!r}, probes=['handshake'])\n"
    )
    argv = [sys.executable, "-m", "pytest", "-q", "-k", "result-shape or judged"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    said = subprocess.run(argv, **options).stdout
    assert "FAILED test_agent.py::test_acp[session.result-shape]" in said
    assert "configOptions must be of type array" in said
    assert "1 failed, 3 passed, 10 skipped" in said


@pytest.mark.parametrize(
    ("level", "headline"),
    [
        ("must", "Conformant as far as this traffic goes, with warnings: 1 should-rule failed."),
        ("should", "Not conformant at level should: 1 should-rule failed."),
        ("note", "Not conformant at level note: 1 should-rule failed."),
    ],
)
def test_the_level_decides_whether_a_failure_counts(level, headline):
    rule, counts = "initialize.agent-info", level != "must"
    report = check_in_memory(*DEFECTS[rule].edits, probes=["handshake"], level=level)
    assert (report.headline, report.conformant) == (headline, not counts)
    assert ElementTree.fromstring(report.to_junit())[0].get("failures") == str(int(counts))
    assert json.loads(report.to_json())["level"] == level
    assert report.with_baseline([rule]).conformant


def test_the_command_takes_a_level_for_an_agent_and_for_a_recording():
    agent = ["--probe", "handshake", "--", *COMMAND, "initialize.agent-info"]
    assert run("--level", "should", *agent).exit_code == 1
    recording = ["--transcript", ROOT / "fixtures/traces/gemini-text.jsonl"]
    lenient = run(*recording)
    assert lenient.exit_code == 0 and "See --level" in lenient.stdout
    assert run("--level", "note", *recording).exit_code == 1


@pytest.mark.parametrize(
    ("level", "outcome"), [("must", pytest.xfail.Exception), ("should", pytest.fail.Exception)]
)
def test_the_level_decides_whether_a_rules_test_fails(level, outcome):
    edits = DEFECTS["initialize.agent-info"].edits
    test = rule_tests(lambda: InMemory(edits), probes=["handshake"], level=level)
    with pytest.raises(outcome, match="no name") as caught:
        test("initialize.agent-info")
    assert caught.type is outcome


def test_a_bad_option_stops_the_collection_and_does_not_fail_every_rule():
    with pytest.raises(TypeError, match="rule_tests has no option 'timeout'"):
        rule_tests(COMMAND, timeout=3)
