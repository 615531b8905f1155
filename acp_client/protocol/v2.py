"""Protocol v2, where it differs from v1. No I/O.

Payloads that only spell a v1 thing differently are respelt before they are decoded, so that a
program meets one set of classes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import models
from ..errors import INTERNAL_ERROR
from ..state.entries import CLEARED
from .convert import UPDATE_DECODERS, decode
from .dialect import BUSY, Decoders, Dialect, Ending, SessionDecoders, Setup, TurnEnd
from .raw import Raw, dig, obj, objects

if TYPE_CHECKING:
    from ..models import IdleStateUpdate, SessionConfigOption, SessionUpdate, ToolCallUpdate
    from ..state.session_state import SessionState
    from .features import Feature

_LONGEST_KEY = 255
_SPELLS_FOR_A_DOUBTFUL_IDLE = 10

# In a v2 patch null resets a field, and in `ToolCallUpdate` None keeps it.
_TOOL_CALL_RESETS: Raw = {
    "title": "",
    "name": "",
    "kind": "other",
    "status": "pending",
    "content": [],
    "locations": [],
    "capabilities": {},
    "rawInput": CLEARED,
    "rawOutput": CLEARED,
}


def _with_resets(patch: Any) -> Any:
    if isinstance(patch, dict) and None in patch.values():
        return {k: _TOOL_CALL_RESETS.get(k) if v is None else v for k, v in patch.items()}
    return patch


def _renamed(items: Any, old: str, new: str) -> Any:
    if not isinstance(items, list):
        return items
    return [{**i, new: i[old]} if isinstance(i, dict) and old in i else i for i in items]


def _options_in_v1_spelling(holder: Raw) -> Raw:
    options = _renamed(holder.get("configOptions"), "configId", "id")
    for option in objects(options):
        if "options" in option:
            option["options"] = _renamed(option["options"], "groupId", "group")
    return {**holder, "configOptions": options}


class _SessionDecodersV2(SessionDecoders):
    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.update(tool_call_update=self._tool_call, config_option_update=self._config_options)
        self._is_announced = state.history.is_announced
        self._last_usage: Raw = {}

    def _tool_call(self, raw: Raw) -> SessionUpdate:
        if self._is_announced(raw["toolCallId"]):
            return UPDATE_DECODERS["tool_call_update"](_with_resets(raw))
        fields = {key: value for key, value in raw.items() if value is not None}
        return UPDATE_DECODERS["tool_call"]({"title": "", **fields})

    def _decode_usage(self, raw: Raw) -> SessionUpdate:
        merged = {k: v for k, v in {**self._last_usage, **raw}.items() if v is not None}
        update = UPDATE_DECODERS["usage_update"]({"used": 0, "size": 0, **merged})
        self._last_usage = {key: merged[key] for key in ("used", "size", "cost") if key in merged}
        return update

    def _config_options(self, raw: Raw) -> SessionUpdate:
        return UPDATE_DECODERS["config_option_update"](_options_in_v1_spelling(raw))


class _TurnEndV2(TurnEnd):
    """A turn ends with the prompt's receipt and an `idle` that follows work, in either order."""

    _is_known: Callable[[str], bool] | None = None
    _receipt: Any = None
    _echoed = False

    def __init__(self, reported_state: str | None, reports_running: bool) -> None:
        self._behind_earlier_work = self._working = reported_state in BUSY
        self._reports_running = reports_running
        self._received = self._inserted = self._worked = self._overtaken = False
        self._idle: IdleStateUpdate | None = None

    def answered(self, result: Any) -> None:
        self._received = self._inserted = True
        self._receipt = result

    def allow_for_retry(self, is_known: Callable[[str], bool]) -> None:
        self._is_known = is_known

    def observed(self, update: SessionUpdate) -> bool:
        state = getattr(update, "state", None)
        if state is None:
            # The prompt's echo. Work that ended before it was earlier work, if more follows.
            self._overtaken |= not self._inserted and self._idle is not None
            self._inserted = self._echoed = True
        elif state in BUSY:
            overtaken, self._overtaken = self._overtaken, False
            self._working, self._idle = True, None
            return overtaken
        elif isinstance(update, models.IdleStateUpdate):
            worked, self._working = self._working, False
            if worked and self._behind_earlier_work and not self._inserted:
                self._behind_earlier_work = False
                return True
            if worked:
                self._idle, self._worked = update, True
            elif self._inserted and update.stop_reason and self._idle is None:
                self._idle, self._worked = update, False
        return False

    def ending(self, cancelled: bool, produced: bool) -> Ending | None:
        if not self._received or self._working:
            return None
        idle = self._idle
        if idle is None:
            # No idle is owed for a cancel that found nothing running.
            if cancelled:
                return Ending("cancelled", quiet_spells=1)
            return None if self._is_known is None else self._as_retry(self._is_known, produced)
        if self._overtaken:
            spells = 1 if cancelled else _SPELLS_FOR_A_DOUBTFUL_IDLE
        elif self._worked:
            spells = 0
        elif self._reports_running and not (produced or cancelled):
            spells = _SPELLS_FOR_A_DOUBTFUL_IDLE  # most likely the last turn's idle, repeated
        else:
            spells = 1
        error = None
        if idle.stop_reason == "error":
            error = idle.error or models.Error(code=INTERNAL_ERROR, message="The turn failed")
        stop_reason = idle.stop_reason or ("cancelled" if cancelled else "end_turn")
        return Ending(stop_reason, idle.usage, idle.meta, error, spells)

    def _as_retry(self, is_known: Callable[[str], bool], produced: bool) -> Ending | None:
        """A key that the agent knows gets its first receipt again, and then nothing at all."""
        message_id = dig(self._receipt, "messageId")
        if isinstance(message_id, str) and is_known(message_id):
            return Ending("duplicate", quiet_spells=1)
        if self._echoed or produced:
            return None
        return Ending("duplicate", quiet_spells=_SPELLS_FOR_A_DOUBTFUL_IDLE)


class DialectV2(Dialect):
    version = 2
    login = "auth/login"
    logout = "auth/logout"
    marks_replay_end = True
    echoes_prompts = True
    _info_key = "info"

    def _raw_auth_methods(self) -> Any:
        methods = _renamed(super()._raw_auth_methods(), "methodId", "id")
        for method in objects(methods):
            if method.get("type") == "agent":
                del method["type"]
            if isinstance(pairs := method.get("env"), list):
                method["env"] = {str(p.get("name")): p.get("value") for p in objects(pairs)}
        return methods

    def setup_request(self, setup: Setup, params: Raw) -> tuple[str, Raw]:
        params = {**params, "mcpServers": [{"type": "stdio", **s} for s in params["mcpServers"]]}
        if setup == "load":
            return "session/resume", {**params, "replayFrom": {"type": "start"}}
        return super().setup_request(setup, params)

    def config_options(self, result: Raw) -> list[SessionConfigOption]:
        return super().config_options(_options_in_v1_spelling(result))

    def config_value(self, value: str | bool) -> Raw:
        return {"type": "id", **super().config_value(value)}

    def has_more_pages(self, cursor: str | None) -> bool:
        return cursor is not None

    def update_decoders(self, state: SessionState) -> Decoders:
        return _SessionDecodersV2(state)

    def turn_end(self, reported_state: str | None, reports_running: bool) -> TurnEnd:
        return _TurnEndV2(reported_state, reports_running)

    def supports(self, feature: Feature) -> bool:
        return super().supports(feature) or (feature == "steer" and self._steers_by_prompt)

    def steering_request(self, params: Raw) -> tuple[str, Raw]:
        if self._steers_by_prompt:
            return "session/prompt", params
        return super().steering_request(params)

    @property
    def _steers_by_prompt(self) -> bool:
        """Any agent takes a prompt during a turn, but may hold it until that turn is over."""
        return self.agent_name == "@agentclientprotocol/claude-agent-acp"

    def keyed(self, params: Raw, key: str) -> Raw:
        if not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
            raise ValueError(f"idempotency_key must be 1 to {_LONGEST_KEY} characters of text.")
        return {**params, "idempotencyKey": key}

    def permission_subject(self, params: Raw) -> ToolCallUpdate:
        subject = obj(params.get("subject"))
        if subject.get("type") == "tool_call":
            return decode(models.ToolCallUpdate, _with_resets(subject.get("toolCall")))
        call = {"toolCallId": "", "title": params.get("title")}
        if subject.get("type") == "command":
            raw_input = {"command": subject.get("command"), "cwd": subject.get("cwd")}
            call |= {"kind": "execute", "rawInput": raw_input}
            if isinstance(subject.get("toolCallId"), str):
                call["toolCallId"] = subject["toolCallId"]
        return decode(models.ToolCallUpdate, call)
