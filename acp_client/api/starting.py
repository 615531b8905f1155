"""Starts or reaches an agent, and puts a peer or a whole engine on its driver."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from ..base.runtime import Runtime
from ..base.text import mask as mask_secrets
from ..errors import RequestTimeout
from ..protocol.raw import session_id_of
from ..rpc.peer import Hooks, Peer
from ..runtime.driver import Driver
from ..transport.agent_process import AgentProcess
from ..transport.stderr import StderrLines
from .connection import serve
from .launch import Launch

if TYPE_CHECKING:
    from .services import Services

logger = logging.getLogger("acp_client")


def new_driver(runtime: Runtime, launch: Launch) -> Driver:
    return Driver(runtime, launch.make_transport(), launch.limits)


async def start_peer(driver: Driver, launch: Launch) -> Peer:
    async with _started(driver, launch, again=False) as run:
        run(peer := Peer(driver, launch.timeouts, launch.limits, session_id_of, Hooks()))
    return peer


async def start_agent(driver: Driver, launch: Launch, *, again: bool = False) -> Services:
    from .defaults import make_it_ask

    make_it_ask(driver.transport, launch.options)
    async with _started(driver, launch, again) as run:
        # Imported only now, while the agent is starting too.
        from .services import Services

        services = Services(driver, launch)
        run(services.agent.peer)
        await services.initialize()
    return services


@asynccontextmanager
async def _started(
    driver: Driver, launch: Launch, again: bool
) -> AsyncIterator[Callable[[Peer], None]]:
    """Give the function that runs a peer. If the block fails, nothing is left."""
    peers: list[Peer] = []

    def run(peer: Peer) -> None:
        peers.append(peer)
        for method, function in (launch.options.get("handlers") or {}).items():
            serve(peer, method, function)
        if recorder is not None:
            peer.taps.append(recorder.write)
        driver.run(peer)

    def mask(text: str) -> str:
        return peers[0].mask(text) if peers else mask_secrets(text, driver.secrets)

    on_stderr = launch.options.get("on_stderr")
    if on_stderr is not None and isinstance(driver.transport, AgentProcess):
        driver.transport.pass_stderr_to(StderrLines(on_stderr, driver.runtime.from_trio, mask))
    logger.info("Timer: %s", launch.timeouts.silence)
    await driver.runtime.check_cancelled()
    recorder = None
    if (path := launch.options.get("record")) is not None:
        from ..recording import Recorder

        recorder = Recorder(path, mask=mask, append=again, now=driver.runtime.now)
        driver.on_stopped.append(recorder.close)
    try:
        await driver.start(launch.timeouts.startup)
        yield run
    except (Exception, KeyboardInterrupt, driver.runtime.Cancelled) as error:
        driver.transport.unresponsive = isinstance(error, RequestTimeout)
        driver.close()
        await driver.wait_stopped(shielded=True)
        raise
