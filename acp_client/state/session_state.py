"""What a UI draws for one session: every update folded into its present state. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import models
from ..base.limits import Limits
from ..base.text import as_text
from ..protocol.dialect import decode_optional
from .entries import AgentTerminal, Entry, Message, Role, ToolCallState
from .history import History

if TYPE_CHECKING:
    from ..protocol.dialect import Dialect, Raw

Folder = Callable[[Any, int], object]
"""Folds in an update and its size on the wire. Returning True asks its session to look too."""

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


def choices(option: models.SessionConfigSelect) -> list[models.SessionConfigSelectOption]:
    """Return the values that a select option offers, out of their groups."""
    flat: list[models.SessionConfigSelectOption] = []
    for item in option.options:
        flat += item.options if isinstance(item, models.SessionConfigSelectGroup) else [item]
    return flat


class SessionState:
    """It changes as updates arrive, and may be read at any time, from any thread."""

    def __init__(self, limits: Limits) -> None:
        self.title: str | None = None
        self.updated_at: str | None = None
        self.description: str | None = None
        """What a subagent is for."""
        self.commands: list[models.AvailableCommand] = []
        self.config_options: list[models.SessionConfigOption] = []
        self.plans: dict[str, models.Plan | models.PlanUpdateContent] = {}
        """By id, the latest last. A plan without an id is under the empty string."""
        self.usage: models.UsageUpdate | None = None
        """How full the context is."""
        self.cost: models.Cost | None = None
        """What the session has cost so far."""
        self.background: list[models.BackgroundWork] = []
        self.reported_activity: str | None = None
        self.history = History(limits)
        self.mode_state: models.SessionModeState | None = None
        self.legacy_models: Raw | None = None
        """The `models` object of agents that are older than config options."""
        self._mode_id: str | None = None
        self._notices: deque[models.Notice] = deque(maxlen=_NOTICES)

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
    def activity(self) -> str:
        """One of "idle", "running", "requires_action" and "unknown"."""
        return self.reported_activity or ("idle" if self.history.record is None else "running")

    @property
    def plan(self) -> list[models.PlanEntry]:
        """The steps of the latest plan that has steps."""
        for plan in reversed(list(self.plans.values())):
            if isinstance(plan, models.Plan | models.PlanItems):
                return plan.entries
        return []

    @property
    def mode(self) -> str | None:
        option = self.select_option("mode")
        return self._mode_id or (option.current_value if option else None)

    @property
    def modes(self) -> dict[str, str]:
        """The name of each mode on offer, by id."""
        if self.mode_state is not None:
            return {mode.id: mode.name for mode in self.mode_state.available_modes}
        return self._names("mode")

    @property
    def model(self) -> str | None:
        if option := self.select_option("model"):
            return option.current_value
        current = (self.legacy_models or {}).get("currentModelId")
        return current if isinstance(current, str) else None

    @property
    def model_choices(self) -> dict[str, str]:
        """The name of each model on offer, by id."""
        listed = (self.legacy_models or {}).get("availableModels")
        return self._names("model") or {
            model["modelId"]: as_text(model.get("name", model["modelId"]))
            for model in (listed if isinstance(listed, list) else ())
            if isinstance(model, dict) and isinstance(model.get("modelId"), str)
        }

    @property
    def background_tool_calls(self) -> set[str]:
        return {work.tool_call_id for work in self.background if hasattr(work, "tool_call_id")}

    def select_option(self, category: str) -> models.SessionConfigSelect | None:
        """Return the first select option of that category or, failing that, with that id."""
        selects = [o for o in self.config_options if isinstance(o, models.SessionConfigSelect)]
        found = [o for o in selects if o.category == category]
        return next(iter(found or [o for o in selects if o.id == category]), None)

    def set_up(self, result: Raw, dialect: Dialect) -> None:
        """Fold in the result of the request that made, loaded or resumed the session."""
        if result.get("modes") is not None:
            self.mode_state = decode_optional(models.SessionModeState, result["modes"])
            self._mode_id = self.mode_state.current_mode_id if self.mode_state else None
        if result.get("configOptions"):
            self.config_options = dialect.config_options(result)
        if result.get("availableCommands") and (
            listed := decode_optional(models.AvailableCommandsUpdate, result)
        ):
            self.commands = listed.available_commands
        if isinstance(result.get("models"), dict):
            self.legacy_models = result["models"]

    def set_mode(self, mode_id: str) -> None:
        self._mode_id = mode_id

    def set_config_options(self, options: list[models.SessionConfigOption]) -> None:
        before = self.select_option("mode")
        self.config_options = options
        after = self.select_option("mode")
        # Agents that offer the mode both ways may report a change in only one.
        if after and (before is None or before.current_value != after.current_value):
            self._mode_id = None

    def set_activity(self, update: models.StateUpdate | None, size: int = 0) -> bool:
        self.reported_activity = None if update is None else getattr(update, "state", "unknown")
        if (background := getattr(update, "background", None)) is not None:
            self.background = background
        return True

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
            "AvailableCommandsUpdate": lambda u, _: setattr(self, "commands", u.available_commands),
            "CurrentModeUpdate": lambda update, _: self.set_mode(update.current_mode_id),
            "ConfigOptionUpdate": lambda update, _: self.set_config_options(update.config_options),
            "SessionInfoUpdate": self._update_info,
            "UsageUpdate": self._update_usage,
            "Notice": lambda update, _: self._notices.append(update),
            "SubagentUpdate": lambda update, _: True,
            "ReplayComplete": lambda update, _: True,
        }
        return folders.get(name, lambda update, _: None)

    def _names(self, category: str) -> dict[str, str]:
        option = self.select_option(category)
        return {choice.value: choice.name for choice in choices(option)} if option else {}

    def _user_chunk_folder(self) -> Folder:
        fold = self.history.chunk_folder("user")

        def fold_echo(update: Any, size: int) -> bool:
            fold(update, size)
            return True

        return fold_echo

    def _replace_message(self, update: models.AgentMessage, size: int) -> bool:
        role = _MESSAGE_ROLES[type(update).__name__]
        blocks = None if update.content is models.UNSET else update.content or []
        self.history.replace_message(role, update.message_id, blocks, size)
        return role == "user"

    def _put_plan(self, plan_id: str, plan: models.Plan | models.PlanUpdateContent | None) -> None:
        self.plans.pop(plan_id, None)
        if plan is not None:
            self.plans[plan_id] = plan
            if len(self.plans) > _PLANS:
                del self.plans[next(iter(self.plans))]

    def _update_info(self, update: models.SessionInfoUpdate, size: int) -> None:
        if update.title is not models.UNSET:
            self.title = update.title
        if update.updated_at is not models.UNSET:
            self.updated_at = update.updated_at

    def _update_usage(self, update: models.UsageUpdate, size: int) -> None:
        self.usage = update
        self.cost = update.cost or self.cost
