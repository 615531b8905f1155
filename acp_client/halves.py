"""Rejoins a character that an agent cut in two between text chunks.

JavaScript agents slice strings in UTF-16, and so end one chunk with half an emoji and start the
next with the rest. The first half is held back. If the rest never comes it becomes U+FFFD.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .base.text import as_text

if TYPE_CHECKING:
    from .channel import Channel


def _text_block(update: Any) -> dict[str, Any] | None:
    block = update.get("content") if isinstance(update, dict) else None
    is_text = isinstance(block, dict) and isinstance(block.get("text"), str)
    return block if is_text and as_text(update.get("sessionUpdate")).endswith("_chunk") else None


class Halves:
    """The half that one session is holding, and the chunk that it was cut from."""

    def __init__(self, channel: Channel, chunk: dict[str, Any], half: str) -> None:
        self._channel = channel
        self._chunk = chunk
        self._half = half

    @classmethod
    def mend(cls, channel: Channel, update: Any) -> None:
        """Take a chunk that has lone surrogates, before they are replaced."""
        if (block := _text_block(update)) is None:
            return
        held = channel.halves
        if held is not None and held._chunk["sessionUpdate"] == update["sessionUpdate"]:
            block["text"] = held._half + block["text"]
            channel.halves = None
        if "\ud800" <= block["text"][-1:] <= "\udbff":
            channel.flush_half_character()
            channel.halves = cls(channel, update, block["text"][-1])
            block["text"] = block["text"][:-1]

    def before(self, update: Any) -> None:
        """Give up on the other half if `update` carries on with other text."""
        if update is not self._chunk and (block := _text_block(update)) and block["text"]:
            self.flush()

    def flush(self) -> None:
        self._channel.halves = None
        self._channel.deliver({**self._chunk, "content": {"type": "text", "text": "\ufffd"}}, 1)
