"""One running agent: its driver, its engine, and all that we serve to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ..agents.builtin import known_name
from ..agents.quirks import quirks_of
from ..base.timeouts import Timeouts
from ..engine.agent import Agent
from ..engine.workspace import Workspace
from ..host.context import Host
from ..host.permission_service import PermissionService
from ..host.permissions import OwnPolicy, deny_all
from ..protocol.dialect import Dialect
from ..protocol.negotiation import Offer
from ..protocol.raw import Raw
from ..rpc.handler import Handler
from ..rpc.peer import Observer
from ..runtime.driver import Driver
from ..state.entries import ToolCallState
from ..state.session_state import SessionState
from .launch import Launch
from .options import CallOptions, apply_options, checked_info

if TYPE_CHECKING:
    from ..host.files import FileService
    from ..host.gate import Gate
    from ..host.terminals import TerminalService
    from ..tools.service import ToolService
    from .tracking import Tracking


class Services:
    terminals: TerminalService | None = None
    _files: FileService | None = None

    def __init__(self, driver: Driver, launch: Launch) -> None:
        self.driver = driver
        self.runtime = driver.runtime
        self.host = Host(driver.runtime, launch.limits)
        self.trackings: set[Tracking] = set()
        """Those that closing the client must wait for."""
        self._options = launch.options
        self._policy = launch.options.get("permissions") or deny_all
        self.agent = Agent(
            driver,
            launch.timeouts,
            launch.limits,
            driver.transport,
            self._would_refuse,
            self._tracing(),
        )
        self._permissions = PermissionService(self._policy, self.agent, self.host)
        self.agent.peer.incoming.handlers |= {
            **self._permissions.handlers(),
            **self._serve_files(),
            **self._serve_terminals(),
            **self._serve_elicitation(),
        }

    @property
    def dialect(self) -> Dialect:
        return self.agent.counterpart.dialect

    @cached_property
    def tools(self) -> ToolService:
        from ..tools.service import ToolService

        service = ToolService(self.driver, self.agent, self.host, self._policy)
        self._permissions.is_approved = service.is_ours
        return service

    async def initialize(self) -> None:
        """Advertise what is switched on, the user's own handlers included."""
        options, handlers = self._options, self.agent.peer.incoming.handlers
        meta, capabilities_meta = options.get("meta"), options.get("capabilities_meta")
        offer = Offer(
            read_files="fs/read_text_file" in handlers and not self._reads_by_itself(),
            write_files="fs/write_text_file" in handlers,
            terminals="terminal/create" in handlers,
            forms=options.get("elicit_form") is not None,
            urls=options.get("elicit_url") is not None,
            terminal_sign_in=bool(options.get("sign_in")) and self._is_local,
            meta=None if meta is None else dict(meta),
            capabilities_meta=None if capabilities_meta is None else dict(capabilities_meta),
            cursors=bool(options.get("cursors")),
            suggestions=bool(options.get("suggestions")),
            info=checked_info(info) if (info := options.get("client_info")) else None,
        )
        await self.agent.initialize(options.get("protocol_version", 1), offer)
        if self._files is not None:
            self._files.missing_reads_empty = quirks_of(self.dialect.agent_name).missing_reads_empty

    def call(
        self,
        method: str,
        params: Raw,
        timeouts: Timeouts,
        options: CallOptions,
        then: Callable[[Any], Any] | None = None,
    ) -> Awaitable[Any]:
        """Send a request, with a user's options laid over `timeouts` and `params`."""
        return self.agent.counterpart.call(method, *apply_options(params, timeouts, options), then)

    @property
    def _is_local(self) -> bool:
        return hasattr(self.driver.transport, "argv")

    def _reads_by_itself(self) -> bool:
        """Gemini cannot be told that a file is missing, so it is left to read the disk itself."""
        is_disk = self._files is not None and self._files.is_disk
        return is_disk and known_name(getattr(self.driver.transport, "argv", ())) == "gemini"

    @cached_property
    def _gate(self) -> Gate:
        from ..host.gate import Gate

        def note(session_id: str, title: str, kind: str, path: str | None) -> None:
            if session := self.agent.sessions.find({"sessionId": session_id}):
                session.state.history.refuse(title, kind, path)

        sandbox, tell = self.driver.transport.sandbox, self.driver.tell_engine
        return Gate(self._policy, sandbox, lambda *refusal: tell(partial(note, *refusal)))

    def _would_refuse(self, call: ToolCallState, workspace: Workspace) -> bool:
        if not isinstance(self._policy, OwnPolicy):
            return self._policy is deny_all  # which spares it the import of the rules
        from ..host.gate import would_refuse

        return would_refuse(self._policy, call, workspace)

    def _tracing(self) -> Observer | None:
        if not (trace := self._options.get("trace")):
            return None
        from .tracing import Tracing

        return Tracing(None if trace is True else trace, lambda key: self.agent.sessions.open[key])

    def _serve_files(self) -> dict[str, Handler]:
        if not (files := self._options.get("files")):
            return {}
        from ..host.files import FileService, LocalFiles

        self._files = FileService(
            LocalFiles() if files is True else files,
            self.agent.sessions.workspace_of,
            self.host,
            gate=self._gate,
            state=self._options.get("state_folders", ()),
            drained=self.agent.peer.outbox.wait_empty,
            is_local=self._is_local,
        )
        return self._files.handlers()

    def _serve_terminals(self) -> dict[str, Handler]:
        if not (runner := self._options.get("terminals")):
            return {}
        from ..host.terminals import TerminalService

        driver, sessions = self.driver, self.agent.sessions
        self.terminals = terminals = TerminalService(
            runner,
            sessions.workspace_of,
            driver.nursery,
            self.host,
            environment=getattr(driver.transport, "environment", None),
            gate=self._gate,
        )
        sessions.on_drop.append(lambda key: driver.tell_trio(partial(terminals.release_all, key)))
        driver.cleanups.append(terminals.aclose)
        return terminals.handlers()

    def _serve_elicitation(self) -> dict[str, Handler]:
        form, url = self._options.get("elicit_form"), self._options.get("elicit_url")
        if not (form or url):
            return {}
        from ..host.elicitation import ElicitationService

        service = ElicitationService(
            form and self.runtime.adapt(form),
            url and self.runtime.adapt(url),
            lambda: self.dialect.agent_name,
            self.agent.sessions.is_cancelled,
            self._eliciting,
        )
        self.agent.peer.reader.routes["elicitation/complete"] = service.complete
        self.agent.on_close.append(service.close)
        return service.handlers()

    @contextmanager
    def _eliciting(self, params: Any) -> Iterator[None]:
        session = self.agent.sessions.find(params)
        state = session.state if session else SessionState(self.host.limits)
        question = state.ask(params["mode"], str(params.get("message", "")))
        try:
            yield
            state.close_question(question, "answered")
        finally:
            state.close_question(question, "cancelled")
