import json
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    ReadFile,
    Say,
    ScriptedAgent,
    Stall,
    WriteFile,
)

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


def test_results_and_errors_come_back_from_a_dask_cluster():
    done = run("dask_cluster.py", echo(), "one\r\n\r\ncrash\r\n")
    assert done.returncode == 0, done.stderr
    assert sorted(map(json.loads, done.stdout.splitlines()), key=str) == [
        {"prompt": "crash", "text": "half", "error": "AgentExited"},
        {"prompt": "one", "text": "one"},
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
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


def test_the_qt_panel_streams_asks_and_edits_the_unsaved_buffer(tmp_path):
    pytest.importorskip(
        "PySide6.QtWidgets", reason="needs Qt's system libraries", exc_type=ImportError
    )
    from PySide6.QtCore import Qt, QThreadPool
    from PySide6.QtWidgets import QApplication, QMessageBox

    def until(condition):
        while not (found := condition()):
            application.processEvents()
            time.sleep(0.002)
        return found

    def dialog():
        return next((box for box in panel.findChildren(QMessageBox) if box.isVisible()), None)

    def send(text):
        panel.entry.setText(text)
        panel.entry.returnPressed.emit()
        return until(dialog)

    edit = [ReadFile("notes.txt"), WriteFile("notes.txt", "{{content}}, edited")]
    agent = ScriptedAgent(
        [Say("I will <b>edit</b> it."), CallTool("Edit <i>notes</i>", edit, ask=True)],
        prompts={"wait": [AskPermission(), Stall()]},
    )
    path = tmp_path / "notes.txt"
    path.write_text("saved")
    application = QApplication.instance() or QApplication(["test", "-platform", "offscreen"])
    panel = runpy.run_path(str(EXAMPLES / "qt_panel.py"))["Panel"](path, agent.argv())
    panel.show()
    try:
        panel.editor.setPlainText("unsaved")
        box = send("Improve my notes")
        until(lambda: "I will <b>edit</b> it." in panel.transcript.toPlainText())
        assert (box.text(), box.textFormat()) == ("Edit <i>notes</i>", Qt.TextFormat.PlainText)
        next(button for button in box.buttons() if button.text() == "Allow once").click()
        until(panel.entry.isEnabled)
        assert (panel.editor.toPlainText(), path.read_text()) == ("unsaved, edited", "saved")

        send("wait")
        panel.stop.click()
        until(lambda: panel.entry.isEnabled() and not dialog())
        assert "[cancelled]" in panel.transcript.toPlainText()
    finally:
        panel.close()
        panel._worker.shutdown()
        QThreadPool.globalInstance().waitForDone()
    assert panel._client.closed
