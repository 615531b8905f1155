"""A copy of a session's state that is kept up by its events alone. No I/O."""

from __future__ import annotations

from typing import Any

from . import events
from .entries import AgentTerminal, Compaction, Entry, Message, Question, ToolCallState


class StateView:
    """Belongs to whoever applies the events, so it stands still while they draw it."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        """By index, the oldest first."""
        self.settings: dict[str, Any] = {}
        """By the name of the state's attribute."""
        self.questions: dict[int, Question] = {}
        self.closed = False

    def apply(self, event: events.Event) -> None:
        """Take the next event. The time that it takes does not depend on what came before."""
        match event:
            case events.TextAdded(index, text):
                message = self.entries[index]
                assert isinstance(message, Message)
                message.parts.append(text)
                if len(message.parts) > message.pack_at:
                    message.pack()
            case events.EntryAdded(index, entry) | events.EntryChanged(index, entry):
                self.entries[index] = entry.snapshot()  # other views have the same event
            case events.EntryDropped(index):
                del self.entries[index]
            case events.ContentAdded(index, content):
                self._extend(self.entries[index], content)
            case events.OutputAdded(index, data, cut):
                terminal = self.entries[index]
                assert isinstance(terminal, AgentTerminal)
                terminal.data += data
                del terminal.data[:cut]
                terminal.truncated |= cut > 0
            case events.SettingChanged(name, value):
                self.settings[name] = value
            case events.QuestionOpened(question):
                self.questions[question.id] = question
            case events.QuestionClosed(question_id):
                del self.questions[question_id]
            case events.SessionEnded() | events.SessionInterrupted():
                self.closed = True
            case events.Snapshot(entries, _, settings, questions):
                self.entries = {entry.index: entry.snapshot() for entry in entries}
                self.settings = dict(settings)
                self.questions = {question.id: question for question in questions}
                self.closed = False

    @staticmethod
    def _extend(entry: Entry, content: Any) -> None:
        if isinstance(entry, Message):
            entry.attach(content)
        elif isinstance(entry, ToolCallState):
            entry.extend(content)
        elif isinstance(entry, Compaction):
            entry.summary.append(content)
