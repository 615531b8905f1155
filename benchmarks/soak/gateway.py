"""Serves the soak's agent on loopback, from a process of its own, until its input ends.

Each connection gets an agent. When one is killed, every socket is cut, as a network would cut it.
"""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import import_module

import trio

from acp_client import ConnectionClosed, Limits
from acp_client.transport.base import Transport
from acp_client.transport.stdio import StdioTransport

from ..cache import ROOT
from .agent import LINE_PREFIX


@contextlib.contextmanager
def gateway(scheme: str, agent: list[str]) -> Iterator[str]:
    """Give the URL at which `agent` is served."""
    # The last word keeps it from being taken for one of its agents.
    argv = [sys.executable, "-m", __name__, scheme, *agent, f"{agent[-1]}-gateway"]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, cwd=ROOT, text=True) as process:
        assert process.stdout
        yield process.stdout.readline().strip()


async def _copy(source: Transport, sink: Transport, when_done: Callable[[], object]) -> None:
    with contextlib.suppress(ConnectionClosed):
        while True:
            await source.wait_readable()
            # A server must parse a message to know which of its streams to put it on.
            rest = memoryview(source.read_nowait().replace(LINE_PREFIX, b""))
            while rest := rest[sink.write_nowait(rest) :]:
                await sink.wait_writable()
    when_done()


async def _serve(scheme: str, argv: list[str]) -> None:
    async def converse(client: Transport) -> None:
        agent = StdioTransport(argv)
        async with trio.open_nursery() as tasks:
            await agent.start(tasks, Limits(exit_seconds=0.1, terminate_seconds=0.1))
            try:
                async with trio.open_nursery() as copies:
                    copies.start_soon(_copy, client, agent, copies.cancel_scope.cancel)
                    copies.start_soon(_copy, agent, client, copies.cancel_scope.cancel)
                if agent.returncode == -signal.SIGKILL:
                    server.network.cut()
            finally:
                await agent.aclose()
                tasks.cancel_scope.cancel()

    # By name, since the fixtures have no annotations.
    async with import_module("fixtures.remote_server").remote_server(converse, scheme) as server:
        print(server.url, flush=True)
        await trio.to_thread.run_sync(sys.stdin.read)


if __name__ == "__main__":
    trio.run(_serve, sys.argv[1], sys.argv[2:-1])
