"""The two ways in: a whole client, or the JSON-RPC connection beneath it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar, Unpack, cast

import trio

from .base.timeouts import check_names
from .defaults import make_it_ask, session_defaults
from .errors import RequestTimeout
from .launch import Launch, resolve
from .options import Agent, ClientOptions, ConnectionOptions, check_version
from .protocol.keys import session_id_of
from .rpc.connection import Connection

if TYPE_CHECKING:
    from .client import Client
    from .link import Link
    from .transport.base import Transport

logger = logging.getLogger("acp_client")

T = TypeVar("T", "Client", Connection)

_FUNCTIONS = ("permissions", "elicit_form", "elicit_url", "sign_in")


class Opening(Generic[T]):
    """For `async with`. It opens no cancel scope, so blocks may be left in any order."""

    def __init__(self, start: Callable[[], Awaitable[T]]) -> None:
        self._start: Callable[[], Awaitable[T]] = start
        self._opened: T | None = None

    async def __aenter__(self) -> T:
        if self._opened is not None:
            raise RuntimeError("This was opened already. Make the call again for another agent.")
        self._opened = await self._start()
        return self._opened

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: object) -> None:
        if self._opened is not None:
            await self._opened.aclose()


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Opening[Connection]:
    """Start or reach an agent, and send it nothing. Handlers added at once miss no message."""
    check_names("open_connection", options, ConnectionOptions)
    settings = cast(ClientOptions, options)
    launch = resolve(agent, settings, "set on open_connection")
    return Opening(lambda: _connect(launch, launch.make_transport(), settings))


def open_client(agent: Agent, **options: Unpack[ClientOptions]) -> Opening[Client]:
    """Start or reach an agent and initialize it. Leaving the block stops it."""
    check_names("open_client", options, ClientOptions)
    version = options.get("protocol_version", 1)
    check_version(version)
    for name, value in options.items():
        if name in _FUNCTIONS and not (value is None or callable(value)):
            raise TypeError(f"{name} must be a function, not {value!r}.")
    launch = resolve(agent, options, "set on open_client")
    options = launch.options

    async def link(append: bool = False) -> Link:
        transport = launch.make_transport()
        make_it_ask(transport, options)
        connection = await _connect(launch, transport, options, append)
        try:
            # Imported only now, while the agent is starting too.
            from .link import Link

            link = Link(connection, options)
            await link.initialize()
        except BaseException as error:
            connection.transport.unresponsive = isinstance(error, RequestTimeout)
            await connection.aclose()
            raise
        return link

    async def start() -> Client:
        first = await link()
        from .client import Client

        defaults = session_defaults(
            first.connection.transport, first.dialect.agent_name, options, launch.entry, launch.cwd
        )
        return Client(first, options, defaults, lambda: link(append=True))

    return Opening(start)


async def _connect(
    launch: Launch, transport: Transport, options: ClientOptions, append: bool = False
) -> Connection:
    logger.info("Timer: %s", launch.timeouts.silence)
    connection = Connection(transport, launch.timeouts, launch.limits, session_id_of)
    for method, function in (options.get("handlers") or {}).items():
        connection.add_handler(method, function)
    if trace := options.get("trace"):
        from .tracing import Tracing

        connection.observer = Tracing(None if trace is True else trace)
    if (path := options.get("record")) is not None:
        from .recording import Recorder

        recorder = Recorder(path, mask=connection.mask, append=append)
        connection.add_tap(recorder.tap)
        connection.cleanups.append(recorder.aclose)
    await connection.open()
    return connection
