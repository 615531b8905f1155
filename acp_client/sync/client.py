"""The classes of `api`, for blocking code. Each method has the signature of the one it names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ..api import client, connection, prompting, session, stream, unstable
from ..runtime.job import AwaitedJob
from ..state.result import TurnResult
from .facade import Closable, Facade, Reader, Viewing, blocking, iterating, reading
from .submitting import submitting

if TYPE_CHECKING:
    from ..models import SessionUpdate  # noqa: F401
    from ..state.events import Event  # noqa: F401


class Turn(Reader["SessionUpdate"]):
    """A turn's updates. Entering the block sends the prompt, and leaving it early cancels."""

    _inner: stream.Turn

    _first: AwaitedJob[None] | None = None

    def __enter__(self) -> Self:
        if self._loop.inherited or not self._inner._can_begin_at_once():
            return super().__enter__()
        # One job sends the prompt and waits for the answer to start, and entering does not wait
        # for it: that halves the cost of a short turn. If another thread gets in between, the
        # first read waits or raises instead.
        try:
            self._first = AwaitedJob(self._loop, self._inner._enter_ahead)
            self._loop.begin(self._first)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _fetch(self) -> None:
        if (first := self._first) is None or not self._loop.can_block() or self._loop.inherited:
            return super()._fetch()
        first.wait()
        self._first = None  # any error of its own is raised again by the next fetch

    @property
    def result(self) -> TurnResult:
        """The turn's result once it has ended, and until then the turn so far."""

        async def fetch() -> TurnResult:
            return turn.result

        turn = self._inner
        if turn._call.result is not None or not self._loop.can_block():
            return turn.result
        return self._loop.block(fetch)

    wait = blocking(stream.Turn.wait)


class Updates(Reader["SessionUpdate"]):
    """Every update of a session while the block is open, between turns too."""


class Events(Reader["Event"]):
    """A snapshot of a session's state, and then each change to it while the block is open."""


class QueuedPrompt(Viewing, prompting.QueuedPromptView):
    """A prompt that waits behind the running turn."""

    withdraw = blocking(prompting.QueuedPrompt.withdraw)


class Session(Viewing, session.SessionView):
    """Made by `new_session`, `load_session` and `resume_session`."""

    stream = reading(session.Session.stream, Turn)
    updates = reading(session.Session.updates, Updates)
    events = reading(session.Session.events, Events)
    prompt = blocking(session.Session.prompt)
    submit = submitting(session.Session.prompt)
    steer = blocking(session.Session.steer)
    changes = blocking(session.Session.changes)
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

    @property
    def queue(self) -> list[QueuedPrompt]:
        """The prompts that wait behind the running turn, the next one first."""

        async def fetch() -> list[prompting.QueuedPrompt]:
            return inner.queue

        inner: session.Session = self._inner
        # By way of the loop, so that it has what was submitted just now.
        waiting = self._loop.block(fetch) if self._loop.can_block() else inner.queue
        return [QueuedPrompt(each) for each in waiting]

    @property
    def children(self) -> dict[str, Session]:
        """The subagents, by id. They can be watched and, if the agent allows it, cancelled."""
        return {key: Session._of(child) for key, child in self._inner.children.items()}


class Unstable(Facade):
    """Methods that the protocol may change or drop in any release."""

    fork_session = blocking(unstable.Unstable.fork_session, Session)
    list_sessions = iterating(unstable.Unstable.list_sessions)
    archive_session = blocking(unstable.Unstable.archive_session)
    unarchive_session = blocking(unstable.Unstable.unarchive_session)
    session_status = blocking(unstable.Unstable.session_status)
    session_options = blocking(unstable.Unstable.session_options)
    list_providers = blocking(unstable.Unstable.list_providers)
    set_provider = blocking(unstable.Unstable.set_provider)
    disable_provider = blocking(unstable.Unstable.disable_provider)
    quota_status = blocking(unstable.Unstable.quota_status)


class Client(Closable, client.ClientView):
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
    restart = blocking(client.Client.restart)
    wait_closed = blocking(client.Client.wait_closed)

    @property
    def sessions(self) -> dict[str, Session]:
        """The sessions that are open on this client, by id."""
        return {key: Session._of(inner) for key, inner in self._inner.sessions.items()}

    @property
    def unstable(self) -> Unstable:
        """Methods that the protocol may change or drop in any release."""
        return Unstable(self._inner.unstable)


class Connection(Closable, connection.ConnectionView):
    """Made by `open_connection`."""

    request = blocking(connection.Connection.request)
    notify = blocking(connection.Connection.notify)
    send_raw = blocking(connection.Connection.send_raw)
    wait_closed = blocking(connection.Connection.wait_closed)
