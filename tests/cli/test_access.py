import json
import shutil
import sys
from pathlib import Path

import pytest

from acp_client.testing import CallTool, RunTerminal, Say, ScriptedAgent
from fixtures.command_line import invoke, records

confining = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

RULES = """
[[rules]]
action = "deny"
paths = [".env"]

[[rules]]
action = "allow"
commands = ["pytest *"]
"""


def test_rules_come_first_and_permissions_decide_the_rest(agents):
    calls = [
        *(CallTool(path, kind="edit", path=path, ask=True) for path in ("a", ".env", "../out")),
        *(
            CallTool(line, kind="execute", input={"command": line}, ask=True)
            for line in ("pytest -q", "pytest; ls")
        ),
    ]
    agents(a=ScriptedAgent(calls))
    Path("rules.toml").write_text(RULES)
    flags = ["--rules", "rules.toml", "--permissions", "edits", "--json"]
    result = invoke("prompt", "go", "-a", "a", *flags)
    assert "--rules come first" in result.stderr
    refused = records(result.stdout)[-1]["refused"]
    assert [call["title"] for call in refused] == [".env", "../out", "pytest; ls"]


def test_a_bad_rules_file_names_its_line_before_the_agent_starts(agents):
    agents(a=(agent := ScriptedAgent()))
    Path("rules.toml").write_text(RULES.replace("commands", "comands"))
    result = invoke("prompt", "go", "-a", "a", "--rules", "rules.toml")
    assert (result.exit_code, "line 8" in result.stderr, agent.methods) == (2, True, [])


@confining
def test_a_sandboxed_copy_lacks_what_is_hidden_and_cannot_reach_the_original(agents, tmp_path):
    original = tmp_path / "work"
    Path("try").write_text(f"cat .env {original}/.env; echo x >{original}/$1; echo x >$1")
    agent = ScriptedAgent([RunTerminal("sh", ["try", "by-agent"]), Say("{{output}}")])
    agent.save(tmp_path / "script.json")  # with no log, which it could not write
    argv = [sys.executable, "-m", "acp_client.testing", tmp_path / "script.json"]
    Path(".env").write_text("private")
    Path("rules.toml").write_text(RULES)
    flags = ["--rules", "rules.toml", "--permissions", "allow", "--terminals", "--sandbox"]
    flags += ["--isolate", "--check", "sh try by-check"]
    result = invoke("batch", "-", "-o", "../out", *flags, "--", *argv, stdin='"go"')
    assert result.exit_code == 0, result.stderr
    [record] = records((tmp_path / "out").read_text())
    assert (record["passed"], record["changes"]) == (True, [{"path": "by-agent", "kind": "added"}])
    assert "private" not in record["text"] + record["check"]["output"]
    assert sorted(path.name for path in original.iterdir()) == [".env", "rules.toml", "try"]


def test_a_folder_that_is_elsewhere_goes_as_it_was_written(agents):
    agents(a=(agent := ScriptedAgent()))
    flags = ["-a", "a", "--cwd", "/not/here"]
    assert "/not/here is not a folder" in invoke("prompt", "go", *flags).stderr
    invoke("prompt", "go", *flags, "--remote-paths")
    line = '{"prompt": "go", "cwd": "sub"}'
    invoke("batch", "-", "-o", "out", *flags, "--remote-paths", stdin=line)
    assert [each["cwd"] for each in agent.params("session/new")] == ["/not/here", "/not/here/sub"]


def test_the_config_file_can_say_that_an_agents_folder_is_elsewhere(agents):
    command = json.dumps((agent := ScriptedAgent()).argv())
    Path("c.toml").write_text(f"[agents.a]\ncommand = {command}\nremote_paths = true")
    invoke("prompt", "go", "-a", "a", "--config", "c.toml", "--cwd", "/not/here")
    assert [each["cwd"] for each in agent.params("session/new")] == ["/not/here"]
