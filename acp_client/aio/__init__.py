"""The whole interface for asyncio.

Handlers, plain or async, run on the loop that opened the client, and may call back in.
"""

from __future__ import annotations

from typing import Unpack

from .. import connect as _core, pool as _core_pool
from ..bridge.handlers import carried
from ..bridge.views import Entry
from ..options import Agent, ClientOptions, ConnectionOptions
from ..pool.roster import AgentSource
from ._calls import Block, TaskBridge
from ._client import Client, Connection, Session, Turn, Updates
from ._pool import Outcomes, Pool, PooledSession

__all__ = [
    "Client",
    "Connection",
    "Outcomes",
    "Pool",
    "PooledSession",
    "Session",
    "Turn",
    "Updates",
    "connect",
    "connect_pool",
    "open_client",
    "open_connection",
    "open_pool",
]


def open_client(agent: Agent, **options: Unpack[ClientOptions]) -> Block[Client]:
    """Start or reach an agent and initialize it. Leaving the block stops it."""
    bridge = TaskBridge()
    opening = _core.open_client(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Client)


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Block[Connection]:
    """Start or reach an agent, and send it nothing. Only `handlers=` can miss no message."""
    bridge = TaskBridge()
    opening = _core.open_connection(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Connection)


def open_pool(agent: AgentSource, **options: Unpack[_core_pool.PoolOptions]) -> Block[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    bridge = TaskBridge()
    opening = _core_pool.open_pool(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Pool)


async def connect_pool(agent: AgentSource, **options: Unpack[_core_pool.PoolOptions]) -> Pool:
    """Like `open_pool`, for code that cannot hold a block. Await `aclose()` when done."""
    return await open_pool(agent, **options).__aenter__()


async def connect(agent: Agent, **options: Unpack[ClientOptions]) -> Client:
    """Like `open_client`, for code that cannot hold a block. Await `aclose()` when done."""
    return await open_client(agent, **options).__aenter__()
