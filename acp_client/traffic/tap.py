"""Runs an agent in this process's place, with a relay on its stdin and stdout.

Under an editor on POSIX this process *becomes* the agent, and the relay is a process beside it. So
the pid that the editor holds is the agent's, and no signal or exit status has to be imitated, not
even SIGKILL. The end of the pipe tells the editor that it has read everything. A file or a terminal
has no such end, and Windows cannot replace a process, so there the agent is a child, and we exit
after its last byte.
"""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from ..process.command import resolve_for_windows, windows_command_line
from ..recording import Recorder
from .relay import Relay

_STREAMS = (stat.S_IFIFO, stat.S_IFSOCK)
_LOOK_SECONDS = 0.2


def run(argv: Sequence[str], recorder: Recorder) -> NoReturn:
    """End as the agent ends. Raises `OSError` or `ValueError` if it cannot be started."""
    if sys.platform != "win32" and stat.S_IFMT(os.fstat(1).st_mode) in _STREAMS:
        _become(argv, recorder)
    (stdin, to_agent), (from_agent, stdout) = os.pipe(), os.pipe()
    agent = _start(argv, stdin, stdout)
    os.close(stdin)
    os.close(stdout)
    relay = Relay(recorder, to_agent, from_agent)
    status = agent.wait()
    relay.drain()
    relay.close()
    _exit_with(status)


if sys.platform == "win32":
    from ..process.job_object import CREATE_SUSPENDED, JobObject

    def _start(argv: Sequence[str], stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        line = windows_command_line(resolve_for_windows(argv, None, os.environ))
        agent = subprocess.Popen(line, stdin=stdin, stdout=stdout, creationflags=CREATE_SUSPENDED)
        try:
            JobObject(agent)  # never closed: an editor that kills us means to kill the agent
        except OSError:
            agent.kill()
            raise
        for number in (signal.SIGINT, signal.SIGBREAK):  # the console tells the agent too
            signal.signal(number, signal.SIG_IGN)
        return agent

    def _exit_with(status: int) -> NoReturn:
        os._exit(status - (status >> 31 << 32))  # as a signed number

else:

    def _start(argv: Sequence[str], stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        agent = subprocess.Popen(argv, stdin=stdin, stdout=stdout, close_fds=False)
        typed = (signal.SIGINT, signal.SIGQUIT)
        for number in (*typed, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            if number in typed and os.isatty(2):  # the terminal tells the agent too
                signal.signal(number, signal.SIG_IGN)
            else:
                signal.signal(number, lambda number, _: agent.send_signal(number))
        return agent

    def _exit_with(status: int) -> NoReturn:
        if status < 0:
            if status != -signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        os._exit(status)

    def _detach(work: Callable[[], None]) -> None:
        """Do `work` in a process that is neither in our group nor our child.

        A signal to the group must not end the relay before the agent's last words, and an agent
        that waits for all its children must not wait for this one.
        """
        if not (child := os.fork()):
            try:
                os.setsid()
                if not os.fork():
                    work()
            finally:
                os._exit(0)
        with contextlib.suppress(ChildProcessError):  # if SIGCHLD is ignored
            os.waitpid(child, 0)

    def _become(argv: Sequence[str], recorder: Recorder) -> NoReturn:
        (stdin, to_agent), (from_agent, stdout) = os.pipe(), os.pipe()
        agent_pid = os.getpid()

        def copy() -> None:
            os.close(stdin)
            os.close(stdout)
            relay = Relay(recorder, to_agent, from_agent)
            relay.from_agent.join()
            with contextlib.suppress(OSError):
                while relay.to_agent.is_alive():  # an agent may close its stdout and read on
                    os.kill(agent_pid, 0)
                    relay.to_agent.join(_LOOK_SECONDS)
            relay.close()

        _detach(copy)
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvp(argv[0], list(argv))
