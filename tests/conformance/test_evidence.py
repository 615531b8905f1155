"""A report leads to the fix: the field, the whole error, advice that fits, and the page."""

import json
import random
import re
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner

from acp_client import ConfigError
from acp_client.cli import main
from acp_client.conformance import CLIENT_RULES, RULES, read_baseline, read_report
from acp_client.conformance.traffic.fields import span_of, walk
from fixtures.reference_agent.checks import check_in_memory
from fixtures.reference_agent.defects import DEFECTS
from fixtures.reference_agent.edits import die, drop, encoded, fail, on, put
from fixtures.reference_client.traffic import messages

SAMPLES = Path(__file__).parents[2] / "fixtures" / "reports"
COMMANDS = "available_commands_update"


def marked(result):
    (line,) = [line for line in result.evidence[0].excerpt if line.subject]
    return line.pieces[1]


def test_an_errors_data_is_in_the_message_without_its_secrets():
    data = {"details": "No model is set", "env": {"API_KEY": "hunter2hunter2"}, "log": "x" * 9000}
    report = check_in_memory(on("session/new=", fail(), put("data", data)), probes=["handshake"])
    for said in (report["session.new"].evidence[0].message, report.blockers[0]):
        assert "No model is set" in said and len(said) < 4100
    assert "hunter2" not in report.to_json()


@pytest.mark.parametrize(
    ("move", "advice"),
    [
        (fail(-32601), "The method is missing"),
        (fail(-32603), "The handler failed"),
        (fail(-32602), "The request is valid"),
        (fail(-32002), "did not find"),
        (drop, "raise `timeout_ms`"),
        (die, "The agent quit"),
    ],
)
def test_the_advice_fits_the_way_in_which_a_request_failed(move, advice):
    report = check_in_memory(on("session/list=", move), probes=["catalogue"])
    assert advice in report["list.succeeds"].advice


def test_a_refusal_with_the_wrong_code_is_not_advised_to_refuse():
    result = check_in_memory(*DEFECTS["error.missing-param"].edits, probes=["errors"])
    assert "Send -32602" in result["error.missing-param"].advice
    assert marked(result["error.missing-param"]) == '"code": -32603'


def test_a_field_deep_in_a_long_line_is_shown_and_marked(tmp_path):
    commands = [{"name": f"c{n}", "description": "x" * 100} for n in range(200)]
    commands[150]["description"] = 7
    edit = on(COMMANDS, put("availableCommands", commands))
    report = check_in_memory(edit, probes=["handshake"], record=tmp_path)
    result = report["command.shape"]
    assert result.evidence[0].field == "params.update.availableCommands[150].description"
    assert marked(result) == '"description": 7'
    assert "<mark>&quot;description&quot;: 7</mark>" in report.to_html()
    shown = CliRunner().invoke(main, ["check", "--transcript", str(tmp_path)]).stdout
    assert '"c150", "description": 7' in shown and result.url in shown and "c100" not in shown


def test_a_missing_field_is_named_and_its_holder_marked():
    result = check_in_memory(*DEFECTS["command.shape"].edits, probes=["handshake"])["command.shape"]
    assert result.evidence[0].field == "params.update.availableCommands[0].description"
    assert marked(result) == '{"name": "help"}'


def test_a_bad_byte_is_marked_however_far_in_it_is():
    edit = on(COMMANDS, encoded(lambda line: line.replace(b"Help", b"x" * 5000 + b"\xe9")))
    assert marked(check_in_memory(edit, probes=["handshake"])["transport.utf8"]) == r"\xe9"


@pytest.mark.parametrize("seed", range(5))
def test_every_field_is_found_however_the_json_is_spelled(seed):
    dice = random.Random(seed)
    for _, _, message in dice.sample(list(messages(1)), 8):
        message = {'"}]\\\xe9': ["{[", {}], **message}
        text = json.dumps(message, indent=dice.choice([None, 1]), ensure_ascii=dice.random() < 0.5)
        for path, value in walk(message):
            found = text[slice(*span_of(text, path))]
            whole = json.loads(f"[{found}]" if type(path[-1]) is int else f"{{{found}}}")
            assert whole == ([value] if type(path[-1]) is int else {path[-1]: value})
            span_of(text[: dice.randrange(len(text))], path)  # a cut line raises nothing


@pytest.mark.parametrize(
    ("rule", "known", "tone"),
    [
        (None, [], "pass"),
        ("initialize.agent-info", [], "warning"),
        ("command.shape", [], "fail"),
        ("command.shape", ["command.shape"], "warning"),
    ],
)
def test_the_verdict_is_green_only_without_failures_and_red_only_if_they_count(rule, known, tone):
    edits = DEFECTS[rule].edits if rule else ()
    page = check_in_memory(*edits, probes=["handshake"]).with_baseline(known).to_html()
    assert f'<h1 class="{tone}">' in page
    assert bool(re.search(r'class="[^"]*\bfail"', page)) == (tone == "fail")


def test_every_rule_links_to_a_page_that_its_version_has():
    shared = [
        "agent-plan",
        "authentication",
        "cancellation",
        "content",
        "elicitation",
        "error",
        "extensibility",
        "initialization",
        "overview",
        "schema",
        "session-config-options",
        "session-delete",
        "session-list",
        "session-setup",
        "slash-commands",
        "subagents",
        "tool-calls",
        "transports",
    ]
    own = {1: ["file-system", "prompt-turn", "session-modes", "terminals"], 2: ["prompt-lifecycle"]}
    for rule in RULES + CLIENT_RULES:
        for version in rule.levels:
            pages = [f"protocol/v{version}/draft/{page}" for page in shared + own[version]]
            path = rule.url(version).removeprefix("https://agentclientprotocol.com/")
            assert path in [*pages, "get-started/architecture"], rule.id


def test_a_report_opens_as_it_was_saved(tmp_path):
    report = check_in_memory(*DEFECTS["command.shape"].edits, probes=["handshake"])
    (path := tmp_path / "report.json").write_text(report.to_json(), "utf-8-sig", newline="\r\n")
    assert read_report(path) == report


def test_a_report_and_a_baseline_of_format_1_open_whole():
    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return all(within(*pair) for pair in zip(old, new, strict=True))
        return old == new

    report = read_report(SAMPLES / "report-format-1.json")
    stored = json.loads((SAMPLES / "report-format-1.json").read_bytes())
    assert within(stored | {"harness": ""}, json.loads(report.to_json()) | {"harness": ""})
    assert "command.shape" in report.to_html() and "command.shape" in report.to_junit()
    assert {result.id for result in report.rules} <= {rule.id for rule in RULES}
    known = read_baseline(SAMPLES / "baseline-format-1.txt")
    assert known == {"command.shape"} and report.with_baseline(known).conformant


def test_a_report_from_a_file_cannot_put_markup_or_a_link_in_the_page(tmp_path):
    report = check_in_memory(*DEFECTS["command.shape"].edits, probes=["handshake"])
    odd = attrs.evolve(report["command.shape"], id="<i>", url="javascript:0", page="<i>\x1b[2J")
    (path := tmp_path / "r.json").write_text(attrs.evolve(report, rules=(odd,)).to_json())
    page = read_report(path).to_html()
    assert "<i>" not in page and "javascript" not in page and "\x1b" not in page


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[]", "is not a report"),
        ("{", "not valid JSON"),
        ('{"format": "acp-client-conformance", "version": 2}', "format 2"),
        ('{"format": "acp-client-conformance", "version": 1, "agent": 3}', "damaged"),
    ],
)
def test_a_bad_report_says_what_is_wrong(tmp_path, content, said):
    (path := tmp_path / "report.json").write_text(content)
    with pytest.raises(ConfigError, match=said):
        read_report(path)
