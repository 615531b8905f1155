"""What a turn came to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import attrs

if TYPE_CHECKING:
    import typing_extensions

    from ..models import Cost, StopReason, Usage
    from .changes import Changes
    from .entries import ToolCallState

    Output = typing_extensions.TypeVar("Output", default=object, covariant=True)
else:
    Output = TypeVar("Output", covariant=True)


def parting(before: str) -> str:
    """Return the newlines that leave a blank line after the message that ends with `before`."""
    return "" if before.endswith("\n\n") else "\n" if before.endswith("\n") else "\n\n"


def has_text(parts: Iterable[str]) -> bool:
    for part in parts:  # noqa: SIM110, since a generator would slow each turn
        if part and not part.isspace():
            return True
    return False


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
class TurnResult(_JoinedOnDemand, Generic[Output]):
    """A copy, which later updates do not change."""

    stop_reason: StopReason | None = None
    """None in the `partial` of an error, since the turn had not ended."""
    text: str = ""
    """The agent's messages, with a blank line between them. Thoughts are left out."""
    tool_calls: list[ToolCallState] = attrs.Factory(list)
    usage: Usage | None = None
    """The turn's tokens, if the agent reported them."""
    cost: Cost | None = None
    """How much the session's cost grew during the turn, if that is known."""
    meta: dict[str, object] | None = None
    refused: list[ToolCallState] = attrs.Factory(list)
    """The calls, and the requests for files and terminals, that we refused. Subagents' too."""
    unasked: list[ToolCallState] = attrs.Factory(list)
    """The edits that the agent made without asking, and that the policy would have refused."""
    stderr: str = attrs.field(default="", repr=False)
    """What the agent wrote to stderr during the turn. It is kept only if the turn is not `ok`."""
    answer_start: int = attrs.field(default=0, repr=False)
    """Where the last message starts in `text`."""
    verdict: bool | None = attrs.field(default=None, repr=False, eq=False)
    """What `ok` is at a normal end, if that is known without joining `text`."""
    output: Output = attrs.field(default=cast(Any, None), kw_only=True)
    """The checked value, if the prompt had an `output`."""
    changes: Changes | None = attrs.field(default=None, kw_only=True, eq=False)
    """What the turn changed on disk, if the session has `track_changes`."""

    @property
    def answer(self) -> str:
        """The agent's last message."""
        return self.text[self.answer_start :]

    @property
    def ok(self) -> bool:
        """Whether the turn came to its end with something to show."""
        if self.stop_reason != "end_turn":
            return False
        if self.verdict is not None:
            return self.verdict
        return bool(self.tool_calls) or has_text([self.text])
