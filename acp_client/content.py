"""Builds the blocks of a prompt, and the entries of `mcp_servers`, from everyday values."""

from __future__ import annotations

import base64
import mimetypes
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import models
from .base.limits import Limits
from .options import StrPath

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
