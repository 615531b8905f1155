"""Rejoins a character that an agent cut in two between text chunks.

JavaScript agents slice strings in UTF-16, and so end one chunk with half an emoji and start the
next with the rest. The first half is held back. If the rest never comes it becomes U+FFFD.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..base.text import as_text


def text_block(update: Any) -> dict[str, Any] | None:
    block = update.get("content") if isinstance(update, dict) else None
    is_text = isinstance(block, dict) and isinstance(block.get("text"), str)
    return block if is_text and as_text(update.get("sessionUpdate")).endswith("_chunk") else None


class Half(NamedTuple):
    """The half that one session is holding, and the chunk that it was cut from."""

    chunk: dict[str, Any]
    text: str

    @classmethod
    def cut_from(cls, chunk: dict[str, Any]) -> Half | None:
        block = chunk["content"]
        if not "\ud800" <= (last := block["text"][-1:]) <= "\udbff":
            return None
        block["text"] = block["text"][:-1]
        return cls(chunk, last)

    def rejoin(self, chunk: dict[str, Any]) -> bool:
        """Put the half in front of `chunk`, if that can be where the rest is."""
        if belongs := self.chunk["sessionUpdate"] == chunk["sessionUpdate"]:
            chunk["content"]["text"] = self.text + chunk["content"]["text"]
        return bool(belongs)

    def is_passed_by(self, update: Any) -> bool:
        return update is not self.chunk and bool((block := text_block(update)) and block["text"])

    def replacement(self) -> dict[str, Any]:
        return {**self.chunk, "content": {"type": "text", "text": "\ufffd"}}
