"""What a UI draws for one session: every update folded into its present state. No I/O.

Each change goes through a method here or in the history, and that method tells the listeners.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import attrs

from .. import models
from ..base.limits import Limits
from ..base.markers import UNSET, Unset
from .entries import (
    AgentTerminal,
    Entry,
    Message,
    Outcome,
    Question,
    QuestionKind,
    Role,
    ToolCallState,
)
from .history import History
from .listeners import Listener, Listeners
from .record import TurnRecord
from .result import TurnResult
from .settings import OPTION_SETTINGS, Settings

Folder = Callable[[Any, int], object]
"""Folds in an update and its size on the wire. Returning True asks its session to look too."""

SETTINGS = (
    *OPTION_SETTINGS,
    *("title", "updated_at", "description", "commands", "plan", "plans", "usage", "cost"),
    *("activity", "background", "notices", "suggestions", "cursors", "queue_length"),
)
"""The attributes that `SettingChanged` reports."""

_OF_THE_AGENT = (
    *("config_options", "mode_state", "_mode_id", "_legacy_model", "_legacy_models"),
    *("reported_activity", "background", "suggestions"),
)
_UNLESS_REPORTED = ("title", "updated_at", "commands", "usage", "cost")

_REQUEST_SIZE = 1024  # what a tool call known only from a permission request counts for
_CURSORS = 1000
_NOTICES = 100
_PLANS = 100
_CHUNK_ROLES: dict[str, Role] = {
    "AgentMessageChunk": "agent",
    "AgentThoughtChunk": "thought",
    "SessionMessageChunk": "session",
}
_MESSAGE_ROLES: dict[str, Role] = {
    "UserMessage": "user",
    "AgentMessage": "agent",
    "AgentThought": "thought",
    "SessionMessage": "session",
}


@attrs.frozen
class Cursor:
    """A place in the conversation that the agent can go back to or fork from."""

    id: str
    anchor_type: str
    """What it stands beside: "user_message", "agent_message", "tool_call" and so on."""
    anchor_id: str
    position: str
    """Either "before" or "after" the anchor."""
    methods: frozenset[str] = frozenset()
    """What the agent takes it for at present, such as "fork"."""


class SessionState(Settings):
    """It changes as updates arrive, and may be read at any time, from any thread."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.title: str | None = None
        self.updated_at: str | None = None
        self.description: str | None = None
        """What a subagent is for."""
        self.commands: list[models.AvailableCommand] = []
        self.plans: dict[str, models.Plan | models.PlanUpdateContent] = {}
        """By id, the latest last. A plan without an id is under the empty string."""
        self.usage: models.UsageUpdate | None = None
        """How full the context is."""
        self.cost: models.Cost | None = None
        """What the session has cost so far."""
        self.background: list[models.BackgroundWork] = []
        self.suggestions: list[list[models.ContentBlock]] = []
        """Prompts that the agent expects next, the likeliest first."""
        self.queue_length = 0
        """How many prompts are in `session.queue`."""
        self.reported_activity: str | None = None
        self._listeners = Listeners()
        self.history = History(limits, self._listeners)
        self._notices: deque[models.Notice] = deque(maxlen=_NOTICES)
        self._cursors: dict[str, Cursor] = {}
        self._questions: dict[int, tuple[Question, ToolCallState | None]] = {}
        self._asked = 0
        self._cost_was_cleared = False
        self._told: dict[str, Any] = {}  # each setting as the listeners have it
        self._closed_because: str | None = None
        self._is_interrupted = False
        self._former_cost: models.Cost | None = None  # a new agent may count from zero again

    @property
    def entries(self) -> list[Entry]:
        """Messages, tool calls, agent terminals and compactions, in the order they began."""
        return list(self.history.entries)

    @property
    def messages(self) -> list[Message]:
        return [entry for entry in self.entries if isinstance(entry, Message)]

    @property
    def tool_calls(self) -> dict[str, ToolCallState]:
        return self.history.tool_calls.copy()

    @property
    def terminals(self) -> dict[str, AgentTerminal]:
        return self.history.terminals.copy()

    @property
    def dropped(self) -> int:
        """How many of the oldest entries have gone, to keep the history within its limits."""
        return self.history.dropped

    @property
    def notices(self) -> list[models.Notice]:
        return list(self._notices)

    @property
    def cursors(self) -> dict[str, Cursor]:
        return self._cursors.copy()

    @property
    def questions(self) -> list[Question]:
        """What the agent has asked, and is waiting for."""
        return [question for question, _ in list(self._questions.values())]

    @property
    def activity(self) -> str:
        """One of "idle", "running", "requires_action" and "unknown"."""
        if self._questions and self.reported_activity in (None, "running"):
            return "requires_action"
        return self.reported_activity or ("idle" if self.history.record is None else "running")

    @property
    def plan(self) -> list[models.PlanEntry]:
        """The steps of the latest plan that has steps."""
        for plan in reversed(list(self.plans.values())):
            if isinstance(plan, models.Plan | models.PlanItems):
                return plan.entries
        return []

    @property
    def background_tool_calls(self) -> set[str]:
        return {work.tool_call_id for work in self.background if hasattr(work, "tool_call_id")}

    def subscribe(self, listener: Listener) -> None:
        """Call `listener` now with a `Snapshot`, and then with each change as it happens."""
        newcomer = Listeners([listener])
        self._tell_all(newcomer)
        self._tell_if_over(newcomer)
        self._listeners += newcomer

    def unsubscribe(self, listener: Listener) -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)

    def begin_turn(
        self, text: str, attachments: list[models.ContentBlock], size: int
    ) -> TurnRecord:
        if self._listeners:
            self._listeners.tell("TurnBegan", self.history.turn + 1)
        record = self.history.begin_turn(text, attachments, size)
        record.cost_before = self.cost
        if text.startswith("/"):
            record.is_command = self._is_command(text)
        if self._listeners:
            self._publish("activity")
        return record

    def turn_result(
        self,
        record: TurnRecord,
        stop_reason: str | None,
        would_refuse: Callable[[ToolCallState], bool],
        restored: bool,
    ) -> TurnResult:
        """Return the turn so far. `restored` says that the session had turns that we never saw."""
        result = record.result(stop_reason, would_refuse)
        before, after = record.cost_before, self.cost
        if after is before or after is None or record is not self.history.record:
            return result
        if before is None or before is self._former_cost:
            result.cost = None if restored or self._cost_was_cleared else after
        elif before.currency == after.currency and after.amount >= before.amount:
            amount = round(after.amount - before.amount, 12)
            result.cost = models.Cost(amount=amount, currency=after.currency)
        return result

    def foreground_tool_calls(self, record: TurnRecord) -> list[ToolCallState]:
        """Return the turn's open calls, but for those that the agent runs in the background."""
        background = self.background_tool_calls
        return [c for c in record.tool_calls if c.is_open and c.tool_call_id not in background]

    def end_turn(self, stop_reason: str | None) -> None:
        """End the running turn, if there is one. None means that it failed."""
        if self.history.record is None:
            return
        self.history.end_turn()
        if self._listeners:
            self._publish("activity")
            self._listeners.tell("TurnEnded", self.history.turn, stop_reason)
            self._tell_if_over(self._listeners)

    def ask_permission(self, subject: models.ToolCallUpdate) -> Question:
        """Open a question about a tool call. An empty id means that it is about none."""
        if subject.tool_call_id:
            in_background = bool(self.background) and (
                subject.tool_call_id in self.background_tool_calls
            )
            call = self.history.ask_about(subject, _REQUEST_SIZE, in_background)
        else:
            call = ToolCallState("", permission="asked")
            call.apply(subject)
        return self.ask("permission", call.title, call)

    def ask(self, kind: QuestionKind, title: str, call: ToolCallState | None = None) -> Question:
        self._asked += 1
        question = Question(self._asked, kind, title, call and call.snapshot())
        self._questions[question.id] = question, call
        if self._listeners:
            self._listeners.tell("QuestionOpened", question)
            self._publish("activity")
        return question

    def close_question(self, question: Question, outcome: Outcome) -> None:
        """Note how a question was answered. Only the first answer counts."""
        if (opened := self._questions.pop(question.id, None)) is None:
            return
        if opened[1] is not None and outcome in ("allowed", "refused"):
            self.history.settle_permission(opened[1], allowed=outcome == "allowed")
        if self._listeners:
            self._listeners.tell("QuestionClosed", question.id, outcome)
            self._publish("activity")

    def close(self, reason: str, *, crashed: bool = False, interrupted: bool = False) -> None:
        """Note that the session is closed. Listeners are told once its turn has ended too."""
        self._closed_because, self._is_interrupted = reason, interrupted
        if self.activity != "idle":
            self.reported_activity = "unknown"
        for question in self.questions:
            self.close_question(question, "cancelled")
        if crashed:
            self.history.close_tool_calls(self.history.tool_calls.values(), "failed")
        self._publish("activity")
        self._tell_if_over(self._listeners)

    def reopen(self, fresh: SessionState) -> None:
        """Go on with a new agent, of which `fresh` has heard. The conversation stays ours."""
        self._closed_because, self._former_cost = None, self.cost
        for name in _OF_THE_AGENT:
            setattr(self, name, getattr(fresh, name))
        for name in _UNLESS_REPORTED:
            setattr(self, name, getattr(fresh, name) or getattr(self, name))
        self._cursors |= fresh._cursors
        if self._listeners:
            self._tell_all(self._listeners)

    def set_queue_length(self, length: int) -> None:
        self.queue_length = length
        self._publish("queue_length")

    def set_title(self, title: str | None) -> None:
        self.title = title
        self._publish("title")

    def set_commands(self, commands: list[models.AvailableCommand]) -> None:
        self.commands = commands
        self._publish("commands")

    def set_activity(self, update: models.StateUpdate | None, size: int = 0) -> bool:
        self.reported_activity = None if update is None else getattr(update, "state", "unknown")
        if (background := getattr(update, "background", None)) is not None:
            self.background = background
        self._publish("background", "activity")
        return True

    def describe_subagent(self, update: models.SubagentUpdate) -> None:
        """Fold in what this subagent's parent says of it."""
        if update.title is not UNSET:
            self.title = update.title
        if update.description is not UNSET:
            self.description = update.description
        self._publish("title", "description")
        if update.state is not UNSET:
            self.set_activity(update.state)

    def clear_cost(self) -> None:
        self._cost_was_cleared |= self.cost is not None
        self.cost = None
        self._publish("cost")

    def set_suggestions(self, prompts: list[list[models.ContentBlock]]) -> None:
        self.suggestions = prompts
        self._publish("suggestions")

    def put_cursor(
        self, cursor_id: str, anchor: tuple[str, str, str] | None, methods: frozenset[str] | Unset
    ) -> None:
        """Add or change a cursor. Its anchor (type, id, position) is fixed by the first report."""
        cursor = self._cursors.get(cursor_id) or (Cursor(cursor_id, *anchor) if anchor else None)
        if cursor is None:
            return
        if methods is not UNSET:
            cursor = attrs.evolve(cursor, methods=methods)
        self._cursors[cursor_id] = cursor
        if len(self._cursors) > _CURSORS:
            del self._cursors[next(iter(self._cursors))]
        self._publish("cursors")

    def folder(self, kind: type) -> Folder:
        """Return how updates of this class fold in. Going by name leaves other classes unbuilt."""
        name, history = kind.__name__, self.history
        if name in _CHUNK_ROLES:
            return history.chunk_folder(_CHUNK_ROLES[name])
        if name in _MESSAGE_ROLES:
            return self._replace_message
        if name.endswith("StateUpdate"):
            return self.set_activity
        folders: dict[str, Folder] = {
            "UserMessageChunk": self._user_chunk_folder(),
            "ToolCall": history.start_tool_call,
            "ToolCallUpdate": history.merge_tool_call,
            "ToolCallContentChunk": history.extend_tool_call,
            "TerminalUpdate": history.update_terminal,
            "TerminalOutputChunk": history.extend_terminal,
            "CompactionUpdate": history.update_compaction,
            "CompactionSummaryChunk": history.extend_compaction,
            "Plan": lambda update, _: self._put_plan("", update),
            "PlanUpdate": lambda u, _: self._put_plan(getattr(u.plan, "plan_id", ""), u.plan),
            "PlanRemoved": lambda update, _: self._put_plan(update.plan_id, None),
            "AvailableCommandsUpdate": lambda u, _: self.set_commands(u.available_commands),
            "CurrentModeUpdate": lambda update, _: self.set_mode(update.current_mode_id),
            "ConfigOptionUpdate": lambda update, _: self.set_config_options(update.config_options),
            "SessionInfoUpdate": self._update_info,
            "UsageUpdate": self._update_usage,
            "Notice": self._add_notice,
            "SubagentUpdate": lambda update, _: True,
            "ReplayComplete": lambda update, _: True,
            "Unknown": lambda update, _: True,
        }
        return folders.get(name, lambda update, _: None)

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        return value.copy() if isinstance(value, list | dict) else value

    def _publish(self, *names: str) -> None:
        """Tell the listeners of those of these settings that have changed."""
        for name in names if self._listeners else ():
            value, told = self._setting(name), self._told[name]
            if value != told or (isinstance(value, dict) and list(value) != list(told)):
                self._told[name] = value
                size = 100 * len(value) if isinstance(value, list | dict) else 0
                self._listeners.tell("SettingChanged", name, value, size=size)

    def _tell_all(self, listeners: Listeners) -> None:
        self._told = {name: self._setting(name) for name in SETTINGS}
        entries = tuple([entry.snapshot() for entry in self.history.entries])
        settings = MappingProxyType(self._told.copy())
        listeners.tell("Snapshot", entries, self.dropped, settings, tuple(self.questions))

    def _tell_if_over(self, listeners: Listeners) -> None:
        if self._closed_because is None or self.history.record is not None:
            return
        if self._is_interrupted:
            listeners.tell("SessionInterrupted", self._closed_because)
        else:
            listeners.tell("SessionEnded", self._closed_because)
            listeners.clear()

    def _is_command(self, text: str) -> bool:
        """A prompt may start with a path too. Where the agent lists its commands, go by those."""
        word = re.match(r"/([\w:.$-]+)(?:\s|$)", text)
        names = [command.name.lstrip("/").partition(" ")[0] for command in self.commands]
        return word is not None and (not names or word[1] in names)

    def _add_notice(self, update: models.Notice, size: int) -> None:
        self._notices.append(update)
        self._publish("notices")

    def _user_chunk_folder(self) -> Folder:
        fold = self.history.chunk_folder("user")

        def fold_echo(update: Any, size: int) -> bool:
            fold(update, size)
            return True

        return fold_echo

    def _replace_message(self, update: models.AgentMessage, size: int) -> bool:
        role = _MESSAGE_ROLES[type(update).__name__]
        blocks = None if update.content is UNSET else update.content or []
        self.history.replace_message(role, update.message_id, blocks, size)
        return role == "user"

    def _put_plan(self, plan_id: str, plan: models.Plan | models.PlanUpdateContent | None) -> None:
        self.plans.pop(plan_id, None)
        if plan is not None:
            self.plans[plan_id] = plan
            if len(self.plans) > _PLANS:
                del self.plans[next(iter(self.plans))]
        if self._listeners:
            self._publish("plans", "plan")

    def _update_info(self, update: models.SessionInfoUpdate, size: int) -> None:
        if update.title is not UNSET:
            self.title = update.title
        if update.updated_at is not UNSET:
            self.updated_at = update.updated_at
        self._publish("title", "updated_at")
        match update.meta, self.history.record:
            # codex passes its model's error on as a message, and marks it only here.
            case {"codex": {"threadStatus": {"type": "systemError" | "active" as kind}}}, record:
                if record is not None:
                    record.reported_failure = kind == "systemError"

    def _update_usage(self, update: models.UsageUpdate, size: int) -> None:
        self.usage = update
        self.cost = update.cost or self.cost
        self._publish("usage", "cost")
