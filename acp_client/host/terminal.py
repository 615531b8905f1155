"""One command that an agent asked for, and its output so far, whoever runs it.

Only the end of the output is kept, and it is always cut between characters.
"""

import codecs
import os
import threading
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import attrs
import trio

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


@attrs.frozen
class TerminalOutput:
    """A terminal at one moment. `returncode` is negative for a signal, and `None` if unknown."""

    text: str
    truncated: bool
    running: bool
    returncode: int | None


class Terminal:
    """What to run, and where to report on it. `write` and `finish` work from any thread."""

    def __init__(
        self, session_id: str, argv: list[str], cwd: Path, env: dict[str, str], limit: int
    ) -> None:
        self.id = f"term-{os.urandom(6).hex()}"
        self.session_id = session_id
        self.argv = argv
        """The program and its arguments, to be run as they are. A shell line has its shell."""
        self.cwd = cwd
        self.env = env
        """The variables that the agent wants added to the environment."""
        self._limit = limit
        self._lock = threading.Lock()
        self._tail = bytearray()
        self._truncated = False
        self._running = True
        self._returncode: int | None = None
        self._finished = trio.Event()
        self._token = trio.lowlevel.current_trio_token()
        self._now = trio.lowlevel.current_clock().current_time
        self._last_output = self._now()

    def write(self, output: bytes | str) -> None:
        """Add to the output. Bytes are UTF-8, and may be cut anywhere."""
        data = output.encode(errors="replace") if isinstance(output, str) else output
        with self._lock:
            self._last_output = self._now()
            self._tail += data
            if (excess := len(self._tail) - self._limit) > 0:
                del self._tail[:excess]
                self._truncated = True

    def finish(self, returncode: int | None) -> None:
        """Report the command's end, after its output. Only the first call counts."""
        with self._lock:
            if self._running:
                self._running, self._returncode = False, returncode
                with suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(self._finished.set)

    def output(self) -> TerminalOutput:
        """Return the output as the agent gets it, with any control sequences."""
        with self._lock:
            data, truncated = bytes(self._tail), self._truncated
            running, returncode = self._running, self._returncode
        if truncated:
            data = data[:3].lstrip(_CONTINUATION_BYTES) + data[3:]
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(data, final=not running)
        # What stands for an invalid byte is three bytes long.
        if "\ufffd" in text and len(data := text.encode()) > self._limit:
            text, truncated = data[-self._limit :].decode(errors="ignore"), True
        return TerminalOutput(text, truncated, running, returncode)


class Terminals(Protocol):
    """An editor's own terminals. Either method may be plain or async."""

    def start(self, terminal: Terminal, /) -> Awaitable[None] | None:
        """Start the command and return. Report with `terminal.write` and `terminal.finish`."""

    def stop(self, terminal: Terminal, /) -> Awaitable[None] | None:
        """End whatever is left of the command. Called once for each `start` that did not raise."""


def kept_bytes(terminal: Terminal) -> int:
    return len(terminal._tail)


async def wait_finished(terminal: Terminal, silence_seconds: float) -> bool:
    """Wait for the command's end, or return `False` once it has been silent for that long."""
    began = trio.current_time()
    while terminal._running:
        deadline = max(began, terminal._last_output) + silence_seconds
        if deadline <= trio.current_time():
            return False
        with trio.move_on_at(deadline):
            await terminal._finished.wait()
    return True
