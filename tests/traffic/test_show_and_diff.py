"""`show` draws what happened, and `diff` says what happened otherwise."""

import gc
import json
import random
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
import trio
import trio.testing

from acp_client import allow_all, open_client
from acp_client.conformance import check_transcript
from acp_client.recording import read_recording
from acp_client.testing import CallTool, Say, ScriptedAgent, SendBytes, SendUpdate, Sleep
from fixtures.command_line import invoke

TRACES = Path(__file__).parents[2] / "fixtures" / "traces"
TOOL = CallTool("Run the tests", kind="execute", ask=True, steps=[Sleep(30)])


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")


def record(path, steps, version=1, prompt="Fix it"):
    async def slow_yes(request):
        await trio.sleep(7)
        return allow_all(request)

    async def converse():
        options = {"record": path, "protocol_version": version, "permissions": slow_yes}
        async with open_client(ScriptedAgent(steps).transport(), timeout_ms=99_000, **options) as c:
            session = await c.new_session(path.parent, mode="ask")
            await session.prompt(prompt)

    path.parent.mkdir(exist_ok=True)
    trio.run(converse, clock=trio.testing.MockClock(autojump_threshold=0))
    return path


def shown(*args):
    result = invoke("show", *args)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_an_empty_file_is_not_passed(tmp_path):
    (tmp_path / "r.jsonl").touch()
    result = invoke("show", tmp_path / "r.jsonl")
    assert (result.exit_code, "holds no message" in result.stderr) == (2, True)


def assert_in_order(text, *parts):
    assert re.search(".*".join(map(re.escape, parts)), " ".join(text.split())), text


@pytest.mark.parametrize("version", [1, 2])
def test_a_turn_is_drawn_with_its_tools_questions_silences_and_failures(tmp_path, version):
    steps = [Say("One "), Say("moment."), TOOL, SendBytes(b"debug\n"), Sleep(6), Say("Done.")]
    assert_in_order(
        shown(record(tmp_path / "r.jsonl", steps, version)),
        "1 session, 1 turn, 1 tool call, 1 question, 3 silences, in 43.0 s",
        "client turn 1 Fix it (43.0 s)",
        "agent says One moment.",
        "tool: execute Run the tests -> completed (37.0 s)",
        "permission Run the tests -> allow_once (7.0 s)",
        "silence waiting for the client to answer permission (7.0 s)",
        "silence nothing from the agent during: Run the tests (30.0 s)",
        "not JSON-RPC debug !! transport.clean-stdout (agent must",
        "silence nothing from the agent, and no tool call is open (6.0 s)",
        "turn ends -> end_turn",
    )


def test_what_was_never_answered_is_named(tmp_path):
    path = record(tmp_path / "r.jsonl", [TOOL])
    path.write_bytes(path.read_bytes().partition(b'"selected"')[0])
    assert_in_order(shown(path), "Fix it -> never ended", "Run the tests -> never answered")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_an_agents_text_stays_text_and_every_link_leads_somewhere(tmp_path):
    evil = '</pre>"><script>alert(1)</script><img src=x onerror=a> \x1b]0;title\x07\x1b[2J\u202e'
    steps = [Say(evil), CallTool(evil), SendUpdate({"sessionUpdate": evil}), SendBytes(b"<img>\n")]
    path = record(tmp_path / "r.jsonl", steps, prompt=evil)
    shown(path, "--html", tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text("utf-8")
    page = Page(html)
    assert not page.tags & {"script", "img"} and "onerror" not in dict(page.attributes)
    assert "<script>alert(1)</script>" in page.text and "transport.clean-stdout" in page.text
    links = {link[1:] for name, link in page.attributes if name == "href" and link[0] == "#"}
    assert links and links <= {value for name, value in page.attributes if name == "id"}
    assert Page(shown(path, "--html")).text == page.text
    for text in (html, shown(path), shown(path, "--full")):
        assert "\x1b" not in text and "\u202e" not in text


def test_a_page_of_very_many_steps_has_every_message_and_failure(tmp_path, monkeypatch):
    monkeypatch.setattr("acp_client.traffic.page._FOLDED_STEPS", 3)
    path = record(tmp_path / "r.jsonl", [Say("<img>"), SendBytes(b"debug\n"), TOOL])
    page = Page(shown(path, "--html"))
    numbers = sorted(map(int, re.findall(r"#(\d+) \d+\.\d+ \w+ [{d]", page.text)))
    assert numbers == list(range(1, len(list(read_recording(path))) + 1))
    assert "mark" in page.tags and "img" not in page.tags


def test_the_page_does_not_replace_its_recording(tmp_path):
    before = (path := record(tmp_path / "r.jsonl", [Say("hi")])).read_bytes()
    assert invoke("show", path, "--html", path).exit_code == 2 and path.read_bytes() == before


def test_a_logs_secrets_are_masked(tmp_path):
    def chunk(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        return {"method": "session/update", "params": {"sessionId": "s", "update": update}}

    servers = [{"env": [{"name": "A", "value": "hunter2hunter2"}]}]
    setup = {"id": 1, "method": "session/new", "params": {"mcpServers": servers}}
    messages = [setup, chunk("It is hunter2"), chunk("hunter2, yes: hunter2hunter2.")]
    (path := tmp_path / "editor.log").write_text(
        "\n".join(json.dumps({"jsonrpc": "2.0", **message}) for message in messages)
    )
    for text in (shown(path), shown(path, "--html")):
        assert "It is ***" in text and "hunter2" not in text


def test_every_real_trace_is_drawn():
    text = shown(TRACES, "--no-check")
    assert text.count("messages, ") == len(list(TRACES.glob("*.jsonl")))
    assert "-> reject_once" in text and "-> cancelled" in text


@pytest.mark.parametrize("trace", ["claude-v2-turn", "fast-agent-tools"])
def test_traffic_of_any_shape_is_drawn_and_compared(tmp_path, trace):
    chance, path = random.Random(0), tmp_path / "odd.jsonl"

    def spoil(value):
        if chance.random() < 0.07:
            return chance.choice([None, 1, True, "", "x", [], [[]], [None], {}, {"a": {}}])
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return list(map(spoil, value)) if isinstance(value, list) else value

    records = list(read_recording(TRACES / f"{trace}.jsonl")) * 15
    entries = [{"t": r.t * 9, "dir": r.direction, "message": spoil(r.message)} for r in records]
    path.write_text("\n".join(map(json.dumps, entries)))
    assert f"{len(records)} messages" in shown(path, "--no-check")
    assert len(re.findall(r"#\d+ \d", shown(path, "--no-check", "--html"))) == len(records)
    assert invoke("diff", TRACES / f"{trace}.jsonl", path).exit_code == 1


def test_times_ids_folders_and_chunking_are_no_difference(tmp_path):
    first = [Say("One two."), CallTool("Edit", id="a", path="x.py")]
    second = [Say("One "), Sleep(9), Say("two."), CallTool("Edit", id="b", path="x.py")]
    paths = record(tmp_path / "a" / "r.jsonl", first), record(tmp_path / "b" / "r.jsonl", second)
    for pair in (paths, [path.parent for path in paths]):
        result = invoke("diff", *pair)
        assert (result.exit_code, result.stdout) == (0, "No differences.\n")


def test_a_difference_names_its_step_and_its_field(tmp_path):
    same = [CallTool(f"Read {number}", kind="read") for number in range(3)]
    first = record(tmp_path / "a.jsonl", [Say("Hm."), *same, CallTool("Edit")])
    second = record(tmp_path / "b.jsonl", [*same, CallTool("Edit", status="failed"), Say("Oh.")])
    result = invoke("diff", first, second)
    assert result.exit_code == 1
    assert re.sub(r" \(messages? [\d and]+\)", "", result.stdout).splitlines() == [
        "- agent says: Hm.",
        "~ agent tool: other",
        '    status: "completed" -> "failed"',
        "+ agent says: Oh.",
        "3 differences.",
    ]


def test_a_long_insertion_is_one_run_of_differences(tmp_path):
    def calls(numbers):
        return [
            SendUpdate({"sessionUpdate": "usage_update", "used": n, "size": 9}) for n in numbers
        ]

    first = record(tmp_path / "a.jsonl", calls(range(500)))
    second = record(tmp_path / "b.jsonl", calls([*range(1000, 1600), *range(500)]))
    assert {line[0] for line in invoke("diff", first, second).stdout.splitlines()[:-1]} == {"+"}


def test_two_reports_differ_by_their_verdicts(tmp_path):
    for name, steps in {"a": [Say("hi")], "b": [SendBytes(b"debug\n"), Say("hi")]}.items():
        report = check_transcript(record(tmp_path / f"{name}.jsonl", steps))
        (tmp_path / f"{name}.json").write_text(report.to_json(), "utf-8")
    result = invoke("diff", tmp_path / "a.json", tmp_path / "b.json")
    assert result.exit_code == 1 and "transport.clean-stdout (must): pass -> fail" in result.stdout
    assert invoke("diff", tmp_path / "a.json", tmp_path / "a.json").exit_code == 0
    result = invoke("diff", tmp_path / "a.json", tmp_path / "a.jsonl")
    assert result.exit_code == 2 and "two of a kind" in result.stderr


def test_a_collector_that_was_off_stays_off(tmp_path):
    path = record(tmp_path / "r.jsonl", [Say("hi")])
    gc.disable()
    try:
        assert invoke("diff", path, path).exit_code == 0 and not gc.isenabled()
    finally:
        gc.enable()
