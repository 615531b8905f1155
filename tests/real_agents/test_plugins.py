"""The plugins of docs/editor.md, and the command's --diff, on real agents."""

import os
from contextlib import closing
from unittest import mock

from fixtures import editors

PROMPT = "[[mock:run echo more >> hello.txt; touch new.txt]]"
BEFORE = {"hello.txt": b"hello from the workspace\n"}


def test_the_command_shows_what_a_shell_changed(real):
    done = real.command("prompt", PROMPT, "--diff", "--permissions", "allow")
    assert (done.returncode, "+more\n" in done.stdout, "b/new.txt" in done.stdout) == (
        0,
        True,
        True,
    )


def test_the_qt_panel(real):
    with (
        mock.patch.dict(os.environ, real.env, clear=True),
        closing(editors.QtPanel(str(real.workspace), real.argv)) as ui,
    ):
        ui.send(PROMPT)
        ui.allow()
        assert ui.until(ui.files) == ["hello.txt (modified)", "new.txt (added)"]
        ui.panel.review.reject.click()
        ui.until(lambda: len(ui.files()) == 1)
        ui.panel.review.accept.click()
    assert real.files() == BEFORE | {"new.txt": b""}


def test_neovim(real):
    with editors.neovim(real.home, real.workspace, real.argv, real.env) as nvim:
        nvim.command("edit hello.txt")
        nvim.command(f"Agent {PROMPT}")
        editors.until(lambda: nvim.api.get_mode()["mode"] == "r?")
        nvim.input("a")
        editors.until(lambda: nvim.current.buffer[1:] == ["more"])
        nvim.command("AgentUndo")
        editors.until(lambda: len(nvim.current.buffer) == 1)
    assert real.files() == BEFORE


def test_jupyter(real):
    connect, prompt, undo = editors.jupyter_cells(real.argv)
    with editors.kernel(real.home, real.workspace, real.env) as run:
        assert run(connect) == ""
        shown = run(
            prompt.replace("Add a docstring to clean.py", f"[[mock:write {real.workspace}/a.txt]]")
        )
        assert "The agent asks:" in shown and "+written by the mock\n" in shown
        assert run(undo) == ""
    assert real.files() == BEFORE
