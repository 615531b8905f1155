"""The agents that a pool may start, in order of preference, each with its own options."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeGuard, Unpack, cast

from ..api.connect import Opening, client_on
from ..api.options import Agent, ClientOptions, StrPath
from ..base.paths import is_url
from ..base.runtime import Runtime
from ..base.text import excerpt
from ..base.timeouts import TimerOptions, check_names
from ..errors import AcpError, AgentNotStarted, ConfigError
from ..transport.base import Transport

if TYPE_CHECKING:
    from ..agents.config import Config
    from ..api.client import Client

logger = logging.getLogger("acp_client")

AgentSource: TypeAlias = "Sequence[StrPath] | str | Callable[[], Agent]"
"""An argv list, a configured name, a URL, or a function that makes one of those or a transport."""


class FallbackOptions(TimerOptions, total=False):
    startup_timeout_ms: float | None
    env: Mapping[str, str] | None
    inherit_env: bool
    headers: Mapping[str, str] | None
    protocol_version: Literal[1, 2]
    mode: str | None
    remote_paths: bool | None


class Fallback:
    """An agent to try when those before it cannot start, with options laid over the pool's."""

    def __init__(self, agent: AgentSource, **options: Unpack[FallbackOptions]) -> None:
        check_names("Fallback", options, FallbackOptions)
        self.agent = agent
        self.options = options


class Candidates:
    def __init__(
        self,
        runtime: Runtime,
        agent: AgentSource,
        fallbacks: Sequence[AgentSource | Fallback] | None,
        options: ClientOptions,
    ) -> None:
        if isinstance(fallbacks, str):
            raise TypeError(f"fallbacks must be a list of agents, such as [{fallbacks!r}].")
        self._runtime = runtime
        self._named_config = options.get("config")
        if fallbacks is None and _is_name(agent):
            fallbacks = self._config.entry(agent).fallbacks
        self._agents: list[tuple[AgentSource, ClientOptions]] = [(agent, options)]
        for fallback in fallbacks or ():
            fallback = fallback if isinstance(fallback, Fallback) else Fallback(fallback)
            # Headers are credentials for one origin, so they are never handed down.
            merged = cast(ClientOptions, {**options, "headers": None, **fallback.options})
            self._agents.append((fallback.agent, merged))
        for rank, (source, settings) in enumerate(self._agents):
            if isinstance(source, Transport):
                raise TypeError(
                    "A transport serves one connection, and a pool needs more. Pass a function "
                    "that makes a new transport."
                )
            try:
                # This only checks the arguments. A function is called when its agent is needed.
                self._opening(["agent"] if callable(source) else source, settings)
            except ConfigError as error:
                if not rank:
                    raise
                raise ConfigError(f"Fallback {rank} cannot be used. {error}") from None
        self._starts = itertools.count(1)

    def name(self, rank: int) -> str:
        """Name an agent without its arguments or URL, which may hold a key."""
        source = self._agents[rank][0]
        place = f"fallback {rank}" if rank else "the agent"
        if callable(source) or not source or (isinstance(source, str) and is_url(source)):
            return place
        return f"{place} ({excerpt(source if isinstance(source, str) else Path(source[0]).name)})"

    async def start(self, penalty: Callable[[int], int]) -> tuple[int, Client]:
        """Start the first agent that can be started, and return its rank and its client.

        A rank with a higher `penalty` is tried later.
        """
        failures = []
        for rank in sorted(range(len(self._agents)), key=penalty):
            source, options = self._agents[rank]
            agent = source() if callable(source) else source
            if (record := options.get("record")) is not None:
                path = Path(record)
                options = options.copy()
                options["record"] = path.with_stem(f"{path.stem}-{next(self._starts)}")
            try:
                return rank, await self._opening(agent, options).__aenter__()
            except AcpError as error:
                if len(self._agents) == 1:
                    raise
                failures.append(f"Could not start {self.name(rank)}: {error}")
                logger.warning("%s", failures[-1])
        raise AgentNotStarted("\n".join(["Neither the agent nor a fallback started.", *failures]))

    @cached_property
    def _config(self) -> Config:
        """Read once, so that a restart depends on no file or registry, and repeats no warning."""
        from ..agents.config import load_config

        return load_config(self._named_config)

    def _opening(self, agent: Agent, options: ClientOptions) -> Opening[Client]:
        if _is_name(agent) or self._named_config is not None:
            options = {**options, "config": self._config}
        return client_on(self._runtime, agent, options)


def _is_name(agent: object) -> TypeGuard[str]:
    return isinstance(agent, str) and not is_url(agent)
