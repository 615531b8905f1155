"""Starts a command, and stops it with everything that it started. For agents and terminals alike.

A reused pid is never signalled. The command is not reaped until its tree has been stopped, which
reserves its pid as the id of its group and session; other processes are known by start time too.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import trio

from ..base.limits import Limits
from ..base.threads import in_thread, poll
from .listing import MARKER, Member, census
from .sandbox import Sandbox
from .spawn import spawn

_CENSUS_SECONDS = 5  # reading the environment of a process that is stuck in the kernel can block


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
        self._is_wrapped = sandbox is not None and sys.platform == "linux"
        self._marker = os.urandom(8).hex()
        self._popen: subprocess.Popen[bytes] | None = None
        self._returncode: int | None = None
        self._members: list[Member] = []
        self._stopping = trio.Lock()
        self._stopped = False

    @property
    def pid(self) -> int | None:
        return self._popen.pid if self._popen else None

    @property
    def returncode(self) -> int | None:
        """The command's exit code, or a negated signal number, once it has ended."""
        if self._returncode is None and self._popen:
            code = _exit_status(self._popen, block=False)
            if sys.platform == "linux" and self._is_wrapped and code:
                from .bubblewrap import exit_status

                code = exit_status(code)
            self._returncode = code
        return self._returncode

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
        # Outer markers are kept, so that whoever started us can find these processes too.
        markers = f"{os.environ.get(MARKER, '')} {self._marker}".strip()
        environment = {**environment, MARKER: markers}
        handover = threading.Lock()
        abandoned = False

        def spawn_and_hand_over() -> subprocess.Popen[bytes]:
            popen = spawn(argv, cwd, environment, stdin, stderr, self._sandbox)
            with handover:
                if not abandoned:
                    self._popen = popen
                    return popen
            _discard(popen)
            popen.wait()
            return popen

        try:
            # A program or folder on a dead mount blocks, so the thread may have to be left behind.
            return await in_thread(
                spawn_and_hand_over, settle_seconds=self._limits.exit_status_seconds
            )
        except BaseException:
            with handover:
                abandoned = True
            if self._popen:
                _discard(self._popen)
            raise

    async def wait(self) -> int:
        """Wait for the command itself to end, whoever still holds its pipes."""
        assert self._popen
        while (returncode := self.returncode) is None:
            await _wait_for_exit(self._popen)
        return returncode

    @trio.lowlevel.enable_ki_protection
    async def stop(self, close_input: Callable[[], object] | None = None) -> None:
        """End the whole tree, in bounded time even if cancelled. It can be repeated.

        With `close_input`, the command first gets the chance to exit by itself.
        """
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if self._popen is None or self._stopped:
                    return
                try:
                    if close_input and self.returncode is None:
                        await self._find_members()  # while they can still be traced to the command
                        close_input()
                        with trio.move_on_after(self._limits.exit_seconds):
                            await self.wait()
                    await self._find_members()
                    if not await self._sweep(self._limits.terminate_seconds, force=False):
                        await self._find_members()
                        await self._sweep(self._limits.kill_seconds, force=True)
                        self._report_survivors()
                finally:
                    # For a second Ctrl-C, and for a child that was born during the last listing.
                    self._signal(force=True)
                    self._returncode = self.returncode
                    self._popen.poll()
                    self._stopped = True

    async def _sweep(self, seconds: float, *, force: bool) -> bool:
        """Signal the tree, and say whether it ended in time."""

        def ended() -> bool:
            while waiting and not waiting[-1].is_alive():
                waiting.pop()
            return not waiting and self.returncode is not None

        deadline = trio.current_time() + seconds
        while self._members or self.returncode is None:
            self._signal(force=force)
            waiting = self._members.copy()
            with trio.move_on_at(deadline) as timer:
                await poll(ended)
            if timer.cancelled_caught or trio.current_time() >= deadline:
                return False
            await self._find_members()  # they may have started others meanwhile
        return True

    def _report_survivors(self) -> None:
        if pids := [member.process.pid for member in self._members if member.is_alive()]:
            logging.getLogger("acp_client").warning(
                "Still running %g s after SIGKILL, and left behind: pid %s.",
                self._limits.kill_seconds,
                ", ".join(map(str, pids)),
            )

    async def _find_members(self) -> None:
        with trio.move_on_after(_CENSUS_SECONDS):
            everyone = await census()
            # Windows reserves a pid for as long as we hold the process's handle.
            leader = self.pid if sys.platform == "win32" else self._group()
            known = {member.process for member in self._members}
            children = defaultdict(list)
            found = []
            for member in everyone:
                if (
                    self._marker in member.markers
                    or member.process in known
                    or (leader and leader in (member.process.pid, member.session))
                ):
                    found.append(member)
                else:
                    children[member.parent].append(member)
            for member in found:
                # On Windows an orphan keeps its parent's pid, which may have been reused since.
                found += [
                    child
                    for child in children.pop(member.process.pid, ())
                    if sys.platform != "win32"
                    or child.process.create_time() >= member.process.create_time()
                ]
            self._members = found

    def _group(self) -> int | None:
        """Return the id of the command's group, as long as it cannot be anyone else's."""
        assert self._popen
        _exit_status(self._popen, block=False)  # notices if the host has reaped it
        return self._popen.pid if self._popen.returncode is None else None

    def _signal(self, *, force: bool) -> None:
        assert self._popen
        if self._is_wrapped and self._members and not force:
            # bubblewrap would die at once, and take the command's exit status with it.
            for member in self._members:
                if member.process.pid != self.pid:
                    member.stop(force=False)
            return
        if group := self._group():
            _signal_group(self._popen, force=force)
        for member in self._members:
            # Many programs take a second SIGTERM as an order to skip their clean-up.
            if force or not _is_in_group(member, group):
                member.stop(force=force)


def _discard(popen: subprocess.Popen[bytes]) -> None:
    """Kill a command that has only just started, and that nobody will talk to."""
    _signal_group(popen, force=True)
    for pipe in (popen.stdin, popen.stdout, popen.stderr):
        if pipe:
            pipe.close()


def _signal_group(popen: subprocess.Popen[bytes], *, force: bool) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            popen.kill()
        else:
            os.killpg(popen.pid, signal.SIGKILL if force else signal.SIGTERM)


def _is_in_group(member: Member, group: int | None) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getpgid(member.process.pid) == group
    return False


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
