import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from acp_client.testing import Crash, Say, ScriptedAgent
from fixtures.systems import needs_signals, wine_gap

EXAMPLES = Path(__file__).parents[1] / "examples"


def echo():
    return ScriptedAgent([Say("{{prompt}}")], prompts={"crash": [Say("half"), Crash()]}).argv()


def run(example, agent, stdin):
    command = [sys.executable, EXAMPLES / example, *agent]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ({"approve": True, "reasons": []}, 0),
        ({"approve": False, "reasons": ["\n::error::\x1b[2J ##[error]"]}, 1),
        ({"approve": "yes"}, 2),
    ],
)
def test_the_ci_script_passes_only_on_a_verdict_and_prints_it_inertly(answer, status):
    done = run("ci_review.py", ScriptedAgent([Say(json.dumps(answer))]).argv(), "+ change\n")
    assert done.returncode == status, done.stderr
    (line,) = done.stdout.splitlines()
    assert json.loads(line) == (answer if status < 2 else None)
    assert line.isprintable() and "##" not in line


@wine_gap("Dask waits for ever for a tick of a coarse clock")
def test_results_and_errors_come_back_from_a_dask_cluster():
    done = run("dask_cluster.py", echo(), "one\r\n\r\ncrash\r\n")
    assert done.returncode == 0, done.stderr
    assert sorted(map(json.loads, done.stdout.splitlines()), key=str) == [
        {"prompt": "crash", "text": "half", "error": "AgentExited"},
        {"prompt": "one", "text": "one"},
    ]


@needs_signals
def test_the_service_survives_a_crash_and_stops_on_ctrl_c():
    with subprocess.Popen(
        [sys.executable, EXAMPLES / "asyncio_service.py", "0", *echo()],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as service:
        try:
            port = int(service.stdout.readline().split()[-1])
            with socket.create_connection(("127.0.0.1", port)) as peer, peer.makefile() as lines:
                peer.sendall(b"crash\nhello\n")
                crashed, answered = json.loads(lines.readline()), json.loads(lines.readline())
            agents = psutil.Process(service.pid).children()
        finally:
            service.send_signal(signal.SIGINT)
    assert crashed["text"] == "half" and "exited" in crashed["error"]
    assert answered == {"text": "hello", "stop_reason": "end_turn"}
    assert service.returncode == 0 and agents and not any(a.is_running() for a in agents)
