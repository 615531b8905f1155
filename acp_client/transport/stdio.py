"""An agent as a child process, with frames on its stdin and stdout.

Every message passes through here, so a read or a write is one system call and a wait is one call
to trio. All that the agent wrote is delivered, however late it is read.
"""

import sys
from contextlib import suppress
from typing import IO

import trio

from ..process.pipes import Pipe
from .agent_process import AgentProcess
from .base import Pipes

if sys.platform == "win32":
    from .stdio_threads import ThreadedStdio

    class StdioTransport(ThreadedStdio):
        """Runs `argv` in `cwd`, with `env` laid over our environment or only its essentials."""

else:

    class StdioTransport(AgentProcess, Pipes):
        """Runs `argv` in `cwd`, with `env` laid over our environment or only its essentials."""

        def read_nowait(self) -> bytes:
            if self._ending is None:
                data = self._stdout.read()
                if data:
                    return data
                if data is not None and not self.output_has_ended:
                    self.output_has_ended = True
                    with suppress(trio.RunFinishedError):
                        self._token.run_sync_soon(self._note_end_of_stdout)
                return b""
            if not self.output_has_ended:
                # Whatever is written after this comes from a grandchild, and may never stop.
                self.output_has_ended = True
                if data := self._stdout.read_waiting():
                    return data
            raise self._ending

        async def wait_readable(self) -> None:
            if self._ending is not None:
                await trio.lowlevel.checkpoint()
            elif self.output_has_ended:
                await self._ended.wait()
            else:
                try:  # noqa: SIM105 - suppress() would cost three calls for each wait
                    await trio.lowlevel.wait_readable(self._stdout.fd)
                except trio.ClosedResourceError:
                    pass

        def write_nowait(self, data: bytes | memoryview) -> int:
            if self.sandbox is not None:
                self.sandbox.catch_up()
            return self._stdin.write(data) if self._ending is None else len(data)

        async def wait_writable(self) -> None:
            if self._ending is not None or self._stdin.fd < 0:
                await trio.lowlevel.checkpoint()
            else:
                try:  # noqa: SIM105
                    await trio.lowlevel.wait_writable(self._stdin.fd)
                except trio.ClosedResourceError:
                    pass

        def _attach(self, stdin: IO[bytes], stdout: IO[bytes]) -> tuple[Pipe, Pipe]:
            self._stdin, self._stdout = Pipe(stdin), Pipe(stdout)
            self._token = trio.lowlevel.current_trio_token()
            self.descriptors = self._stdin.fd, self._stdout.fd
            return self._stdin, self._stdout

        async def _discard_stdout(self) -> None:
            await super()._discard_stdout()
            while await self._stdout.receive():
                pass

        def _wake_all(self) -> None:
            self._stdin.wake()
            self._stdout.wake()
