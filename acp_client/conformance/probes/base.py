"""What a probe is. It drives one agent through a situation, and judges nothing on the wire."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import attrs

from ..harness.driver import Driver

Step = Callable[[Driver], Awaitable[None]]


@attrs.frozen
class Probe:
    name: str
    steps: tuple[Step, ...]
    """Each gets a process of its own. They run one after another, in the same folder."""
    only: int | None = None
    """The one protocol version that it suits."""
    local: bool = False
    """Whether it has no meaning over a network."""
