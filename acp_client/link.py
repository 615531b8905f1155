"""One initialized connection to an agent: its dialect, its sessions and what we serve on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import attrs

from . import models
from .agents.quirks import quirks_of
from .base.timeouts import Timeouts
from .errors import AUTH_REQUIRED, INVALID_PARAMS, AcpError, AuthRequired, RpcError
from .host.permissions import CANCELLED, PermissionRequest, decide, deny_all
from .options import CallOptions, apply_options
from .protocol.convert import DecodeError, decode
from .protocol.dialect import Dialect, decode_optional, decode_result
from .protocol.keys import session_id_of
from .protocol.negotiation import Offer, choose_dialect, initialize_params, may_retry_as_v1
from .router import Router
from .rpc.handler import Handler
from .state.session_state import SessionState

if TYPE_CHECKING:
    from .channel import Channel
    from .host.files import FileService
    from .host.gate import Gate
    from .host.terminals import TerminalService
    from .host.threads import FileThreads
    from .host.workspace import Workspace
    from .options import ClientOptions
    from .protocol.dialect import Raw
    from .rpc.connection import Connection
    from .state.entries import ToolCallState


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

    @cached_property
    def _gate(self) -> Gate:
        from .host.gate import Gate

        def note(session_id: str, title: str, kind: str, path: str | None) -> None:
            if channel := self.router.find({"sessionId": session_id}):
                channel.state.history.refuse(title, kind, path)

        return Gate(self._policy, getattr(self.connection.transport, "sandbox", None), note)

    def would_refuse(self, call: ToolCallState, workspace: Workspace) -> bool:
        from .host.gate import would_refuse

        return would_refuse(self._policy, call, workspace)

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
                channel.state.set_title(stored.title)
            return stored.title

        self.dialect.require("title", "setting a title")
        params = {"sessionId": session_id, "title": title}
        return str(await self.call_with("session/set_title", params, timeouts, options, store))

    def typed(self, error: AcpError) -> AcpError:
        if isinstance(error, RpcError):
            error.add_stderr(self.connection.describe())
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
            self._files = FileService(
                files,
                router.workspace_of,
                self.threads,
                connection.limits,
                gate=self._gate,
                state=options.get("state_folders", ()),
                drained=connection.writer.flush,
                is_local=hasattr(connection.transport, "argv"),
            )
            served |= self._files.handlers()
        if terminals := options.get("terminals"):
            from .host.terminals import TerminalService

            self.terminals = TerminalService(
                terminals,
                router.workspace_of,
                connection.tasks,
                connection.limits,
                environment=getattr(connection.transport, "environment", None),
                gate=self._gate,
            )
            served |= self.terminals.handlers()
            connection.cleanups.append(self.terminals.aclose)
        form, url = options.get("elicit_form"), options.get("elicit_url")
        if form or url:
            from .host.elicitation import ElicitationService

            service = ElicitationService(
                form, url, lambda: self.dialect.agent_name, self._is_cancelled, self._eliciting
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

    def _state_of(self, channel: Channel | None) -> SessionState:
        return channel.state if channel else SessionState(self.connection.limits)

    @contextmanager
    def _eliciting(self, params: Any) -> Iterator[None]:
        state = self._state_of(self.router.find(params))
        question = state.ask(params["mode"], str(params.get("message", "")))
        try:
            yield
            state.close_question(question, "answered")
        finally:
            state.close_question(question, "cancelled")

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
        state = self._state_of(channel)
        question = state.ask_permission(subject)
        call = question.tool_call
        assert call is not None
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
        return decide(self._policy, request, partial(state.close_question, question))

    def _note_auth_status(self, params: Any, size: int) -> None:
        self.auth_status = read_auth_status(params) or self.auth_status


def read_auth_status(raw: Any) -> models.AuthStatusResponse | None:
    status = decode_optional(models.AuthStatusResponse, raw)
    if status and status.state not in ("authenticated", "unauthenticated", "not_required"):
        return attrs.evolve(status, state="unknown")
    return status
