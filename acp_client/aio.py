"""The whole interface for asyncio. It has the classes that trio's has, run on your own loop.

Handlers, plain or async, run on that loop too, and may call back in.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from .api.connect import Opening, client_on, connection_on
from .api.connection import Connection
from .api.options import Agent, ClientOptions, ConnectionOptions
from .runtime.asyncio_runtime import AsyncioRuntime

if TYPE_CHECKING:
    from .api.client import Client
    from .api.prompting import QueuedPrompt
    from .api.session import Session
    from .api.stream import Events, Turn, Updates
    from .pool import AgentSource, Outcomes, Pool, PooledSession, PoolOptions
else:

    def __getattr__(name):
        """Leave the classes out of start-up, as `acp_client` does."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(__package__), name)


__all__ = [
    "Client",
    "Connection",
    "Events",
    "Outcomes",
    "Pool",
    "PooledSession",
    "QueuedPrompt",
    "Session",
    "Turn",
    "Updates",
    "connect",
    "connect_pool",
    "open_client",
    "open_connection",
    "open_pool",
]


def open_client(agent: Agent, **options: Unpack[ClientOptions]) -> Opening[Client]:
    """Start or reach an agent and initialize it. Leaving the block stops it."""
    return client_on(AsyncioRuntime(), agent, options)


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Opening[Connection]:
    """Start or reach an agent, and send it nothing. Handlers added at once miss no message."""
    return connection_on(AsyncioRuntime(), agent, options)


def open_pool(agent: AgentSource, **options: Unpack[PoolOptions]) -> Opening[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    from .pool.pool import pool_on

    return pool_on(AsyncioRuntime(), agent, options)


async def connect(agent: Agent, **options: Unpack[ClientOptions]) -> Client:
    """Like `open_client`, for code that cannot hold a block. Await `aclose()` when done."""
    return await open_client(agent, **options).__aenter__()


async def connect_pool(agent: AgentSource, **options: Unpack[PoolOptions]) -> Pool:
    """Like `open_pool`, for code that cannot hold a block. Await `aclose()` when done."""
    return await open_pool(agent, **options).__aenter__()
