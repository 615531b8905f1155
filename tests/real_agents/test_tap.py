"""An official SDK's client, through `tap` to a real agent, is drawn and judged on both sides.

ACP_PEERS_PYTHON names a Python that has agent-client-protocol.
"""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from fixtures.command_line import COMMAND, invoke, wait_until

EDITOR = Path(__file__).parents[2] / "fixtures" / "real_agents" / "sdk_editor.py"
KEY = "dummy-key-for-the-mock"


def test_a_tool_turn_through_tap_is_drawn_and_judged(real, tmp_path):
    python = os.environ.get("ACP_PEERS_PYTHON") or pytest.skip("ACP_PEERS_PYTHON is not set")
    recording, page, report = (tmp_path / name for name in ("r.jsonl", "r.html", "report.json"))
    prompt = f"[[mock:tools {real.workspace}]] {KEY}"
    editor = subprocess.run(
        [python, EDITOR, prompt, *COMMAND, "tap", "--record", recording, "--", *real.argv],
        cwd=real.workspace,
        env=real.env | {"SOME_KEY": KEY},
        capture_output=True,
        text=True,
    )
    assert editor.stdout == "end_turn\n", editor.stderr
    assert real.files()["out.txt"] == b"written by the mock\n"
    assert KEY not in recording.read_text()

    drawn = invoke("show", recording).stdout
    for part in (
        "sdk-editor 1",
        "1 turn",
        "tool: edit",
        "-> completed",
        "All done.",
        "-> end_turn",
    ):
        assert part in drawn
    assert invoke("show", recording, "--html", page).exit_code == 0
    assert "All done." in page.read_text()

    invoke("check", "--transcript", recording, "--side", "both", "--json", report)
    rules = json.loads(report.read_text())["rules"]
    passed = {rule["id"].startswith("client.") for rule in rules if rule["verdict"] == "pass"}
    assert passed == {True, False}
    for rule in rules:
        if rule["verdict"] == "fail" and rule["level"] != "note":
            assert f"!! {rule['id']} (agent" in drawn

    # This editor waits for the agent alone, whose own children may take a moment longer.
    wait_until(
        lambda: str(real.workspace) not in [p.info["cwd"] for p in psutil.process_iter(["cwd"])]
    )
