"""One initialized connection to an agent: its dialect, its sessions and what we serve on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from . import models
from .agents.quirks import quirks_of
from .base.timeouts import Timeouts
from .errors import AUTH_REQUIRED, INVALID_PARAMS, AcpError, AuthRequired, RpcError
from .host.permissions import CANCELLED, PermissionRequest, answer, deny_all
from .options import CallOptions, apply_options
from .protocol.convert import DecodeError, decode
from .protocol.dialect import Dialect, decode_optional, decode_result
from .protocol.keys import session_id_of
from .protocol.negotiation import Offer, choose_dialect, initialize_params, may_retry_as_v1
from .router import Router
from .rpc.handler import Handler
from .state.entries import ToolCallState

if TYPE_CHECKING:
    from .channel import Channel
    from .host.files import FileService
    from .host.terminals import TerminalService
    from .host.threads import FileThreads
    from .options import ClientOptions
    from .protocol.dialect import Raw
    from .rpc.connection import Connection

_REQUEST_SIZE = 1024  # what a tool call known only from a permission request counts for


class Link:
    def __init__(self, connection: Connection, options: ClientOptions) -> None:
        self.connection = connection
        self.dialect = Dialect({})
        self.router = Router(self)
        self.runaways: set[Channel] = set()
        self.auth_status: models.AuthStatusResponse | None = None
        self.terminals: TerminalService | None = None
        self._files: FileService | None = None
        self._options = options
        self._policy = options.get("permissions") or deny_all

    @cached_property
    def threads(self) -> FileThreads:
        from .host.threads import FileThreads

        return FileThreads(self.connection.limits)

    async def initialize(self) -> None:
        connection, offer = self.connection, self._serve()
        version: int = self._options.get("protocol_version", 1)
        timeouts = connection.timeouts.for_startup()

        async def ask(version: int) -> None:
            def settle(result: Any) -> None:
                self.dialect = choose_dialect(version, result)

            await self.call("initialize", initialize_params(version, offer), timeouts, settle)

        try:
            await ask(version)
        except RpcError as error:
            if not may_retry_as_v1(version, error):
                raise
            await ask(1)
        if self._files is not None:
            self._files.missing_reads_empty = quirks_of(self.dialect.agent_name).missing_reads_empty

    async def call(
        self,
        method: str,
        params: Any,
        timeouts: Timeouts,
        then: Callable[[Any], Any] | None = None,
        key: Hashable = None,
    ) -> Any:
        """Send a request. `then` takes its result in wire order, before any later update."""
        try:
            return await self.connection.call(method, params, timeouts, then, key)
        except RpcError as error:
            raise self.typed(error) from None

    async def call_with(
        self,
        method: str,
        params: Raw,
        timeouts: Timeouts,
        options: CallOptions,
        then: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Like `call`, with a user's options laid over `timeouts` and `params`."""
        return await self.call(method, *apply_options(params, timeouts, options), then)

    async def set_title(
        self, session_id: str, title: str, timeouts: Timeouts, options: CallOptions
    ) -> str:
        def store(result: Any) -> str:
            stored = decode_result(models.SetSessionTitleResponse, "session/set_title", result)
            if channel := self.router.channels.get(session_id):
                channel.state.title = stored.title
            return stored.title

        self.dialect.require("title", "setting a title")
        params = {"sessionId": session_id, "title": title}
        return str(await self.call_with("session/set_title", params, timeouts, options, store))

    def typed(self, error: AcpError) -> AcpError:
        if not isinstance(error, RpcError) or error.code != AUTH_REQUIRED:
            return error
        return AuthRequired(error, self.dialect.auth_methods())

    def release(self, session_id: str) -> None:
        """Stop a closed session's terminals, in the background."""
        if self.terminals is not None and self.connection.error is None:
            self.connection.tasks.start_soon(self.terminals.release_session, session_id)

    def _serve(self) -> Offer:
        """Register a handler for everything that is switched on, and return what to advertise."""
        connection, options, router = self.connection, self._options, self.router
        handlers, routes = connection.server.handlers, connection.reader.routes
        routes["session/update"] = router.deliver
        routes["auth/status_update"] = self._note_auth_status
        connection.server.key_of = router.key_to_hold
        connection.reader.mend = router.mend
        connection.on_close.append(lambda: router.close_all(connection.closing_error()))
        served = {"session/request_permission": Handler(self._permission, math.inf, CANCELLED)}
        if files := options.get("files"):
            from .host.files import FileService, LocalFiles

            files = LocalFiles() if files is True else files
            self._files = FileService(files, router.workspace_of, self.threads, connection.limits)
            served |= self._files.handlers()
        if terminals := options.get("terminals"):
            from .host.terminals import TerminalService

            self.terminals = TerminalService(
                terminals,
                router.workspace_of,
                connection.tasks,
                connection.limits,
                environment=getattr(connection.transport, "environment", None),
            )
            served |= self.terminals.handlers()
            connection.cleanups.append(self.terminals.aclose)
        form, url = options.get("elicit_form"), options.get("elicit_url")
        if form or url:
            from .host.elicitation import ElicitationService

            service = ElicitationService(
                form, url, lambda: self.dialect.agent_name, self._is_cancelled
            )
            served |= service.handlers()
            routes["elicitation/complete"] = service.complete
            connection.on_close.append(service.close)
        handlers.update(served | handlers)
        meta, capabilities_meta = options.get("meta"), options.get("capabilities_meta")
        return Offer(
            read_files="fs/read_text_file" in handlers,
            write_files="fs/write_text_file" in handlers,
            terminals="terminal/create" in handlers,
            forms=form is not None,
            urls=url is not None,
            terminal_sign_in=bool(options.get("sign_in")) and hasattr(connection.transport, "argv"),
            meta=None if meta is None else dict(meta),
            capabilities_meta=None if capabilities_meta is None else dict(capabilities_meta),
        )

    def _is_cancelled(self, params: Any) -> bool:
        channel = self.router.find(params)
        return channel.is_cancelling if channel else self.router.was_closed(params)

    def _permission(self, params: Any) -> Any:
        if self._is_cancelled(params):
            return CANCELLED
        session_id, channel = session_id_of(params), self.router.find(params)
        if session_id is None or not isinstance(params.get("options"), list):
            raise RpcError(INVALID_PARAMS, "A permission request needs sessionId and options")
        try:
            subject = self.dialect.permission_subject(params)
            options = [decode(models.PermissionOption, option) for option in params["options"]]
        except DecodeError as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
        if channel is not None and subject.tool_call_id:
            in_background = subject.tool_call_id in channel.state.background_tool_calls
            call = channel.state.history.ask_about(subject, _REQUEST_SIZE, in_background).snapshot()
        else:
            call = ToolCallState(subject.tool_call_id)
            call.apply(subject)
        title, description, meta = (
            params.get("title"),
            params.get("description"),
            params.get("_meta"),
        )
        request = PermissionRequest(
            session_id,
            title if isinstance(title, str) else call.title,
            call,
            options,
            channel.workspace.cwd if channel else None,
            channel.workspace.roots if channel else (),
            description if isinstance(description, str) else None,
            meta if isinstance(meta, dict) else None,
        )
        return answer(request, self._policy(request))

    def _note_auth_status(self, params: Any, size: int) -> None:
        self.auth_status = read_auth_status(params) or self.auth_status


def read_auth_status(raw: Any) -> models.AuthStatusResponse | None:
    status = decode_optional(models.AuthStatusResponse, raw)
    if status and status.state not in ("authenticated", "unauthenticated", "not_required"):
        return attrs.evolve(status, state="unknown")
    return status
