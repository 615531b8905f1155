"""The table: what is measured, on which clients, at what size and against what goal."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import attrs

from . import features as f, tools, workloads as w
from .script import Work

INTERFACES = ("trio", "aio", "sync")
PEERS = ("python", "typescript")
_AWAITED = ("trio", "aio")

Build = Callable[[Path, int], Work]


@attrs.frozen
class Row:
    name: str
    title: str
    """With `{}` for the size."""
    build: Build
    size: int
    ours: Sequence[str] = attrs.field(default=INTERFACES, kw_only=True)
    """The interfaces, or else the one module of `clients`, that run our side."""
    peers: Sequence[str] = attrs.field(default=(), kw_only=True)
    goals: Mapping[str, Sequence[float]] = attrs.field(factory=dict, kw_only=True)
    """By interface: how many times as fast as each peer we mean to be."""
    small: int | None = attrs.field(default=None, kw_only=True)
    """A second size, which is the baseline unless the row has another."""
    baseline: "Row | None" = attrs.field(default=None, kw_only=True)
    at_most: float | None = attrs.field(default=None, kw_only=True)
    """The goal for the time per item, as a multiple of the baseline's."""
    max_seconds: float | None = attrs.field(default=None, kw_only=True)
    max_megabytes: float | None = attrs.field(default=None, kw_only=True)
    from_launch: bool = attrs.field(default=False, kw_only=True)
    """Whether the clock starts with the process, and not with the first prompt."""
    most_runs: int | None = attrs.field(default=3, kw_only=True)


def _race(
    name: str,
    title: str,
    build: Build,
    size: int,
    goals: Sequence[float] = (),
    sync: Sequence[float] = (),
) -> Row:
    """A row that the peers run too."""
    by_interface = {"trio": goals, "aio": goals, "sync": sync or goals}
    runs = None if goals else 3
    return Row(name, title, build, size, peers=PEERS, goals=by_interface, most_runs=runs)


def _linear(name: str, title: str, build: Build, size: int, ours: Sequence[str]) -> Row:
    """A row in which an item should cost no more than at a tenth of the size."""
    return Row(name, title, build, size, ours=ours, small=size // 10, at_most=1.5)


def _command(name: str, title: str, build: Build, size: int = 1, most: float | None = None) -> Row:
    return Row(name, title, build, size, ours=["command"], max_seconds=most)


_CHUNKS = attrs.evolve(
    _race("chunks", "{} small text chunks", w.chunks, 100_000, (15, 5), (15, 4)), max_megabytes=35
)
_TURNS = _race("turns", "{} short turns", w.short_turns, 3_000, (3, 1.5), (2, 1))
_PERMISSIONS = _race(
    "permissions", "{} permission requests", w.permissions, 3_000, (3, 1.4), (2, 1)
)
_ASYNC_PERMISSIONS = partial(w.permissions, handler="async")
_WS, _HTTP = (partial(w.remote_chunks, scheme=scheme) for scheme in ("ws", "http"))
_NON_ASCII = partial(w.chunks, language=w.WORLD)
_GLOB = partial(w.search, method="glob", pattern="**/test_*.py")
_GREP = partial(w.search, method="grep", pattern=r"TODO: \w+")
_LARGE_FILES = partial(w.file_reads, reads=10)
_GIT_STATUS = Row(
    "git-status", "10 times git status, {} files", f.git_status, 20_000, ours=["command"]
)
_OVER_ACP = partial(f.tool_calls, over_acp=True)
_TAPPED_CHUNKS, _TAPPED_TURNS = (partial(f.tapped, row.build) for row in (_CHUNKS, _TURNS))

ROWS = [
    _CHUNKS,
    _race("mixed", "{} tool calls, diffs, plans and chunks", w.mixed, 40_000, (10, 6), (8, 5)),
    _race("sessions", "{} chunks in 200 sessions", w.interleaved, 50_000, (12, 3.5), (6, 2)),
    _TURNS,
    _PERMISSIONS,
    attrs.evolve(
        _race("permissions-async", "{} requests to an async handler", _ASYNC_PERMISSIONS, 3_000),
        ours=_AWAITED,
    ),
    _race("large", "{} messages of 8 MiB", w.large_messages, 12, (1.7, 1.7)),
    attrs.evolve(
        _race("start", "launch to the end of a first turn", w.chunks, 1, (5, 1.5)), from_launch=True
    ),
    attrs.evolve(
        _race("websocket", "{} chunks over a WebSocket", _WS, 20_000, (2, 2)), most_runs=3
    ),
    attrs.evolve(_race("http", "{} chunks over HTTP", _HTTP, 20_000, (2, 2)), most_runs=3),
    _race("real", "{} updates of real agents", w.real_traffic, 20_000),
    _race("non-ascii", "{} chunks that are not ASCII", _NON_ASCII, 20_000),
    _race("one-by-one", "{} chunks, one write each", w.chunks_one_by_one, 20_000),
    attrs.evolve(_race("v2", "{} chunks in protocol v2", w.v2_chunks, 10_000), most_runs=1),
    Row("turns-bare", "{} short turns, by a bare loop", w.short_turns, 3_000, ours=["bare"]),
    Row("permissions-bare", "{} requests, by a bare loop", w.permissions, 3_000, ours=["bare"]),
    _command("chunks-command", "acp-client prompt, {} chunks", tools.prompt, 100_000),
    _command("turns-command", "acp-client chat, {} short turns", tools.chat, 3_000),
    _command("help", "acp-client --help", tools.usage, most=0.15),
    _command("check", "acp-client check, on the reference agent", tools.check, most=5),
    attrs.evolve(
        _linear("judge", "judging {} messages", tools.transcript, 300_000, ["judge"]), most_runs=1
    ),
    _GIT_STATUS,
    Row(
        "tracked",
        "10 tracked turns in {} files, against git status",
        f.tracked_turns,
        20_000,
        small=500,
        baseline=_GIT_STATUS,
        at_most=3,
        most_runs=1,
    ),
    Row("events", "{} chunks, as events", f.events, 100_000, small=1_000, baseline=_CHUNKS),
    Row("restart", "a restart, then a turn in each of {} sessions", f.restart, 50, small=1),
    Row("tool", "{} tool calls", f.tool_calls, 1_000, small=1),
    Row("tool-acp", "{} tool calls over the connection", _OVER_ACP, 1_000, small=1),
    _linear("tool-large", "10 tool results of {} bytes", f.large_tool_results, 10**7, INTERFACES),
    Row("typed", "{} typed answers", f.typed_answers, 1_000, small=1),
    _linear("typed-large", "a typed answer of {} items", f.large_typed_answer, 50_000, INTERFACES),
    Row("rules", "1,000 edits judged by {} rules with paths", f.rules, 50, small=3),
    Row(
        "sandbox",
        "launch in a sandbox of {} files",
        f.sandboxed,
        20_000,
        small=100,
        from_launch=True,
        most_runs=2,
    ),
    Row("tap", "{} chunks through tap", _TAPPED_CHUNKS, 100_000, baseline=_CHUNKS),
    Row("tap-turns", "{} short turns through tap", _TAPPED_TURNS, 3_000, baseline=_TURNS),
    Row("recording", "{} chunks, recorded", w.recorded, 100_000, baseline=_CHUNKS, at_most=1.5),
    Row(
        "pending",
        "{} chunks with 10,000 requests pending",
        partial(w.chunks, task="stream_beside_requests", pending=10_000),
        100_000,
        ours=_AWAITED,
        baseline=_CHUNKS,
        at_most=1.25,
    ),
    _linear("many-sessions", "{} sessions at once", w.many_sessions, 10_000, _AWAITED),
    _linear("long-session", "a session of {} turns", w.long_session, 5_000, INTERFACES),
    _linear("replay", "a replay of {} updates", w.replay, 100_000, ["trio"]),
    _linear("small-files", "{} reads of a 1 kB file", w.small_file_reads, 2_000, INTERFACES),
    _linear("large-files", "10 reads of a file of {} bytes", _LARGE_FILES, 10**7, ["trio"]),
    _linear("terminal", "{} bytes of terminal output", w.terminal_output, 10**8, ["trio"]),
    _linear("glob", "glob over {} files", _GLOB, 30_000, ["trio"]),
    _linear("grep", "grep over {} files", _GREP, 30_000, ["trio"]),
]
