"""The core's classes, for blocking code. Each method has the signature of the one it names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import client, session, turn
from ..bridge.methods import viewed
from ..bridge.views import ClientView, ConnectionView, SessionView, TurnView
from ..rpc import connection
from ._calls import Closable, Reader, blocking, iterating

if TYPE_CHECKING:
    from ..models import SessionUpdate
    from ._unstable import Unstable


class _Feed(Reader["SessionUpdate"]):
    def next_batch(self) -> list[SessionUpdate]:
        """Wait for updates, and return all that have come. An empty list means the end."""
        while not (batch := self._drain()) and self._fetch():
            pass
        return batch


class Turn(_Feed, TurnView):
    """A turn's updates. Entering the block sends the prompt, and leaving it early cancels."""

    wait = blocking(turn.Turn.wait)


class Updates(_Feed):
    """Every update of a session while the block is open, between turns too."""


class Session(SessionView):
    """Made by `new_session`, `load_session` and `resume_session`."""

    stream = viewed(session.Session.stream, Turn)
    updates = viewed(session.Session.updates, Updates)
    prompt = blocking(session.Session.prompt)
    cancel = blocking(session.Session.cancel)
    cancel_tool_call = blocking(session.Session.cancel_tool_call)
    cancel_terminal = blocking(session.Session.cancel_terminal)
    set_mode = blocking(session.Session.set_mode)
    set_model = blocking(session.Session.set_model)
    set_config_option = blocking(session.Session.set_config_option)
    set_title = blocking(session.Session.set_title)
    request = blocking(session.Session.request)
    glob = blocking(session.Session.glob)
    grep = blocking(session.Session.grep)
    terminal_output = blocking(session.Session.terminal_output)
    close = blocking(session.Session.close)
    forget = blocking(session.Session.forget)


class Client(ClientView, Closable):
    """Made by `open_client` and `connect`."""

    new_session = blocking(client.Client.new_session, Session)
    load_session = blocking(client.Client.load_session, Session)
    resume_session = blocking(client.Client.resume_session, Session)
    list_sessions = iterating(client.Client.list_sessions)
    delete_session = blocking(client.Client.delete_session)
    set_session_title = blocking(client.Client.set_session_title)
    authenticate = blocking(client.Client.authenticate)
    auth_status = blocking(client.Client.auth_status)
    logout = blocking(client.Client.logout)
    request = blocking(client.Client.request)
    notify = blocking(client.Client.notify)
    wait_closed = blocking(client.Client.wait_closed)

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

    request = blocking(connection.Connection.request)
    notify = blocking(connection.Connection.notify)
    send_raw = blocking(connection.Connection.send_raw)
    wait_closed = blocking(connection.Connection.wait_closed)
