import pytest

from acp_client.testing import CallTool, Say, ScriptedAgent
from fixtures.command_line import in_memory, invoke, records

SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    right = [Say("Let me see."), CallTool("Count"), Say('```json\n{"n": 2}\n```')]
    good, bad = ScriptedAgent(turns=[[Say('{"n": "two"}')], right]), ScriptedAgent([Say("Two")])
    in_memory(monkeypatch, tmp_path, good=good, bad=bad)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.json").write_text(f"{SCHEMA}\r\n", "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize("version", [1, 2])
def test_stdout_is_the_value_alone(version):
    flags = "--schema", "n.json", "--protocol-version", version
    done = invoke("prompt", "Count", "-a", "good", "--progress", *flags)
    assert (done.exit_code, done.stdout) == (0, '{"n":2}\n') and "Count" in done.stderr
    result = records(invoke("prompt", "Count", "-a", "good", "--json", *flags).stdout)[-1]
    assert result["output"] == {"n": 2}


def test_with_no_usable_answer_stdout_is_empty():
    done = invoke("prompt", "Count", "-a", "bad", "--schema", "n.json")
    assert (done.exit_code, done.stdout) == (1, "") and "in 3 tries" in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{'type': 1}", "double quotes"),
        ("[]", "must hold an object"),
        ('{"type": "text"}', "$.type"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_schema_is_bad_usage(folder, text, words):
    if text is not None:
        (folder / "bad.json").write_text(text)
    done = invoke("prompt", "Count", "-a", "good", "--schema", "bad.json")
    assert done.exit_code == 2 and words in done.stderr


def test_a_batch_keeps_each_value_and_counts_no_result_from_without_the_schema(folder):
    (folder / "p.jsonl").write_text('"Count"\n')
    batch = "batch", "p.jsonl", "-a", "good", "-a", "bad"
    assert invoke(*batch).exit_code == 0
    assert invoke(*batch, "--schema", "n.json").exit_code == 1
    _, _, good, bad = records((folder / "p.results.jsonl").read_text())
    assert (good["output"], bad["error"]["type"]) == ({"n": 2}, "OutputError")
