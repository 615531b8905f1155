"""The plugins of docs/editor.md. The test writes the files itself, while a question is open."""

import os
import re
from contextlib import closing

import pytest

from acp_client.testing import AskPermission, CallTool, Crash, Say, ScriptedAgent, Stall, WriteFile
from fixtures import editors
from fixtures.editors import until
from fixtures.systems import posix_only

opt_in = pytest.mark.skipif(not os.environ.get("ACP_EDITORS"), reason="set ACP_EDITORS=1")


@pytest.fixture
def agent():
    return ScriptedAgent(
        [CallTool("Edit <i>a</i>", ask=True), Say("I <b>did</b> "), Say("it.")],
        prompts={
            "wait": [AskPermission("Go on?"), Stall()],
            "stall": [Say("Hmm"), Stall()],
            "crash": [AskPermission(), Crash(7)],
        },
    )


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "a.txt").write_bytes(b"old\n")
    return folder


def test_the_qt_panel_asks_reviews_each_file_and_recovers(agent, folder):
    with closing(editors.QtPanel(str(folder), agent.argv())) as ui:
        panel, review = ui.panel, ui.panel.review
        ui.send("Edit it")
        box = ui.until(ui.dialog)
        assert (box.text(), box.textFormat().name) == ("Edit <i>a</i>", "PlainText")
        for name in ("a.txt", "b.txt", "c.txt"):
            (folder / name).write_bytes(b"new\n")
        ui.allow()
        assert ui.until(ui.files) == ["a.txt (modified)", "b.txt (added)", "c.txt (added)"]
        said = ["> Edit it", "[completed] Edit <i>a</i>", "I <b>did</b> it."]
        ui.until(lambda: ui.transcript() == said)
        assert "-old\n+new" in review.diff.toPlainText()

        review.reject.click()
        ui.until(lambda: len(ui.files()) == 2)
        review.accept.click()
        (folder / "c.txt").write_bytes(b"mine\n")
        review.reject.click()
        ui.until(lambda: "c.txt has changed again" in panel.problem.text())
        texts = [path.read_text() for path in sorted(folder.iterdir())]
        assert (texts, ui.files()) == (["old\n", "new\n", "mine\n"], ["c.txt (added)"])

        panel.session.set_model("large")
        ui.until(lambda: "large" in panel.status.text())
        ui.send("wait")
        ui.until(lambda: ui.dialog() and panel.stop.isEnabled())
        panel.stop.click()
        ui.until(lambda: not (ui.dialog() or panel.stop.isEnabled()))

        ui.send("crash")
        ui.until(ui.dialog)
        (folder / "b.txt").unlink()
        ui.allow()
        ui.until(lambda: panel.restart.isVisible() and "b.txt (deleted)" in ui.files())
        panel.restart.click()
        ui.send("wait")
        ui.until(lambda: ui.dialog() and ui.transcript().count("> wait") == 2)
    assert panel.client.closed


@opt_in
@posix_only("Unix sockets")
def test_the_neovim_recipe(agent, folder, tmp_path):
    def shows(text):
        until(lambda: any(text in "\n".join(buffer) for buffer in nvim.buffers))

    def answer(key):
        until(lambda: nvim.api.get_mode()["mode"] == "r?")
        (folder / "a.txt").write_bytes(b"new\n")
        nvim.input(key)

    with editors.neovim(tmp_path, folder, agent.argv()) as nvim:
        nvim.command("edit a.txt")
        nvim.command("Agent Edit it")
        answer("a")
        shows("[completed] Edit <i>a</i>\nI <b>did</b> it.\n(idle)")
        until(lambda: nvim.current.buffer[:] == ["new"])
        nvim.command("AgentDiff")
        shows("-old\n+new")
        nvim.command("AgentUndo")
        until(lambda: nvim.current.buffer[:] == ["old"])

        nvim.current.buffer[:] = ["first", "unsaved", "last"]
        nvim.command("2Agent stall")
        shows("Hmm\n(running)")
        nvim.command("AgentStop")
        shows("Hmm\n(idle)")
        assert agent.params("session/prompt")[-1]["prompt"][1]["resource"]["text"] == "unsaved\n"
        nvim.command("Agent stall")  # quitting must stop an agent that is busy
        shows("(running)")


@opt_in
@posix_only("Unix sockets")
@pytest.mark.parametrize("interface", ["sync", "aio"])
def test_the_jupyter_recipe(folder, tmp_path, interface):
    edit = CallTool("Edit a", [WriteFile("a.txt", "new\n")], kind="edit", path="a.txt", ask=True)
    agent = ScriptedAgent([edit, Say("Done.")], prompts={"stall": [Stall()]})
    cells = [
        c.replace("=decide", "=decide, files=True") for c in editors.jupyter_cells(agent.argv())
    ]
    if interface == "aio":
        calls = r"\b(?=\w+\.(connect|new_session|prompt|changes.revert|close)\()"
        cells = [re.sub(calls, "await ", c).replace(".close", ".aclose") for c in cells]
        cells[0] = cells[0].replace("sync", "aio")
    connect, prompt, undo = cells
    with editors.kernel(tmp_path, folder) as run:
        assert run(connect) == ""
        if interface == "sync":
            shown = run(prompt.replace("Add", "stall"), lambda: "session/prompt" in agent.methods)
            assert shown == "KeyboardInterrupt"
            until(lambda: "session/cancel" in agent.methods)
        shown = run(prompt)
        assert shown.startswith("The agent asks: Edit a\nDone.\n") and "-old\n+new" in shown
        assert (run(undo), (folder / "a.txt").read_text()) == ("", "old\n")
