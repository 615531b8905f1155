"""The whole interface for blocking code: `with` for `async with`, and `for` for `async for`.

Any thread may call anything. Handlers run on threads of the library, may block, and may call back.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from ..api.connect import client_on, connection_on
from ..api.options import Agent, ClientOptions, ConnectionOptions, OutputSpec, SessionOptions
from ..base.lazy import lazy_namespace
from ..runtime.handler_call import HandlerCall
from ..runtime.thread_runtime import thread_runtime
from .client import Client, Connection, Events, QueuedPrompt, Session, Turn, Updates
from .facade import Block

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ..pool import AgentSource, PoolOptions
    from ..protocol.prompt import Prompt
    from ..state.result import Output, TurnResult
    from .pool import Outcomes, Pool, PooledSession
else:
    _POOL = dict.fromkeys(("Outcomes", "Pool", "PooledSession"), "pool")
    __getattr__, __dir__ = lazy_namespace(globals(), _POOL)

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
    return Block(loop := thread_runtime(), client_on(loop, agent, options), Client._of)


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Block[Connection]:
    """Start or reach an agent, and send it nothing. Only `handlers=` can miss no message."""
    return Block(loop := thread_runtime(), connection_on(loop, agent, options), Connection._of)


def open_pool(agent: AgentSource, **options: Unpack[PoolOptions]) -> Block[Pool]:
    """Start an agent, and up to `size` of them as work comes. Leaving the block stops them all."""
    from ..pool.pool import pool_on
    from .pool import Pool

    return Block(loop := thread_runtime(), pool_on(loop, agent, options), Pool._of)


def connect_pool(agent: AgentSource, **options: Unpack[PoolOptions]) -> Pool:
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
    output: OutputSpec[Output] = None,
    **options: Unpack[ClientOptions],
) -> TurnResult[Output]:
    """Start an agent, run one turn in a new session with the options in `session`, and stop it.

    This function, its result and its errors all pickle, so another process or machine can run it.
    """
    with open_client(agent, **options) as client:
        return client.new_session(**(session or {})).prompt(prompt, output=output)


def cancellation() -> Future[None]:
    """In a handler or a tool: return a future that becomes done if its request is cancelled.

    A thread cannot be stopped, so a dialog uses this to close itself. Its answer is then ignored.
    """
    if (call := HandlerCall.current()) is None:
        raise RuntimeError("cancellation() works only in a handler, on its own thread.")
    return call.cancellation()
