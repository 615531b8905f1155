"""A started command on Linux or macOS, in the guardian's care until it is closed.

Where the system allows it, the command is not reaped until then, which reserves its pid as the id
of its group and session.
"""

import os
import subprocess
import sys
from contextlib import suppress

import trio

assert sys.platform != "win32"
# ruff: noqa: E402 - mypy must not read the next imports for another system

from ..base.limits import Limits
from ..base.threads import in_thread
from . import guardian
from .descendants import Descendants
from .request import Request
from .spawn import spawn


class PosixCommand(Descendants):
    """Starts the command, blocking, or raises `AgentNotStarted`."""

    _is_orphan = False

    def __init__(self, request: Request, marker: str, limits: Limits) -> None:
        is_wrapper = request.sandbox is not None and sys.platform == "linux"
        self._returncode: int | None = None
        self._is_closed = False
        self._ward = guardian.Ward(marker, limits, is_wrapper, request.stdin == subprocess.PIPE)
        guardian.guard(self._ward)  # first, so that at no moment a process runs unguarded
        try:
            self.popen = popen = spawn(request)
        except BaseException:
            guardian.dismiss(self._ward)
            raise
        self._ward.pid = popen.pid
        if popen.stdin:
            self._ward.pipes = [pipe for pipe in (popen.stdin, popen.stdout, popen.stderr) if pipe]
        guardian.guard(self._ward)
        super().__init__(popen.pid, marker, is_wrapper=is_wrapper)

    def returncode(self) -> int | None:
        if self._returncode is None:
            code = _exit_status(self.popen, block=False)
            if sys.platform == "linux" and self._is_wrapper and code:
                from .bubblewrap import exit_status

                code = exit_status(code)
            self._returncode = code
        return self._returncode

    async def wait(self) -> None:
        await _wait_for_exit(self.popen)
        if not self._is_unreaped() and not self._is_closed:
            # If its session is empty now, the pid will be given to a stranger some day.
            await self.refresh()
            if self.session is None and not self._is_closed:
                self._ward.pid = None
                guardian.guard(self._ward)

    def release_pipes(self) -> None:
        if self._ward.pipes:
            self._ward.pipes = ()
            guardian.guard(self._ward)

    def close(self) -> None:
        self._is_closed = True
        self._ward.pipes = ()
        guardian.dismiss(self._ward)
        self.returncode()
        self.popen.poll()

    def _is_unreaped(self) -> bool:
        _exit_status(self.popen, block=False)  # notices if the host has reaped it
        return self.popen.returncode is None

    def _is_running(self) -> bool:
        return self.returncode() is None


def _exit_status(popen: subprocess.Popen[bytes], *, block: bool) -> int | None:
    """Return the exit status, leaving the process unreaped where the system can."""
    if sys.platform == "linux" or (sys.platform == "darwin" and sys.version_info >= (3, 13)):
        with suppress(ChildProcessError):
            if popen.returncode is None:
                flags = os.WEXITED | os.WNOWAIT | (0 if block else os.WNOHANG)
                if (info := os.waitid(os.P_PID, popen.pid, flags)) is None:
                    return None
                return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status
    return popen.wait() if block else popen.poll()


async def _wait_for_exit(popen: subprocess.Popen[bytes]) -> None:
    if sys.platform == "linux":
        # Old kernels, some sandboxes and some builds of Python have no pidfd.
        with suppress(AttributeError, OSError):
            pidfd = os.pidfd_open(popen.pid)
            try:
                return await trio.lowlevel.wait_readable(pidfd)
            finally:
                os.close(pidfd)
    await in_thread(lambda: _exit_status(popen, block=True))
