"""One session's MCP server: what the agent is told of it, and how long it lives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from weakref import WeakSet

from ..base.limits import Limits
from ..engine.session import Session
from ..protocol.raw import Raw
from ..runtime.driver import Driver
from . import mcp
from .conversation import Conversation, Serve
from .function import Tool
from .listener import Listener


class Server:
    session: Session | None = None
    """None until the agent has set it up."""
    entry: Raw
    """What goes into `mcpServers`."""
    _listener: Listener | None = None

    def __init__(
        self,
        driver: Driver,
        name: str,
        tools: dict[str, Tool],
        cwd: Path,
        on_end: Callable[[Server], None],
    ) -> None:
        self.name = name
        self.tools = tools
        self.listed = list(tools.values())
        self.cwd = cwd
        self.served: set[tuple[str, str]] = set()
        """The reported calls, by session and id, that requests have been matched with."""
        self._driver = driver
        self._on_end = on_end
        self._conversations: WeakSet[Conversation] = WeakSet()

    def listen(self, serve: Serve, token: str, limits: Limits) -> None:
        """Be reached through the stub."""
        driver = self._driver
        listener = self._listener = Listener(token, driver.transport.sandbox)
        self.entry = listener.entry(self.name)

        def accept(send: Callable[[bytes], None]) -> Conversation:
            conversation = Conversation(driver, serve, send, limits.max_agent_requests)
            driver.tell_engine(partial(self._conversations.add, conversation))
            return conversation

        def start() -> None:
            try:
                driver.nursery.start_soon(listener.serve, accept, limits.max_message_bytes)
            except RuntimeError:  # the connection has ended meanwhile
                listener.discard()

        driver.tell_trio(start)

    def attach(self, session: Session) -> None:
        """Live for as long as `session` does."""
        self.session = session
        session.attach(self) if session.closed is None else self.end()

    def put(self, update: object, size: int) -> None:
        pass

    def end(self, error: object = None) -> None:
        self._on_end(self)

    def unlist(self) -> None:
        self.listed = []
        for conversation in self._conversations:
            conversation.notify(mcp.LIST_CHANGED, {})

    def close(self) -> None:
        if self._listener is not None:
            self._listener.unlink()
            self._driver.tell_trio(self._listener.close)
