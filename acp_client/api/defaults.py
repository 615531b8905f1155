"""What each session of one client starts from: its folder, its mode and its servers."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..agents.builtin import runs_elsewhere
from ..agents.opencode import asking_variables, saved_settings
from ..agents.quirks import quirks_of
from ..base.paths import real_path
from ..base.text import excerpt
from ..host.permissions import allow_all
from ..protocol.raw import is_absolute
from ..transport.agent_process import AgentProcess
from ..transport.base import Transport
from .options import ClientOptions, StrPath

if TYPE_CHECKING:
    from ..agents.entry import AgentEntry
    from ..process.sandbox import Sandbox

logger = logging.getLogger("acp_client")


class SessionDefaults(NamedTuple):
    cwd: StrPath
    mode: str | None
    must_ask: bool
    remote_paths: bool
    mcp_servers: Sequence[Mapping[str, object]]
    sandbox: Sandbox | None

    def agent_path(self, path: StrPath) -> str:
        """Return a path as the agent is told it. The protocol has no relative ones."""
        return self._told(path, real_path(path))

    def agent_folders(self, folders: Iterable[StrPath]) -> dict[str, Path]:
        """Return a session's real folders by what the agent is told. Local ones are checked."""
        named = {self._told(folder, real := real_path(folder)): real for folder in folders}
        for folder in () if self.remote_paths else named:
            if not os.path.isdir(folder):
                fault = "is not a folder" if os.path.exists(folder) else "does not exist"
                raise ValueError(
                    f'The session\'s folder "{excerpt(folder, 500)}" {fault}. If the agent runs '
                    "in a container or on another machine, set remote_paths."
                )
            if self.sandbox is not None:
                _check_patterns_apply(self.sandbox, Path(folder))
        return named

    def _told(self, path: StrPath, real: Path) -> str:
        return os.fspath(path if self.remote_paths and is_absolute(os.fspath(path)) else real)


def make_it_ask(transport: Transport, options: ClientOptions) -> None:
    """Add the variables that make opencode ask, before the agent is started.

    Every local agent gets them, since a wrapper's argv does not say what it will start.
    """
    if _must_ask(options) and isinstance(transport, AgentProcess):
        environment = transport.environment
        saved = saved_settings(environment, transport.cwd or ".")
        environment.update(asking_variables(environment, saved))


def session_defaults(
    transport: Transport,
    agent_name: str,
    options: ClientOptions,
    entry: AgentEntry | None,
    cwd: StrPath | None,
) -> SessionDefaults:
    is_remote = options.get("remote_paths")
    if is_remote is None and entry is not None:
        is_remote = entry.remote_paths
    if is_remote is None:
        is_remote = transport.is_remote or (
            isinstance(transport, AgentProcess) and runs_elsewhere(transport.argv)
        )
    if is_remote and _must_ask(options) and quirks_of(agent_name).asks_by_variable:
        logger.warning(
            "%s runs elsewhere, so we cannot make it ask. The permission policy holds only if it "
            'is started there with OPENCODE_PERMISSION={"edit":"ask","bash":"ask"}.',
            agent_name,
        )
    mode = options.get("mode") or (entry.mode if entry else None)
    servers = entry.mcp_servers if entry else ()
    must_ask = _must_ask(options)
    return SessionDefaults(cwd or ".", mode, must_ask, is_remote, servers, transport.sandbox)


def _check_patterns_apply(sandbox: Sandbox, folder: Path) -> None:
    """What the sandbox hides is settled when the agent starts, from the folders known then."""
    anywhere = ("/", "~", "../", "!")
    patterns = [p for p in sandbox.hide if isinstance(p, str) and not p.startswith(anywhere)]
    if patterns and not any(map(folder.is_relative_to, (*sandbox.write, *sandbox.folders))):
        raise ValueError(
            f'The sandbox does not hide {excerpt(patterns[0])!r} in "{excerpt(str(folder), 500)}", '
            "which it was not told of. Add that folder to its write or folders."
        )


def _must_ask(options: ClientOptions) -> bool:
    return options.get("permissions") is not allow_all
