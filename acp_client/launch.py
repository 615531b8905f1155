"""Resolves what the user named, and every setting, into a way to reach one agent.

All that can be wrong with the arguments is found here, before anything is started.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from .base.limits import Limits
from .base.timeouts import Timeouts, timers_in
from .options import Agent, ClientOptions, StrPath
from .transport.base import Transport
from .transport.stdio import StdioTransport

if TYPE_CHECKING:
    from .agents.config import AgentEntry

_URL = re.compile(r"(wss?|https?)://", re.I)


@attrs.frozen
class Launch:
    make_transport: Callable[[], Transport]
    timeouts: Timeouts
    limits: Limits
    cwd: StrPath | None


def resolve(agent: Agent, options: ClientOptions, source: str) -> Launch:
    is_name = isinstance(agent, str) and not _URL.match(agent)
    timeouts, entry = Timeouts(), None
    if is_name or options.get("config") is not None:
        from .agents.config import load_config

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
    return Launch(_transport_maker(agent, cwd, options, entry), timeouts, limits, cwd)


def _transport_maker(
    agent: Agent, cwd: StrPath | None, options: ClientOptions, entry: AgentEntry | None
) -> Callable[[], Transport]:
    if isinstance(agent, Transport):
        return lambda: agent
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
    return lambda: StdioTransport(agent, cwd=cwd, env=env, inherit_env=inherit_env)


def _remote_transport(url: str, headers: Mapping[str, str]) -> Transport:
    from .transport.remote import remote_transport

    return remote_transport(url, headers=headers)
