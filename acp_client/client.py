"""An initialized agent, as users hold it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Unpack

import trio

from . import models
from .base.text import excerpt
from .base.timeouts import Timeouts, TimerOptions
from .errors import NOT_FOUND, ConnectionClosed, NotSupported, ProtocolError, RpcError
from .link import Link, read_auth_status
from .options import CallOptions, ClientOptions, SessionOptions, StrPath
from .protocol.dialect import decode_optional, decode_result
from .protocol.keys import session_id_of
from .session import Session
from .session_setup import set_up
from .transport.stdio import StdioTransport

if TYPE_CHECKING:
    from .defaults import SessionDefaults
    from .protocol.dialect import Raw
    from .protocol.features import Feature
    from .transport.base import Transport
    from .unstable import Unstable


class Client:
    """Made by `open_client`."""

    def __init__(
        self,
        link: Link,
        options: ClientOptions,
        defaults: SessionDefaults,
        relink: Callable[[], Awaitable[Link]],
    ) -> None:
        self._link = link
        self._options = options
        self._defaults = defaults
        self._relink = relink
        self._added_handlers: dict[str, tuple[Callable[[Any], object], float | None]] = {}
        self._restart: trio.CancelScope | None = None
        self._restarted = trio.Event()

    @property
    def protocol_version(self) -> int:
        """The version that was agreed."""
        return self._link.dialect.version

    @property
    def agent_info(self) -> models.Implementation | None:
        """What the agent says it is. That proves nothing."""
        return decode_optional(models.Implementation, self._link.dialect.info)

    @property
    def initialize_result(self) -> dict[str, object]:
        """The agent's whole answer, in wire form, for extensions and `_meta`."""
        return self._link.dialect.result

    @property
    def auth_methods(self) -> list[models.AuthMethod]:
        return self._link.dialect.auth_methods()

    @property
    def last_auth_status(self) -> models.AuthStatusResponse | None:
        """The latest status that the agent announced or was asked for."""
        return self._link.auth_status

    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._link.connection.timeouts

    @property
    def timeout_ms(self) -> float:
        return self.timeouts.silence.ms

    @property
    def transport(self) -> Transport:
        return self._link.connection.transport

    @property
    def pid(self) -> int | None:
        """The agent's process id, if we started it."""
        return self.transport.pid if isinstance(self.transport, StdioTransport) else None

    @property
    def error(self) -> ConnectionClosed | None:
        """Why the connection has closed, or None while it is open."""
        return self._link.connection.error

    @property
    def closed(self) -> bool:
        return self.error is not None

    @property
    def has_runaway(self) -> bool:
        """Whether a turn outlived its cancel and was never seen to end."""
        return bool(self._link.runaways)

    @property
    def sessions(self) -> dict[str, Session]:
        """The sessions that are open on this client, by id."""
        channels = self._link.router.channels.copy().values()
        return {c.id: c.session for c in channels if c.session and not (c.parent or c.closed)}

    @property
    def unstable(self) -> Unstable:
        """Methods that the protocol may change or drop in any release."""
        from .unstable import Unstable

        return Unstable(self._link, self._defaults)

    def supports(self, feature: Feature) -> bool:
        return self._link.dialect.supports(feature)

    async def new_session(
        self, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Start a conversation in `cwd`, which defaults to the client's."""
        return await set_up(self._link, self._defaults, "new", cwd, options, {})

    async def load_session(
        self, session_id: str, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Continue a conversation, with its history replayed into `session.state`."""
        self._link.dialect.require("load", "loading a session")
        return await set_up(
            self._link, self._defaults, "load", cwd, options, {"sessionId": session_id}
        )

    async def resume_session(
        self, session_id: str, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Continue a conversation without a replay."""
        self._link.dialect.require("resume", "resuming a session")
        fields = {"sessionId": session_id}
        return await set_up(self._link, self._defaults, "resume", cwd, options, fields)

    async def list_sessions(
        self, cwd: StrPath | None = None, **options: Unpack[CallOptions]
    ) -> AsyncIterator[models.SessionInfo]:
        """Yield the agent's saved sessions, or those in `cwd`, fetching pages as needed."""
        self._link.dialect.require("list", "listing sessions")
        params: Raw = {} if cwd is None else {"cwd": self._defaults.agent_path(cwd)}
        seen: set[str | None] = set()
        while True:
            result = await self._call("session/list", params, options)
            page = decode_result(models.ListSessionsResponse, "session/list", result)
            for session in page.sessions:
                yield session
            if not self._link.dialect.has_more_pages(page.next_cursor):
                return
            if page.next_cursor in seen:
                raise ProtocolError(
                    "The agent repeated a session/list cursor, so it would not end."
                )
            seen.add(page.next_cursor)
            params = {**params, "cursor": page.next_cursor}

    async def delete_session(self, session_id: str, **options: Unpack[CallOptions]) -> None:
        """Remove a session from the agent's list. One that is not there is no error."""
        self._link.dialect.require("delete", "deleting a session")
        try:
            await self._call("session/delete", {"sessionId": session_id}, options)
        except RpcError as error:
            if error.code != NOT_FOUND:
                raise
        channel = self._link.router.channels.get(session_id)
        if channel is not None and channel.session is not None:
            await channel.session.forget()

    async def set_session_title(
        self, session_id: str, title: str, **options: Unpack[CallOptions]
    ) -> str:
        """Rename a session, which need not be open, and return the title that the agent stored."""
        return await self._link.set_title(session_id, title, self.timeouts, options)

    async def authenticate(self, method_id: str, **options: Unpack[CallOptions]) -> None:
        """Sign in by one of `auth_methods`. A terminal method restarts the agent afterwards."""
        known = {m.id: m for m in self.auth_methods if not isinstance(m, models.Unknown)}
        if method_id not in known:
            listed = excerpt(", ".join(known), 1000) or "none"
            text = f"The agent's authMethods have no {method_id!r}. They are: {listed}."
            raise NotSupported(text, "authMethods")
        method = known[method_id]
        if isinstance(method, models.AuthMethodTerminal):
            await self._sign_in_by_terminal(method)
        else:
            await self._call(self._link.dialect.login, {"methodId": method_id}, options)

    async def auth_status(self, **options: Unpack[CallOptions]) -> models.AuthStatusResponse:
        self._link.dialect.require("auth_status", "reporting its sign-in status")
        status = read_auth_status(await self._call("auth/status", {}, options))
        if status is None:
            raise ProtocolError("The agent's response to auth/status is malformed.")
        self._link.auth_status = status
        return status

    async def logout(self, **options: Unpack[CallOptions]) -> None:
        self._link.dialect.require("logout", "signing out")
        await self._call(self._link.dialect.logout, {}, options)

    async def request(self, method: str, params: Any = None, **timers: Unpack[TimerOptions]) -> Any:
        """Send a raw request, and return its raw result. One for a session has its timers."""
        channel = self._link.router.channels.get(session_id_of(params) or "")
        timeouts = channel.timeouts if channel else self.timeouts
        return await self._link.call(method, params, timeouts.for_call(timers))

    async def notify(self, method: str, params: Any = None) -> None:
        await self._link.connection.notify(method, params)

    def add_handler(
        self, method: str, function: Callable[[Any], object], *, timeout_ms: float | None = None
    ) -> None:
        """Serve a request or notification with `function(params)`, plain or async."""
        self._link.connection.add_handler(method, function, timeout_ms=timeout_ms)
        self._added_handlers[method] = function, timeout_ms

    async def wait_closed(self) -> None:
        """Wait until the agent has gone, for any reason, and nothing is left running."""
        link = None
        while link is not self._link:
            link = self._link
            await link.connection.wait_closed()
            if self._restart is not None:
                await self._restarted.wait()

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """Reject what is pending and stop the agent. It finishes even if it is cancelled."""
        if self._restart is not None:
            self._restart.cancel()
            with trio.CancelScope(shield=True):
                await self._restarted.wait()
        # A remote agent outlives the connection, and would work on.
        for channel in list(self._link.router.channels.values()):
            if channel.turn is not None and channel.turn.sent and not channel.turn.cancelled:
                channel.cancel_work()
        await self._link.connection.aclose()

    async def _call(self, method: str, params: Raw, options: CallOptions) -> Any:
        return await self._link.call_with(method, params, self.timeouts, options)

    async def _sign_in_by_terminal(self, method: models.AuthMethodTerminal) -> None:
        from .host.sign_in import run_sign_in

        handler, transport = self._options.get("sign_in"), self.transport
        if handler is None or not isinstance(transport, StdioTransport):
            raise NotSupported(
                f"{excerpt(method.id)} signs in from a terminal. That needs a local agent and "
                "open_client(sign_in=...), such as sign_in=acp_client.sign_in_here.",
                "auth.terminal",
            )
        self._link.connection.check_open()
        await run_sign_in(handler, transport, method)
        self._link.connection.check_open()
        self._restarted = trio.Event()
        try:
            with trio.CancelScope() as self._restart:
                await self._link.connection.aclose()
                self._link = await self._relink()
        finally:
            self._restart = None
            self._restarted.set()
        self._link.connection.check_open()
        for name, (function, timeout_ms) in self._added_handlers.items():
            self._link.connection.add_handler(name, function, timeout_ms=timeout_ms)
