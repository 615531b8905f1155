"""The consumer that the Python clients share, and their report to the harness.

It imports nothing that a client would not load anyway, since start-up is timed.
"""

import sys
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

_CHUNKS = frozenset(("agent_message_chunk", "agent_thought_chunk", "user_message_chunk"))
_FOLD_AT = 1024


class Tally:
    """A count and a checksum of one session's updates, in order and in bounded memory."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.count = 0
        self.checksum = 0
        self._texts = list(texts)

    def see(self, update: Any) -> None:
        """Take the most deeply nested text of an update, by attribute."""
        kind = update.session_update
        texts = self._texts
        if kind in _CHUNKS:
            texts.append(update.content.text)
        elif kind == "tool_call" or kind == "tool_call_update":
            content = update.content
            is_diff = content and content[0].type == "diff"
            texts.append(content[0].new_text if is_diff else update.tool_call_id)
        elif kind == "plan":
            texts.append(update.entries[-1].content)
        elif kind != "state_update":
            texts.append(kind)
        if len(texts) >= _FOLD_AT:
            self.fold()

    def fold(self) -> None:
        self.count += len(self._texts)
        self.checksum = zlib.crc32("".join(self._texts).encode(), self.checksum)
        self._texts.clear()


class Stopwatch:
    def __init__(self, cpu_clock: Callable[[], float] = time.process_time) -> None:
        self._cpu_clock = cpu_clock
        self.start()

    def start(self) -> None:
        self._began, self._began_cpu = time.perf_counter(), self._cpu_clock()

    def stop(self) -> None:
        self._seconds = time.perf_counter() - self._began
        self._cpu_seconds = self._cpu_clock() - self._began_cpu

    def report(self, tallies: Iterable[Tally]) -> None:
        """Print the result, and stay alive until the harness has read our peak memory."""
        count = checksum = 0
        for tally in tallies:
            tally.fold()
            count, checksum = count + tally.count, checksum + tally.checksum
        print(self._seconds, self._cpu_seconds, count, checksum, flush=True)
        sys.stdin.read()
