import subprocess
import sys

from acp_client import sync
from acp_client.testing import Say


def test_a_command_on_the_path_runs_the_scripted_agent(scripted_agent, agent_on_path):
    agent = scripted_agent([Say("from the PATH")])
    agent_on_path("some-agent", agent)
    assert sync.run(["some-agent", "acp"], "hello").text == "from the PATH"
    assert agent.methods == ["initialize", "session/new", "session/prompt"]


def test_loading_the_plugin_imports_none_of_the_library():
    code = "import sys, acp_client.testing.plugin; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"trio", "pytest_trio", "orjson", "acp_client.errors"} & set(loaded.stdout.split())
