"""Starts a command, and stops it with everything that it started. For agents and terminals."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import trio

from ..base.limits import Limits
from ..base.threads import in_thread
from .listing import MARKER
from .request import Request
from .stopping import stop

if TYPE_CHECKING:
    from .sandbox import Sandbox

if sys.platform == "win32":
    from .windows import WindowsCommand as Command
else:
    from .posix import PosixCommand as Command


def signal_name(returncode: int) -> str | None:
    """Name the signal that ended a process, if one did."""
    if returncode >= 0:
        return None
    try:
        return signal.Signals(-returncode).name
    except ValueError:
        return f"signal {-returncode}"


class ProcessTree:
    """One command and its descendants. Call `stop` however `start` ended."""

    def __init__(self, limits: Limits, sandbox: Sandbox | None = None) -> None:
        self._limits = limits
        self._sandbox = sandbox
        self._owner = os.getpid()
        self._command: Command | None = None
        self._stopping = trio.Lock()
        self._stopped = False

    @property
    def pid(self) -> int | None:
        return self._command.popen.pid if self._command else None

    @property
    def returncode(self) -> int | None:
        """The command's exit code, or a negated signal number, once it has ended."""
        return self._command.returncode() if self._command else None

    @trio.lowlevel.enable_ki_protection
    async def start(
        self,
        argv: Sequence[str],
        cwd: str | None,
        environment: Mapping[str, str],
        *,
        stdin: int = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
    ) -> subprocess.Popen[bytes]:
        """Run the command or raise `AgentNotStarted`. The caller owns the pipes of the result."""
        marker = os.urandom(8).hex()
        # Outer markers are kept, so that whoever started us can find these processes too.
        environment = {**environment, MARKER: f"{os.environ.get(MARKER, '')} {marker}".strip()}
        request = Request(argv, cwd, environment, stdin, stderr, self._sandbox)
        handover = threading.Lock()
        abandoned = False

        def start_and_hand_over() -> subprocess.Popen[bytes]:
            command = Command(request, marker, self._limits)
            with handover:
                if not abandoned:
                    self._command = command
                    return command.popen
            _discard(command)
            command.popen.wait()
            command.close()
            return command.popen

        try:
            # A program or folder on a dead mount blocks, so the thread may have to be left behind.
            return await in_thread(
                start_and_hand_over, settle_seconds=self._limits.exit_status_seconds
            )
        except BaseException:
            with handover:
                abandoned = True
            if self._command:
                _discard(self._command)
            raise

    async def wait(self) -> int:
        """Wait for the command itself to end, whoever still holds its pipes."""
        assert self._command
        while (returncode := self.returncode) is None:
            await self._command.wait()
        return returncode

    def release_pipes(self) -> None:
        """Call this before closing the command's stdin, or it will not see the end."""
        if self._command:
            self._command.release_pipes()

    @trio.lowlevel.enable_ki_protection
    async def stop(self, close_input: Callable[[], object] | None = None) -> None:
        """End the whole tree, in bounded time even if cancelled. It can be repeated.

        With `close_input`, which must `release_pipes`, the command may first exit by itself.
        """

        async def ask_to_exit() -> None:
            assert close_input
            close_input()
            await self.wait()

        with trio.CancelScope(shield=True):
            async with self._stopping:
                # A forked copy of the host that unwinds must not end its parent's agent.
                if self._command is None or self._stopped or os.getpid() != self._owner:
                    return
                asks = close_input and self.returncode is None
                try:
                    await stop(self._command, self._limits, ask_to_exit if asks else None)
                finally:
                    self._stopped = True
                    self._command.close()


def _discard(command: Command) -> None:
    """Kill a command that has only just started, and that nobody will talk to."""
    command.signal(force=True)
    for pipe in (command.popen.stdin, command.popen.stdout, command.popen.stderr):
        if pipe:
            pipe.close()
