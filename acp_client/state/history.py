"""A session's messages, tool calls and the like, in order and within bounds. No I/O.

Each update folds in at a cost that does not depend on the history's length. The running turn
shares the entries, and keeps its own even after they have been dropped here. Whatever changes an
entry tells the listeners.
"""

from __future__ import annotations

import binascii
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .. import models
from ..base.limits import Limits
from .entries import AgentTerminal, Compaction, Entry, Message, Role, ToolCallState
from .listeners import Listeners
from .record import TurnRecord

if TYPE_CHECKING:
    from ..models import ContentBlock

logger = logging.getLogger("acp_client")

_FRUITLESS_WAITS = 3


class Watch:
    """The running turn, as a session and all of its subagents see it."""

    __slots__ = ("record", "room")

    def __init__(self) -> None:
        self.record: TurnRecord | None = None
        self.room = sys.maxsize
        """What is left of `Limits.max_turn_bytes`."""


class History:
    def __init__(self, limits: Limits, listeners: Listeners) -> None:
        self.entries: deque[Entry] = deque()
        self.tool_calls: dict[str, ToolCallState] = {}
        self.terminals: dict[str, AgentTerminal] = {}
        self.dropped = 0
        self.record: TurnRecord | None = None
        self.watch = Watch()
        self.turn = 0
        self._listeners = listeners
        self._limits = limits
        self._max_entries = limits.history_entries
        self._room = limits.history_bytes
        self._messages: dict[tuple[Role, str], Message] = {}
        self._compactions: dict[str, Compaction] = {}
        self._last_said: Message | None = None
        self._last_said_before: Message | None = None  # when the turn began
        self._called_since_said = False
        self._fruitless_waits = 0
        self._reuses_ids = False
        self._open: Message | None = None  # where the last chunk went
        self._unechoed: Message | None = None  # our prompt, until the agent reports it itself

    @property
    def extent(self) -> tuple[int, int]:
        """A value that changes whenever the history grows."""
        return len(self.entries) + self.dropped, self._room

    def begin_turn(self, text: str, attachments: list[ContentBlock], size: int) -> TurnRecord:
        self.turn += 1
        self._unechoed = prompt = Message("user", None, self.turn, [text], attachments)
        self._add(prompt, size)
        self._last_said_before, self._called_since_said = self._last_said, False
        self.record = self.watch.record = TurnRecord()
        self.record.reuses_ids = self._reuses_ids
        self.watch.room = self._limits.max_turn_bytes
        return self.record

    def add_aside(self, text: str, attachments: list[ContentBlock], size: int) -> None:
        """Add what the user said while the turn was running."""
        self._unechoed = message = Message("user", None, self.turn, [text], attachments)
        self._called_since_said = True  # like a tool call, it parts what the agent says
        self._add(message, size)

    def end_turn(self) -> None:
        if (record := self.record) is not None:
            if record.awaited_text and not record.has_text:
                self._fruitless_waits += 1
            if record.leftovers:
                self._reuses_ids = record.reuses_ids or record.leftovers == record.answer
        self.record = self.watch.record = self._unechoed = self._open = None
        self.watch.room = sys.maxsize
        if self._room < 0:
            self._trim()

    def awaits_late_text(self) -> bool:
        """Say whether a turn that the agent has ended should stay open for text that trails it.

        A session whose turns are silent time after time stops paying for that, until it speaks.
        """
        record = self.record
        if record is None:
            return False
        if not record.awaited_text and not record.has_text:
            record.awaited_text = self._fruitless_waits < _FRUITLESS_WAITS
        return record.awaited_text

    def report_to(self, parent: History) -> None:
        """Count this subagent's work towards the turns of `parent`."""
        self.watch = parent.watch

    def refuse(self, title: str, kind: str, path: str | None = None) -> None:
        """List a request that is no tool call, as for a file, in the turn's `refused`."""
        call = ToolCallState("", title, kind, "failed")
        if path is not None:
            call.locations = [models.ToolCallLocation(path=path)]
        self.settle_permission(call, allowed=False)

    def settle_permission(self, call: ToolCallState, *, allowed: bool) -> None:
        call.permission = "allowed" if allowed else "refused"
        if not allowed and self.watch.record is not None:
            self.watch.record.refused.append(call)
        if call.tool_call_id:  # else it is in no history
            self._changed(call)

    def close_tool_calls(self, calls: Iterable[ToolCallState], status: str) -> None:
        for call in calls:
            if call.is_open:
                call.status = status
                self._changed(call)

    def chunk_folder(self, role: Role) -> Callable[[Any, int], None]:
        """Return the function that folds chunks of `role`. It runs once per streamed token."""
        text_content, listeners = models.TextContent, self._listeners

        def fold(chunk: Any, size: int) -> None:
            message, block = self._open, chunk.content
            is_text = type(block) is text_content
            if message is None or message.role is not role or message.id != chunk.message_id:
                if is_text and not block.text:
                    return
                message = self._open = self._message_for(role, chunk.message_id)
            if is_text:
                size = len(text := block.text)
                message.parts.append(text)
                if len(message.parts) > message.pack_at:
                    message.pack()
                if listeners:
                    listeners.tell("TextAdded", message.index, text, size=size)
            else:
                message.attach(block)
                listeners.tell("ContentAdded", message.index, block, size=size)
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
            if self.record is not None:
                self.record.breaks.pop(message, None)
            self._changed(message, size)
            self._resize(message, size)

    def is_earlier_prompt(self, message_id: str) -> bool:
        message = self._messages.get(("user", message_id))
        return message is not None and message.turn < self.turn

    def is_announced(self, tool_call_id: str) -> bool:
        call = self._find_tool_call(tool_call_id)
        return call is not None and call.announced

    def start_tool_call(self, update: models.ToolCall, size: int) -> None:
        call = self.tool_calls.get(update.tool_call_id)
        # Some agents number their calls afresh in each turn, or in each step of it.
        if call is None or call.turn != self.turn or (call.announced and not call.is_open):
            call = ToolCallState(update.tool_call_id)
            call.announced = True
            return self._add_tool_call(call, update, size)
        # Announced twice, or after its permission request: defaults must not erase anything.
        before = call.snapshot()
        call.apply(update, self._limits.terminal_output_bytes)
        call.title = call.title or before.title
        call.kind = before.kind if call.kind == "other" else call.kind
        call.content = call.content or before.content
        call.locations = call.locations or before.locations
        call.announced = True
        self._merged(call, size)

    def merge_tool_call(self, update: models.ToolCallUpdate, size: int) -> None:
        call = self.tool_calls.get(update.tool_call_id) or self._find_tool_call(update.tool_call_id)
        if call is None:
            return self._add_tool_call(ToolCallState(update.tool_call_id), update, size)
        call.apply(update, self._limits.terminal_output_bytes)
        self._merged(call, size)

    def ask_about(
        self, update: models.ToolCallUpdate, size: int, in_background: bool
    ) -> ToolCallState:
        """Merge a permission request's call, but never into an old one that had the same id.

        It would inherit that call's kind, and a policy might approve a command as a read.
        """
        call = self._find_tool_call(update.tool_call_id)
        if call and call.is_open and (call.turn == self.turn or in_background):
            call.permission = "asked"
            self.merge_tool_call(update, size)
        else:
            call = ToolCallState(update.tool_call_id, permission="asked")
            self._add_tool_call(call, update, size)
        return call

    def extend_tool_call(self, chunk: models.ToolCallContentChunk, size: int) -> None:
        if (call := self._find_tool_call(chunk.tool_call_id)) is None:
            self._add_tool_call(call := ToolCallState(chunk.tool_call_id), None, 0)
        call.extend(chunk.content)
        if call.size >= 0:
            self._listeners.tell("ContentAdded", call.index, chunk.content, size=size)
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
        self._changed(terminal, len(terminal.data))
        if update.output is not models.UNSET:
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
        self._changed(compaction, size)
        if update.summary is not models.UNSET:
            self._resize(compaction, size)

    def extend_compaction(self, chunk: models.CompactionSummaryChunk, size: int) -> None:
        compaction = self._compaction(chunk.compaction_id)
        compaction.summary.append(chunk.content)
        self._listeners.tell("ContentAdded", compaction.index, chunk.content, size=size)
        self._resize(compaction, compaction.size + size)

    def _message_for(self, role: Role, message_id: str | None) -> Message:
        """Return the message for a chunk that does not follow on from the one before."""
        known = self._messages.get((role, message_id)) if message_id is not None else None
        record = self.record if role == "agent" else None
        if known is not None and known.turn == self.turn:
            if record is not None and self._called_since_said and known is self._last_said:
                record.breaks.setdefault(known, []).append(sum(map(len, known.parts)))
                self._called_since_said = False
            return known
        message = self._new_message(role, message_id)
        if known is not None and record is not None:
            record.leftovers.append(message)
            # Only a turn's last message has a tail, and only replay comes before any turn.
            record.reuses_ids |= known.turn > 0 and known is not self._last_said_before
        return message

    def _new_message(self, role: Role, message_id: str | None) -> Message:
        if role == "user" and self._unechoed is not None:
            message, self._unechoed = self._unechoed, None
            message.id, message.parts, message.attachments = message_id, [], ()
            self._changed(message)
            self._resize(message, 0)
        else:
            message = Message(role, message_id, self.turn, [])
            message.follows_call = self._called_since_said
            self._add(message, 0)
        if message_id is not None:
            self._messages[role, message_id] = message
        if role == "agent":
            if self.record is not None:
                self.record.answer.append(message)
            self._last_said, self._called_since_said, self._fruitless_waits = message, False, 0
        return message

    def _find_tool_call(self, tool_call_id: str) -> ToolCallState | None:
        call = self.tool_calls.get(tool_call_id)
        if call is None and self.record is not None:
            return self.record.by_id.get(tool_call_id)
        return call

    def _add_tool_call(
        self,
        call: ToolCallState,
        update: models.ToolCall | models.ToolCallUpdate | None,
        size: int,
    ) -> None:
        if update is not None:
            call.apply(update, self._limits.terminal_output_bytes)
        call.turn, self._called_since_said = self.turn, True
        self.tool_calls[call.tool_call_id] = call
        if self.record is not None:
            self.record.tool_calls.append(call)
            self.record.by_id[call.tool_call_id] = call
        elif self.watch.record is not None:
            self.watch.record.delegated.append(call)
        if self.terminals:
            self._copy_terminal(call)
        self._add(call, size)

    def _merged(self, call: ToolCallState, size: int) -> None:
        if self.terminals:
            self._copy_terminal(call)
        if self._listeners:
            self._changed(call, size)
        if call.printed:
            size += sum(map(len, call.printed))
        if size > call.size:
            self._resize(call, size)

    def _copy_terminal(self, call: ToolCallState) -> None:
        """Give a finished call the output of the terminal that it ran in."""
        for item in () if call.is_open else call.content:
            if terminal := self.terminals.get(getattr(item, "terminal_id", "")):
                call.printed = (terminal.output,)
                status = terminal.exit_status
                call.terminal_exit_code = status.exit_code if status else None

    def _terminal(self, terminal_id: str) -> AgentTerminal:
        if terminal_id not in self.terminals:
            self.terminals[terminal_id] = terminal = AgentTerminal(terminal_id)
            self._add(terminal, 0)
        return self.terminals[terminal_id]

    def _write_terminal(self, terminal: AgentTerminal, encoded: str) -> None:
        try:
            data = binascii.a2b_base64(encoded)
        except ValueError:
            logger.warning("A terminal's output is not base64, and is left out of the state.")
            data = b""
        terminal.data += data
        self._room += terminal.size
        whole = len(terminal.data)
        terminal.shrink(self._limits.terminal_output_bytes)
        cut = whole - terminal.size
        self._listeners.tell("OutputAdded", terminal.index, data, cut, size=len(data))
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
        entry.index = self.dropped + (count := len(self.entries))
        self.entries.append(entry)
        if self._listeners:
            self._listeners.tell("EntryAdded", entry.index, entry.snapshot(), size=size)
        if count >= self._max_entries:
            self._drop_oldest()
        if size:
            self._resize(entry, size)

    def _changed(self, entry: Entry, size: int = 0) -> None:
        if self._listeners and entry.size >= 0:
            self._listeners.tell("EntryChanged", entry.index, entry.snapshot(), size=size)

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
            self._changed(last, last.size)

    def _drop_oldest(self) -> None:
        entry = self.entries.popleft()
        self.dropped += 1
        self._room += entry.size
        entry.size = -1  # no longer counted
        if self._listeners:
            self._listeners.tell("EntryDropped", entry.index)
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
