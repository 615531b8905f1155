import json
import subprocess
from pathlib import Path

import pytest

from acp_client.testing import Crash, Say, ScriptedAgent, SendUpdate, WriteFile
from fixtures.command_line import COMMAND, invoke, records

WRITER = {
    "one": [WriteFile("a.txt", "one\n"), WriteFile("new b.txt", "b\n"), Say("Wrote.")],
    "two": [WriteFile("a.txt", "two\n"), Say("Wrote.")],
}


def files():
    return {path.name: path.read_text() for path in Path().iterdir()}


@pytest.fixture
def run(agents):
    def run(*words, stdin=None, **prompts):
        run.agent = ScriptedAgent([Say("Nothing to do.")], prompts=WRITER | prompts)
        agents(it=run.agent)
        return invoke(*words, "--files", "--agent", "it", stdin=stdin)

    Path("a.txt").write_bytes(b"zero\n")
    return run


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_git_makes_the_exact_bytes_from_the_diff_whatever_the_answer_quotes(run, flags):
    def contents():
        return {path.name: path.read_bytes() for path in Path().iterdir()}

    old = {"dos.txt": b"a\r\nb\r\n", "latin.txt": b"caf\xe9\n", "paged.c": b"a\n\f\n"}
    for name, data in old.items():
        Path(name).write_bytes(data)
    new = {"dos.txt": "a\r\nc\r\n", "latin.txt": "caf\n", "paged.c": "b\n\f\n\x1b[0m"}
    new["big.bin"] = "".join(map(chr, range(500)))
    steps = [*(WriteFile(*each) for each in new.items()), *WRITER["one"]]
    quoted = Say("\n--- /dev/null\n+++ b/refused.txt\n@@ -0,0 +1 @@\n+no\n")
    before = contents()
    done = run("prompt", "go", "--diff", *flags, go=[*steps, quoted])
    assert (done.exit_code, "\x1b" in done.stdout, "Wrote." in done.stderr) == (0, False, not flags)
    patch = records(done.stdout)[-1]["diff"].encode() if flags else done.stdout_bytes
    for way, wanted in ((["-R"], before), ([], contents())):
        subprocess.run(["git", "-c", "core.autocrlf=false", "apply", *way], input=patch, check=True)
        assert contents() == wanted


def test_a_diff_spells_out_what_a_terminal_would_act_on(run):
    done = run("prompt", "go", "--diff", go=[WriteFile("a.txt", "\x1b]0;hid\x07\u202e\rx\n")])
    assert "+\\x1b]0;hid\\x07\\u202e\\rx\n" in done.stdout


def test_json_lists_the_changes_and_has_the_diff_on_request(run):
    listed = records(run("prompt", "one", "--json").stdout)[-1]
    assert "diff" not in listed and listed["changes"] == [
        {"path": "a.txt", "kind": "modified"},
        {"path": "new b.txt", "kind": "added"},
    ]
    assert records(run("prompt", "one", "--json", "--no-diff").stdout)[-1]["changes"] is None
    crashed = records(
        run("prompt", "go", "--json", "--diff", go=[WRITER["two"][0], Crash()]).stdout
    )
    assert crashed[-1]["type"] == "error" and "-one\n+two\n" in crashed[-1]["diff"]


def test_the_commands_own_files_are_no_changes(tmp_path):
    agent = ScriptedAgent(prompts=WRITER)
    words = ["prompt", "two", "--json", "--files", "--record", "run.jsonl", "--", *agent.argv()]
    with open(tmp_path / "out.jsonl", "w") as out:
        subprocess.run([*COMMAND, *words], cwd=tmp_path, stdout=out, check=True)
    result = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert result["changes"] == [{"path": "a.txt", "kind": "added"}]


def test_without_git_only_an_explicit_diff_fails_and_that_before_the_turn(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = run("prompt", "one", "--diff")
    assert (done.exit_code, "git" in done.stderr, files()) == (1, True, {"a.txt": "zero\n"})
    done = run("prompt", "hi", "--json")
    assert (done.exit_code, records(done.stdout)[-1]["changes"]) == (0, None)
    done = run("chat", stdin="two\n/undo\nhi\n")
    assert done.stdout == "Wrote.\nNothing to do.\n"
    assert done.stderr.count("There is no /undo here.") == 2 and "git" in done.stderr
    assert run.agent.methods.count("session/new") == 1


def test_undo_goes_back_turn_by_turn_and_the_agent_is_told_once(run):
    done = run("chat", stdin="one\ntwo\nhi\n/diff\n/undo\n/diff all\n/undo\n/undo\n/x\nhi\nhi\n")
    assert (done.exit_code, files()) == (0, {"a.txt": "zero\n"})
    assert done.stdout.index("-one\n+two\n") < done.stdout.index("-zero\n+one\n")
    assert "Changed: a.txt (modified), new b.txt (added)." in done.stderr
    assert "nothing to undo" in done.stderr
    command, told, later = (each["prompt"] for each in run.agent.params("session/prompt")[3:])
    assert (len(command), len(later), told[1]["text"]) == (1, 1, "hi")
    assert told[0]["text"].count("a.txt") == told[0]["text"].count("new b.txt") == 1


def test_undo_takes_one_file_from_an_earlier_turn(run):
    done = run("chat", stdin="one\ntwo\n/undo new b.txt\n/undo c.txt\n")
    assert (done.exit_code, files()) == (2, {"a.txt": "two\n"})
    assert "no change to c.txt" in done.stderr


def test_undo_never_takes_what_was_written_since(run, monkeypatch):
    from acp_client.cli.terminal.keyboard import Keyboard

    read = Keyboard.line

    async def line(*args):
        if (typed := await read(*args)) == "/undo":
            Path("a.txt").write_bytes(b"mine\n")
        return typed

    monkeypatch.setattr(Keyboard, "line", line)
    done = run("chat", stdin="one\n/undo\n")
    assert (done.exit_code, files()) == (1, {"a.txt": "mine\n", "new b.txt": "b\n"})
    assert "a.txt has changed again" in done.stderr
    Path("new b.txt").unlink()
    Path("a.txt").write_bytes(b"zero\n")
    done = run("chat", stdin="one\n/undo\n/undo --rest\n")
    assert (files(), "Kept: a.txt" in done.stderr) == ({"a.txt": "mine\n"}, True)


def test_with_no_undo_the_agents_own_command_of_that_name_is_sent(run):
    offer = [{"name": "undo", "description": "Its own"}]
    update = {"sessionUpdate": "available_commands_update", "availableCommands": offer}
    done = run("chat", "--no-undo", stdin="go\n/undo\n/diff\n", go=[SendUpdate(update), Say("Hi")])
    assert run.agent.params("session/prompt")[-1]["prompt"][0]["text"] == "/undo"
    assert "There is no /diff here. --no-undo" in done.stderr
