import io
import json
import os
import re

import pytest

from acp_client.cli.base.ending import BadInput
from acp_client.cli.batch.jobs import read_jobs
from acp_client.cli.batch.ledger import journal_of, open_ledger
from acp_client.cli.batch.trials import Plan
from acp_client.cli.flags.settings import Settings
from acp_client.cli.flags.target import Target
from acp_client.testing import Crash, Once, Say, ScriptedAgent, Stall, Stop
from fixtures.command_line import invoke, records, started, wait_until

DEEP = "[" * 1000 + "]" * 1000

LINES = '{"id": "a", "prompt": "é\u2028", "tag": 1}\n"two"\n"two"\n'


def jobs_in(text):
    return read_jobs(
        io.BytesIO(text.encode() if isinstance(text, str) else text), "in", [Target("a", {})]
    )


def sent(agent):
    return [params["prompt"][0]["text"] for params in agent.params("session/prompt")]


class Files:
    def __init__(self, folder):
        self.prompts = folder / "prompts.jsonl"
        self.results = folder / "prompts.results.jsonl"

    def write(self, *lines):
        self.prompts.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def run(self, *flags, agent=None):
        return invoke("batch", self.prompts, *flags, *([] if agent else ["--", "a"]), agent=agent)

    def statuses(self):
        return [(each["id"], each["status"]) for each in records(self.results.read_text())]

    def finish(self, agent=None):
        """Save a result for each prompt, without starting the agent."""
        target = Target(agent.argv() if agent else ["a"], {})
        plan = Plan({target.shown: target}, Settings(), self.results)
        with open_ledger(self.results) as ledger:
            for trial in plan.trials(jobs_in(self.prompts.read_bytes())):
                ledger.save(trial, "done", {"text": "é"})


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def named(*names):
    return [{"id": name, "prompt": name} for name in names]


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + LINES.replace("\n", "\r\n"), LINES.replace("\n", " \t\n\n"), LINES.rstrip()],
    ids=["windows", "blank", "unended"],
)
def test_input_means_the_same_however_it_was_saved(saved):
    jobs = jobs_in(saved)
    assert [job.prompt for job in jobs] == ["é\u2028", "two", "two"]
    assert [(j.id, j.digest) for j in jobs] == [(j.id, j.digest) for j in jobs_in(LINES)]
    assert len({job.id for job in jobs}) == 3


def test_a_prompt_is_sent_as_written_but_known_whatever_its_accents_and_margins():
    [composed], [decomposed] = jobs_in('"\xe9"'), jobs_in('" e\u0301 "')
    assert (decomposed.prompt, decomposed.digest) == (" e\u0301 ", composed.digest)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{'prompt': 'a'}", "not JSON.*double quotes"),
        ("Explain this", "plain text in double quotes"),
        pytest.param(f'{{"prompt": "a", "note": {DEEP}}}', "too deeply", id="deep extra"),
        pytest.param(
            f'{{"prompt": "a", "timeout_ms": {DEEP}}}', "(too deeply|timeout_ms)", id="deep timer"
        ),
        ("# a note", "comment is not allowed"),
        ("```json", "Markdown fence"),
        ('{"prompt": "é", \u201cid\u201d: 1}', "left double quotation mark"),
        ('{"prompt ": "a"}', "'prompt ' is not a setting"),
        ('[{"prompt": "a"}]', "object or string"),
        ('{"promt": "a"}', "Did you mean prompt"),
        ('{"prompt": "a", "timeout": 5}', "Did you mean timeout_ms"),
        ('{"prompt": "a", "ID": 1}', "Did you mean id"),
        ('{"prompts": "a"}', "Did you mean prompt"),
        ('{"prompt": "a", "systemPrompt": "b"}', "Did you mean system_prompt"),
        ('{"prompt": "a", "permissions": "allow"}', "Pass --permissions"),
        ('{"prompt": "a", "Permission": "allow"}', "Pass --permissions"),
        ('{"prompt": "a", "agent": "b"}', "Pass --agent"),
        ('{"prompt": "a", "attach": "nothing.txt"}', "not a file"),
        ('{"prompt": "a", "attach": [1]}', "attach must be"),
        ('{"prompt": " "}', "no prompt"),
        ('{"prompt": 1}', "must be a string"),
        ('{"prompt": "a", "id": 1.5}', "id must be"),
        ('{"prompt": "a", "id": "first"}', "Line 1 has the id"),
        ('{"prompt": "a", "timeout_ms": 0}', "above zero"),
        ('{"prompt": "a", "cwd": "nowhere"}', "not a folder"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_run(files, line, cause):
    files.prompts.write_text(f'{{"id": "first", "prompt": "a"}}\n\n{line}\n', "utf-8")
    result = files.run()
    assert result.exit_code == 2
    assert re.search(f"line 3: .*{cause}", result.stderr)
    assert not files.results.exists()


@pytest.mark.parametrize("value", [named("a", "b"), named("a")[0]])
def test_a_json_document_is_refused_as_a_whole(value):
    with pytest.raises(BadInput, match="one JSON document"):
        jobs_in(json.dumps(value, indent=2))


def test_a_key_that_only_resembles_a_setting_is_data():
    data = dict.fromkeys(["idx", "uid", "pid", "models", "model_a", "agents", "code", "cmd"], 1)
    assert jobs_in(json.dumps({"prompt": "a", **data}))[0].extra == data


def test_spaces_around_a_model_or_a_folder_do_not_count():
    [job] = jobs_in('{"prompt": "a", "model": " small ", "cwd": ". "}')
    assert [job] == jobs_in('{"prompt": "a", "model": "small", "cwd": "."}')


def test_one_failure_spoils_no_other_and_only_retry_sends_it_again(files):
    agent = ScriptedAgent(
        [Say("{{prompt}}")],
        prompts={"crash": [Say("part"), Once([Crash()])], "refuse": [Stop("refusal")]},
    )
    files.write(
        *named("crash", "refuse"),
        {"id": "model", "prompt": "model", "model": "huge"},
        {"id": 7, "prompt": "fine", "expected": [1]},
    )
    assert files.run(agent=agent).exit_code == 1
    first = records(files.results.read_text())
    assert [each["status"] for each in first] == ["failed", "stopped", "not_sent", "done"]
    assert (first[0]["text"], first[0]["error"]["type"]) == ("part", "AgentExited")
    assert (first[3]["id"], first[3]["text"], first[3]["extra"]) == (7, "fine", {"expected": [1]})
    files.write(*named("crash"), {"id": 7, "prompt": "fine"})
    assert files.run(agent=agent).exit_code == 1
    assert files.run("--retry", agent=agent).exit_code == 0
    assert sent(agent) == ["crash", "refuse", "fine", "crash"]
    assert records(files.results.read_text())[:4] == first


def test_prompts_run_side_by_side_each_with_its_own_timers(files):
    agent = ScriptedAgent(prompts={"stall": [Stall()]}, auth=True)
    files.write({"id": "stall", "prompt": "stall", "timeout_ms": 3000}, *named("a", "b"))
    assert files.run("-j", 2, "--sign-in", "scripted", agent=agent).exit_code == 124
    assert dict(files.statuses()) == {"a": "done", "b": "done", "stall": "timeout"}
    assert agent.methods.count("initialize") == 2


def test_a_killed_batch_resumes_and_sends_nothing_twice(files):
    agent = ScriptedAgent(prompts={"stall": [Stall()]})
    files.write(*named("a", "stall", "b"))
    with started("batch", files.prompts, agent=agent) as process:
        wait_until(lambda: "stall" in sent(agent))
        assert "Another batch" in files.run().stderr
        process.kill()
    with files.results.open("ab") as file:
        file.write(b'{"id":"stall","status":"do')
    files.write(*named("new", "a", "stall", "b"))
    assert files.run(agent=agent).exit_code == 1
    assert sent(agent) == ["a", "stall", "new", "b"]
    assert files.statuses() == [
        ("a", "done"),
        ("stall", "interrupted"),
        ("new", "done"),
        ("b", "done"),
    ]
    assert not journal_of(files.results).exists()


def test_an_edited_prompt_is_run_as_new_and_says_so(files):
    agent = ScriptedAgent()
    files.write(*named("a"), "unnamed")
    files.finish(agent)
    files.write("unnamed", {"id": "a", "prompt": "edited"})
    assert "run as new: 1" in files.run(agent=agent).stderr
    assert (sent(agent), len(files.statuses())) == (["edited"], 3)


def test_agents_that_differ_only_in_what_is_masked_are_not_one(files):
    small, large = (Target(["a", "--max-tokens", size], {}) for size in ("100", "200"))
    plans = [Plan({t.shown: t}, Settings(), files.results) for t in (small, large)]
    assert small.shown == large.shown
    assert len({plan.trials(jobs_in('"a"'))[0].setup for plan in plans}) == 2


def test_a_renamed_prompt_is_not_run_again(files):
    files.write("a")
    files.finish()
    files.write(*named("a"))
    result = files.run()
    assert (result.exit_code, "was run already" in result.stderr) == (2, True)


def test_results_survive_a_cut_at_any_byte(files):
    files.write(*named("a", "b"))
    files.finish()
    whole = files.results.read_bytes()
    for size in range(len(whole)):
        files.results.write_bytes(whole[:size] + b"\0" * (size % 2))
        with open_ledger(files.results) as ledger:
            kept = whole[: whole.rfind(b"\n", 0, size + 1) + 1]
            assert (files.results.read_bytes(), len(ledger.tallies)) == (kept, kept.count(b"\n"))


def test_results_saved_again_on_windows_still_count(files):
    files.write(*named("a", "b"))
    files.finish()
    files.results.write_bytes(b"\xef\xbb\xbf" + files.results.read_bytes().replace(b"\n", b"\r\n"))
    assert files.run().exit_code == 0


@pytest.mark.parametrize("content", [b"notes", b'{"id":"a","prompt":"b"}', b'{"id":\n{"id":'])
def test_a_file_that_holds_something_else_is_left_alone(files, content):
    files.results.write_bytes(content)
    with pytest.raises(BadInput, match="left alone"), open_ledger(files.results):
        pass
    assert files.results.read_bytes() == content


def test_the_input_is_never_the_output(files):
    files.write(*named("a"))
    os.link(files.prompts, files.results)
    result = files.run()
    assert (result.exit_code, "is the input" in result.stderr) == (2, True)


def test_an_error_that_every_prompt_would_meet_stops_the_batch(files):
    files.write(*named("a", "b"))
    result = files.run(agent=ScriptedAgent(auth=True))
    assert (result.exit_code, "--sign-in" in result.stderr) == (1, True)
    assert files.statuses() == []
