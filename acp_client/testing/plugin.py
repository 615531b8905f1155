"""pytest fixtures. This loads in every pytest run, so it imports nothing until one is used."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .replay.agent import ReplayAgent
    from .scripted.agent import ScriptedAgent


@pytest.fixture
def scripted_agent() -> type[ScriptedAgent]:
    """The `ScriptedAgent` class: call it with a script."""
    from .scripted.agent import ScriptedAgent

    return ScriptedAgent


@pytest.fixture
def agent_on_path(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Callable[[str, ScriptedAgent | ReplayAgent], Path]:
    """`agent_on_path("opencode", agent)` makes that command run `agent`, with any arguments."""
    folder = tmp_path_factory.mktemp("agents")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def install(command: str, agent: ScriptedAgent | ReplayAgent) -> Path:
        from ..agents.builtin import COMMANDS

        if not re.fullmatch(r"[^\s/\\]+", command):
            raise ValueError(f"Give a bare command, with no folder or arguments, not {command!r}.")
        # Otherwise a test that opens "claude" by name would start the real one.
        for program in COMMANDS.get(command, ())[:1]:
            _write_launcher(folder / program, agent.argv())
        return _write_launcher(folder / command, agent.argv())

    return install


def _write_launcher(path: Path, argv: list[str]) -> Path:
    if sys.platform == "win32":
        path = path.with_name(f"{path.name}.cmd")
        path.write_text(f"@{subprocess.list2cmdline(argv)}\n")
    else:
        path.write_text(f"#!/bin/sh\nexec {shlex.join(argv)}\n")
        path.chmod(0o755)
    return path
