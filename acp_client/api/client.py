"""An initialized agent, as users hold it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from .. import models
from ..base.runtime import Tasks
from ..base.text import excerpt
from ..base.timeouts import TimerOptions
from ..engine.agent import Agent
from ..errors import (
    NOT_FOUND,
    AuthRequired,
    ConnectionClosed,
    NotSupported,
    ProtocolError,
    RpcError,
    SessionClosed,
)
from ..protocol.dialect import Dialect, decode_optional
from ..protocol.features import Feature
from ..protocol.raw import Raw, session_id_of
from ..runtime.driver import Driver
from ..transport.stdio import StdioTransport
from .connection import BaseConnection, ConnectionView
from .defaults import session_defaults
from .home import at_home, leaves
from .launch import Launch
from .options import CallOptions, SessionOptions, StrPath
from .saved import Saved, listed, reopen
from .services import Services
from .session import Session, set_title
from .setup import set_up
from .starting import new_driver, start_agent

if TYPE_CHECKING:
    from .unstable import Unstable


class ClientView(ConnectionView):
    """The part that never waits, and so is the same under `sync`."""

    _agent: Agent

    @property
    def _dialect(self) -> Dialect:
        return self._agent.counterpart.dialect

    @property
    def protocol_version(self) -> int:
        """The version that was agreed."""
        return self._dialect.version

    @property
    def agent_info(self) -> models.Implementation | None:
        """What the agent says it is. That proves nothing."""
        return decode_optional(models.Implementation, self._dialect.info)

    @property
    def initialize_result(self) -> dict[str, object]:
        """The agent's whole answer, in wire form, for extensions and `_meta`."""
        return self._dialect.result

    @property
    def auth_methods(self) -> list[models.AuthMethod]:
        return self._dialect.auth_methods()

    @property
    def last_auth_status(self) -> models.AuthStatusResponse | None:
        """The latest status that the agent announced or was asked for."""
        return self._agent.auth_status

    @property
    def timeout_ms(self) -> float:
        return self.timeouts.silence.ms

    @property
    def pid(self) -> int | None:
        """The agent's process id, if we started it."""
        return self.transport.pid if isinstance(self.transport, StdioTransport) else None

    @property
    def closed(self) -> bool:
        return self.error is not None

    @property
    def has_runaway(self) -> bool:
        """Whether a turn outlived its cancel and was never seen to end."""
        return self._agent.sessions.has_runaway

    def supports(self, feature: Feature) -> bool:
        return self._dialect.supports(feature)


class _Restart:
    def __init__(self) -> None:
        self.lost: dict[str, SessionClosed] = {}
        self.error: BaseException | None = None


class Client(BaseConnection, ClientView):
    """Made by `open_client`."""

    _restart: _Restart | None = None
    _restarting: Driver | None = None
    _signed_in_by: str | None = None
    _is_closing = False

    def __init__(self, services: Services, launch: Launch) -> None:
        super().__init__(services.driver, services.agent.peer)
        self._services, self._agent, self._launch = services, services.agent, launch
        self._defaults = session_defaults(
            self.transport, self._dialect.agent_name, launch.options, launch.entry, launch.cwd
        )
        self._restarted = self._runtime.waiter()
        self._tasks = Tasks(self._runtime, copy_context(), own=True)

    @property
    def sessions(self) -> dict[str, Session]:
        """The sessions that are open on this client, by id."""
        cores = self._agent.sessions.open.copy().values()
        return {c.id: c.holder for c in cores if c.holder and c.holder._recipe and not c.closed}

    @property
    def unstable(self) -> Unstable:
        """Methods that the protocol may change or drop in any release."""
        from .unstable import Unstable

        return Unstable(lambda: self._services, self._defaults)

    @at_home
    async def new_session(
        self, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Start a conversation in `cwd`, which defaults to the client's."""
        return await set_up(self._services, self._defaults, "new", cwd, options, {})

    @at_home
    async def load_session(
        self, session_id: Saved, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Continue a conversation, with its history replayed into `session.state`."""
        self._dialect.require("load", "loading a session")
        return await reopen(self._services, self._defaults, "load", session_id, cwd, options)

    @at_home
    async def resume_session(
        self, session_id: Saved, cwd: StrPath | None = None, **options: Unpack[SessionOptions]
    ) -> Session:
        """Continue a conversation without a replay."""
        self._dialect.require("resume", "resuming a session")
        return await reopen(self._services, self._defaults, "resume", session_id, cwd, options)

    async def list_sessions(
        self, cwd: StrPath | None = None, **options: Unpack[CallOptions]
    ) -> AsyncIterator[models.SessionInfo]:
        """Yield the agent's saved sessions, or those in `cwd`, fetching pages as needed."""
        params: Raw = {} if cwd is None else {"cwd": self._defaults.agent_path(cwd)}
        call = partial(self._call, options=options)
        async for info in listed(self._dialect, call, models.ListSessionsResponse, params):
            yield info

    @at_home
    async def delete_session(self, session_id: str, **options: Unpack[CallOptions]) -> None:
        """Remove a session from the agent's list. One that is not there is no error."""
        self._dialect.require("delete", "deleting a session")
        try:
            await self._call("session/delete", {"sessionId": session_id}, options)
        except RpcError as error:
            if error.code != NOT_FOUND:
                raise
        core = self._agent.sessions.open.get(session_id)
        if core is not None and core.holder is not None:
            await core.holder.forget()

    @at_home
    async def set_session_title(
        self, session_id: str, title: str, **options: Unpack[CallOptions]
    ) -> str:
        """Rename a session, which need not be open, and return the title that the agent stored."""
        return await set_title(self._services, session_id, title, self.timeouts, options)

    @at_home
    async def authenticate(self, method_id: str, **options: Unpack[CallOptions]) -> None:
        """Sign in by one of `auth_methods`. A terminal method restarts the agent afterwards."""
        known = {m.id: m for m in self.auth_methods if not isinstance(m, models.Unknown)}
        if method_id not in known:
            names = excerpt(", ".join(known), 1000) or "none"
            text = f"The agent's authMethods have no {method_id!r}. They are: {names}."
            raise NotSupported(text, "authMethods")
        method = known[method_id]
        if isinstance(method, models.AuthMethodTerminal):
            await self._sign_in_by_terminal(method)
        else:
            await self._call(self._dialect.login, {"methodId": method_id}, options)
            self._signed_in_by = method_id

    @at_home
    async def auth_status(self, **options: Unpack[CallOptions]) -> models.AuthStatusResponse:
        self._dialect.require("auth_status", "reporting its sign-in status")
        status = self._agent.note_auth_status(await self._call("auth/status", {}, options))
        if status is None:
            raise ProtocolError("The agent's response to auth/status is malformed.")
        checked: models.AuthStatusResponse = status
        return checked

    @at_home
    async def logout(self, **options: Unpack[CallOptions]) -> None:
        self._dialect.require("logout", "signing out")
        self._signed_in_by = None
        await self._call(self._dialect.logout, {}, options)

    @at_home
    async def request(self, method: str, params: Any = None, **timers: Unpack[TimerOptions]) -> Any:
        """Send a raw request, and return its raw result. One for a session has its timers."""
        core = self._agent.sessions.open.get(session_id_of(params) or "")
        timeouts = core.timeouts if core else self.timeouts
        return await self._agent.counterpart.call(method, params, timeouts.for_call(timers))

    @at_home
    async def restart(self) -> dict[str, SessionClosed]:
        """Start the agent again, dead or alive, and restore each session that was open.

        Return why, by id, for those that could not be restored. Once begun, it goes on even if
        this call is cancelled, and another call joins it.
        """
        await self._runtime.check_cancelled()
        if self._is_closing:
            raise ConnectionClosed("The client is closed, and cannot be restarted. Open a new one.")
        if not self._launch.is_repeatable:
            raise RuntimeError(
                "A transport serves one connection, so this client cannot be restarted. Open it "
                "with a function that makes a new transport."
            )
        if (restart := self._restart) is None:
            restart = self._restart = _Restart()
            self._tasks.start(partial(self._start_again, restart))
        await self._runtime.wait(self._restarted, lambda: self._restart is not restart)
        if restart.error is not None:
            raise restart.error
        return restart.lost

    @at_home
    async def wait_closed(self) -> None:
        """Wait until the agent has gone, for any reason, and nothing is left running."""
        while self._restart is not None or self._driver.stopped_at is None:
            await self._driver.wait_stopped()
            await self._runtime.wait(self._restarted, lambda: self._restart is None)
        await self._driver.wait_stopped()

    @leaves
    async def aclose(self) -> None:
        """Reject what is pending and stop the agent. It finishes even if it is cancelled."""
        self._is_closing = True
        self._peer.close()
        if self._restarting is not None:
            self._restarting.close()
        async with AsyncExitStack() as closing:  # each step runs, even after a cancel in the last
            for tracking in self._services.trackings:
                closing.push_async_callback(tracking.aclose)
            closing.push_async_callback(self._stop)
            await self._runtime.wait_shielded(self._restarted, lambda: self._restart is None)

    async def _stop(self) -> None:
        for core in self._agent.sessions.interrupted:
            core.end()
        await super().aclose()

    @at_home
    async def _call(self, method: str, params: Raw, options: CallOptions) -> Any:
        return await self._services.call(method, params, self.timeouts, options)

    async def _sign_in_by_terminal(self, method: models.AuthMethodTerminal) -> None:
        from ..host.sign_in import run_sign_in

        handler, transport = self._launch.options.get("sign_in"), self.transport
        if handler is None or not isinstance(transport, StdioTransport):
            raise NotSupported(
                f"{excerpt(method.id)} signs in from a terminal. That needs a local agent and "
                "open_client(sign_in=...), such as sign_in=acp_client.sign_in_here.",
                "auth.terminal",
            )
        self._peer.check_open()
        await run_sign_in(self._runtime, handler, transport, method)
        self._peer.check_open()
        await self.restart()

    async def _start_again(self, restart: _Restart) -> None:
        try:
            self._restarting = driver = new_driver(self._runtime, self._launch)
            if self._peer.error is None:
                self._agent.leaving()
                self._peer.close(ConnectionClosed("The agent was stopped by restart()."))
            await self._driver.wait_stopped(shielded=True)
            if self._is_closing:
                self._peer.check_open()
            self._use(await start_agent(driver, self._launch, again=True))
            try:
                await self._restore(restart)
            except AuthRequired:
                if self._signed_in_by is None:
                    raise
                await self.authenticate(self._signed_in_by)
                await self._restore(restart)
        except (Exception, self._runtime.Cancelled) as error:
            is_cancel = not isinstance(error, Exception)
            restart.error = ConnectionClosed("The restart was cut short.") if is_cancel else error
        finally:
            self._restart = self._restarting = None
            self._restarted.wake()

    def _use(self, services: Services) -> None:
        interrupted = [core for core in self._agent.sessions.interrupted if core.is_interrupted]
        services.agent.sessions.interrupted[:0] = interrupted
        services.trackings = self._services.trackings
        self._services, self._driver, self._agent = services, services.driver, services.agent
        self._peer = self._agent.peer
        for addition in self._additions:
            addition(self._peer)

    async def _restore(self, restart: _Restart) -> None:
        from .restoring import restore_all

        cores = self._agent.sessions.interrupted
        sessions = [core.holder for core in cores if core.is_interrupted]
        await restore_all(sessions, self._services, self._defaults, restart.lost)
        cores[:] = [core for core in cores if core.is_interrupted]  # each holds a whole history
