"""The core's classes, for asyncio. Each method has the signature of the one it names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import client, session, turn
from ..bridge.methods import viewed
from ..bridge.views import ClientView, ConnectionView, SessionView, TurnView
from ..rpc import connection
from ._calls import Closable, Reader, awaiting, iterating

if TYPE_CHECKING:
    from ..models import SessionUpdate
    from ._unstable import Unstable


class _Feed(Reader["SessionUpdate"]):
    async def next_batch(self) -> list[SessionUpdate]:
        """Wait for updates, and return all that have come. An empty list means the end."""
        while not (batch := self._drain()) and await self._fetch():
            pass
        return batch


class Turn(_Feed, TurnView):
    """A turn's updates. Entering the block sends the prompt, and leaving it early cancels."""

    wait = awaiting(turn.Turn.wait)


class Updates(_Feed):
    """Every update of a session while the block is open, between turns too."""


class Session(SessionView):
    """Made by `new_session`, `load_session` and `resume_session`."""

    stream = viewed(session.Session.stream, Turn)
    updates = viewed(session.Session.updates, Updates)
    prompt = awaiting(session.Session.prompt)
    cancel = awaiting(session.Session.cancel)
    cancel_tool_call = awaiting(session.Session.cancel_tool_call)
    cancel_terminal = awaiting(session.Session.cancel_terminal)
    set_mode = awaiting(session.Session.set_mode)
    set_model = awaiting(session.Session.set_model)
    set_config_option = awaiting(session.Session.set_config_option)
    set_title = awaiting(session.Session.set_title)
    request = awaiting(session.Session.request)
    glob = awaiting(session.Session.glob)
    grep = awaiting(session.Session.grep)
    terminal_output = awaiting(session.Session.terminal_output)
    close = awaiting(session.Session.close)
    forget = awaiting(session.Session.forget)


class Client(ClientView, Closable):
    """Made by `open_client` and `connect`."""

    new_session = awaiting(client.Client.new_session, Session)
    load_session = awaiting(client.Client.load_session, Session)
    resume_session = awaiting(client.Client.resume_session, Session)
    list_sessions = iterating(client.Client.list_sessions)
    delete_session = awaiting(client.Client.delete_session)
    set_session_title = awaiting(client.Client.set_session_title)
    authenticate = awaiting(client.Client.authenticate)
    auth_status = awaiting(client.Client.auth_status)
    logout = awaiting(client.Client.logout)
    request = awaiting(client.Client.request)
    notify = awaiting(client.Client.notify)
    wait_closed = awaiting(client.Client.wait_closed)

    @property
    def sessions(self) -> dict[str, Session]:
        """The sessions that are open on this client, by id."""
        return {key: Session._of(core, self._bridge) for key, core in self._core.sessions.items()}

    @property
    def unstable(self) -> Unstable:
        """Methods that the protocol may change or drop in any release."""
        from ._unstable import Unstable

        return Unstable(self._core.unstable, self._bridge)


class Connection(ConnectionView, Closable):
    """JSON-RPC with timers, as `open_connection` gives it."""

    request = awaiting(connection.Connection.request)
    notify = awaiting(connection.Connection.notify)
    send_raw = awaiting(connection.Connection.send_raw)
    wait_closed = awaiting(connection.Connection.wait_closed)
