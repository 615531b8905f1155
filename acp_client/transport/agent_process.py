"""The life of an agent's process: starting it, its stderr, why it ended, and stopping it.

The exit is watched apart from the pipes, which a grandchild may hold open for ever. Subclasses
move the bytes of stdin and stdout.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING

import trio

from ..base.limits import Limits
from ..base.paths import StrPath
from ..base.text import last_lines, mask, printable, secrets_in
from ..errors import AgentExited, ConnectionClosed
from ..process.command import checked_argv, checked_text, environment_for, essential_variables
from ..process.pipes import Pipe, ThreadPipe
from ..process.tree import ProcessTree, signal_name
from .base import Ending
from .stderr import Stderr, StderrLines

if TYPE_CHECKING:
    from ..process.sandbox import Sandbox


class AgentProcess(Ending):
    """Runs `argv` in `cwd`, with `env` laid over our environment or over only its essentials."""

    def __init__(
        self,
        argv: Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        sandbox: Sandbox | None = None,
    ) -> None:
        super().__init__()
        self.argv = checked_argv(argv)
        self.cwd = None if cwd is None else checked_text(cwd, "cwd") or "."
        self.environment = environment_for(env, base=None if inherit_env else essential_variables())
        if sandbox is not None:
            from ..process.sandbox import checked_sandbox

            self.sandbox = checked_sandbox(sandbox).started_in(self.cwd or ".")
        self.secrets = secrets_in(self.environment, self.argv)
        self._tree: ProcessTree | None = None
        self._pipes: tuple[Pipe | ThreadPipe, ...] = ()
        self._stderr = Stderr(partial(setattr, self, "stderr_mark"))
        self._shown_stderr = 0, ""
        self._stdout_ended = trio.Event()
        self._exit_wait = trio.CancelScope()
        self._stopped_by_us = False

    @property
    def pid(self) -> int | None:
        """The process id, once started."""
        return self._tree.pid if self._tree else None

    @property
    def returncode(self) -> int | None:
        """The exit code, or a negated signal number, once the process has ended."""
        return self._tree.returncode if self._tree else None

    @property
    def stderr(self) -> str:
        """The end of the agent's stderr, with secrets masked."""
        return self.stderr_since(0)

    def stderr_since(self, mark: int) -> str:
        """The part of `stderr` that came after `stderr_mark` had this value."""
        return self._stderr.since(mark, self.secrets)

    def pass_stderr_to(self, lines: StderrLines) -> None:
        """Call it before `start`."""
        self._stderr.lines = lines

    def describe(self) -> str:
        code = self.returncode
        if self.pid is None:
            state = "was not started"
        elif code is None:
            state = f"is still running (pid {self.pid})"
        elif self._stopped_by_us:
            state = "has been stopped"
        elif name := signal_name(code):
            state = f"was killed by {name}"
        elif code >= 0x8000_0000:  # Windows's crashes, which are documented in hexadecimal
            state = f"exited with code 0x{code:08X}"
        else:
            state = f"exited with code {code}"
        self._stderr.catch_up()
        # Kept, since thousands of calls may time out together.
        if self._shown_stderr[0] != (mark := self.stderr_mark):
            self._shown_stderr = mark, last_lines(mask(printable(self.stderr), self.secrets))
        ending = self._shown_stderr[1]
        return f"The agent {state}." + (f" The end of its stderr:{ending}" if ending else "")

    @trio.lowlevel.enable_ki_protection
    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        if self._tree:
            raise RuntimeError("A transport serves one connection. Make a new one for each.")
        self._tasks = tasks
        self._limits = limits
        self._tree = ProcessTree(limits, self.sandbox)
        popen = await self._tree.start(self.argv, self.cwd, self.environment)
        assert popen.stdin and popen.stdout and popen.stderr
        self._pipes = self._attach(popen.stdin, popen.stdout)
        self._stderr.start(Pipe(popen.stderr), tasks, limits.stderr_bytes)
        tasks.start_soon(self._watch, self._tree)

    def close_input(self) -> None:
        """Close the agent's stdin and nothing else, which asks it to exit."""
        if self._tree and self._pipes:
            self._tree.release_pipes()
            self._pipes[0].close()

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        if self._tree is None:
            return
        try:
            if self._pipes and self.returncode is None:
                self._stopped_by_us = True
                # An agent that is blocked on a full stdout would never see its input end.
                self._tasks.start_soon(self._discard_stdout)
            await self._tree.stop(
                None if self.unresponsive or not self._pipes else self.close_input
            )
            if self._pipes:
                with trio.move_on_after(self._limits.drain_seconds):
                    await self._stderr.ended.wait()
                self._stderr.finish()
                if self._stderr.lines is not None:
                    with trio.move_on_after(self._limits.exit_status_seconds):
                        await self._stderr.lines.passed_on.wait()
        finally:
            self._stderr.finish()
            for pipe in self._pipes:
                pipe.close()

    @abstractmethod
    def _attach(
        self, stdin: IO[bytes], stdout: IO[bytes]
    ) -> tuple[Pipe | ThreadPipe, Pipe | ThreadPipe]:
        """Take over the two pipes, and return them in the same order."""

    async def _discard_stdout(self) -> None:
        """Drop the agent's output from now on."""
        self._end(ConnectionClosed("The connection was closed."))

    async def _drain_stdout(self) -> None:
        await self._stdout_ended.wait()

    def _note_end_of_stdout(self) -> None:
        if not self._stdout_ended.is_set():
            self._stdout_ended.set()
            self._exit_wait.deadline = trio.current_time() + self._limits.exit_status_seconds

    async def _watch(self, tree: ProcessTree) -> None:
        with self._exit_wait:
            await tree.wait()
        if tree.returncode is None:
            self._end(ConnectionClosed(f"The agent closed its stdout. {self.describe()}"))
            return
        with trio.move_on_after(self._limits.drain_seconds):
            await self._drain_stdout()
            await self._stderr.ended.wait()
        self._end(AgentExited(self.describe(), tree.returncode, self.stderr))
