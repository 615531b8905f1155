"""The tools of one agent's sessions: it opens their servers, and routes what is asked of them."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from ..agents.quirks import quirks_of
from ..base.text import excerpt
from ..engine.agent import Agent
from ..engine.session import Session
from ..engine.turn import DONE, Turn
from ..errors import INVALID_PARAMS, NOT_FOUND, NotSupported, RpcError
from ..host.context import Host
from ..host.permissions import PermissionRequest, Policy
from ..protocol.raw import Raw, obj
from ..rpc.handler import Handler
from ..runtime.driver import Driver
from . import mcp, sharing
from .calls import CANCELLED, Calls
from .conversation import Notify
from .function import Tool, failure, tools_from
from .naming import server_name, spellings, tool_called
from .server import Server

_MESSAGE = "mcp/message"


class ToolService:
    def __init__(self, driver: Driver, agent: Agent, host: Host, policy: Policy) -> None:
        self._driver = driver
        self._peer = agent.peer
        self._sessions = agent.sessions
        self._dialect = agent.counterpart.dialect
        self._calls = Calls(agent.peer, host, policy)
        self._is_shared = quirks_of(self._dialect.agent_name).shares_mcp_servers
        self._servers: dict[str, Server] = {}
        self._token = os.urandom(16).hex()
        self._ids = (f"tools-{number}" for number in itertools.count(1))
        self._users_own = agent.peer.incoming.handlers.get(_MESSAGE)
        agent.peer.incoming.handlers[_MESSAGE] = Handler(
            self._serve_message, math.inf, holds_timers=False
        )

    def open(self, functions: Collection[Callable[..., Any]], cwd: Path, is_remote: bool) -> Server:
        """Return a server, which must then be given its session or be ended."""
        tools, server_id = tools_from(functions), next(self._ids)
        # Where servers are shared, a second of one name would cut off the calls to the first.
        name = f"py{os.urandom(3).hex()}" if self._is_shared else server_name(functions)
        server = Server(self._driver, name, tools, cwd, partial(self._end, server_id))
        if self._dialect.supports("mcp_acp"):
            server.entry = {"type": "acp", "name": server.name, "serverId": server_id}
        elif is_remote:
            raise NotSupported(
                "The agent runs elsewhere and does not take MCP servers over acp, so it cannot "
                "reach tools in this process. Serve them at a URL, and pass that in mcp_servers.",
                "mcpCapabilities.acp",
            )
        else:
            self._dialect.require("mcp_stdio", "MCP servers over stdio, which tools need")
            self._peer.secrets.add(self._token)
            server.listen(partial(self._serve, server), self._token, self._peer.limits)
        self._servers[server_id] = server
        return server

    def is_ours(self, request: PermissionRequest) -> bool:
        """Say whether the agent asks about a call to a tool of that session's."""
        session = self._sessions.open.get(request.session_id)
        if session is None or (own := self._server_of(session)) is None:
            return False
        call = request.tool_call
        is_announced = session.state.history.is_announced(call.tool_call_id)
        announcer = self._dialect.agent_name if is_announced else None
        servers = self._servers.values() if self._is_shared else [own]
        return any(tool_called(call, announcer, each.name, own.tools) for each in servers)

    def _server_of(self, session: Session) -> Server | None:
        watchers = self._sessions.top_of(session).subscribers
        return next((each for each in watchers if isinstance(each, Server)), None)

    def _tool_of(self, session: Session, name: str) -> Tool | None:
        server = self._server_of(session)
        return server.tools.get(name) if server else None

    def _serve_message(self, params: Any) -> Any:
        get = obj(params).get
        if server := self._servers.get(str(get("serverId"))):
            ids = {"serverId": get("serverId"), "requestId": get("requestId")}

            def notify(method: str, params: Raw) -> None:
                self._peer.notify(_MESSAGE, {**ids, "method": method, "params": params})

            return self._serve(server, get("method"), get("params"), notify)
        if self._users_own is not None:
            return self._users_own.function(params)
        raise RpcError(NOT_FOUND, "Unknown MCP server")

    async def _serve(self, server: Server, method: object, params: object, notify: Notify) -> Raw:
        params = obj(params)
        try:
            if method == mcp.CALL:
                return {"result": await self._call(server, params, notify) | mcp.COMPLETE}
            return {"result": mcp.answer(method, params, server.listed)}
        except RpcError as error:
            return {"error": {"code": error.code, "message": error.message}}

    async def _call(self, server: Server, params: Raw, notify: Notify) -> Raw:
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str) or name not in server.tools:
            raise RpcError(INVALID_PARAMS, f"Unknown tool: {excerpt(str(name))}")
        arguments = {} if arguments is None else arguments
        session = server.session
        if self._is_shared:

            def function_of(session: Session) -> object:
                return (tool := self._tool_of(session, name)) and tool.function

            runtime, sessions = self._driver.runtime, self._sessions.open.values()
            session = await sharing.caller_of(
                runtime, sessions, server, name, arguments, function_of
            )
        if session is None:
            return failure("It is not known which session makes this call. Try it again.")
        if session.closed or self._sessions.is_cancelled({"sessionId": session.id}):
            return CANCELLED
        if (tool := self._tool_of(session, name)) is None:
            return failure("This tool belongs to another session.")
        token = mcp.progress_token(params)

        def progress(seconds: int) -> None:
            notify(mcp.PROGRESS, {"progressToken": token, "progress": seconds})

        full_name = spellings(server.name, name)[0]
        return await self._calls.make(
            session, tool, full_name, arguments, None if token is None else progress
        )

    def _end(self, server_id: str, server: Server) -> None:
        def close() -> None:
            self._servers.pop(server_id, None)
            server.close()

        async def close_after(turns: list[Turn]) -> None:
            try:
                for turn in turns:
                    while turn.phase is not DONE:
                        await turn.changed.wait()
            finally:
                close()

        others = (each for each in self._sessions.open.values() if each.closed is None)
        busy = sharing.at_work(others, server.cwd) if self._is_shared else []
        if busy and self._peer.error is None:
            # Their models have been offered it, and may yet call it.
            server.unlist()
            self._driver.tasks.start(partial(close_after, [s.turn for s in busy if s.turn]))
        else:
            close()
