"""Decodes for the state what no stable update carries, and mends near misses. No I/O."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from .. import models
from ..base.markers import UNSET
from ..base.text import as_text
from .convert import DecodeError, decode
from .dialect import Dialect, decode_optional
from .raw import Raw, dig, objects

if TYPE_CHECKING:
    from ..state.session_state import SessionState

logger = logging.getLogger("acp_client")

_CHUNKS = ("agent_message_chunk", "agent_thought_chunk", "user_message_chunk")


def fold_setup(state: SessionState, result: Raw, dialect: Dialect) -> None:
    """Fold in the result of the request that made, loaded or resumed the session."""
    if result.get("modes") is not None:
        state.set_modes(decode_optional(models.SessionModeState, result["modes"]))
    if result.get("configOptions"):
        state.set_config_options(dialect.config_options(result))
    if result.get("availableCommands") and (
        commands := decode_optional(models.AvailableCommandsUpdate, result)
    ):
        state.set_commands(commands.available_commands)
    if isinstance(older := result.get("models"), dict):
        current, listed = older.get("currentModelId"), older.get("availableModels")
        offered = {
            model["modelId"]: as_text(model.get("name", model["modelId"]))
            for model in objects(listed)
            if isinstance(model.get("modelId"), str)
        }
        state.set_legacy_model(current if isinstance(current, str) else None, offered)


def chunks_in(raw: Any) -> list[Raw]:
    """Return the chunks meant by one whose `content` is a list of blocks, or bare text."""
    if not isinstance(raw, dict) or raw.get("sessionUpdate") not in _CHUNKS:
        return []
    content = raw.get("content")
    items = content if isinstance(content, list) else [content] if isinstance(content, str) else []
    blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]
    return [{**raw, "content": block} for block in blocks if isinstance(block, dict)]


def fold_unstable(state: SessionState, raw: Any) -> None:
    """Fold in an update that the stable models do not know, if the state has a place for it."""
    tag = dig(raw, "sessionUpdate")
    if tag not in ("prompt_suggestions_update", "cursor_update"):
        return
    from .unstable import models as unstable

    try:
        if tag == "prompt_suggestions_update":
            suggestions = decode(unstable.PromptSuggestionsUpdate, raw).suggestions
            prompts: list[Any] = [item.prompt for item in suggestions if item.prompt]
            return state.set_suggestions(prompts)
        cursor = decode(unstable.CursorUpdate, raw)
    except DecodeError as error:
        return logger.info("a malformed %s is left out of the state: %s", tag, error)
    anchor = None
    if cursor.anchor and not isinstance(cursor.anchor, models.Unknown):
        keys = ("message_id", "tool_call_id", "compaction_id")
        anchor_id = "".join(getattr(cursor.anchor, key, "") for key in keys)
        anchor = cursor.anchor.type, anchor_id, cursor.anchor.position
    offered = raw["capabilities"] if cursor.capabilities else {}
    methods = frozenset(k for k, v in offered.items() if isinstance(v, dict) and k != "_meta")
    state.put_cursor(cursor.cursor_id, anchor, UNSET if cursor.capabilities is UNSET else methods)
