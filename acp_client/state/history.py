"""A session's messages, tool calls and the like, in order and within bounds. No I/O.

Each update folds in at a cost that does not depend on the history's length. The running turn
shares the entries, and keeps its own even after they have been dropped here.
"""

from __future__ import annotations

import binascii
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .. import models
from ..base.limits import Limits
from .entries import AgentTerminal, Compaction, Entry, Message, Role, ToolCallState

if TYPE_CHECKING:
    from ..models import ContentBlock

logger = logging.getLogger("acp_client")


class TurnRecord:
    """What the running turn has produced."""

    def __init__(self) -> None:
        self.answer: list[Message] = []
        self.tool_calls: list[ToolCallState] = []
        self.by_id: dict[str, ToolCallState] = {}

    @property
    def extent(self) -> tuple[int, int]:
        return sum(message.size for message in self.answer), len(self.tool_calls)


class History:
    def __init__(self, limits: Limits) -> None:
        self.entries: deque[Entry] = deque()
        self.tool_calls: dict[str, ToolCallState] = {}
        self.terminals: dict[str, AgentTerminal] = {}
        self.dropped = 0
        self.record: TurnRecord | None = None
        self._limits = limits
        self._max_entries = limits.history_entries
        self._room = limits.history_bytes
        self._messages: dict[tuple[Role, str], Message] = {}
        self._compactions: dict[str, Compaction] = {}
        self._turn = 0
        self._open: Message | None = None  # where the last chunk went
        self._unechoed: Message | None = None  # our prompt, until the agent reports it itself

    @property
    def extent(self) -> tuple[int, int]:
        """A value that changes whenever the history grows."""
        return len(self.entries) + self.dropped, self._room

    def begin_turn(self, text: str, attachments: list[ContentBlock], size: int) -> TurnRecord:
        self._turn += 1
        self._unechoed = prompt = Message("user", None, self._turn, [text], attachments)
        self._add(prompt, size)
        self.record = TurnRecord()
        return self.record

    def end_turn(self) -> None:
        self.record = self._unechoed = None
        if self._room < 0:
            self._trim()

    def chunk_folder(self, role: Role) -> Callable[[Any, int], None]:
        """Return the function that folds chunks of `role`. It runs once per streamed token."""
        text_content = models.TextContent

        def fold(chunk: Any, size: int) -> None:
            message, block = self._open, chunk.content
            is_text = type(block) is text_content
            if message is None or message.role is not role or message.id != chunk.message_id:
                if is_text and not block.text:
                    return
                message = self._messages.get((role, chunk.message_id)) if self._messages else None
                if message is None or message.turn != self._turn:
                    message = self._new_message(role, chunk.message_id)
                self._open = message
            if is_text:
                size = len(block.text)
                message.parts.append(block.text)
                if len(message.parts) > message.pack_at:
                    message.pack()
            else:
                message.attach(block)
            message.size += size
            self._room -= size
            if self._room < 0:
                self._trim()

        return fold

    def replace_message(
        self, role: Role, message_id: str, blocks: Sequence[ContentBlock] | None, size: int
    ) -> None:
        """Create the message if it is new, and set its content unless `blocks` is None."""
        message = self._messages.get((role, message_id)) or self._new_message(role, message_id)
        if blocks is not None:
            message.parts, message.attachments = [], ()
            for block in blocks:
                if isinstance(block, models.TextContent):
                    message.parts.append(block.text)
                else:
                    message.attach(block)
            self._resize(message, size)

    def is_announced(self, tool_call_id: str) -> bool:
        call = self._find_tool_call(tool_call_id)
        return call is not None and call.announced

    def start_tool_call(self, update: models.ToolCall, size: int) -> None:
        call = self.tool_calls.get(update.tool_call_id)
        # Some agents number their calls afresh in each turn, or in each step of it.
        if call is None or call.turn != self._turn or (call.announced and not call.is_open):
            call = self._new_tool_call(update.tool_call_id, size)
            call.apply(update)
        else:
            # Announced twice, or after its permission request: defaults must not erase anything.
            before = call.snapshot()
            call.apply(update)
            call.title = call.title or before.title
            call.kind = before.kind if call.kind == "other" else call.kind
            call.content = call.content or before.content
            call.locations = call.locations or before.locations
            self._resize(call, max(size, call.size))
        call.announced = True

    def merge_tool_call(self, update: models.ToolCallUpdate, size: int) -> ToolCallState:
        call = self.tool_calls.get(update.tool_call_id) or self._tool_call(update.tool_call_id)
        call.apply(update)
        if size > call.size:
            self._resize(call, size)
        return call

    def ask_about(
        self, update: models.ToolCallUpdate, size: int, in_background: bool
    ) -> ToolCallState:
        """Merge a permission request's call, but never into an old one that had the same id.

        It would inherit that call's kind, and a policy might approve a command as a read.
        """
        call = self._find_tool_call(update.tool_call_id)
        if call and not (call.is_open and (call.turn == self._turn or in_background)):
            self._new_tool_call(update.tool_call_id, 0)
        return self.merge_tool_call(update, size)

    def extend_tool_call(self, chunk: models.ToolCallContentChunk, size: int) -> None:
        call = self._tool_call(chunk.tool_call_id)
        call.extend(chunk.content)
        self._resize(call, call.size + size)

    def update_terminal(self, update: models.TerminalUpdate, size: int) -> None:
        terminal = self._terminal(update.terminal_id)
        if update.command is not models.UNSET:
            terminal.command = update.command
        if update.cwd is not models.UNSET:
            terminal.cwd = update.cwd
        if update.exit_status is not models.UNSET:
            terminal.exit_status = update.exit_status
        if update.capabilities is not models.UNSET:
            terminal.can_cancel = bool(update.capabilities and update.capabilities.cancel)
        if update.output is not models.UNSET:
            terminal.data.clear()
            terminal.truncated = False
            self._write_terminal(terminal, update.output.data if update.output else "")

    def extend_terminal(self, chunk: models.TerminalOutputChunk, size: int) -> None:
        self._write_terminal(self._terminal(chunk.terminal_id), chunk.data)

    def update_compaction(self, update: models.CompactionUpdate, size: int) -> None:
        compaction = self._compaction(update.compaction_id)
        if update.status is not models.UNSET:
            compaction.status = update.status or "in_progress"
        if update.error is not models.UNSET:
            compaction.error = update.error
        if update.summary is not models.UNSET:
            compaction.summary = list(update.summary or ())
            self._resize(compaction, size)

    def extend_compaction(self, chunk: models.CompactionSummaryChunk, size: int) -> None:
        compaction = self._compaction(chunk.compaction_id)
        compaction.summary.append(chunk.content)
        self._resize(compaction, compaction.size + size)

    def _new_message(self, role: Role, message_id: str | None) -> Message:
        if role == "user" and self._unechoed is not None:
            message, self._unechoed = self._unechoed, None
            message.id, message.parts, message.attachments = message_id, [], ()
            self._resize(message, 0)
        else:
            message = Message(role, message_id, self._turn, [])
            self._add(message, 0)
        if message_id is not None:
            self._messages[role, message_id] = message
        if role == "agent" and self.record is not None:
            self.record.answer.append(message)
        return message

    def _find_tool_call(self, tool_call_id: str) -> ToolCallState | None:
        call = self.tool_calls.get(tool_call_id)
        if call is None and self.record is not None:
            return self.record.by_id.get(tool_call_id)
        return call

    def _tool_call(self, tool_call_id: str) -> ToolCallState:
        return self._find_tool_call(tool_call_id) or self._new_tool_call(tool_call_id, 0)

    def _new_tool_call(self, tool_call_id: str, size: int) -> ToolCallState:
        call = self.tool_calls[tool_call_id] = ToolCallState(tool_call_id)
        call.turn = self._turn
        if self.record is not None:
            self.record.tool_calls.append(call)
            self.record.by_id[tool_call_id] = call
        self._add(call, size)
        return call

    def _terminal(self, terminal_id: str) -> AgentTerminal:
        if terminal_id not in self.terminals:
            self.terminals[terminal_id] = terminal = AgentTerminal(terminal_id)
            self._add(terminal, 0)
        return self.terminals[terminal_id]

    def _write_terminal(self, terminal: AgentTerminal, encoded: str) -> None:
        try:
            terminal.data += binascii.a2b_base64(encoded)
        except ValueError:
            logger.warning("A terminal's output is not base64, and is left out of the state.")
        self._room += terminal.size
        terminal.shrink(self._limits.terminal_output_bytes)
        self._room -= terminal.size
        if self._room < 0:
            self._trim()

    def _compaction(self, compaction_id: str) -> Compaction:
        if compaction_id not in self._compactions:
            self._compactions[compaction_id] = compaction = Compaction(compaction_id)
            self._add(compaction, 0)
        return self._compactions[compaction_id]

    def _add(self, entry: Entry, size: int) -> None:
        self._open = None
        self.entries.append(entry)
        if len(self.entries) > self._max_entries:
            self._drop_oldest()
        if size:
            self._resize(entry, size)

    def _resize(self, entry: Entry, size: int) -> None:
        if entry.size >= 0:
            self._room -= size - entry.size
            entry.size = size
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        while self._room < 0 and len(self.entries) > 1:
            self._drop_oldest()
        last = self.entries[-1]
        # A turn's answer is kept whole until its result has been made.
        if self._room < 0 and not (self.record and last in self.record.answer[-1:]):
            last.shrink(self._limits.history_bytes // 2 + 1)
            self._room = self._limits.history_bytes - last.size

    def _drop_oldest(self) -> None:
        entry = self.entries.popleft()
        self.dropped += 1
        self._room += entry.size
        entry.size = -1  # no longer counted
        if isinstance(entry, Message):
            if entry.id is not None and self._messages.get((entry.role, entry.id)) is entry:
                del self._messages[entry.role, entry.id]
            if entry is self._open:
                self._open = None
            if entry is self._unechoed:
                self._unechoed = None
        elif isinstance(entry, ToolCallState):
            if self.tool_calls.get(entry.tool_call_id) is entry:
                del self.tool_calls[entry.tool_call_id]
        elif isinstance(entry, AgentTerminal):
            del self.terminals[entry.terminal_id]
        else:
            del self._compactions[entry.compaction_id]
