"""Starts one process, confined if asked. It blocks."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from ..errors import AgentNotStarted
from .command import check_runnable, resolve_for_windows, windows_command_line
from .failure import explain_failure, quoted
from .request import Request

if TYPE_CHECKING:
    from .sandbox import Sandbox


def spawn(request: Request, windows_flags: int = 0) -> subprocess.Popen[bytes]:
    """Run the command, or raise `AgentNotStarted`."""
    argv, cwd, environment = request.argv, request.cwd, request.environment
    try:
        if request.sandbox:
            return _confined(request, request.sandbox)
        if sys.platform == "win32":
            line = windows_command_line(resolve_for_windows(argv, cwd, environment))
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
            return request.popen(line, env=environment, creationflags=flags | windows_flags)
        return request.popen(argv, env=environment)
    except (OSError, ValueError) as error:
        raise AgentNotStarted(explain_failure(error, argv[0], cwd, environment)) from None


def _confined(request: Request, sandbox: Sandbox) -> subprocess.Popen[bytes]:
    start: Callable[[Request, Sandbox], subprocess.Popen[bytes]] | None = None
    if sys.platform == "linux":
        from .bubblewrap import start
    elif sys.platform == "darwin":
        from .seatbelt import start
    if start is None:
        raise ValueError("a sandbox can be had only on Linux and macOS. On Windows, use WSL 2")
    name, folder = request.argv[0], os.path.realpath(request.cwd or ".", strict=True)
    program = check_runnable(name, request.cwd, request.environment)
    try:
        for path in (folder, program):
            if not sandbox.can_read(path):
                raise ValueError(f"it hides {quoted(path)}, which is needed to start")
        return start(attrs.evolve(request, cwd=folder), sandbox)
    except (OSError, ValueError) as error:
        raise AgentNotStarted(f"Could not start {quoted(name)} in the sandbox: {error}.") from None
