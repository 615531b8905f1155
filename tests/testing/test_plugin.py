import subprocess
import sys
from pathlib import Path

import pytest

from acp_client import sync
from acp_client.testing import ReplayAgent, Say

TRACE = Path(__file__).parents[2] / "fixtures" / "traces" / "claude-text.jsonl"


def test_a_command_on_the_path_runs_the_scripted_agent(scripted_agent, agent_on_path):
    agent = scripted_agent([Say("from the PATH")])
    agent_on_path("some-agent", agent)
    assert sync.run(["some-agent", "acp"], "hello").text == "from the PATH"
    assert agent.methods == ["initialize", "session/new", "session/prompt"]


def test_a_replay_stands_in_for_the_program_behind_a_built_in_name(agent_on_path):
    launcher = agent_on_path("claude", ReplayAgent(TRACE)).with_stem("claude-agent-acp")
    replayed = sync.run(ReplayAgent(TRACE).transport(), "hello").text
    assert replayed and sync.run([launcher], "hello").text == replayed


@pytest.mark.parametrize("command", ["opencode acp", "/usr/bin/opencode", ""])
def test_what_the_path_could_never_find_is_refused(command, scripted_agent, agent_on_path):
    with pytest.raises(ValueError, match="bare command"):
        agent_on_path(command, scripted_agent())


def test_loading_the_plugin_imports_none_of_the_library():
    code = "import sys, acp_client.testing.plugin; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"trio", "pytest_trio", "orjson", "acp_client.errors"} & set(loaded.stdout.split())
