"""The things in a session's history. They change in place as updates arrive. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

from ..protocol.dialect import CLEARED

if TYPE_CHECKING:
    from .. import models

Role = Literal["user", "agent", "thought", "session"]
"""A "session" message is one between a session and its subagent."""

_LOOSE_PARTS = 256
_FINISHED = frozenset({"completed", "failed", "cancelled"})


@attrs.define(eq=False, repr=False, weakref_slot=False)
class Message:
    """One message, with its chunks joined."""

    role: Role
    id: str | None
    turn: int
    """How many prompts this client had sent on the session when the message began."""
    parts: list[str]
    attachments: Sequence[models.ContentBlock] = ()
    """The blocks that are not text."""
    size: int = 0
    truncated: bool = False
    """Whether its start was dropped to keep within `Limits.history_bytes`."""
    pack_at: int = _LOOSE_PARTS

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def __repr__(self) -> str:
        return f"Message(role={self.role!r}, id={self.id!r}, text={self.text!r})"

    def pack(self) -> None:
        """Join the latest parts, since a short string takes several times the room of its text."""
        self.parts[-_LOOSE_PARTS:] = ["".join(self.parts[-_LOOSE_PARTS:])]
        self.pack_at = len(self.parts) + _LOOSE_PARTS

    def attach(self, block: models.ContentBlock) -> None:
        if isinstance(self.attachments, list):
            self.attachments.append(block)
        else:
            self.attachments = [block]

    def shrink(self, size: int) -> None:
        kept, room = [], size
        for part in reversed(self.parts):
            if room > 0:
                kept.append(part[-room:])
                room -= len(kept[-1])
        self.parts, self.attachments = kept[::-1], ()
        self.size, self.pack_at = size - room, len(kept) + _LOOSE_PARTS
        self.truncated = True


@attrs.define(weakref_slot=False)
class ToolCallState:
    """A tool call with all its updates merged."""

    tool_call_id: str
    title: str = ""
    kind: models.ToolKind = "other"
    status: models.ToolCallStatus = "pending"
    name: str | None = None
    content: list[models.ToolCallContent] = attrs.Factory(list)
    locations: list[models.ToolCallLocation] = attrs.Factory(list)
    raw_input: object = None
    raw_output: object = None
    meta: dict[str, object] | None = None
    can_cancel: bool = False
    """Whether `session.cancel_tool_call` is allowed."""
    turn: int = attrs.field(default=0, repr=False, eq=False)
    size: int = attrs.field(default=0, repr=False, eq=False)
    announced: bool = attrs.field(default=False, repr=False, eq=False)
    """False while it is known only from a permission request."""
    _own_content: object = attrs.field(default=None, repr=False, eq=False, init=False)

    @property
    def is_open(self) -> bool:
        return self.status not in _FINISHED

    def apply(self, update: models.ToolCallUpdate | models.ToolCall) -> None:
        if update.status is not None:
            self.status = update.status
        if update.title is not None:
            self.title = update.title
        if update.kind is not None:
            self.kind = update.kind
        if update.name is not None:
            self.name = update.name
        if update.content is not None:
            self.content = update.content
        if update.locations is not None:
            self.locations = update.locations
        if update.raw_input is not None:
            self.raw_input = None if update.raw_input is CLEARED else update.raw_input
        if update.raw_output is not None:
            self.raw_output = None if update.raw_output is CLEARED else update.raw_output
        if update.capabilities is not None:
            self.can_cancel = update.capabilities.cancel is not None
        if update.meta is not None:
            merged: dict[str, Any] = {**(self.meta or {}), **update.meta}
            self.meta = {key: value for key, value in merged.items() if value is not None}

    def extend(self, item: models.ToolCallContent) -> None:
        # Until now the list may be shared with an update or a snapshot, which must not change.
        if self.content is not self._own_content:
            self._own_content = self.content = self.content[:]
        self.content.append(item)

    def snapshot(self) -> ToolCallState:
        self._own_content = None
        return ToolCallState(
            self.tool_call_id,
            self.title,
            self.kind,
            self.status,
            self.name,
            self.content,
            self.locations,
            self.raw_input,
            self.raw_output,
            self.meta,
            self.can_cancel,
        )

    def shrink(self, size: int) -> None:
        self.content = self.content[len(self.content) // 2 :]
        self.size = size


@attrs.define(eq=False, weakref_slot=False)
class AgentTerminal:
    """A command that the agent runs itself and reports on."""

    terminal_id: str
    command: str | None = None
    cwd: str | None = None
    exit_status: models.TerminalExitStatus | None = None
    can_cancel: bool = False
    truncated: bool = False
    data: bytearray = attrs.field(factory=bytearray, repr=False)
    size: int = attrs.field(default=0, repr=False)

    @property
    def output(self) -> str:
        """The output as text. Pass it through `printable` before it reaches a real terminal."""
        return bytes(self.data).decode(errors="replace")

    def shrink(self, size: int) -> None:
        start = len(self.data) - size
        if start > 0:
            end = min(start + 3, len(self.data))
            while start < end and self.data[start] & 0xC0 == 0x80:  # inside a character
                start += 1
            del self.data[:start]
            self.truncated = True
        self.size = len(self.data)


@attrs.define(eq=False, weakref_slot=False)
class Compaction:
    """The point at which the agent summarised its context."""

    compaction_id: str
    status: str = "in_progress"
    summary: list[models.ContentBlock] = attrs.Factory(list)
    error: str | None = None
    size: int = attrs.field(default=0, repr=False)

    def shrink(self, size: int) -> None:
        del self.summary[: len(self.summary) // 2]
        self.size = size


Entry = Message | ToolCallState | AgentTerminal | Compaction
