"""Starts one process, apart from our terminal's signals and confined if asked. It blocks."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from ..errors import AgentNotStarted
from .command import check_runnable, resolve_for_windows, windows_command_line
from .failure import explain_failure, quoted
from .sandbox import Sandbox


@attrs.frozen
class Request:
    """What to run, and how. `stdin` and `stderr` are as in `subprocess`."""

    argv: Sequence[str] = attrs.field(repr=False)
    cwd: str | None
    environment: Mapping[str, str] = attrs.field(repr=False)
    stdin: int
    stderr: int
    sandbox: Sandbox | None


def spawn(request: Request, windows_flags: int = 0) -> subprocess.Popen[bytes]:
    """Run the command, or raise `AgentNotStarted`."""
    argv, cwd, environment = request.argv, request.cwd, request.environment
    popen: Callable[..., subprocess.Popen[Any]] = partial(
        subprocess.Popen,
        bufsize=0,
        stdin=request.stdin,
        stdout=subprocess.PIPE,
        stderr=request.stderr,
        cwd=cwd,
        start_new_session=True,
    )
    try:
        if request.sandbox:
            return _confined(request.sandbox, argv, cwd, environment, popen)
        if sys.platform == "win32":
            line = windows_command_line(resolve_for_windows(argv, cwd, environment))
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
            return popen(line, env=environment, creationflags=flags | windows_flags)
        return popen(argv, env=environment)
    except (OSError, ValueError) as error:
        raise AgentNotStarted(explain_failure(error, argv[0], cwd, environment)) from None


def _confined(
    sandbox: Sandbox,
    argv: Sequence[str],
    cwd: str | None,
    environment: Mapping[str, str],
    popen: Callable[..., subprocess.Popen[bytes]],
) -> subprocess.Popen[bytes]:
    start: Callable[..., subprocess.Popen[bytes]] | None = None
    if sys.platform == "linux":
        from .bubblewrap import start
    elif sys.platform == "darwin":
        from .seatbelt import start
    if start is None:
        raise ValueError("a sandbox can be had only on Linux and macOS. On Windows, use WSL 2")
    folder = os.path.realpath(cwd or ".", strict=True)
    program = check_runnable(argv[0], cwd, environment)
    try:
        for path in (folder, program):
            if not sandbox.can_read(path):
                raise ValueError(f"it hides {quoted(path)}, which is needed to start")
        return start(sandbox, argv, folder, environment, popen)
    except (OSError, ValueError) as error:
        raise AgentNotStarted(
            f"Could not start {quoted(argv[0])} in the sandbox: {error}."
        ) from None
