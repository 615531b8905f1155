"""The table: what is measured, on which clients, at what size and against what goal."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import attrs

from . import workloads
from .script import Work

PEERS = ("python", "typescript")


@attrs.frozen
class Row:
    name: str
    title: str
    build: Callable[[Path, int], Work]
    size: int
    clients: tuple[str, ...] = ("ours", *PEERS)
    faster: Mapping[str, float] = attrs.field(factory=dict, kw_only=True)
    """How many times as fast as each peer we mean to be."""
    from_launch: bool = attrs.field(default=False, kw_only=True)
    """Whether the clock starts with the process, and not with the first prompt."""


def _beat(python: float, typescript: float) -> dict[str, float]:
    return {"python": python, "typescript": typescript}


ROWS = [
    Row("chunks", "small text chunks", workloads.chunks, 100_000, faster=_beat(10, 3)),
    Row(
        "mixed", "tool calls, diffs, plans and chunks", workloads.mixed, 40_000, faster=_beat(8, 4)
    ),
    Row("sessions", "chunks in 200 sessions", workloads.interleaved, 60_000, faster=_beat(8, 2)),
    Row("turns", "short turns", workloads.short_turns, 4_000, faster=_beat(2.5, 2)),
    Row("permissions", "permission requests", workloads.permissions, 4_000, faster=_beat(3, 2)),
    Row("large", "messages of 8 MiB", workloads.large_messages, 12, faster=_beat(1.5, 1.5)),
    Row(
        "start",
        "first turn, from launch",
        workloads.chunks,
        1,
        faster=_beat(4, 1),
        from_launch=True,
    ),
    *(
        Row(
            f"pending-{n}",
            f"chunks, {n:,} pending",
            partial(workloads.chunks, pending=n),
            100_000,
            ("ours",),
        )
        for n in (1, 100, 10_000)
    ),
]
