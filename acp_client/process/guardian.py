"""Has our trees stopped if this process ends without unwinding, on POSIX systems.

The guardian is a shell that lives from the start of the first tree to the end of the last. It
sleeps on a pipe that we never write to. When that ends it runs `orphans.py`, so Python's start-up
and memory are paid for only after a death. It finds two things that we keep up to date:

- A nameless file with a line for each tree. Lines have one length, so a change is one write.
- The agents' pipes, in a message that waits unread on a socket. That keeps them open, so an agent
  does not exit before its children have been traced to it.
"""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import attrs

from ..base.limits import Limits
from .command import find_python

assert sys.platform != "win32"

MOST_HELD_PIPES = 240  # Linux puts at most 253 descriptors in a message
_LINE_BYTES = 128
_PYTHON = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.orphans import main; main(4, 3)"
)
# Without a Python that works, the best that can be done is to signal each command's group.
_SHELL = """exec 3<&2 4<&1 >/dev/null 2>&1
read -r _
[ $# -gt 0 ] && "$@" && exit
exec 3<&-
while read -r _ pid _ asked terminated _; do
  [ "${pid:-0}" -gt 0 ] && kill -s 0 -- "-$pid" && sleep "$asked" &&
    kill -s TERM -- "-$pid" && sleep "$terminated" && kill -s KILL -- "-$pid" &
done <&4
"""


@attrs.define(eq=False)
class Ward:
    """What the guardian must know to stop one tree."""

    marker: str
    limits: Limits
    is_wrapper: bool
    has_input: bool
    pid: int | None = None
    pipes: Sequence[IO[bytes]] = ()
    """An agent's stdin, stdout and stderr, until it is asked to exit."""

    def line(self) -> str:
        limits = self.limits
        waits = (
            limits.exit_seconds * self.has_input,
            limits.terminate_seconds,
            limits.kill_seconds,
        )
        seconds = " ".join(f"{min(1e6, wait):.3f}" for wait in waits)
        return f"{self.marker} {self.pid or 0} {self.is_wrapper:d} {seconds}"


class _Guardian:
    def __init__(self) -> None:
        self.lines: dict[Ward, int] = {}
        self._free_lines: list[int] = []
        self._shell: subprocess.Popen[bytes] | None = None
        self._file = _nameless_file()
        self._sender, self._holder = socket.socketpair()
        self._sender.setblocking(False)
        self._holder.setblocking(False)
        self._held: list[int] = []

    def write(self, ward: Ward) -> None:
        if ward not in self.lines:
            self.lines[ward] = self._free_lines.pop() if self._free_lines else len(self.lines)
            if self._shell is None or self._shell.poll() is not None:
                self._start()
        self._write_line(self.lines[ward], ward.line())
        self._hold_pipes()

    def erase(self, ward: Ward) -> None:
        self._free_lines.append(number := self.lines.pop(ward))
        self._hold_pipes()
        self._write_line(number, "")

    def end(self) -> None:
        if self._shell:
            self._shell.kill()
            self._shell.wait()
        self.close()

    def close(self) -> None:
        for file in (self._shell and self._shell.stdin, self._file, self._sender, self._holder):
            if file:
                file.close()

    def _start(self) -> None:
        if self._shell and self._shell.stdin:
            self._shell.stdin.close()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SHELL, "acp-client-guardian", *_python_command()],
            stdin=subprocess.PIPE,
            stdout=self._file,
            stderr=self._holder.fileno(),
            cwd="/",
            env={**os.environ, "PATH": os.defpath},
            start_new_session=True,
        )

    def _write_line(self, number: int, text: str) -> None:
        line = text.encode().ljust(_LINE_BYTES - 1) + b"\n"
        os.pwrite(self._file.fileno(), line, number * _LINE_BYTES)

    def _hold_pipes(self) -> None:
        pipes = [pipe for ward in self.lines for pipe in ward.pipes][:MOST_HELD_PIPES]
        wanted = []
        for pipe in pipes:
            with suppress(ValueError):  # closed
                wanted.append(pipe.fileno())
        if wanted != self._held:
            release_pipes(self._holder)
            self._held = wanted
            if wanted:
                with suppress(OSError):
                    socket.send_fds(self._sender, [b"\0"], wanted)


_lock = threading.RLock()
_guardian: _Guardian | None = None


def guard(ward: Ward) -> None:
    """Put a tree in the guardian's care, or tell it of a change. It starts the guardian."""
    global _guardian
    with _lock:
        try:
            _guardian = _guardian or _Guardian()
            _guardian.write(ward)
        except OSError as error:
            logging.getLogger("acp_client").warning(
                "No guardian could be started (%s), so agents would outlive a killed host.", error
            )


def dismiss(ward: Ward) -> None:
    """Take a tree out of the guardian's care. With the last one, the guardian is gone."""
    global _guardian
    with _lock:
        if _guardian and ward in _guardian.lines:
            with suppress(OSError):
                _guardian.erase(ward)
            if not _guardian.lines:
                ended, _guardian = _guardian, None
                ended.end()


def release_pipes(holder: socket.socket) -> None:
    """Close the descriptors that wait on a non-blocking socket."""
    with suppress(OSError):
        for descriptor in socket.recv_fds(holder, 1, MOST_HELD_PIPES)[1]:
            os.close(descriptor)


def _nameless_file() -> IO[bytes]:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return open(os.memfd_create("acp-client-guardian"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _python_command() -> list[str]:
    """Return how to run `orphans.py`."""
    if (python := find_python()) is None:
        return []
    home = os.path.abspath(os.path.join(__file__, *[os.pardir] * (__name__.count(".") + 1)))
    # The script's folder goes last, since an agent may have written to it.
    folders = [home, *sys.path[1:], *sys.path[:1]]
    return [python, "-I", "-c", _PYTHON, *filter(os.path.isabs, map(str, folders))]


def _after_fork_in_child() -> None:
    """Let go of the guardian, and of each agent's input, so that both see the parent close them."""
    global _guardian, _lock
    inherited, _guardian, _lock = _guardian, None, threading.RLock()
    if inherited:
        inherited.close()
        with open(os.devnull, "wb") as nothing:
            for ward in inherited.lines:
                if ward.pipes and not ward.pipes[0].closed:
                    os.dup2(nothing.fileno(), ward.pipes[0].fileno(), inheritable=False)


os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork_in_child,
)
