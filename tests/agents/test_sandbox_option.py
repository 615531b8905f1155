"""`sandbox=` on a client and a pool."""

import shutil
import sys

import pytest

from acp_client import ConnectionClosed, Sandbox, open_client, open_pool
from acp_client.testing import ScriptedAgent

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="it needs bubblewrap")


@pytest.mark.parametrize("opener", [open_client, open_pool])
@pytest.mark.parametrize("agent", ["ws://127.0.0.1:1", ["docker", "run", "-i", "agent"]])
def test_an_agent_elsewhere_cannot_be_sandboxed(opener, agent):
    with pytest.raises(ValueError, match="sandbox"):
        opener(agent, sandbox=Sandbox())


async def test_a_ready_made_transport_cannot_be_sandboxed():
    with pytest.raises(ValueError, match="ready-made transport"):
        open_client(ScriptedAgent().transport(), sandbox=Sandbox())
    with pytest.raises(ValueError, match="ready-made transport"):
        async with open_pool(ScriptedAgent().transport, sandbox=Sandbox()):
            pass


def test_true_is_no_sandbox():
    with pytest.raises(TypeError, match=r"acp_client\.Sandbox, not bool"):
        open_client(["agent"], sandbox=True)


@needs_bubblewrap
async def test_a_known_agent_can_write_its_own_state_and_no_other(tmp_path):
    home, program = tmp_path / "home", tmp_path / "codex-acp"
    (home / ".claude").mkdir(parents=True)
    program.write_text("#!/bin/sh\ncd; touch .codex/a .claude/b named/c d\n")
    program.chmod(0o755)
    options = {"env": {"HOME": str(home)}, "inherit_env": False, "state_folders": [home / "named"]}
    with pytest.raises(ConnectionClosed):
        async with open_client([program], cwd=tmp_path, sandbox=Sandbox(), **options):
            pass
    assert sorted(path.name for path in home.rglob("*") if path.is_file()) == ["a", "c"]


@needs_bubblewrap
async def test_no_session_begins_where_the_patterns_do_not_apply(tmp_path):
    known, other = tmp_path / "known", tmp_path / "other"
    known.mkdir()
    other.mkdir()
    agent = [sys.executable, "-m", "acp_client.testing"]
    async with open_pool(agent, cwd=known, sandbox=Sandbox(hide=[".env"])) as pool:
        assert (await pool.prompt("go")).text
        with pytest.raises(ValueError, match=r"does not hide '\.env' in .*other"):
            await pool.prompt("go", other)
