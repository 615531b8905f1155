"""The whole interface for blocking code: `with` for `async with`, and `for` for `async for`.

Any thread may call anything. Handlers run on threads of their own, and may call back in.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from .. import connect as _core, pool as _core_pool
from ..bridge.handlers import carried
from ..bridge.views import Entry
from ..options import Agent, ClientOptions, ConnectionOptions, SessionOptions
from ..pool.roster import AgentSource
from ._calls import Block, ThreadBridge, cancellation
from ._client import Client, Connection, Session, Turn, Updates
from ._pool import Outcomes, Pool, PooledSession

if TYPE_CHECKING:
    from ..prompt import Prompt
    from ..state.result import TurnResult

__all__ = [
    "Client",
    "Connection",
    "Outcomes",
    "Pool",
    "PooledSession",
    "Session",
    "Turn",
    "Updates",
    "cancellation",
    "connect",
    "connect_pool",
    "open_client",
    "open_connection",
    "open_pool",
    "run",
]


def open_client(agent: Agent, **options: Unpack[ClientOptions]) -> Block[Client]:
    """Start or reach an agent and initialize it. Leaving the block stops it."""
    bridge = ThreadBridge()
    opening = _core.open_client(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Client)


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Block[Connection]:
    """Start or reach an agent, and send it nothing. Only `handlers=` can miss no message."""
    bridge = ThreadBridge()
    opening = _core.open_connection(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Connection)


def open_pool(agent: AgentSource, **options: Unpack[_core_pool.PoolOptions]) -> Block[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    bridge = ThreadBridge()
    opening = _core_pool.open_pool(agent, **carried(bridge, options))
    return Block(bridge, Entry(opening, holds=True), Pool)


def connect_pool(agent: AgentSource, **options: Unpack[_core_pool.PoolOptions]) -> Pool:
    """Like `open_pool`, for code that cannot hold a block. Call `close()` when done."""
    return open_pool(agent, **options).__enter__()


def connect(agent: Agent, **options: Unpack[ClientOptions]) -> Client:
    """Like `open_client`, for code that cannot hold a block. Call `close()` when done."""
    return open_client(agent, **options).__enter__()


def run(
    agent: Agent,
    prompt: Prompt,
    *,
    session: SessionOptions | None = None,
    **options: Unpack[ClientOptions],
) -> TurnResult:
    """Start an agent, run one turn in a new session with the options in `session`, and stop it.

    This function, its result and its errors all pickle, so another process or machine can run it.
    """
    with open_client(agent, **options) as client:
        return client.new_session(**(session or {})).prompt(prompt)
