"""Correct agents on the official SDKs fail no must-rule. These run only when given the SDKs:

ACP_PEERS_PYTHON        a Python with agent-client-protocol
ACP_PEERS_NODE_MODULES  a node_modules folder with @agentclientprotocol/sdk and zod
"""

import os
import shutil
from pathlib import Path

import pytest

from acp_client.conformance import check

AGENTS = Path(__file__).parents[2] / "fixtures" / "sdk_agents"


def setting(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


@pytest.fixture(params=["typescript", "python"])
def agent(request, tmp_path):
    if request.param == "python":
        return [setting("ACP_PEERS_PYTHON"), AGENTS / "agent.py"]
    # Node looks for a module's imports beside the module.
    (tmp_path / "node_modules").symlink_to(Path(setting("ACP_PEERS_NODE_MODULES")).resolve())
    return ["node", shutil.copy(AGENTS / "agent.mjs", tmp_path)]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("version", [1, 2])
def test_a_correct_agent_is_conformant(agent, version):
    report = check(agent, protocol_version=version)
    assert report.conformant, [*report.blockers, *(r.explain() for r in report.rules if r.fatal)]
    for rule in ("cancel.stop-reason", "load.agent-messages", "permission.refusal-obeyed"):
        assert report[rule].verdict == "pass"
