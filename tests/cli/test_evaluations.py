"""Batches that compare agents, and which earlier results count for a run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from acp_client.testing import CallTool, Fail, Reply, Say, ScriptedAgent, Usage, WriteFile
from fixtures.command_line import invoke, records, started
from fixtures.processes import alive, misbehave
from fixtures.systems import needs_fifos, needs_signals, wine_gap

VERSION_1 = Path(__file__).parents[2] / "fixtures/batch-version-1"
WRITES = ("--files", "--permissions", "allow")
TOKENS = {"totalTokens": 30, "inputTokens": 20, "outputTokens": 10}


def priced(*steps, **script):
    ending = [Usage(1, cost=0.1), Say("ok"), Reply({"stopReason": "end_turn", "usage": TOKENS})]
    return ScriptedAgent([*steps, *ending], **script)


def shell_line(python):
    """A check that any shell can run, for a line of Python with no double quote."""
    return " ".join(f'"{word}"' for word in misbehave(python))


def write(*lines):
    named = [{"id": line, "prompt": line} if isinstance(line, str) else line for line in lines]
    Path("prompts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in named))


def batch(*flags):
    return invoke("batch", "prompts.jsonl", *flags)


def saved():
    return records(Path("prompts.results.jsonl").read_text())


def sent(agent):
    return [params["prompt"][0]["text"] for params in agent.params("session/prompt")]


def table(result):
    heading, *rows = (
        [c.strip() for c in line.split("  ") if c] for line in result.stdout.splitlines()
    )
    return {row[0]: dict(zip(heading, row, strict=True)) for row in rows}


@pytest.mark.parametrize(
    ("flags", "again"),
    [
        (["-a", "b"], True),
        (["-a", "a", "--model", "large"], True),
        (["-a", "a", "--mode", "code"], True),
        (["-a", "a", "--cwd", "sub"], True),
        (["-a", "a", "--system-prompt", "Be brief"], True),
        (["-a", "a", "--check", "exit 0"], True),
        (["-a", "a", "--cwd", "sub/..", "--timeout-ms", 9000, "--permissions", "reads"], False),
    ],
)
def test_the_results_of_another_run_are_not_taken_as_done(agents, flags, again):
    agents(a=ScriptedAgent(), b=ScriptedAgent())
    os.mkdir("sub")
    write("one")
    for each in (["-a", "a"], flags, flags, ["-a", "a"]):
        assert batch("-j", 2, *each).exit_code == 0
    model = "large" if "large" in flags else "small"
    assert [(r["agent"], r["model"]) for r in saved()] == [("a", "small")] + [
        (flags[1], model)
    ] * again


def test_a_project_that_was_moved_resumes(agents, tmp_path, monkeypatch):
    agents(a=(agent := ScriptedAgent()))
    write("one")
    batch("-a", "a")
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "moved"))
    assert (batch("-a", "a").exit_code, sent(agent)) == (0, ["one"])


def test_results_and_a_journal_of_version_1_resume_on_one_agent_only(agents):
    agents(a=(a := ScriptedAgent()), b=(b := ScriptedAgent()))
    shutil.copytree(VERSION_1, ".", dirs_exist_ok=True)
    before = Path("prompts.results.jsonl").read_bytes()
    row = table(batch("-a", "a"))["a"]
    assert (sent(a), row["DONE"], row["COST"]) == (["last"], "5 (71.4%)", "1.00 USD")
    assert row["OTHERS"] == "1 stopped, 1 failed, 1 interrupted"
    assert batch("-a", "a", "--retry", "--html", "page.html").exit_code == 0
    assert "Café it is" in Path("page.html").read_text("utf-8")
    assert (sent(a), saved()[-1]["attempt"]) == (["last", "decline", "fail", "stall"], 2)
    assert (batch("-a", "b").exit_code, len(sent(b))) == (0, 8)
    assert (batch("-a", "a").exit_code, len(sent(a))) == (0, 4)
    assert Path("prompts.results.jsonl").read_bytes().startswith(before)


def test_a_line_sets_its_own_mode_system_prompt_and_attachments(agents):
    agents(a=(agent := ScriptedAgent()))
    Path("notes.txt").write_text("noted")
    write({"prompt": "a", "mode": "ask", "system_prompt": "Own", "attach": "notes.txt"}, "b")
    assert batch("-a", "a", "--mode", "code", "--system-prompt", "Shared").exit_code == 0
    systems = [p["systemPrompt"]["content"][0]["text"] for p in agent.params("session/new")]
    assert (systems, [each["mode"] for each in saved()]) == (["Own", "Shared"], ["ask", "code"])
    assert agent.params("session/prompt")[0]["prompt"][1]["resource"]["text"] == "noted"


def test_agents_are_compared_in_copies_and_the_folder_stays_as_it_was(agents, tmp_path):
    agents(
        good=priced(WriteFile("a.txt", "{{prompt}}\n")),
        poor=priced(WriteFile("b&.txt", "<script>\n"), prompts={"two": [Fail("Down")]}),
    )
    Path("a.txt").write_bytes(b"old\n")
    write("one", "two")
    check = shell_line(
        "import json; out('<i>judged'); assert json.load(sys.stdin)['answer'] == 'ok';"
        " assert open('a.txt').read().split() == [os.environ['ACP_PROMPT_ID']]; open('ran', 'w')"
    )
    flags = ["-a", "good", "-a", "poor", "--isolate", "--check", check, "-j", 2, *WRITES]
    result = batch(*flags, "--html", "page.html")
    good, poor = table(result).values()
    assert result.exit_code == 1
    assert [good[k] for k in ("PASSED", "TOKENS", "COST", "FILES")] == [
        "2 (100%)",
        "60",
        "0.2000 USD",
        "2",
    ]
    assert (poor["PASSED"], sorted(poor["OTHERS"].split(", "))) == (
        "0 (0%)",
        ["1 check failed", "1 failed"],
    )
    first = next(each for each in saved() if (each["agent"], each["id"]) == ("good", "one"))
    assert (first["changes"], first["tokens"]) == ([{"path": "a.txt", "kind": "modified"}], 30)
    assert first["diff"].endswith("-old\n+one\n") and first["duration_ms"] >= 0
    assert sorted(os.listdir()) == ["a.txt", "page.html", "prompts.jsonl", "prompts.results.jsonl"]
    assert (Path("a.txt").read_text(), os.listdir(tmp_path / "cache/copies")) == ("old\n", [])
    page = Path("page.html").read_text("utf-8")
    assert "&lt;i&gt;judged" in page and "+&lt;script&gt;" in page and "<script" not in page
    batch(*flags, "--retry")
    assert [(each["agent"], each["id"]) for each in saved()[4:]] == [("poor", "two")]


def git(*words):
    run = ["git", "-c", "user.name=a", "-c", "user.email=a@localhost", *words]
    return subprocess.run(run, capture_output=True, check=True, text=True).stdout


def make_worktree():
    git("init", "../main")
    git("-C", "../main", "commit", "--allow-empty", "-m", "first")
    git("-C", "../main", "worktree", "add", "../work")


@wine_gap("its git has no shell, which a clone needs")
def test_the_copy_of_a_worktree_has_a_repository_of_its_own(agents):
    agents(a=ScriptedAgent())
    make_worktree()
    Path("a.txt").touch()
    write("one")
    batch("-a", "a", "--isolate", "--check", "git add a.txt && git log --oneline")
    assert (saved()[0]["check"]["output"].split()[1:], git("ls-files")) == (["first"], "")


@needs_fifos
def test_a_copy_leads_back_to_the_folder_neither_by_a_link_nor_by_git(agents, tmp_path):
    agents(a=ScriptedAgent())
    make_worktree()
    Path("a.txt").write_text("old")
    (tmp_path / "beside").write_text("beside")
    for name, target in {
        "full": Path("a.txt").resolve(),
        "round": "../work/a.txt",
        "out": "../beside",
    }.items():
        os.symlink(target, name)
    os.mkfifo("fifo")
    write("one")
    check = "echo 1 >full; echo 2 >>round; git add a.txt; "
    check += "cat a.txt out; git log --format=%s; ls *.jsonl"
    batch("-a", "a", "--isolate", "--check", check)
    assert saved()[0]["check"]["output"] == "1\n2\nbesidefirst\nprompts.jsonl\n"
    assert (Path("a.txt").read_text(), git("ls-files")) == ("old", "")


def test_without_git_changes_come_from_the_edits_and_nothing_is_isolated(agents, monkeypatch):
    agents(a=(agent := ScriptedAgent()))
    monkeypatch.setenv("PATH", os.getcwd())
    write("one", "two")
    result = batch("-a", "a", "--isolate")
    assert (result.exit_code, "git" in result.stderr, saved()) == (1, True, [])
    result = batch("-a", "a")
    assert (result.stderr.count("edits name"), sent(agent)) == (1, ["one", "two"])


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(("jobs", "changed"), [(1, "on disk"), (2, "named")])
def test_changes_in_a_shared_folder_come_from_the_disk_only_if_it_is_used_alone(
    agents, jobs, changed
):
    agents(a=priced(WriteFile("on disk", ""), CallTool("Edit", kind="edit", path="{{cwd}}/named")))
    write("one")
    batch("-a", "a", "-j", jobs, *WRITES)
    assert [each["path"] for each in saved()[0]["changes"]] == [changed]


def test_expected_answers_reach_the_check_but_not_the_copy(agents):
    agents(a=ScriptedAgent())
    write({"prompt": "one", "expected": "kiwi"})
    check = shell_line("assert 'kiwi' in sys.stdin.read() and not os.listdir()")
    assert batch("-a", "a", "--isolate", "--check", check).exit_code == 0


def test_a_check_that_hangs_fails_and_leaves_nothing_running(agents, tmp_path):
    agents(a=ScriptedAgent())
    write("one")
    check = shell_line("report(sleeper()); sleeps()")
    batch("-a", "a", "--check", check, "--check-timeout-ms", 500)
    [record] = saved()
    assert (record["passed"], record["check"]["exit_code"]) == (False, None)
    assert not alive(record["check"]["output"].partition("\nThe check")[0].split())


def test_max_cost_stops_the_sending_and_counts_earlier_runs(agents):
    agents(a=(agent := priced()))
    write(*map(str, range(12)))
    for limit, count in (0.25, 3), (0.25, 3), (1, 10):
        result = batch("-a", "a", "--max-cost", limit)
        assert (result.exit_code, len(sent(agent))) == (1, count)
        assert "--max-cost is reached" in result.stderr
    assert table(result)["a"]["OTHERS"] == "2 not sent"
    assert batch("-a", "a", "--max-cost", 1.2).exit_code == 0


def test_max_cost_is_not_ignored_for_an_agent_that_reports_none(agents):
    agents(a=(agent := ScriptedAgent()))
    write("one", "two")
    result = batch("-a", "a", "--max-cost", 5)
    assert ("reports no cost" in result.stderr, sent(agent)) == (True, ["one"])
    assert table(result)["a"]["COST"] == "-"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-a", "a"], "named twice"),
        (["--max-cost", "nan"], "above zero"),
        (["--check", " "], "everything would pass"),
        (["--html", "prompts.jsonl"], "is the input"),
        (["--html", "prompts.results.jsonl"], "is the results"),
        (["--html", "absent/page.html"], "does not exist"),
        (["--isolate", "-a", "ws://localhost"], "this machine's files"),
        (["--mode", "absent"], "ask, code"),
    ],
)
def test_bad_flags_send_nothing(agents, flags, cause):
    agents(a=(agent := ScriptedAgent()))
    write("one")
    result = batch("-a", "a", *flags)
    assert (result.exit_code, cause in result.stderr, sent(agent)) == (2, True, [])


@needs_signals
def test_an_evaluation_that_is_killed_half_way_resumes_with_right_totals(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    a, b = priced(WriteFile("out", "{{prompt}}")), priced(WriteFile("out", "1"))
    entries = (f"[agents.{n}]\ncommand = {json.dumps(s.argv())}\n" for n, s in [("a", a), ("b", b)])
    (config := tmp_path / "config.toml").write_text("".join(entries))
    write("1", "2", "3")
    mark = tmp_path / "hanging"
    monkeypatch.setenv("MARK", str(mark))
    hang = '[ $ACP_PROMPT_ID = 2 ] && mkdir "$MARK" && pwd >"$MARK/in" && kill -9 $PPID'
    flags = [
        "-a",
        "a",
        "-a",
        "b",
        "--isolate",
        "--check",
        f"{hang}; grep -x $ACP_PROMPT_ID out",
        *WRITES,
    ]
    with started("batch", "prompts.jsonl", "--config", config, *flags) as process:
        assert process.wait() == -9
    left = Path((mark / "in").read_text().strip())
    assert left.exists()
    rows = table(batch("--config", config, *flags))
    assert sent(a) == sent(b) == ["1", "2", "3"] and not left.exists()
    assert (rows["a"]["PASSED"], rows["a"]["OTHERS"]) == ("2 (100%)", "1 interrupted")
    assert (rows["b"]["PASSED"], rows["b"]["OTHERS"]) == ("1 (33.3%)", "2 check failed")
    assert {(row["TOKENS"], row["COST"], row["FILES"]) for row in rows.values()} == {
        ("90", "0.3000 USD", "3")
    }


def test_a_recording_is_no_change(agents):
    agents(a=ScriptedAgent())
    write("one", "two")
    batch("-a", "a", "--record", "run.jsonl")
    assert Path("run-1.jsonl").exists() and [each["changes"] for each in saved()] == [[], []]


def test_an_isolated_prompt_has_its_attachments_from_the_copy_and_from_outside(agents, tmp_path):
    agents(a=(agent := ScriptedAgent()))
    for path in (Path("in.txt"), tmp_path / "out.txt"):
        path.write_text("text")
    write({"prompt": "one", "attach": ["in.txt", os.path.abspath("in.txt"), "../out.txt"]})
    assert batch("-a", "a", "--isolate").exit_code == 0
    blocks = agent.params("session/prompt")[0]["prompt"][1:]
    assert ["/copies/" in json.dumps(block) for block in blocks] == [True, True, False]


def test_folders_that_take_turns_are_each_read_whole_once(agents, monkeypatch):
    from acp_client.cli.batch import places

    tracker, made = places.Tracker, []
    monkeypatch.setattr(places, "Tracker", lambda *args: made.append(args) or tracker(*args))
    agents(a=ScriptedAgent([WriteFile("{{prompt}}", "x"), Say("ok")]))
    os.makedirs("a/b")
    write(*({"prompt": str(n), "cwd": ("a", "a/b")[n % 2]} for n in range(4)))
    batch("-a", "a", *WRITES)
    changed = [[each["path"] for each in result["changes"]] for result in saved()]
    assert (changed, len(made)) == ([["0"], ["1"], ["2"], ["3"]], 2)
