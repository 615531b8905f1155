"""A conversation with an agent, as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import trio

from . import models
from .base.text import excerpt
from .base.timeouts import Timeouts
from .errors import NOT_FOUND, NotSupported, RpcError
from .options import CallOptions, apply_options
from .prompt import Prompt, prepare
from .state.session_state import SessionState, choices
from .turn import Turn, Updates
from .turn_call import TurnCall

if TYPE_CHECKING:
    from .channel import Channel
    from .host.search import GrepMatch, SearchResult
    from .host.terminals import TerminalOutput
    from .protocol.dialect import Raw
    from .state.result import TurnResult

_MAX_MATCHES = 1000


def _check_choice(what: str, value: object, offered: Collection[str], advice: str = "") -> None:
    if value not in offered:
        listed = excerpt(", ".join(offered), 1000) or "none"
        raise ValueError(f"The agent has no {what} {value!r}. It offers: {listed}.{advice}")


class Session:
    """Made by `new_session`, `load_session` and `resume_session`."""

    def __init__(self, channel: Channel, setup_result: Raw) -> None:
        self._channel = channel
        self._link = channel.link
        self._setup_result = setup_result
        channel.session = self

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @property
    def id(self) -> str:
        return self._channel.id

    @property
    def cwd(self) -> Path:
        return self._channel.workspace.cwd

    @property
    def roots(self) -> tuple[Path, ...]:
        """The real folders that files, terminals and search are confined to."""
        return self._channel.workspace.roots

    @property
    def state(self) -> SessionState:
        return self._channel.state

    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._channel.timeouts

    @property
    def timeout_ms(self) -> float:
        return self.timeouts.silence.ms

    @property
    def meta(self) -> dict[str, object] | None:
        """The `_meta` of the result that set the session up."""
        meta = self._setup_result.get("_meta")
        return meta if isinstance(meta, dict) else None

    @property
    def closed(self) -> bool:
        return self._channel.closed is not None

    @property
    def children(self) -> dict[str, Session]:
        """The subagents, by id. They can be watched and, if the agent allows it, cancelled."""
        children = self._channel.children.copy()
        return {key: child.session or Session(child, {}) for key, child in children.items()}

    async def prompt(self, prompt: Prompt, **options: Unpack[CallOptions]) -> TurnResult:
        """Run a turn, after any that are ahead of it. Cancelling the task cancels the turn."""
        call = self._turn(prompt, options)
        try:
            await call.begin()
            return await call.outcome()
        finally:
            call.abandon()

    def stream(self, prompt: Prompt, **options: Unpack[CallOptions]) -> Turn:
        """Run a turn with `async with`, and read its updates with `async for`."""
        return Turn(self._turn(prompt, options))

    def updates(self) -> Updates:
        """Subscribe, with `async with`, to all of the session's updates."""
        return Updates(self._channel)

    async def cancel(self) -> None:
        """Ask the agent to end the running turn, whose caller then gets its result as usual."""
        channel = self._channel
        channel.check_open()
        if not channel.can_cancel:
            raise NotSupported("The agent does not let this subagent be cancelled.", "cancel")
        if channel.turn is not None:
            channel.turn.cancel()
        elif channel.parent is not None or self.state.activity != "idle":
            channel.cancel_work()
        await trio.lowlevel.checkpoint()

    async def cancel_tool_call(self, tool_call_id: str, **options: Unpack[CallOptions]) -> None:
        """Ask the agent to stop one tool call that has `can_cancel`. An update confirms it."""
        call = self.state.history.tool_calls.get(tool_call_id)
        if call is None or not call.can_cancel:
            raise NotSupported("That tool call has no capabilities.cancel.", "capabilities.cancel")
        await self._call("tool_call/cancel", {"toolCallId": tool_call_id}, options)

    async def cancel_terminal(self, terminal_id: str, **options: Unpack[CallOptions]) -> None:
        """Ask the agent to stop one of `state.terminals` that has `can_cancel`."""
        terminal = self.state.history.terminals.get(terminal_id)
        if terminal is None or not terminal.can_cancel:
            raise NotSupported("That terminal has no capabilities.cancel.", "capabilities.cancel")
        await self._call("terminal/cancel", {"terminalId": terminal_id}, options)

    async def set_mode(self, mode_id: str, **options: Unpack[CallOptions]) -> None:
        """Switch to one of `state.modes`."""
        state = self.state
        if not state.modes:
            raise NotSupported("The agent did not advertise modes for this session.", "modes")
        _check_choice("mode", mode_id, state.modes)
        option = state.select_option("mode")
        if option is not None and mode_id in [choice.value for choice in choices(option)]:
            return await self.set_config_option(option.id, mode_id, **options)
        params = {"modeId": mode_id}
        await self._call("session/set_mode", params, options, lambda _: state.set_mode(mode_id))

    async def set_model(
        self, model: str, *, unlisted: bool = False, **options: Unpack[CallOptions]
    ) -> None:
        """Switch to one of `state.model_choices` by its id or name, or to an `unlisted` one."""
        state, offered = self.state, self.state.model_choices
        if not (offered or unlisted):
            raise NotSupported(
                "The agent's configOptions offer no choice of model.", "configOptions"
            )
        if model not in offered:
            named = [key for key, name in offered.items() if name.casefold() == model.casefold()]
            model = named[0] if len(named) == 1 else model
        if not unlisted:
            _check_choice("model", model, offered, " To send it anyway, pass unlisted=True.")
        if option := state.select_option("model"):
            return await self.set_config_option(option.id, model, unlisted=unlisted, **options)
        params = {"modelId": model}
        await self._call(
            "session/set_model", params, options, lambda _: state.set_legacy_model(model)
        )

    async def set_config_option(
        self,
        option_id: str,
        value: str | bool,
        *,
        unlisted: bool = False,
        **options: Unpack[CallOptions],
    ) -> None:
        """Set one of `state.config_options`, which then holds the agent's new list."""
        state, dialect = self.state, self._link.dialect
        known = {o.id: o for o in state.config_options if not isinstance(o, models.Unknown)}
        if not known:
            raise NotSupported("The agent advertised no configOptions here.", "configOptions")
        _check_choice("option", option_id, known)
        option = known[option_id]
        if isinstance(option, models.SessionConfigSelect):
            if not (unlisted and isinstance(value, str)):
                _check_choice(f"{option_id} value", value, [c.value for c in choices(option)])
        elif not isinstance(value, bool):
            raise TypeError(f"The option {option_id!r} takes True or False, not {value!r}.")

        def store(result: Any) -> None:
            listed = dialect.config_options(result) if isinstance(result, dict) else []
            state.set_config_value(option_id, value, listed)

        params = {"configId": option_id, **dialect.config_value(value)}
        await self._call("session/set_config_option", params, options, store)

    async def set_title(self, title: str, **options: Unpack[CallOptions]) -> str:
        """Rename the session, and return the title that the agent stored."""
        self._check_not_child()
        return await self._link.set_title(self.id, title, self.timeouts, options)

    async def request(
        self, method: str, params: Raw | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        """Send a raw request with this session's id and timers."""
        return await self._call(method, params or {}, options)

    async def glob(self, pattern: str, *, max_matches: int = _MAX_MATCHES) -> SearchResult[Path]:
        """Find files in the roots by name, leaving out what ignore files name."""
        from .host.search import glob

        link, workspace = self._link, self._channel.workspace
        limits = link.connection.limits
        return await glob(
            workspace, pattern, threads=link.threads, limits=limits, max_matches=max_matches
        )

    async def grep(
        self,
        pattern: str,
        *,
        glob: str | None = None,
        regex: bool = True,
        ignore_case: bool = False,
        max_matches: int = _MAX_MATCHES,
    ) -> SearchResult[GrepMatch]:
        """Find lines in the files of the roots, or in those that match `glob`."""
        from .host.search import grep

        return await grep(
            self._channel.workspace,
            pattern,
            threads=self._link.threads,
            limits=self._link.connection.limits,
            glob=glob,
            regex=regex,
            ignore_case=ignore_case,
            max_matches=max_matches,
        )

    async def terminal_output(self, terminal_id: str) -> TerminalOutput | None:
        """Return what a terminal that we run for the agent has printed, also after its release."""
        await trio.lowlevel.checkpoint()
        terminals = self._link.terminals
        return terminals.output(self.id, terminal_id) if terminals else None

    async def close(self, **options: Unpack[CallOptions]) -> None:
        """Cancel the session's work and free it, here and in the agent. It can be repeated."""
        channel = self._channel
        if channel.closed is not None:
            return
        self._check_not_child()
        advice = "session.forget() frees what this side holds."
        self._link.dialect.require("close", "closing a session", advice)
        params, timeouts = apply_options({}, self.timeouts, options)
        channel.forget()
        request = channel.send_close(params, timeouts)
        await request.done.wait()  # if this is cancelled, the request goes on
        if request.error and not (
            isinstance(request.error, RpcError) and request.error.code == NOT_FOUND
        ):
            raise request.error

    async def forget(self) -> None:
        """Cancel the session's work and free it on this side only. Every agent allows this."""
        if self._channel.closed is None:
            self._check_not_child()
            self._channel.forget()
        await trio.lowlevel.checkpoint()

    def _turn(self, prompt: Prompt, options: CallOptions) -> TurnCall:
        self._check_not_child()
        params, timeouts = apply_options({}, self._channel.timeouts, options)
        return TurnCall(self._channel, prepare(prompt, params, self._link.dialect), timeouts)

    async def _call(
        self,
        method: str,
        params: Raw,
        options: CallOptions,
        then: Callable[[Any], Any] | None = None,
    ) -> Any:
        self._check_not_child()
        self._channel.check_open()
        params = {"sessionId": self.id, **params}
        return await self._link.call_with(method, params, self.timeouts, options, then)

    def _check_not_child(self) -> None:
        if self._channel.parent is not None:
            raise NotSupported(
                "A subagent's session can only be watched or cancelled.", "subagents"
            )
