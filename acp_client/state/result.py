"""What a turn came to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from ..models import Cost, StopReason, Usage
    from .entries import ToolCallState


class _JoinedOnDemand:
    """Someone who streamed a long answer may never want a second copy of it."""

    __slots__ = ("_parts",)

    def defer_text(self, parts: list[str]) -> None:
        self._parts = parts
        delattr(self, "text")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "text":
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            self.text = "".join(self._parts)
            return self.text


@attrs.define(weakref_slot=False)
class TurnResult(_JoinedOnDemand):
    """A copy, which later updates do not change."""

    stop_reason: StopReason | None = None
    """None in the `partial` of an error, since the turn had not ended."""
    text: str = ""
    """The agent's messages, joined. Thoughts are left out."""
    tool_calls: list[ToolCallState] = attrs.Factory(list)
    usage: Usage | None = None
    """The turn's tokens, if the agent reported them."""
    cost: Cost | None = None
    """How much the session's cost grew during the turn, if that is known."""
    meta: dict[str, object] | None = None
