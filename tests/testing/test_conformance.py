"""The scripted agent breaks no rule unless its script tells it to, but for some advice of v2."""

import os
import subprocess
import sys

import pytest

from acp_client import content, open_client, sync, testing as steps
from acp_client.base.threads import poll
from acp_client.conformance import check, check_async
from acp_client.conformance.harness import driver
from acp_client.conformance.probes import PROBES, mcp_stub
from acp_client.testing import ScriptedAgent
from acp_client.testing.scripted import mcp
from fixtures.reference_agent.checks import BRIEF

MODULE = [sys.executable, "-m", "acp_client.testing"]
OBLIGING = {
    "Count from": [steps.Repeat([steps.Say("{{n}}\n")], 400, every=0.01)],
    "a question": [steps.Elicit("Red?"), steps.Elicit("Look", url="https://example.com/")],
    driver.INPUT_FILE: [
        steps.Think("Let me see."),
        steps.Plan(["Edit", "Report"]),
        steps.CallTool("Edit", kind="edit", path="out.txt", diff=(None, "done\n"), ask=True),
        steps.Usage(10, cost=0.5),
    ],
}
# Following these would add traffic that no script asked for.
ADVICE = (
    "initialize.late-repeat",
    "load.chunks-have-a-start",
    "config.change-announced",
    "resume.session-info",
)


def explained(report):
    failures = [each for each in report.failures if each.id not in ADVICE or each.level == "must"]
    return [*report.blockers, *(result.explain() for result in failures)]


@pytest.mark.parametrize("version", [1, 2])
async def test_in_memory_it_fails_no_rule(version, autojump_clock):
    prompts = {text: [*script, steps.Say("Done.")] for text, script in OBLIGING.items()}
    report = await check_async(
        ScriptedAgent(prompts=prompts, auth=True).transport,
        protocol_version=version,
        probes=[probe.name for probe in PROBES if probe.name != "mcp"],
        sign_in="scripted",
        allow_logout=True,
    )
    assert explained(report) == []
    for rule in ("cancel.stop-reason", "permission.refusal-obeyed", "elicitation.cancel-handled"):
        assert report[rule].verdict == "pass"


def test_as_a_process_it_greets_mcp_servers_and_loads_what_a_sibling_saved(tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    report = check(MODULE, probes=["history", "mcp"], env=env, limits=BRIEF)
    assert explained(report) == []
    for rule in ("stdio-connected", "literal-args", "environment", "http-headers"):
        assert report[f"mcp.{rule}"].verdict == "pass"
    assert report["load.after-restart"].verdict == "pass"


def test_only_the_sessions_of_a_dead_parent_are_removed(tmp_path):
    gone = subprocess.Popen([sys.executable, "-S", "-c", ""])
    gone.wait()
    dead, alive = (tmp_path / f"scripted-sessions-{pid}-1" for pid in (gone.pid, os.getpid()))
    dead.mkdir(), alive.mkdir()
    assert "Hello" in sync.run(MODULE, "Hello", env={"TMPDIR": str(tmp_path)}).text
    assert alive.exists() and not dead.exists()


async def test_it_outlives_a_broken_mcp_server_and_starts_none_that_is_switched_off(tmp_path):
    agent, log = ScriptedAgent(without=["mcp_stdio"]), tmp_path / "started"
    servers = [
        content.mcp_stdio("off", [sys.executable, mcp_stub.__file__, str(log)]),
        content.mcp_http("broken", "http://localhost:no-port/", {"Key": "hunter2hunter2"}),
    ]
    async with open_client(agent.argv()) as client:
        session = await client.new_session(mcp_servers=servers)
        await poll(lambda: "broken was not reached" in client.transport.stderr)
        assert (await session.prompt("Hello")).stop_reason == "end_turn"
    assert not log.exists()


async def test_it_contacts_no_mcp_server_on_another_machine(monkeypatch):
    contacted = []
    monkeypatch.setattr("http.client.HTTPConnection", lambda *args: contacted.append(args))
    await mcp.greet({"type": "http", "url": "http://mcp.invalid/"}, ".", contacted.append)
    assert contacted == []
