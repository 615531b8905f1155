"""The whole interface for asyncio.

Handlers, plain or async, run on the loop that opened the client, and may call back in.
"""

from __future__ import annotations

from typing import Unpack

from .. import connect as _core
from ..bridge.handlers import carried
from ..bridge.views import Entry
from ..options import Agent, ClientOptions, ConnectionOptions
from ._calls import Block, TaskBridge
from ._client import Client, Connection, Session, Turn, Updates

__all__ = [
    "Client",
    "Connection",
    "Session",
    "Turn",
    "Updates",
    "connect",
    "open_client",
    "open_connection",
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


async def connect(agent: Agent, **options: Unpack[ClientOptions]) -> Client:
    """Like `open_client`, for code that cannot hold a block. Await `aclose()` when done."""
    return await open_client(agent, **options).__aenter__()
