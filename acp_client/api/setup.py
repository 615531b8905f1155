"""Sets a session up: by creating, loading, resuming or forking it."""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..agents.asking import asking_mode, mode_not_taken
from ..base.paths import find_program
from ..base.timeouts import Timeouts, check_names, timers_in
from ..engine import session as engine
from ..engine.sessions import UNNAMED
from ..engine.workspace import Workspace
from ..errors import ProtocolError, RpcError
from ..protocol.convert import encode
from ..protocol.dialect import Setup
from ..protocol.features import Feature
from ..protocol.intake import fold_setup
from ..protocol.raw import Raw, obj, session_id_of
from .defaults import SessionDefaults
from .options import Recipe, SessionOptions, StrPath
from .services import Services
from .session import Session

if TYPE_CHECKING:
    from .tracking import Tracking

logger = logging.getLogger("acp_client")

_MCP_GATES: dict[str, Feature] = {"stdio": "mcp_stdio", "http": "mcp_http", "sse": "mcp_sse"}


async def set_up(
    services: Services,
    defaults: SessionDefaults,
    setup: Setup,
    cwd: StrPath | None,
    options: SessionOptions,
    fields: Raw,
    configure: Callable[[Session], Awaitable[None]] | None = None,
) -> Session:
    check_names("A session", options, SessionOptions)
    timeouts = services.agent.peer.timeouts.override("set on the session", **timers_in(options))
    directories = options.get("additional_directories", ())
    if isinstance(directories, str | os.PathLike):
        raise TypeError("additional_directories must be a list of paths, not one path.")
    folders = defaults.agent_folders((cwd or defaults.cwd, *directories))
    named, roots = list(folders), tuple(dict.fromkeys(folders.values()))
    workspace = Workspace(fields.get("sessionId", ""), roots[0], roots)
    params = _params(services, defaults, named, options) | fields
    tracking = await _track(services, defaults, roots) if options.get("track_changes") else None
    session = None
    try:
        session = await _request(services, defaults, setup, params, workspace, timeouts, options)
        mode = await _set_options(session, options.get("config_options") or {})
        if configure is not None:
            await configure(session)
        mode = options.get("mode") or mode or defaults.mode
        await _choose_mode(services, session, mode, defaults.must_ask)
    except BaseException:
        if session is not None:  # nobody may prompt it in the mode that it has
            discard(session)
        if tracking is not None:
            await tracking.aclose()
        raise
    kept: SessionOptions = {**options, "additional_directories": named[1:]}
    session._recipe = Recipe(named[0], kept, setup == "new")
    if tracking is not None:
        session._tracking = tracking
        tracking.watch(session._core, services.driver)
    if timeouts.silence is not services.agent.peer.timeouts.silence:
        logger.info("Session timer: %s", timeouts.silence)
    return session


def discard(session: Session) -> None:
    """Close a session that nobody is given, without waiting for the agent."""
    core = session._core
    core.end()
    if core.closed is None:
        core.forget()
        if core.counterpart.dialect.supports("close"):
            core.send_close({}, core.timeouts)


async def _track(services: Services, defaults: SessionDefaults, roots: Sequence[Path]) -> Tracking:
    from ..changes.errors import TrackingError
    from .tracking import Tracking

    if defaults.remote_paths:
        raise TrackingError(
            "Changes cannot be tracked: the session's folders are on the agent's machine or in its "
            "container. If they are here too, under the same paths, set remote_paths=False."
        )
    tracking = Tracking(services.runtime, services.host.limits, services.trackings)
    await tracking.open(roots)
    return tracking


async def _request(
    services: Services,
    defaults: SessionDefaults,
    setup: Setup,
    params: Raw,
    workspace: Workspace,
    timeouts: Timeouts,
    options: SessionOptions,
) -> Session:
    counterpart, sessions = services.agent.counterpart, services.agent.sessions
    server = None
    made: Session | None = None
    if tools := options.get("tools"):
        server = services.tools.open(tools, workspace.cwd, defaults.remote_paths)
        params["mcpServers"].append(server.entry)
    method, params = services.dialect.setup_request(setup, params)

    def finish(core: engine.Session, result: Any) -> Session:
        result = obj(result)
        fold_setup(core.state, result, services.dialect)
        if server is not None:
            server.attach(core)
        return Session(services, core, result)

    def adopt(result: Any) -> Session:
        nonlocal made
        if (session_id := session_id_of(result)) is None:
            raise ProtocolError(f"The agent's response to {method} has no sessionId.")
        core = sessions.adopt(session_id, workspace, timeouts)
        core.restored = setup == "fork"
        return (made := finish(core, result))

    try:
        if setup in ("new", "fork"):
            with sessions.expecting(workspace):
                session: Session = await counterpart.call(method, params, timeouts, adopt, UNNAMED)
        else:
            if older := sessions.open.get(workspace.session_id):
                await older.wait_out_cancel()
            with sessions.restoring(workspace, timeouts) as core:

                def restored(result: Any) -> Session:
                    if not services.dialect.marks_replay_end:
                        core.forget_child_activity()
                    return finish(core, result)

                deadline_at = services.runtime.now() + timeouts.deadline.seconds
                session = await counterpart.call(method, params, timeouts, restored)
                if setup == "load" or not services.dialect.marks_replay_end:
                    left = deadline_at - services.runtime.now()
                    await core.wait_for_replay(left, expected=setup == "load")
    except BaseException:
        if made is not None:  # the call was cancelled after its answer had come
            discard(made)
        raise
    finally:
        if server is not None and server.session is None:
            server.end()
    return session


async def _set_options(session: Session, values: Mapping[str, str | bool]) -> str | None:
    """Set those that the agent did not take with the request, and return any that is the mode."""
    state, mode = session.state, None
    for option_id, value in values.items():
        if (option := state.select_option("mode")) is not None and option.id == option_id:
            mode = str(value)
        elif state.config_values.get(option_id) != value:
            await session.set_config_option(option_id, value)
    return mode


async def _choose_mode(
    services: Services, session: Session, mode: str | None, must_ask: bool
) -> None:
    state = session.state
    if mode is None and must_ask:
        mode = asking_mode(services.dialect.agent_name, state.mode, state.modes)
    if mode is None or mode == state.mode:
        return
    refusal = None
    try:
        await session.set_mode(mode)
    except RpcError as error:
        refusal = error
    if state.mode != mode:
        raise mode_not_taken(mode, state.mode, refusal) from refusal


def _params(
    services: Services, defaults: SessionDefaults, roots: Sequence[str], options: SessionOptions
) -> Raw:
    dialect = services.dialect
    own = [_mcp_server(services, s, defaults.remote_paths) for s in options.get("mcp_servers", ())]
    taken = [server["name"] for server in own]
    shared = [server for server in defaults.mcp_servers if server["name"] not in taken]
    servers = [_mcp_server(services, server, defaults.remote_paths) for server in shared] + own
    params: Raw = {"cwd": roots[0], "mcpServers": servers}
    if roots[1:]:
        dialect.require("additional_directories", "additional directories")
        params["additionalDirectories"] = roots[1:]
    mode = options.get("system_prompt_mode", "append")
    if mode not in ("append", "override"):
        raise ValueError(f'system_prompt_mode must be "append" or "override", not {mode!r}.')
    if text := options.get("system_prompt"):
        dialect.require("system_prompt", "a system prompt")
        if mode == "override":
            dialect.require("system_prompt_override", "overriding its system prompt")
        params["systemPrompt"] = {"mode": mode, "content": [{"type": "text", "text": text}]}
    values = options.get("config_options") or {}
    if not isinstance(values, Mapping) or not all(type(v) in (str, bool) for v in values.values()):
        raise TypeError(f"config_options must map ids to strings or booleans, not {values!r}.")
    if values and dialect.supports("options"):
        initial = [{"configId": key, **dialect.config_value(v)} for key, v in values.items()]
        params["configOptions"] = initial
    if (meta := options.get("meta")) is not None:
        params["_meta"] = dict(meta)
    return params


def _mcp_server(services: Services, server: object, is_remote: bool) -> Raw:
    raw: Raw = dict(server) if isinstance(server, Mapping) else encode(server)
    kind = raw.pop("type") if raw.get("type") == "stdio" else raw.get("type", "stdio")
    where, secrets = ("command", "env") if kind == "stdio" else ("url", "headers")
    pairs = raw.setdefault(secrets, [])
    is_well_formed = isinstance(pairs, list) and all(
        isinstance(pair, Mapping) and isinstance(pair.get("value"), str) for pair in pairs
    )
    if kind not in _MCP_GATES or not (is_well_formed and raw.get("name") and raw.get(where)):
        raise ValueError(
            f"The MCP server {raw.get('name')!r} is malformed. Build it with content.mcp_stdio or "
            "content.mcp_http."
        )
    services.dialect.require(_MCP_GATES[kind], f"MCP servers over {kind}")
    services.agent.peer.secrets.update(pair["value"] for pair in pairs)
    if kind == "stdio":
        raw.setdefault("args", [])
        command = os.fspath(raw["command"])
        raw["command"] = command if is_remote else _absolute_command(command, raw["name"])
    return raw


def _absolute_command(command: str, server_name: str) -> str:
    # Links are kept: a virtual environment's python is one, and must not be followed.
    found = command if os.path.isabs(command) else find_program(command)
    if found is None:
        raise ValueError(
            f"The command {command!r} of the MCP server {server_name!r} is not on the PATH "
            f"({os.environ.get('PATH', '')}). Give its absolute path."
        )
    return os.path.abspath(found)
