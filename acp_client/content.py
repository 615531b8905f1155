"""Builds the blocks of a prompt, and the entries of `mcp_servers`, from everyday values."""

from __future__ import annotations

import base64
import io
import mimetypes
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from . import models
from .base.limits import Limits
from .base.paths import StrPath

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")
_MAX_BYTES = Limits().max_file_bytes


def text(text: str) -> models.TextContent:
    return models.TextContent(text=text)


def link(target: StrPath, name: str | None = None) -> models.ResourceLink:
    """Refer to a path or a URI without reading it. Every agent accepts a link."""
    if isinstance(target, str) and _URI.match(target):
        return models.ResourceLink(uri=target, name=name or target)
    path = Path(target).resolve()
    return models.ResourceLink(uri=path.as_uri(), name=name or path.name)


def file(path: StrPath, *, max_bytes: int = _MAX_BYTES) -> models.EmbeddedResource:
    """Embed a file: as text if it is UTF-8, otherwise as its bytes."""
    data, uri = _read(path, max_bytes), Path(path).resolve().as_uri()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        mime_type = mimetypes.guess_type(uri)[0]
        blob = models.BlobResourceContents(uri=uri, mime_type=mime_type, blob=_base64(data))
        return models.EmbeddedResource(resource=blob)
    # No type is given: the registered one for an ending such as .ts would mislead.
    return models.EmbeddedResource(resource=models.TextResourceContents(uri=uri, text=text))


@attrs.frozen
class Buffer:
    """An editor's text. It becomes a block only when it is known what the agent takes."""

    path: Path | str
    """A string is a URI."""
    text: str = attrs.field(repr=False)
    lines: tuple[int, int] | None = None

    def as_resource(self) -> models.EmbeddedResource:
        uri = self.path if isinstance(self.path, str) else self.path.as_uri()
        uri += "#L{}:{}".format(*self.lines) if self.lines else ""
        resource = models.TextResourceContents(uri=uri, text=self.text)
        return models.EmbeddedResource(resource=resource)

    def as_text(self) -> models.TextContent:
        where = ", lines {} to {},".format(*self.lines) if self.lines else ""
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.text))])
        body = self.text.removesuffix("\n")
        return text(f"\n{self.path}{where} as it is in the editor:\n{fence}\n{body}\n{fence}\n")


def buffer(path: StrPath, text: str, lines: tuple[int, int] | None = None) -> Buffer:
    """Send an unsaved buffer or a selection: embedded if the agent takes that, else as text.

    `lines` is the selection's first and last line, counted from 1. With it, `text` may be either
    the selection or the whole buffer.
    """
    if not isinstance(text, str):
        raise TypeError(f"A buffer's text must be a string, not {type(text).__name__}.")
    place = path if isinstance(path, str) and _URI.match(path) else Path(path).resolve()
    if lines is None:
        return Buffer(place, text)
    match lines:
        case (int(first), int(last)) if 1 <= first <= last and not isinstance(lines, range):
            rows = io.StringIO(text, newline="").readlines()
        case _:
            raise ValueError(f"lines must be (first, last), counted from 1, not {lines!r}.")
    if len(rows) > last - first + 1:
        # An editor counts the empty line after a final newline.
        if len(rows) + text.endswith("\n") < last:
            raise ValueError(
                f"The text has {len(rows)} lines: too many to be lines {first} to {last}, and too "
                "few to be a buffer that holds them."
            )
        text = "".join(rows[first - 1 : last])
    return Buffer(place, text, (first, last))


def image(
    source: StrPath | bytes, mime_type: str | None = None, *, max_bytes: int = _MAX_BYTES
) -> models.ImageContent:
    data, mime_type = _media("image", source, mime_type, max_bytes)
    return models.ImageContent(data=data, mime_type=mime_type)


def audio(
    source: StrPath | bytes, mime_type: str | None = None, *, max_bytes: int = _MAX_BYTES
) -> models.AudioContent:
    data, mime_type = _media("audio", source, mime_type, max_bytes)
    return models.AudioContent(data=data, mime_type=mime_type)


def mcp_stdio(
    name: str, argv: Sequence[StrPath], env: Mapping[str, str] | None = None
) -> models.McpServerStdio:
    """Describe an MCP server that the agent starts."""
    if isinstance(argv, str) or not argv:
        raise TypeError(f"argv must be a list: the command of {name!r}, then its arguments.")
    command, *args = [os.fspath(item) for item in argv]
    variables = [models.EnvVariable(name=k, value=v) for k, v in (env or {}).items()]
    return models.McpServerStdio(name=name, command=command, args=args, env=variables)


def mcp_http(name: str, url: str, headers: Mapping[str, str] | None = None) -> models.McpServerHttp:
    """Describe an MCP server that the agent connects to."""
    pairs = [models.HttpHeader(name=k, value=v) for k, v in (headers or {}).items()]
    return models.McpServerHttp(name=name, url=url, headers=pairs)


def _media(
    kind: str, source: StrPath | bytes, mime_type: str | None, max_bytes: int
) -> tuple[str, str]:
    if not isinstance(source, bytes):
        # Python knows this ending only from 3.13 on.
        webp = "image/webp" if Path(source).suffix.lower() == ".webp" else None
        mime_type = mime_type or webp or mimetypes.guess_type(source)[0]
        source = _read(source, max_bytes)
    if mime_type is None or not mime_type.startswith(f"{kind}/"):
        raise ValueError(f'The type of the {kind} is not known: pass mime_type="{kind}/...".')
    return _base64(source), mime_type


def _read(path: StrPath, max_bytes: int) -> bytes:
    path = Path(path)
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file.")
    if size > max_bytes:
        raise ValueError(
            f"{path} has {size:,} bytes, over the limit of {max_bytes:,}. Send a link to it, "
            "or raise max_bytes."
        )
    return path.read_bytes()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
