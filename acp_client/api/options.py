"""The keyword arguments of the public calls, declared once for all three interfaces."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import attrs

from ..base.paths import StrPath as StrPath
from ..base.timeouts import Timeouts, TimerOptions, check_names, timers_in

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from ..agents.config import Config
    from ..base.limits import Limits
    from ..host.elicitation import FormHandler, UrlHandler
    from ..host.files import Files, LocalFiles
    from ..host.permissions import Policy
    from ..host.sign_in import SignInHandler
    from ..host.terminals import Terminals
    from ..models import Implementation, McpServer
    from ..process.sandbox import Sandbox
    from ..transport.base import Transport

Agent: TypeAlias = "Sequence[StrPath] | str | Transport | Callable[[], Transport]"
"""An argv list, a configured name, a URL, a transport, or a function that makes transports."""
Meta: TypeAlias = Mapping[str, object]
_T = TypeVar("_T")
OutputSpec: TypeAlias = type[_T] | UnionType | Mapping[str, object] | None
"""The type of an answer, or its JSON Schema."""


class ConnectionOptions(TimerOptions, total=False):
    cwd: StrPath | None
    env: Mapping[str, str] | None
    inherit_env: bool
    sandbox: Sandbox | None
    state_folders: Sequence[StrPath]
    headers: Mapping[str, str] | None
    timer_sources: Mapping[str, str]
    config: StrPath | Config | None
    record: StrPath | None
    on_stderr: Callable[[str], object] | None
    limits: Limits | None
    handlers: Mapping[str, Callable[[Any], object]] | None


class ClientOptions(ConnectionOptions, total=False):
    startup_timeout_ms: float | None
    protocol_version: Literal[1, 2]
    client_info: Implementation | Mapping[str, object] | None
    cursors: bool
    suggestions: bool
    permissions: Policy
    mode: str | None
    remote_paths: bool | None
    files: bool | LocalFiles | Files
    terminals: bool | Terminals
    elicit_form: FormHandler | None
    elicit_url: UrlHandler | None
    sign_in: SignInHandler | None
    trace: bool | TracerProvider
    meta: Meta | None
    capabilities_meta: Meta | None


class CallOptions(TimerOptions, total=False):
    meta: Meta | None


class PromptOptions(CallOptions, total=False):
    idempotency_key: str | None


class SessionOptions(CallOptions, total=False):
    mode: str | None
    additional_directories: Sequence[StrPath]
    mcp_servers: Sequence[McpServer | Mapping[str, object]]
    tools: Collection[Callable[..., Any]] | None
    config_options: Mapping[str, str | bool]
    track_changes: bool
    system_prompt: str | None
    system_prompt_mode: Literal["append", "override"]


class Recipe(NamedTuple):
    """What a session was set up with."""

    cwd: str
    options: SessionOptions
    began_empty: bool


def check_version(version: object) -> None:
    if type(version) is not int or version not in (1, 2):
        raise ValueError(f"protocol_version must be 1 or 2, not {version!r}.")


def checked_info(info: object) -> dict[str, Any]:
    from ..protocol.convert import encode

    raw = encode(info) if attrs.has(type(info)) else info
    if isinstance(raw, Mapping) and all(isinstance(raw.get(k), str) for k in ("name", "version")):
        return dict(raw)
    raise TypeError(
        f'client_info needs a name and a version, as {{"name": "my-editor", "version": "1.2"}}, '
        f"not {info!r}."
    )


def apply_options(
    params: dict[str, Any], timeouts: Timeouts, options: CallOptions
) -> tuple[dict[str, Any], Timeouts]:
    """Lay one call's options over its params and its inherited timers."""
    if not options:
        return params, timeouts
    check_names("The call", options, CallOptions)
    if (meta := options.get("meta")) is not None:
        params = {**params, "_meta": dict(meta)}
    return params, timeouts.for_call(timers_in(options))
