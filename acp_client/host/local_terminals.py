"""Runs an agent's commands as child processes, with no input and one pipe for their output."""

import codecs
import subprocess
import sys
from collections.abc import Mapping

import trio

from ..base.limits import Limits
from ..process.command import environment_for
from ..process.pipes import Pipe
from ..process.sandbox import Sandbox
from ..process.tree import ProcessTree
from .terminal import Terminal


def _in_the_consoles_code_page(error: UnicodeError) -> tuple[str, int]:
    """On Windows, cmd.exe and the system's tools write this, and nearly all others write UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    line = bytes(error.object[error.start : error.start + 4096]).partition(b"\n")[0]
    return line.decode("oem", "replace"), error.start + len(line)


class _Output:
    """Passes a command's bytes on to its terminal, which takes UTF-8."""

    def __init__(self, terminal: Terminal, pipe: Pipe) -> None:
        self.pipe = pipe
        self.drained = trio.Event()
        self._terminal = terminal
        self._decoder: codecs.IncrementalDecoder | None = None
        if sys.platform == "win32":
            codecs.register_error(__name__, _in_the_consoles_code_page)
            self._decoder = codecs.getincrementaldecoder("utf-8")(__name__)

    async def collect(self) -> None:
        while data := await self.pipe.receive():
            self._write(data, final=False)
        self.pipe.close()
        self.drained.set()

    def flush(self) -> None:
        self._write(self.pipe.read_waiting(), final=True)

    def _write(self, data: bytes, *, final: bool) -> None:
        self._terminal.write(self._decoder.decode(data, final) if self._decoder else data)


class LocalTerminals:
    """The `Terminals` that `terminals=True` stands for."""

    def __init__(
        self,
        tasks: trio.Nursery,
        limits: Limits,
        environment: Mapping[str, str] | None,
        sandbox: Sandbox | None = None,
    ) -> None:
        self._tasks = tasks
        self._limits = limits
        self._environment = environment
        self._sandbox = sandbox
        self._trees: dict[Terminal, ProcessTree] = {}
        self._outputs: dict[Terminal, _Output] = {}

    async def start(self, terminal: Terminal) -> None:
        cwd = str(terminal.cwd)
        environment = environment_for({"PWD": cwd, **terminal.env}, base=self._environment)
        if sys.platform == "win32":
            environment.setdefault("PYTHONIOENCODING", "utf-8")  # else a third code page
        tree = self._trees[terminal] = ProcessTree(self._limits, self._sandbox)
        try:
            popen = await tree.start(
                terminal.argv, cwd, environment, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
            )
        except Exception:
            del self._trees[terminal]
            raise
        assert popen.stdout
        output = self._outputs[terminal] = _Output(terminal, Pipe(popen.stdout))
        self._tasks.start_soon(output.collect)
        self._tasks.start_soon(self._watch, terminal, tree, output)

    async def stop(self, terminal: Terminal) -> None:
        tree = self._trees.pop(terminal)
        await tree.stop()
        if output := self._outputs.pop(terminal, None):
            output.flush()
            output.pipe.close()
        terminal.finish(tree.returncode)

    async def _watch(self, terminal: Terminal, tree: ProcessTree, output: _Output) -> None:
        returncode = await tree.wait()
        # A job in the background holds the pipe open, and may go on until the terminal is released.
        with trio.move_on_after(self._limits.drain_seconds):
            await output.drained.wait()
        output.flush()
        terminal.finish(returncode)
