import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from acp_client import open_client
from acp_client.cli.turns import bookmarks
from acp_client.testing import Say, ScriptedAgent
from fixtures.command_line import invoke

WHERE = [Say("{{session}} {{cwd}}")]


def ask(*flags):
    result = invoke("prompt", "hi", *flags)
    assert result.exit_code == 0, result.stderr
    return result.stdout.split()


def refusal(*flags):
    result = invoke("prompt", "hi", *flags)
    assert result.exit_code == 2
    return result.stderr


def test_a_name_and_continue_bring_back_the_session_with_its_agent(agents):
    agents(a=ScriptedAgent([Say("a {{session}}")]), b=ScriptedAgent([Say("b {{session}}")]))
    assert "no session to continue" in refusal("--continue")
    assert ask("-a", "a", "--name", "fix/it") == ["a", "session-1"]
    assert ask("-a", "a") == ["a", "session-2"]
    assert ask("-a", "b") == ask("--continue") == ["b", "session-1"]
    assert ask("-c", "-a", "a") == ["a", "session-2"]
    assert ask("--name", "fix/it") == ask("-c") == ["a", "session-1"]
    assert "belongs to a" in refusal("--name", "fix/it", "-a", "b")
    assert "Another session" in refusal("--name", "fix/it", "-a", "a", "--session", "session-2")
    os.mkdir("other")
    assert "No session is named fix/it" in refusal("--name", "fix/it", "--cwd", "other")
    assert os.listdir() == ["other"]


def test_the_chosen_model_and_mode_come_back(agents, tmp_path):
    sessions, before = tmp_path / "sessions", tmp_path / "before"
    agents(a=ScriptedAgent(sessions=sessions))
    ask("-a", "a")
    shutil.copytree(sessions, before)
    invoke("chat", "-c", "--mode", "code", stdin="/model Large\n")
    agents(a=ScriptedAgent(sessions=before))  # as an agent that forgets both
    listed = invoke("chat", "-c", stdin="/model\n/mode\n").stderr
    assert "* large" in listed and "* code" in listed


@pytest.mark.parametrize("known_by", ["bookmark", "listing"])
def test_a_session_goes_on_in_its_own_folder(agents, tmp_path, known_by):
    agents(a=ScriptedAgent(WHERE, without=["list"] * (known_by == "bookmark")))
    own = ["session-1", str(tmp_path.resolve())]
    assert ask("-a", "a", "--cwd", "..") == own
    if known_by == "listing":
        shutil.rmtree(tmp_path / "state")
    assert ask("-a", "a", "--session", "session-1") == own


def test_a_command_is_kept_unless_it_holds_a_key(agents, tmp_path, monkeypatch):
    agent, started = ScriptedAgent(), []

    def open_here(argv, **options):
        started.append(argv)
        return open_client(agent.transport(), **options)

    monkeypatch.setattr("acp_client.cli.flags.opening.open_client", open_here)
    ask("--env", "TOKEN=secret-1", "--", "run", "two words")
    ask("-c")
    assert started == [["run", "two words"]] * 2
    ask("--", "run", "--api-key", "secret-2")
    assert "Name it again" in refusal("-c")
    ask("-c", "--", "run", "--api-key", "secret-3")
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("state/**/*.json"))


def test_a_name_needs_an_agent_that_can_go_on(agents):
    agents(a=(agent := ScriptedAgent(without=["load", "resume"])))
    assert "--name is no use" in refusal("-a", "a", "--name", "x")
    assert "session/prompt" not in agent.methods


def test_old_bookmarks_are_dropped_but_named_ones_stay(agents, tmp_path, monkeypatch):
    monkeypatch.setattr(bookmarks, "_KEPT_UNNAMED", 3)
    agents(a=ScriptedAgent(WHERE))
    ask("-a", "a", "--name", "first")
    for _ in range(6):
        ask("-a", "a")
    assert len(list(tmp_path.glob("state/sessions/recent/*"))) <= 6
    assert ask("--name", "first")[0] == "session-1"


def test_only_a_name_depends_on_a_writable_state_folder(agents, tmp_path):
    agents(a=ScriptedAgent())
    (tmp_path / "state").write_text("")
    ask("-a", "a")
    assert invoke("prompt", "hi", "-a", "a", "--name", "x").exit_code == 1


def test_mcp_servers_and_the_system_prompt_reach_the_session(agents, monkeypatch):
    agents(a=(agent := ScriptedAgent()))
    monkeypatch.setenv("WORD", "filled")
    servers = {
        "one": {"command": sys.executable, "args": ["${ABSENT:-x}"], "env": {"K": "${WORD}"}},
        "two": {"type": "http", "url": "http://localhost/b", "headers": {"H": "v"}},
        "off": {"command": "absent", "disabled": True},
    }
    Path("my servers.json").write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    values = [f"git='{sys.executable}' 'a b' c.json", "http://localhost/a?k=v", "my servers.json"]
    ask("-a", "a", "--system-prompt", "Be brief", *(f"--mcp={value}" for value in values))
    [params] = agent.params("session/new")
    assert params["systemPrompt"]["content"][0]["text"] == "Be brief"
    git, localhost, one, two = params["mcpServers"]
    assert (git["name"], git["command"], git["args"]) == ("git", sys.executable, ["a b", "c.json"])
    assert (localhost["name"], localhost["url"]) == ("localhost", values[1])
    assert (one["args"], one["env"]) == (["x"], [{"name": "K", "value": "filled"}])
    assert two["headers"] == [{"name": "H", "value": "v"}]


@pytest.mark.parametrize(
    ("value", "saved", "cause"),
    [
        ("a=", "", "needs a command"),
        ("ws://localhost/secret", "", "needs a command"),
        ("a='secret", "", "closing quotation"),
        ("a=not-installed secret", "", "not on the PATH"),
        ("absent.json", "", "cannot be read"),
        ("m.json", "{ // secret\n}", "comment"),
        ("m.json", "[]", "mcpServers"),
        ("m.json", '{"servers": {"s": {"command": ""}}}', "command is empty"),
        ("m.json", '{"servers": {"s": {"command": "a", "env": {"A": "${input:a}"}}}}', "input"),
        ("m.json", '{"servers": {"s": {"command": "a", "excludeTools": ["rm"]}}}', "excludeTools"),
        ("m.json", '{"servers": {"s": {"command": "a", "args": "secret"}}}', "server s in m.json"),
        ("m.json", '{"servers": {"s": {"url": "${ABSENT}"}}}', "variable ABSENT"),
    ],
)
def test_a_bad_mcp_server_is_named_without_its_values(agents, value, saved, cause):
    agents(a=ScriptedAgent())
    Path("m.json").write_text(saved)
    message = refusal("-a", "a", "--mcp", value)
    assert cause in message and "secret" not in message


def test_a_name_whose_session_is_lost_can_be_freed(agents):
    agents(a=ScriptedAgent())
    ask("-a", "a", "--name", "db")
    agents(a=ScriptedAgent())
    Path(refusal("--name", "db").partition("delete ")[2].rstrip(".\n")).unlink()
    ask("-a", "a", "--name", "db")


def test_advice_names_no_keyword_of_python(agents):
    agents(a=ScriptedAgent())
    assert refusal("-a", "a", "--model", "huge").endswith("It offers: small, large.\n")
