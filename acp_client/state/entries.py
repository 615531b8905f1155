"""The things in a session's history. They change in place as updates arrive. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs

from ..base.limits import MIB
from . import tool_reports
from .paths import paths_in

if TYPE_CHECKING:
    from .. import models

Role = Literal["user", "agent", "thought", "session"]
"""A "session" message is one between a session and its subagent."""

QuestionKind = Literal["permission", "form", "url"]
Outcome = Literal["allowed", "refused", "answered", "cancelled"]

CLEARED: dict[str, Any] = {}
"""Stands, by identity, for a tool call's raw input or output that a patch has removed."""

_Run = TypeVar("_Run", str, tuple[str, ...])

_LOOSE_PARTS = 256
_FINISHED = frozenset({"completed", "failed", "cancelled"})


def _appended(runs: tuple[_Run, ...], run: _Run) -> tuple[_Run, ...]:
    """Add to a sequence that snapshots share. Runs of like length merge, so they stay few."""
    while runs and len(runs[-1]) <= 2 * len(run):
        runs, run = runs[:-1], runs[-1] + run
    return runs + (run,)  # noqa: RUF005, which mypy cannot follow here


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
    index: int = 0
    """How many entries the session had before this one."""
    follows_call: bool = False
    """Whether a tool call began since the agent's last message."""

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def __repr__(self) -> str:
        return f"Message(role={self.role!r}, id={self.id!r}, text={self.text!r})"

    def snapshot(self) -> Message:
        return attrs.evolve(self, parts=self.parts[:], attachments=self.attachments[:])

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
    permission: Literal["asked", "allowed", "refused"] | None = None
    """None if the agent never asked about it."""
    first_title: str = attrs.field(default="", repr=False)
    """Some agents give the tool's name only here."""
    _earlier_paths: tuple[tuple[str, ...], ...] = attrs.field(default=(), repr=False)
    _earlier_diffs: Sequence[models.ToolCallContent] = attrs.field(default=(), repr=False)
    printed: tuple[str, ...] = attrs.field(default=(), repr=False)
    """The pieces of its command's output. Read `output`."""
    terminal_exit_code: int | None = attrs.field(default=None, repr=False)
    turn: int = attrs.field(default=0, repr=False, eq=False)
    index: int = attrs.field(default=0, repr=False, eq=False)
    size: int = attrs.field(default=0, repr=False, eq=False)
    announced: bool = attrs.field(default=False, repr=False, eq=False)
    """False while it is known only from a permission request."""
    _own_content: object = attrs.field(default=None, repr=False, eq=False, init=False)

    @property
    def is_open(self) -> bool:
        return self.status not in _FINISHED

    @property
    def paths(self) -> list[str]:
        """Every path that the call has ever named, in its locations, diffs or raw input."""
        earlier = [path for run in self._earlier_paths for path in run]
        return list(dict.fromkeys(earlier + paths_in(self.locations, self.content, self.raw_input)))

    @property
    def diffs(self) -> list[tool_reports.FileDiff]:
        """The changes that the call last reported, even if the agent has blanked them since."""
        return tool_reports.diffs_in(self.content) or tool_reports.diffs_in(self._earlier_diffs)

    @property
    def output(self) -> str:
        """What its command printed, or else the text of its content or raw output."""
        return (
            "".join(self.printed)
            or tool_reports.text_in(self.content)
            or tool_reports.output_in(self.raw_output)
        )

    @property
    def exit_code(self) -> int | None:
        if self.terminal_exit_code is not None:
            return self.terminal_exit_code
        return tool_reports.exit_code_in(self.meta, self.raw_output)

    @property
    def failure(self) -> str:
        """Why the call failed. Empty if it did not, or if the agent does not say."""
        if self.status != "failed":
            return ""
        return tool_reports.error_in(self.raw_output) or self.output

    def apply(
        self, update: models.ToolCallUpdate | models.ToolCall, output_bytes: int = 4 * MIB
    ) -> None:
        if update.status is not None:
            self.status = update.status
        if update.title is not None:
            self.title = update.title
            self.first_title = self.first_title or update.title
        if update.kind is not None:
            self.kind = update.kind
        if update.name is not None:
            self.name = update.name
        if update.content is not None:
            if self.content and tool_reports.has_diff(self.content):
                self._earlier_diffs = self.content
                self._remember(paths_in((), self.content, None))
            self.content = update.content
        if update.locations is not None:
            if self.locations and self.locations != update.locations:
                self._remember(paths_in(self.locations, (), None))
            self.locations = update.locations
        if update.raw_input is not None:
            if self.raw_input:
                self._remember(paths_in((), (), self.raw_input))
            self.raw_input = None if update.raw_input is CLEARED else update.raw_input
        if update.raw_output is not None:
            self.raw_output = None if update.raw_output is CLEARED else update.raw_output
        if update.capabilities is not None:
            self.can_cancel = update.capabilities.cancel is not None
        if update.meta is not None:
            merged: dict[str, Any] = {**(self.meta or {}), **update.meta}
            self.meta = {key: value for key, value in merged.items() if value is not None}
            if printed := tool_reports.printed_in(update.meta):
                self.printed = _appended(self.printed, printed)
                if sum(map(len, self.printed)) > output_bytes:
                    self._keep_output(output_bytes * 3 // 4 + 1)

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
            self.permission,
            self.first_title,
            self._earlier_paths,
            self._earlier_diffs,
            self.printed,
            self.terminal_exit_code,
            self.turn,
            self.index,
        )

    def shrink(self, size: int) -> None:
        half = len(self.content) // 2
        self._remember(paths_in((), self.content[:half], None))
        self.content = self.content[half:]
        self._keep_output(size)
        self.size = size

    def _remember(self, paths: list[str]) -> None:
        if paths:
            self._earlier_paths = _appended(self._earlier_paths, tuple(paths))

    def _keep_output(self, size: int) -> None:
        if self.printed:
            self.printed = ("".join(self.printed)[-size:],)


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
    index: int = attrs.field(default=0, repr=False)

    def snapshot(self) -> AgentTerminal:
        return attrs.evolve(self, data=self.data[:])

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
    index: int = attrs.field(default=0, repr=False)

    def snapshot(self) -> Compaction:
        return attrs.evolve(self, summary=self.summary[:])

    def shrink(self, size: int) -> None:
        del self.summary[: len(self.summary) // 2]
        self.size = size


@attrs.frozen
class Question:
    """Something that the agent has asked, and waits to have answered."""

    id: int
    kind: QuestionKind
    title: str
    tool_call: ToolCallState | None = None
    """What a permission is asked for, as it was at the time."""


Entry = Message | ToolCallState | AgentTerminal | Compaction
