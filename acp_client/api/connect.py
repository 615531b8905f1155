"""The two ways in: a whole client, or the JSON-RPC connection beneath it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar, Unpack, cast

from ..base.runtime import Runtime
from ..base.timeouts import check_names
from ..runtime.trio_runtime import TrioRuntime
from .connection import Connection
from .home import Closable, at_home, leaves
from .launch import resolve
from .options import Agent, ClientOptions, ConnectionOptions, check_version, checked_info
from .starting import new_driver, start_agent, start_peer

if TYPE_CHECKING:
    from .client import Client

T = TypeVar("T", bound=Closable)

_FUNCTIONS = ("permissions", "elicit_form", "elicit_url", "sign_in", "on_stderr")


class Opening(Generic[T]):
    """For `async with`. It opens no cancel scope, so blocks may be left in any order."""

    def __init__(self, runtime: Runtime, start: Callable[[], Awaitable[T]]) -> None:
        self._runtime = runtime
        self._start = start
        self._opened: T | None = None

    @at_home
    async def __aenter__(self) -> T:
        if self._opened is not None:
            raise RuntimeError("This was opened already. Make the call again for another.")
        self._opened = await self._start()
        return self._opened

    @leaves
    async def __aexit__(self, *exc_info: object) -> None:
        if self._opened is not None:
            await self._opened.aclose()


def open_connection(agent: Agent, **options: Unpack[ConnectionOptions]) -> Opening[Connection]:
    """Start or reach an agent, and send it nothing. Handlers added at once miss no message."""
    return connection_on(TrioRuntime(), agent, options)


def open_client(agent: Agent, **options: Unpack[ClientOptions]) -> Opening[Client]:
    """Start or reach an agent and initialize it. Leaving the block stops it."""
    return client_on(TrioRuntime(), agent, options)


def _check_functions(options: ConnectionOptions) -> None:
    for name, value in options.items():
        if name in _FUNCTIONS and not (value is None or callable(value)):
            raise TypeError(f"{name} must be a function, not {value!r}.")


def connection_on(
    runtime: Runtime, agent: Agent, options: ConnectionOptions
) -> Opening[Connection]:
    check_names("open_connection", options, ConnectionOptions)
    _check_functions(options)
    launch = resolve(agent, cast(ClientOptions, options), "set on open_connection")

    async def start() -> Connection:
        driver = new_driver(runtime, launch)
        return Connection(driver, await start_peer(driver, launch))

    return Opening(runtime, start)


def client_on(runtime: Runtime, agent: Agent, options: ClientOptions) -> Opening[Client]:
    check_names("open_client", options, ClientOptions)
    check_version(options.get("protocol_version", 1))
    _check_functions(options)
    if (info := options.get("client_info")) is not None:
        checked_info(info)
    launch = resolve(agent, options, "set on open_client")

    async def start() -> Client:
        services = await start_agent(new_driver(runtime, launch), launch)
        from .client import Client

        return Client(services, launch)

    return Opening(runtime, start)
