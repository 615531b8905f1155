"""`--check`: the user's command, which judges a turn. Nothing that it starts is left running."""

from __future__ import annotations

import subprocess
import tempfile
from typing import TYPE_CHECKING

import attrs
import trio

from ...base.limits import Limits
from ...process.command import environment_for, shell_argv
from ...process.pipes import Pipe
from ...process.tree import ProcessTree
from ..base.output import json_line
from .tally import Record

if TYPE_CHECKING:
    from ...process.sandbox import Sandbox

_KEPT_BYTES = 8192


@attrs.frozen
class Check:
    command: str
    timeout_ms: float

    async def run(self, folder: str, result: Record, sandbox: Sandbox | None) -> Record:
        """Run it in `folder`, with `result` on stdin. It runs the agent's code, hence `sandbox`."""
        limits, output = Limits(), bytearray()
        tree, pipe, code = ProcessTree(limits, sandbox), None, None
        variables = {"PWD": folder, "ACP_PROMPT_ID": str(result["id"]).replace("\0", "")}

        async def collect(pipe: Pipe) -> None:
            while data := await pipe.receive():
                output.extend(data)
                del output[:-_KEPT_BYTES]

        try:
            with tempfile.TemporaryFile() as stdin:
                stdin.write(json_line(result).encode())
                stdin.seek(0)
                started = await tree.start(
                    shell_argv(self.command),
                    folder,
                    environment_for(variables, base=None),
                    stdin=stdin.fileno(),
                    stderr=subprocess.STDOUT,
                )
            assert started.stdout
            pipe = Pipe(started.stdout)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(collect, pipe)
                with trio.move_on_after(self.timeout_ms / 1000):
                    code = await tree.wait()
                await tree.stop()
                nursery.cancel_scope.deadline = trio.current_time() + limits.drain_seconds
        finally:
            await tree.stop()
            if pipe:
                pipe.close()
        text = output.decode(errors="replace")
        if code is None:
            text += f"\nThe check was stopped after {self.timeout_ms:.0f} ms (--check-timeout-ms)."
        return {"passed": code == 0, "check": {"exit_code": code, "output": text}}
