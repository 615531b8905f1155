"""Resolves what the user named, and every setting, into a way to reach one agent.

All that can be wrong with the arguments is found here, before anything is started.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from ..agents.builtin import runs_elsewhere, state_paths
from ..base.limits import Limits
from ..base.paths import is_url
from ..base.timeouts import Timeouts, timers_in
from ..process.command import checked_argv, environment_for, essential_variables
from ..transport.base import Transport
from ..transport.stdio import StdioTransport
from .options import Agent, ClientOptions, StrPath

if TYPE_CHECKING:
    from ..agents.config import AgentEntry
    from ..process.sandbox import Sandbox


class Launch(NamedTuple):
    make_transport: Callable[[], Transport]
    timeouts: Timeouts
    limits: Limits
    cwd: StrPath | None
    entry: AgentEntry | None
    options: ClientOptions
    """The caller's, with what the config file adds to them."""
    is_repeatable: bool


def resolve(agent: Agent, options: ClientOptions, source: str) -> Launch:
    is_name = isinstance(agent, str) and not is_url(agent)
    timeouts, entry = Timeouts(), None
    if is_name or options.get("config") is not None:
        from ..agents.config import load_config

        config = load_config(options.get("config"))
        timeouts = timeouts.override(f"set in {config.path}", timeout_ms=config.timeout_ms)
        if is_name:
            entry = config.entry(str(agent))
            timeouts = timeouts.override(
                f"set for [agents.{entry.name}] in {config.path}",
                timeout_ms=entry.timeout_ms,
                startup_timeout_ms=entry.startup_timeout_ms,
                tool_timeout_ms=entry.tool_timeout_ms,
                deadline_ms=entry.deadline_ms,
                activity=entry.activity,
            )
            agent = entry.url or entry.command or ()
        if policy := config.policy(entry.name if entry else None, options.get("permissions")):
            options = {**options, "permissions": policy}
    timeouts = timeouts.with_environment()
    timers: dict[str, Any] = {**timers_in(options)}
    timers["startup_timeout_ms"] = options.get("startup_timeout_ms")
    for name, value in timers.items():
        words = options.get("timer_sources", {}).get(name, source)
        timeouts = timeouts.override(words, **{name: value})
    limits = options.get("limits") or Limits()
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be an acp_client.Limits, not {type(limits).__name__}.")
    cwd = options.get("cwd") or (entry.cwd if entry else None)
    folders = options.get("state_folders", ())
    if isinstance(folders, str | os.PathLike):
        raise TypeError("state_folders must be a list of paths, not one path.")
    options = {**options, "state_folders": (*folders, *(entry.state if entry else ()))}
    make = _transport_maker(agent, cwd, options, entry)
    return Launch(make, timeouts, limits, cwd, entry, options, not isinstance(agent, Transport))


def _transport_maker(
    agent: Agent, cwd: StrPath | None, options: ClientOptions, entry: AgentEntry | None
) -> Callable[[], Transport]:
    sandbox = options.get("sandbox")
    if sandbox is not None and (isinstance(agent, Transport | str) or callable(agent)):
        raise ValueError(
            "sandbox is for an agent that we start, from a command or a name. One at a URL or "
            "behind a ready-made transport cannot be confined from here."
        )
    if isinstance(agent, Transport):
        return lambda: agent
    if callable(agent):
        return lambda: _checked(agent())
    if isinstance(agent, str):
        headers = {**(entry.headers if entry else {}), **(options.get("headers") or {})}
        return lambda: _remote_transport(agent, headers)
    if not isinstance(agent, Sequence) or isinstance(agent, bytes | os.PathLike):
        raise TypeError(
            "agent must be an argv list, a configured name, a URL or a transport, not "
            f"{type(agent).__name__}."
        )
    if options.get("headers"):
        raise ValueError("headers are for an agent at a URL. Give a local one its key in env.")
    env = {**(entry.env if entry else {}), **(options.get("env") or {})}
    inherit_env = options.get("inherit_env", entry.inherit_env if entry else True)
    if sandbox is not None:
        environment = environment_for(env, base=None if inherit_env else essential_variables())
        sandbox = _with_state(sandbox, checked_argv(agent), environment, options["state_folders"])
    return lambda: StdioTransport(agent, cwd=cwd, env=env, inherit_env=inherit_env, sandbox=sandbox)


def _checked(made: object) -> Transport:
    if not isinstance(made, Transport):
        raise TypeError(f"The function must return a transport, not {type(made).__name__}.")
    return made


def _with_state(
    sandbox: Sandbox, argv: list[str], environment: Mapping[str, str], named: Sequence[StrPath]
) -> Sandbox:
    from ..process.sandbox import checked_sandbox

    sandbox = checked_sandbox(sandbox)
    if runs_elsewhere(argv):
        raise ValueError(
            "This command starts its agent in a container or on another machine, where the "
            "sandbox would not hold. Confine it there."
        )
    # The sandbox makes a folder of whatever is missing.
    known = [
        path
        for path in state_paths(argv, environment)
        if not path.endswith(".json") or os.path.exists(path)
    ]
    return attrs.evolve(sandbox, state=(*sandbox.state, *named, *known))


def _remote_transport(url: str, headers: Mapping[str, str]) -> Transport:
    from ..transport.remote import remote_transport

    return remote_transport(url, headers=headers)
