"""Runs an agent's commands as child processes, with no input and one pipe for their output."""

import subprocess
from collections.abc import Mapping

import trio

from ..base.limits import Limits
from ..process.command import environment_for
from ..process.pipes import Pipe
from ..process.sandbox import Sandbox
from ..process.tree import ProcessTree
from .terminal import Terminal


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
        self._pipes: dict[Terminal, Pipe] = {}

    async def start(self, terminal: Terminal) -> None:
        cwd = str(terminal.cwd)
        environment = environment_for({"PWD": cwd, **terminal.env}, base=self._environment)
        tree = self._trees[terminal] = ProcessTree(self._limits, self._sandbox)
        try:
            popen = await tree.start(
                terminal.argv, cwd, environment, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
            )
        except Exception:
            del self._trees[terminal]
            raise
        assert popen.stdout
        pipe = self._pipes[terminal] = Pipe(popen.stdout)
        drained = trio.Event()
        self._tasks.start_soon(self._collect, terminal, pipe, drained)
        self._tasks.start_soon(self._watch, terminal, tree, pipe, drained)

    async def stop(self, terminal: Terminal) -> None:
        tree = self._trees.pop(terminal)
        await tree.stop()
        if pipe := self._pipes.pop(terminal, None):
            terminal.write(pipe.read_waiting())
            pipe.close()
        terminal.finish(tree.returncode)

    async def _collect(self, terminal: Terminal, pipe: Pipe, drained: trio.Event) -> None:
        while data := await pipe.receive():
            terminal.write(data)
        pipe.close()
        drained.set()

    async def _watch(
        self, terminal: Terminal, tree: ProcessTree, pipe: Pipe, drained: trio.Event
    ) -> None:
        returncode = await tree.wait()
        # A job in the background holds the pipe open, and may go on until the terminal is released.
        with trio.move_on_after(self._limits.drain_seconds):
            await drained.wait()
        terminal.write(pipe.read_waiting())
        terminal.finish(returncode)
