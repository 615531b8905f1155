"""Third-party agents, freshly installed, against a mock model. Run with fixtures/real_agents/run.

A test takes `real` to run once for each of the four main agents, or calls `install(name)`. A marker
in the prompt picks what the model does: fixtures/real_agents/mock_llm.py lists them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import attrs
import psutil
import pytest

from acp_client import open_client, open_pool

FIXTURES = Path(__file__).parents[2] / "fixtures" / "real_agents"


@pytest.fixture(autouse=True)
def only_when_asked_for():
    if not os.environ.get("ACP_REAL_AGENTS"):
        pytest.skip("run fixtures/real_agents/run")


@attrs.frozen
class Model:
    url: str
    log: Path

    def seen(self):
        """Return every request that it has had, as text."""
        return self.log.read_text()


@attrs.frozen
class RealAgent:
    """One agent with a scratch home. Every process of it shares that home, and so its sessions."""

    name: str
    argv: list[str]
    env: dict[str, str]
    home: Path
    workspace: Path

    def open(self, **options):
        return open_client(self.argv, **self.options(**options))

    def pool(self, **options):
        return open_pool(self.argv, **self.options(**options))

    def command(self, *arguments):
        """Run `acp-client ARGUMENTS` on this agent, in the workspace, and return when it ends."""
        config = self.home / "acp-client.toml"
        variables = ", ".join(f"{name} = {json.dumps(text)}" for name, text in self.env.items())
        config.write_text(
            f"[agents.it]\ncommand = {json.dumps(self.argv)}\ninherit_env = false\n"
            f"startup_timeout_ms = 120000\nenv = {{ {variables} }}\n"
        )
        return subprocess.run(
            [sys.executable, "-m", "acp_client", *arguments, "--config", config, "--agent", "it"],
            cwd=self.workspace,
            env={"HOME": str(self.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def files(self):
        """Return the content of each file in the workspace, by its relative path."""
        paths = (path for path in self.workspace.rglob("*") if path.is_file())
        return {str(path.relative_to(self.workspace)): path.read_bytes() for path in paths}

    def options(self, **options):
        """Return the options with which any interface opens `argv`, and then those given."""
        usual = {"cwd": self.workspace, "inherit_env": False, "startup_timeout_ms": 120_000}
        return usual | options | {"env": self.env | options.get("env", {})}


@pytest.fixture
def model(tmp_path):
    log = tmp_path / "model.jsonl"
    log.touch()
    command = [sys.executable, FIXTURES / "mock_llm.py", "--log", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield Model(server.stdout.readline().strip(), log)
        server.kill()


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    (folder / "hello.txt").write_text("hello from the workspace\n")
    return folder


@pytest.fixture
def install(model, tmp_path, workspace):
    """Give a function from a name to a `RealAgent`. No process may be left when the test ends."""
    home = tmp_path / "home"

    def install(name):
        # The script refuses to run where there is any network but loopback.
        printed = subprocess.check_output(
            [FIXTURES / "run_agent.sh", name],
            env={**os.environ, "MOCK_URL": model.url, "AGENT_HOME": str(home), "PRINT": "1"},
            text=True,
        )
        variables, argv = (part.splitlines() for part in printed.split("\n\n"))
        env = dict(line.split("=", 1) for line in variables)
        return RealAgent(name, argv, env, home, workspace)

    yield install
    left = [
        process.info["name"]
        for process in psutil.process_iter(["name", "environ", "cwd"])
        if (process.info["environ"] or {}).get("HOME") == str(home)
        or process.info["cwd"] == str(workspace)
    ]
    assert left == []


@pytest.fixture(params=["opencode", "claude", "codex", "gemini"])
def real(request, install):
    return install(request.param)
