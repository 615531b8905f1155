"""An evaluation on two real agents, killed half way and resumed. It takes several minutes."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

AGENTS = ("opencode", "gemini")
PROMPTS = int(os.environ.get("ACP_BATCH_PROMPTS", 200))
JOBS = 2


def results_in(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def is_running(journal, agent):
    last = results_in(journal)[-1]
    return last["agent"] == agent and "duration_ms" not in last


@pytest.mark.timeout(3600)
def test_an_evaluation_that_is_killed_half_way_resumes_with_right_totals(install, tmp_path):
    agents = [install(name) for name in AGENTS]
    workspace, before = agents[0].workspace, agents[0].files()
    config, prompts, results = (tmp_path / name for name in ("c.toml", "in.jsonl", "out.jsonl"))
    config.write_text(
        "".join(
            f"[agents.{agent.name}]\ncommand = {json.dumps(agent.argv)}\ninherit_env = false\n"
            "startup_timeout_ms = 300000\n"
            + "".join(f"env.{name} = {json.dumps(text)}\n" for name, text in agent.env.items())
            for agent in agents
        )
    )
    # Every fourth prompt writes the wrong file. A second file would be another prompt's.
    names = {n: f"{n}.txt" if n % 4 else "wrong.txt" for n in range(PROMPTS)}
    lines = ({"id": n, "prompt": f"[[mock:write {name}]]"} for n, name in names.items())
    prompts.write_text("".join(json.dumps(line) + "\n" for line in lines))
    check = 'test -s "$ACP_PROMPT_ID.txt" && test $(ls | wc -l) = 2'
    command = [sys.executable, "-m", "acp_client", "batch", prompts, "-o", results, "-j", str(JOBS)]
    command += ["--config", config, *(f"--agent={name}" for name in AGENTS)]
    command += ["--permissions", "edits", "--isolate", "--check", check]
    home = tmp_path / "our-home"
    settings = {"cwd": workspace, "env": {"HOME": str(home), "PATH": os.environ["PATH"]}}

    with subprocess.Popen(command, **settings) as first:
        journal = tmp_path / "out.jsonl.sent"
        # Half way, and while the slower agent has a prompt.
        while len(results_in(results)) < PROMPTS or not is_running(journal, AGENTS[0]):
            assert first.poll() is None
            time.sleep(0.2)
        started = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(signal.SIGKILL)
    kept = results_in(results)
    assert psutil.wait_procs(started, 30)[1] == []

    def run(*flags):
        done = subprocess.run([*command, *flags], stdout=subprocess.PIPE, text=True, **settings)
        print(done.stdout)
        assert done.returncode == 1
        rows = ([c.strip() for c in line.split("  ") if c] for line in done.stdout.splitlines())
        heading = next(rows)
        return {row[0]: dict(zip(heading, row, strict=True)) for row in rows}

    run()
    resumed = results_in(results)
    assert resumed[: len(kept)] == kept
    assert sorted((r["agent"], r["id"]) for r in resumed) == sorted(
        (agent, n) for agent in AGENTS for n in names
    )
    cut_off = [each for each in resumed if each["status"] != "done"]
    assert len(cut_off) <= JOBS and {each["status"] for each in cut_off} == {"interrupted"}

    totals = run("--retry", "--html", tmp_path / "report.html")
    final = results_in(results)
    assert len(final) == len(resumed) + len(cut_off)
    for each in (each for each in final if each["status"] == "done"):
        assert each["changes"] == [{"path": names[each["id"]], "kind": "added"}]
        assert each["passed"] == bool(each["id"] % 4)
    wrong = len(range(0, PROMPTS, 4))
    for agent in AGENTS:
        tokens = sum(each["tokens"] or 0 for each in final if each["agent"] == agent)
        assert totals[agent]["PASSED"].split()[0] == str(PROMPTS - wrong)
        assert totals[agent]["OTHERS"] == f"{wrong} check failed"
        assert totals[agent]["FILES"] == str(PROMPTS)
        assert totals[agent]["TOKENS"] == (f"{tokens:,}" if tokens else "-")
    assert agents[0].files() == before
    assert list(home.glob(".cache/acp-client/copies/*")) == []
