"""Checks a prompt against what the agent accepts, and puts it in wire form."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import orjson

from .. import models
from ..base.text import excerpt
from .convert import DecodeError, decode_as, encode

if TYPE_CHECKING:
    from ..content import Buffer
    from .dialect import Dialect
    from .features import Feature
    from .raw import Raw

Block: TypeAlias = "str | os.PathLike[str] | models.ContentBlock | Buffer | Mapping[str, object]"
"""Text, a path to link to, a content block, a buffer, or a content block in wire form."""
Prompt: TypeAlias = "Block | Sequence[Block]"

_GATES: dict[str, Feature] = {"image": "image", "audio": "audio", "resource": "embedded_context"}


@attrs.define(weakref_slot=False)
class PreparedPrompt:
    params: Raw
    text: str
    attachments: list[models.ContentBlock]
    size: int


def prepare(prompt: Prompt, params: Raw, dialect: Dialect) -> PreparedPrompt:
    if isinstance(prompt, str):
        if not prompt.isascii():
            _check_is_text(prompt)
        params["prompt"] = [{"type": "text", "text": prompt}]
        return PreparedPrompt(params, prompt, [], len(prompt))
    is_list = isinstance(prompt, Sequence) and not isinstance(prompt, bytes)
    wire = params["prompt"] = [_wire_form(b, dialect) for b in (prompt if is_list else [prompt])]  # type: ignore[union-attr]
    if not wire:
        raise ValueError("A prompt needs at least one block.")
    try:
        blocks: list[models.ContentBlock] = decode_as(list[models.ContentBlock], wire)
    except DecodeError as error:
        raise ValueError(f"The prompt has a malformed block: {error}") from None
    for block in wire:
        if feature := _GATES.get(block.get("type", "")):
            dialect.require(feature, f"{block['type']} blocks", "Send content.link(path) instead.")
    text = "\n".join(block.text for block in blocks if isinstance(block, models.TextContent))
    attachments = [block for block in blocks if not isinstance(block, models.TextContent)]
    try:
        size = len(orjson.dumps(wire))
    except TypeError:
        import json

        _check_is_text(json.dumps(wire, ensure_ascii=False))
        raise
    return PreparedPrompt(params, text, list(attachments), size)


def _check_is_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        before = excerpt(text[max(error.start - 30, 0) : error.start])
        raise ValueError(
            f"The prompt has the lone surrogate U+{ord(text[error.start]):04X} after {before!r}, "
            "and was not sent. That comes of bytes that are not UTF-8, or of a character cut in "
            'two. To send it anyway, use text.encode(errors="replace").decode().'
        ) from None


def _wire_form(block: object, dialect: Dialect) -> Raw:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    from ..content import Buffer, link

    if isinstance(block, os.PathLike):
        block = link(block)
    elif isinstance(block, Buffer):
        block = block.as_resource() if dialect.supports("embedded_context") else block.as_text()
    if isinstance(block, Mapping):
        return dict(block)
    if attrs.has(type(block)):
        return encode(block)
    raise TypeError(
        f"A prompt is a string, a content block or a list of them, not {type(block).__name__}."
    )
