"""pytest fixtures. This loads in every pytest run, so it imports nothing until one is used."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .agent import ScriptedAgent


@pytest.fixture
def scripted_agent() -> type[ScriptedAgent]:
    """The `ScriptedAgent` class: call it with a script."""
    from .agent import ScriptedAgent

    return ScriptedAgent


@pytest.fixture
def agent_on_path(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Callable[[str, ScriptedAgent], Path]:
    """`agent_on_path("opencode", agent)` makes that command run `agent`, with any arguments."""
    folder = tmp_path_factory.mktemp("agents")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def install(command: str, agent: ScriptedAgent) -> Path:
        if sys.platform == "win32":
            path = folder / f"{command}.cmd"
            path.write_text(f"@{subprocess.list2cmdline(agent.argv())}\n")
        else:
            path = folder / command
            path.write_text(f"#!/bin/sh\nexec {shlex.join(agent.argv())}\n")
            path.chmod(0o755)
        return path

    return install
