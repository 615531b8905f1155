"""An outgoing request while it waits."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable
from typing import Any

from ..base.timeouts import Timeouts
from ..errors import AcpError
from .clock import Wait

CANCEL_REQUEST = "$/cancel_request"


class Call(Wait):
    """Lives from `Peer.begin` to `Peer.finish`, which may be long after its response.

    The peer calls `answered` or `failed` as it reads, so in wire order.
    """

    id = 0
    error: BaseException | None = None
    written_at = -math.inf
    last_progress: Callable[[], float] | None = None
    """Set while its frame is in the outbox."""

    def __init__(self, method: str, timeouts: Timeouts, key: Hashable) -> None:
        self.method = method
        self.timeouts = timeouts
        self.key = key
        self.silence = timeouts.silence.ms / 1000
        self.deadline = timeouts.deadline.ms / 1000
        self.own_traffic = timeouts.activity == "session"

    def owed_since(self) -> float:
        # A peer that is steadily reading a large request is not ignoring it.
        progress_at = self.written_at if self.last_progress is None else self.last_progress()
        return max(self.started_at, progress_at)

    def needs_input(self, lagging: Container[object]) -> bool:
        """Say whether reading must go on for its sake, though these consumers are behind."""
        return True

    def answered(self, result: Any) -> None:
        raise NotImplementedError

    def failed(self, error: AcpError) -> None:
        raise NotImplementedError
