"""Protocol v1, as the questions that the layers above ask of any version. No I/O.

`v2.py` overrides the answers that differ. Nothing outside this package looks at a version number.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs

from .. import models
from ..base.text import as_text
from ..errors import NotSupported, ProtocolError
from .convert import UPDATE_DECODERS, DecodeError, decode
from .features import PATHS, Feature, is_advertised
from .raw import Raw, dig

if TYPE_CHECKING:
    from ..models import AuthMethod, SessionConfigOption, SessionUpdate, ToolCallUpdate, Usage
    from ..state.session_state import SessionState

logger = logging.getLogger("acp_client")

T = TypeVar("T")
BUSY = ("running", "requires_action")
"""The reported states in which an agent is at work."""
Setup = Literal["new", "load", "resume", "fork"]
Decoders = Mapping[str, Callable[[Any], "SessionUpdate"]]


def decode_result(cls: type[T], method: str, result: Any) -> T:
    """Decode a response, for which `null` means an empty object."""
    try:
        return decode(cls, {} if result is None else result)
    except DecodeError as error:
        raise ProtocolError(f"The agent's response to {method} is malformed: {error}") from None


def decode_optional(cls: type[T], raw: Any) -> T | None:
    """Decode a part that we can do without."""
    try:
        return None if raw is None else decode(cls, raw)
    except DecodeError as error:
        logger.warning("The agent's %s is malformed, and is ignored: %s", cls.__name__, error)
        return None


def _with_terminal_type(method: Any) -> Any:
    """Respell a terminal sign-in that is offered in `_meta`, as it was before it had a type."""
    meta = dig(method, "_meta")
    if not isinstance(meta, dict) or method.get("type") == "terminal":
        return method
    details = meta if meta.get("type") == "terminal" else meta.get("terminal-auth")
    if not isinstance(details, dict):
        return method
    return {
        **method,
        "type": "terminal",
        **{k: details[k] for k in ("args", "env") if k in details},
    }


@attrs.define(weakref_slot=False)
class Ending:
    """How a turn ends: at once, or if `quiet_spells` pass with no word on its session."""

    stop_reason: str
    usage: Usage | None = None
    meta: Raw | None = None
    error: models.Error | None = None
    quiet_spells: int = 0


class TurnEnd:
    """Follows one turn to its end. In v1 that is the prompt's response."""

    _ending: Ending | None = None

    def answered(self, result: Any) -> None:
        if not isinstance(result, dict) or not isinstance(result.get("stopReason"), str):
            raise ProtocolError("The agent's response to session/prompt has no stopReason.")
        usage, meta = result.get("usage"), result.get("_meta")
        self._ending = Ending(
            result["stopReason"],
            None if usage is None else decode_optional(models.Usage, usage),
            meta if isinstance(meta, dict) else None,
        )

    def allow_for_retry(self, is_known: Callable[[str], bool]) -> None:
        """The prompt has a key. `is_known` says if an earlier prompt had some message id."""

    def observed(self, update: SessionUpdate) -> bool:
        """Note a state report or an echo. True means that all before it was earlier work."""
        return False

    def ending(self, cancelled: bool, produced: bool) -> Ending | None:
        return self._ending


class SessionDecoders(dict[str, Callable[[Any], "SessionUpdate"]]):
    """One session's decoders, by tag. They tell its state what the models cannot express."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(usage_update=self._usage)
        self._state = state

    def __missing__(self, tag: str) -> Callable[[Any], SessionUpdate]:
        decoder = UPDATE_DECODERS[tag]
        if tag in UPDATE_DECODERS:
            self[tag] = decoder
        return decoder

    def _usage(self, raw: Raw) -> SessionUpdate:
        # A cost that is left out stands, and one that is null does not.
        if raw.get("cost", True) is None:
            self._state.clear_cost()
        return self._decode_usage(raw)

    def _decode_usage(self, raw: Raw) -> SessionUpdate:
        return UPDATE_DECODERS["usage_update"](raw)


class Dialect:
    """What one agent speaks, from its `initialize` result."""

    version = 1
    login = "authenticate"
    logout = "logout"
    marks_replay_end = False
    echoes_prompts = False
    _info_key = "agentInfo"

    def __init__(self, result: Raw) -> None:
        self.result = result
        info = result.get(self._info_key)
        self.info: Raw | None = info if isinstance(info, dict) else None
        self.agent_name = as_text((self.info or {}).get("name", ""))

    def supports(self, feature: Feature) -> bool:
        if feature not in PATHS:
            raise ValueError(f"{feature!r} is not a feature. Choose from: {', '.join(PATHS)}.")
        return is_advertised(self.result, PATHS[feature][self.version - 1])

    def require(self, feature: Feature, wanted: str, advice: str = "") -> None:
        if not self.supports(feature):
            path = PATHS[feature][self.version - 1]
            text = f"The agent does not support {wanted}: it did not advertise {path}. {advice}"
            raise NotSupported(text.strip(), path)

    def auth_methods(self) -> list[AuthMethod]:
        listed = self._raw_auth_methods()
        listed = [_with_terminal_type(m) for m in listed] if isinstance(listed, list) else listed
        methods = {"protocolVersion": 1, "authMethods": listed}
        return decode_result(models.InitializeResponse, "initialize", methods).auth_methods

    def _raw_auth_methods(self) -> Any:
        return self.result.get("authMethods", [])

    def setup_request(self, setup: Setup, params: Raw) -> tuple[str, Raw]:
        return f"session/{setup}", params

    def config_options(self, result: Raw) -> list[SessionConfigOption]:
        """Decode the options that a result lists."""
        raw = {"configOptions": result.get("configOptions") or []}
        return decode_result(models.ConfigOptionUpdate, "a session call", raw).config_options

    def config_value(self, value: str | bool) -> Raw:
        return {"type": "boolean", "value": value} if isinstance(value, bool) else {"value": value}

    def has_more_pages(self, cursor: str | None) -> bool:
        return bool(cursor)

    def update_decoders(self, state: SessionState) -> Decoders:
        return SessionDecoders(state)

    def turn_end(self, reported_state: str | None, reports_running: bool) -> TurnEnd:
        return TurnEnd()

    def steering_request(self, params: Raw) -> tuple[str, Raw]:
        meta = {**params.get("_meta", {}), "steering": {"idleBehavior": "promptRequired"}}
        return "_session/steering", {**params, "_meta": meta}

    def keyed(self, params: Raw, key: str) -> Raw:
        raise NotSupported(
            "An idempotency key needs protocol version 2, and this agent speaks 1.",
            "protocolVersion",
        )

    def permission_subject(self, params: Raw) -> ToolCallUpdate:
        """Return what a permission request is about. An empty id means no tool call."""
        return decode(models.ToolCallUpdate, params.get("toolCall"))
