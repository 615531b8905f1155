"""The table: what is measured, on which clients, at what size and against what goal."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import attrs

from . import tools, workloads as w
from .script import Work

PEERS = ("python", "typescript")


@attrs.frozen
class Row:
    name: str
    title: str
    """With `{}` for the size."""
    build: Callable[[Path, int], Work]
    size: int
    program: str = attrs.field(default="ours", kw_only=True)
    """The module of `clients` that runs our side."""
    peers: Mapping[str, float | None] = attrs.field(factory=dict, kw_only=True)
    """Who runs it too, and how many times as fast we mean to be, if there is a goal."""
    baseline: "Row | None" = attrs.field(default=None, kw_only=True)
    at_most: float | None = attrs.field(default=None, kw_only=True)
    """The goal for the time per item, as a multiple of the baseline's."""
    max_seconds: float | None = attrs.field(default=None, kw_only=True)
    max_megabytes: float | None = attrs.field(default=None, kw_only=True)
    from_launch: bool = attrs.field(default=False, kw_only=True)
    """Whether the clock starts with the process, and not with the first prompt."""
    once: bool = attrs.field(default=False, kw_only=True)
    """Whether it is too long to repeat."""


def _beside(
    python: float | None = None, typescript: float | None = None
) -> dict[str, float | None]:
    return {"python": python, "typescript": typescript}


def _linear(row: Row) -> list[Row]:
    """Return a row at a tenth of its size, and then whole, when an item should cost no more."""
    tenth = attrs.evolve(row, name=f"{row.name}-tenth", size=row.size // 10)
    return [tenth, attrs.evolve(row, baseline=tenth, at_most=1.5)]


def _through(row: Row, program: str, at_most: float | None = None, called: str = "") -> Row:
    name, title = f"{row.name}-{program}", f"{row.title}, through {called or program}"
    return Row(name, title, row.build, row.size, program=program, baseline=row, at_most=at_most)


def _pending(count: int, baseline: Row | None = None) -> Row:
    title, build = f"{{}} chunks with {count:,} pending", partial(w.chunks, pending=count)
    at_most = 1.25 if baseline else None
    return Row(f"pending-{count}", title, build, 100_000, baseline=baseline, at_most=at_most)


_CHUNKS = Row(
    "chunks", "{} small text chunks", w.chunks, 100_000, peers=_beside(10, 3), max_megabytes=45
)
_TURNS = Row("turns", "{} short turns", w.short_turns, 3_000, peers=_beside(2.5, 2))
_PERMISSIONS = Row(
    "permissions", "{} permission requests", w.permissions, 3_000, peers=_beside(3, 2)
)
_ONE_PENDING = _pending(1)

ROWS = [
    _CHUNKS,
    Row("mixed", "{} tool calls, diffs, plans and chunks", w.mixed, 40_000, peers=_beside(8, 4)),
    Row("sessions", "{} chunks in 200 sessions", w.interleaved, 50_000, peers=_beside(8, 2)),
    _TURNS,
    _PERMISSIONS,
    Row("large", "{} messages of 8 MiB", w.large_messages, 12, peers=_beside(1.5, 1.5)),
    Row(
        "start",
        "launch to the end of a first turn",
        w.chunks,
        1,
        peers=_beside(4, 1),
        from_launch=True,
    ),
    Row("v2", "{} chunks in protocol v2", w.v2_chunks, 15_000, peers=_beside(10), once=True),
    Row(
        "websocket",
        "{} chunks over a WebSocket",
        partial(w.remote_chunks, scheme="ws"),
        30_000,
        peers=_beside(2, 2),
    ),
    Row(
        "http",
        "{} chunks over HTTP",
        partial(w.remote_chunks, scheme="http"),
        30_000,
        peers=_beside(2, 2),
    ),
    Row(
        "non-ascii",
        "{} chunks that are not ASCII",
        partial(w.chunks, language=w.WORLD),
        30_000,
        peers=_beside(),
    ),
    Row("one-by-one", "{} chunks, one write each", w.chunks_one_by_one, 30_000, peers=_beside()),
    Row("real", "{} updates of real agents", w.real_traffic, 20_000, peers=_beside()),
    _through(_CHUNKS, "sync", at_most=2),
    _through(_CHUNKS, "aio", at_most=2),
    _through(_TURNS, "sync"),
    _through(_TURNS, "aio"),
    _through(_TURNS, "bare", called="a bare loop"),
    _through(_PERMISSIONS, "bare", called="a bare loop"),
    Row(
        "chunks-command",
        "{} chunks, by acp-client prompt",
        tools.prompt,
        _CHUNKS.size,
        program="command",
        baseline=_CHUNKS,
    ),
    Row(
        "turns-command",
        "{} short turns, by acp-client chat",
        tools.chat,
        _TURNS.size,
        program="command",
        baseline=_TURNS,
    ),
    Row("help", "acp-client --help", tools.usage, 1, program="command", max_seconds=0.15),
    Row(
        "check",
        "acp-client check, on the reference agent",
        tools.check,
        1,
        program="command",
        max_seconds=5,
    ),
    *_linear(
        Row("judge", "judging {} messages", tools.transcript, 1_000_000, program="judge", once=True)
    ),
    Row("recording", "{} chunks, recorded", w.recorded_chunks, 100_000, baseline=_CHUNKS),
    _ONE_PENDING,
    _pending(100, _ONE_PENDING),
    _pending(10_000, _ONE_PENDING),
    *_linear(Row("many-sessions", "{} sessions, opened and streaming", w.many_sessions, 10_000)),
    *_linear(Row("long-session", "a session of {} turns", w.long_session, 10_000)),
    *_linear(Row("replay", "a replay of {} updates", w.replay, 100_000)),
    *_linear(Row("small-files", "{} reads of a 1 kB file", w.small_file_reads, 3_000)),
    *_linear(
        Row("large-files", "10 reads of a file of {} bytes", partial(w.file_reads, reads=10), 10**7)
    ),
    *_linear(Row("terminal", "{} bytes of terminal output", w.terminal_output, 10**8)),
    *_linear(
        Row(
            "glob",
            "glob over {} files",
            partial(w.search, task="glob", pattern="**/test_*.py"),
            50_000,
        )
    ),
    *_linear(
        Row(
            "grep",
            "grep over {} files",
            partial(w.search, task="grep", pattern=r"TODO: \w+"),
            50_000,
        )
    ),
]
