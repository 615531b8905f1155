"""An agent's stdin and stdout where pipes cannot be polled, as on Windows: threads move them."""

from typing import IO

from ..base.limits import KIB
from ..process.pipes import ThreadPipe
from .agent_process import AgentProcess
from .buffered import BufferedTransport

_PIPE_BYTES = 64 * KIB
_END = b""


class ThreadedStdio(AgentProcess, BufferedTransport):
    """What `StdioTransport` is on Windows. It works everywhere, more slowly."""

    def write_nowait(self, data: bytes | memoryview) -> int:
        # No more than a pipe would take, so that it shows whether the agent is reading.
        is_open = self._ending is None
        return super().write_nowait(memoryview(data)[:_PIPE_BYTES]) if is_open else len(data)

    def close_input(self) -> None:
        if self._tree:
            self._tree.release_pipes()
        self._outbox.append(_END)
        self._outbox_changed.unpark_all()

    def _attach(self, stdin: IO[bytes], stdout: IO[bytes]) -> tuple[ThreadPipe, ThreadPipe]:
        self._outbox_limit = _PIPE_BYTES
        pipes = ThreadPipe(stdin), ThreadPipe(stdout)
        self._tasks.start_soon(self._send, pipes[0])
        self._tasks.start_soon(self._receive, pipes[1])
        return pipes

    async def _send(self, stdin: ThreadPipe) -> None:
        while (data := await self._next_frame()) != _END:
            await stdin.send(data)
        stdin.close()

    def _drop_output(self) -> None:
        """Keep it: as in a pipe, what was taken comes before the end of the agent's input."""

    async def _receive(self, stdout: ThreadPipe) -> None:
        while data := await stdout.receive():
            await self._deliver(data)
        self._note_end_of_stdout()

    async def _drain_stdout(self) -> None:
        # Make room for what is left in the pipe, in case the reader has paused.
        self._inbox_limit *= 2
        self._inbox_changed.unpark_all()
        await super()._drain_stdout()
