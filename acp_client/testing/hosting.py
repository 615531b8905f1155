"""The two homes of a test agent: a task behind a transport, or this process's stdin and stdout."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Awaitable, Callable

import trio

from ..base.limits import Limits
from ..base.text import printable
from ..errors import AgentExited, ConnectionClosed
from ..process.pipes import ThreadPipe
from ..transport.base import Transport
from ..transport.buffered import BufferedTransport
from ..transport.memory import memory_pair
from .wire import Wire

Program = Callable[[Wire], Awaitable[int]]
"""Runs an agent on a wire, and returns its exit code."""

_SHOWN_STDERR = 2000


class InMemoryAgent(Transport):
    """Runs the agent as a task of the connection, and ends as a process would."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._ours, self._theirs = memory_pair()
        self._limits = Limits()
        self._started = False
        self._stderr = ""
        self._exit_code = 0
        self._exited = trio.Event()

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        if self._started:
            raise RuntimeError("A transport serves one connection. Call transport() again.")
        self._started, self._limits = True, limits
        tasks.start_soon(self._run)
        await trio.lowlevel.checkpoint()

    def read_nowait(self) -> bytes:
        try:
            return self._ours.read_nowait()
        except ConnectionClosed:
            if not self._exited.is_set():
                return b""
            happened = f"The agent exited with code {self._exit_code}. {self.describe()}"
            raise AgentExited(happened.strip(), self._exit_code, self._stderr) from None

    async def wait_readable(self) -> None:
        await self._ours.wait_readable()

    def write_nowait(self, data: bytes | memoryview) -> int:
        return self._ours.write_nowait(data)

    async def wait_writable(self) -> None:
        await self._ours.wait_writable()

    async def aclose(self) -> None:
        await self._ours.aclose()
        if self._started:
            with trio.move_on_after(self._limits.exit_seconds):
                await self._exited.wait()

    def describe(self) -> str:
        tail = printable(self._stderr[-_SHOWN_STDERR:]).strip()
        return f"Its stderr ends with:\n{tail}" if tail else ""

    def _note_stderr(self, text: str) -> None:
        self._stderr = (self._stderr + text)[-self._limits.stderr_bytes :]

    async def _run(self) -> None:
        try:
            self._exit_code = await self._program(Wire(self._theirs, self._note_stderr))
        except Exception:
            self._exit_code = 1
            self._note_stderr(traceback.format_exc())
        finally:
            self._exited.set()


class _OwnStdio(BufferedTransport):
    """Writes block, as most agents' do, so that all that was sent survives an exit."""

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        tasks.start_soon(self._receive)

    def write_nowait(self, data: bytes | memoryview) -> int:
        try:
            return os.write(1, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._end(ConnectionClosed("Nobody reads stdout."))
            return len(data)

    async def aclose(self) -> None:
        pass

    async def _receive(self) -> None:
        with open(0, "rb", buffering=0, closefd=False) as file:
            stdin = ThreadPipe(file)
            while data := await stdin.receive():
                await self._deliver(data)
        self._end(ConnectionClosed("Stdin has ended."))


def _write_stderr(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def run_on_stdio(program: Program) -> int:
    """Be the agent of whoever started this process, and return the exit code."""
    try:
        return trio.run(program, Wire(_OwnStdio(), _write_stderr))
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt) is None:
            raise
        raise KeyboardInterrupt from None
