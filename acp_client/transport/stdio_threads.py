"""An agent's stdin and stdout where pipes cannot be polled, as on Windows: threads move them."""

from typing import IO

from ..errors import ConnectionClosed
from ..process.pipes import ThreadPipe
from .agent_process import AgentProcess
from .buffered import BufferedTransport


class ThreadedStdio(AgentProcess, BufferedTransport):
    """What `StdioTransport` is on Windows. It works everywhere, more slowly."""

    def _attach(self, stdin: IO[bytes], stdout: IO[bytes]) -> tuple[ThreadPipe, ThreadPipe]:
        pipes = ThreadPipe(stdin), ThreadPipe(stdout)
        self._tasks.start_soon(self._send, pipes[0])
        self._tasks.start_soon(self._receive, pipes[1])
        return pipes

    async def _send(self, stdin: ThreadPipe) -> None:
        while True:
            await stdin.send(await self._next_frame())

    async def _receive(self, stdout: ThreadPipe) -> None:
        while data := await stdout.receive():
            await self._deliver(data)
        self._note_end_of_stdout()

    async def _drain_stdout(self) -> None:
        # Make room for what is left in the pipe, in case the reader has paused.
        self._inbox_limit *= 2
        self._inbox_changed.unpark_all()
        await super()._drain_stdout()

    async def _discard_stdout(self) -> None:
        self._end(ConnectionClosed("The connection was closed."))

    def _end(self, error: ConnectionClosed) -> None:
        BufferedTransport._end(self, error)
