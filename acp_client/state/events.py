"""Every change to a session's state, as a value that can be read late and on any thread.

An event never changes, and shares nothing that the state will change. An entry is named by its
`index`, which counts from the session's first entry and so survives the dropping of older ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

if TYPE_CHECKING:
    from .. import models
    from .entries import Entry, Outcome, Question


@attrs.frozen
class Snapshot:
    """The whole state. It is a subscription's first event, and the first after a restart."""

    entries: tuple[Entry, ...]
    dropped: int
    settings: Mapping[str, Any]
    questions: tuple[Question, ...]


@attrs.frozen
class EntryAdded:
    index: int
    entry: Entry


@attrs.frozen
class EntryChanged:
    """`entry` takes the place of the one at `index`."""

    index: int
    entry: Entry


@attrs.frozen
class EntryDropped:
    """The oldest entry has gone, to keep the history within its limits."""

    index: int


@attrs.frozen
class TextAdded:
    """A message grew."""

    index: int
    text: str


@attrs.frozen
class ContentAdded:
    """One more of a message's attachments, a tool call's content or a compaction's summary."""

    index: int
    content: models.ContentBlock | models.ToolCallContent


@attrs.frozen
class OutputAdded:
    """A terminal printed `data`, and then lost its first `cut` bytes."""

    index: int
    data: bytes
    cut: int


@attrs.frozen
class SettingChanged:
    """The state's attribute `name`, such as "mode", "plan" or "activity", has a new value."""

    name: str
    value: Any


@attrs.frozen
class TurnBegan:
    turn: int


@attrs.frozen
class TurnEnded:
    turn: int
    stop_reason: str | None
    """None if the turn failed."""


@attrs.frozen
class QuestionOpened:
    question: Question


@attrs.frozen
class QuestionClosed:
    id: int
    outcome: Outcome


@attrs.frozen
class SessionInterrupted:
    """The agent has gone. A `Snapshot` follows if `restart` restores the session."""

    reason: str


@attrs.frozen
class SessionEnded:
    """The session is closed for good. It is a subscription's last event."""

    reason: str


Event: TypeAlias = (
    Snapshot
    | EntryAdded
    | EntryChanged
    | EntryDropped
    | TextAdded
    | ContentAdded
    | OutputAdded
    | SettingChanged
    | TurnBegan
    | TurnEnded
    | QuestionOpened
    | QuestionClosed
    | SessionInterrupted
    | SessionEnded
)
