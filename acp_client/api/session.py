"""A conversation with an agent, as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from .. import models
from ..base.text import excerpt
from ..base.timeouts import Timeouts, check_names
from ..engine import session, turn
from ..errors import NOT_FOUND, NotSupported, RpcError
from ..protocol.dialect import decode_result
from ..protocol.prompt import Prompt, prepare
from ..protocol.raw import Raw
from ..state.result import Output, TurnResult
from ..state.session_state import SessionState
from ..state.settings import choices
from .home import at_home
from .options import CallOptions, OutputSpec, PromptOptions, Recipe, apply_options
from .services import Services
from .stream import Events, Turn, Updates, begin

if TYPE_CHECKING:
    from ..host.search import GrepMatch, SearchResult
    from ..host.terminal import TerminalOutput
    from ..state.changes import Changes
    from .prompting import QueuedPrompt
    from .tracking import Tracking

_MAX_MATCHES = 1000


def _check_choice(what: str, value: object, offered: Collection[str], advice: str = "") -> None:
    if value not in offered:
        listed = excerpt(", ".join(offered), 1000) or "none"
        raise ValueError(f"The agent has no {what} {value!r}. It offers: {listed}.{advice}")


async def set_title(
    services: Services, session_id: str, title: str, timeouts: Timeouts, options: CallOptions
) -> str:
    def store(result: Any) -> str:
        stored = decode_result(models.SetSessionTitleResponse, "session/set_title", result)
        if core := services.agent.sessions.open.get(session_id):
            core.state.set_title(stored.title)
        return stored.title

    services.dialect.require("title", "setting a title")
    params = {"sessionId": session_id, "title": title}
    return str(await services.call("session/set_title", params, timeouts, options, store))


class SessionView:
    """The part that never waits, and so is the same under `sync`."""

    _core: session.Session
    _setup_result: Raw

    @property
    def id(self) -> str:
        return self._core.id

    @property
    def cwd(self) -> Path:
        return self._core.workspace.cwd

    @property
    def roots(self) -> tuple[Path, ...]:
        """The real folders that files, terminals and search are confined to."""
        return self._core.workspace.roots

    @property
    def state(self) -> SessionState:
        return self._core.state

    @property
    def timeouts(self) -> Timeouts:
        """Each timer in force, with its source."""
        return self._core.timeouts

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
        return self._core.closed is not None


class Session(SessionView):
    """Made by `new_session`, `load_session` and `resume_session`."""

    _tracking: Tracking | None = None
    _recipe: Recipe | None = None
    """Set from when the user is given the session until they close it."""

    def __init__(self, services: Services, core: session.Session, setup_result: Raw) -> None:
        self._runtime = services.runtime
        self._services = services
        self._core = core
        self._setup_result = setup_result
        core.holder = self

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @property
    def children(self) -> dict[str, Session]:
        """The subagents, by id. They can be watched and, if the agent allows it, cancelled."""
        children = self._core.children.copy().items()
        return {key: child.holder or Session(self._services, child, {}) for key, child in children}

    @property
    def queue(self) -> list[QueuedPrompt]:
        """The prompts that wait behind the running turn, the next one first."""
        from .prompting import QueuedPrompt

        return [QueuedPrompt(self._core, call) for call in list(self._core.queue)]

    @at_home
    async def prompt(
        self, prompt: Prompt, *, output: OutputSpec[Output] = None, **options: Unpack[PromptOptions]
    ) -> TurnResult[Output]:
        """Run a turn, after any that are ahead of it. Cancelling the task cancels the turn."""
        call = self._turn(prompt, output, options)
        try:
            await begin(self._core, call)
            self._core.counterpart.peer.expect_input()
            if call.result is not None:
                await self._runtime.give_way()
            while call.result is None:
                await call.changed.wait()
        finally:
            if call.result is None:
                call.abandon()
            elif self._tracking is not None:
                await self._tracking.wait_for(call)
        if call.error is not None:
            raise call.error
        result: TurnResult[Any] = call.result
        return result

    def stream(
        self, prompt: Prompt, *, output: OutputSpec[Any] = None, **options: Unpack[PromptOptions]
    ) -> Turn:
        """Run a turn with `async with`, and read its updates with `async for`."""
        call = self._turn(prompt, output, options)
        if self._tracking is not None:
            return self._tracking.stream(self._core, call)
        return Turn(self._core, call)

    @at_home
    async def steer(self, prompt: Prompt, **options: Unpack[CallOptions]) -> None:
        """Add a message to the running turn, or raise `NoTurnRunning` if it is too late."""
        from .prompting import steer

        self._check_not_child()
        await steer(self._core, prompt, options)

    @at_home
    async def changes(self) -> Changes:
        """Return what differs in the roots since the session was opened, with `track_changes`."""
        if self._tracking is None:
            raise RuntimeError("Changes are not tracked. Open the session with track_changes=True.")
        return await self._tracking.since_start()

    def events(self) -> Events:
        """Subscribe, with `async with`, to every change of `state`, whatever caused it."""
        return Events(self._core)

    def updates(self) -> Updates:
        """Subscribe, with `async with`, to all of the session's updates."""
        return Updates(self._core)

    @at_home
    async def cancel(self) -> None:
        """Ask the agent to end the running turn, whose caller then gets its result as usual."""
        core = self._core
        core.check_open()
        if not core.can_cancel:
            raise NotSupported("The agent does not let this subagent be cancelled.", "cancel")
        if core.turn is not None:
            core.turn.cancel()
        elif core.parent_id is not None or self.state.activity != "idle":
            core.cancel_work()
        await self._runtime.checkpoint()

    @at_home
    async def cancel_tool_call(self, tool_call_id: str, **options: Unpack[CallOptions]) -> None:
        """Ask the agent to stop one tool call that has `can_cancel`. An update confirms it."""
        call = self.state.history.tool_calls.get(tool_call_id)
        if call is None or not call.can_cancel:
            raise NotSupported("That tool call has no capabilities.cancel.", "capabilities.cancel")
        await self._call("tool_call/cancel", {"toolCallId": tool_call_id}, options)

    @at_home
    async def cancel_terminal(self, terminal_id: str, **options: Unpack[CallOptions]) -> None:
        """Ask the agent to stop one of `state.terminals` that has `can_cancel`."""
        terminal = self.state.history.terminals.get(terminal_id)
        if terminal is None or not terminal.can_cancel:
            raise NotSupported("That terminal has no capabilities.cancel.", "capabilities.cancel")
        await self._call("terminal/cancel", {"terminalId": terminal_id}, options)

    @at_home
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

    @at_home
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

    @at_home
    async def set_config_option(
        self,
        option_id: str,
        value: str | bool,
        *,
        unlisted: bool = False,
        **options: Unpack[CallOptions],
    ) -> None:
        """Set one of `state.config_options`, which then holds the agent's new list."""
        state, dialect = self.state, self._services.dialect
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

    @at_home
    async def set_title(self, title: str, **options: Unpack[CallOptions]) -> str:
        """Rename the session, and return the title that the agent stored."""
        self._check_not_child()
        return await set_title(self._services, self.id, title, self.timeouts, options)

    @at_home
    async def request(
        self, method: str, params: Raw | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        """Send a raw request with this session's id and timers."""
        return await self._call(method, params or {}, options)

    @at_home
    async def glob(self, pattern: str, *, max_matches: int = _MAX_MATCHES) -> SearchResult[Path]:
        """Find files in the roots by name, leaving out what ignore files name."""
        from ..host.search import glob

        host = self._services.host
        return await glob(host, self._core.workspace, pattern, max_matches=max_matches)

    @at_home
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
        from ..host.search import grep

        return await grep(
            self._services.host,
            self._core.workspace,
            pattern,
            glob=glob,
            regex=regex,
            ignore_case=ignore_case,
            max_matches=max_matches,
        )

    @at_home
    async def terminal_output(self, terminal_id: str) -> TerminalOutput | None:
        """Return what a terminal that we run for the agent has printed, also after its release."""
        await self._runtime.checkpoint()
        terminals = self._services.terminals
        return terminals.output(self.id, terminal_id) if terminals else None

    @at_home
    async def close(self, **options: Unpack[CallOptions]) -> None:
        """Cancel the session's work and free it, here and in the agent. It can be repeated."""
        core = self._core
        if core.closed is not None:
            return await self.forget()
        self._check_not_child()
        advice = "session.forget() frees what this side holds."
        self._services.dialect.require("close", "closing a session", advice)
        params, timeouts = apply_options({}, self.timeouts, options)
        self._recipe = None
        core.forget()
        try:
            await core.send_close(params, timeouts).outcome(withdraw=False)
        except RpcError as error:
            if error.code != NOT_FOUND:
                raise
        await self._see_store_removed()

    @at_home
    async def forget(self) -> None:
        """Cancel the session's work and free it on this side only. Every agent allows this."""
        if self._core.closed is None:
            self._check_not_child()
            self._core.forget()
        self._recipe = None
        self._core.end()
        await self._see_store_removed()

    async def _see_store_removed(self) -> None:
        if self._tracking is not None and self._core.on_end and self._core.turn is None:
            await self._tracking.aclose()
        await self._runtime.checkpoint()

    def _check_may_wait(self) -> None:
        self._core.check_may_wait()

    def _is_cancelling(self) -> bool:
        return self._core.turn is not None and self._core.turn.is_cancelled

    async def _wait_out_cancel(self) -> None:
        await self._core.wait_out_cancel()

    def _turn(self, prompt: Prompt, output: object, options: PromptOptions) -> turn.Turn:
        self._check_not_child()
        params: Raw = {}
        timeouts = self._core.timeouts
        if options:
            check_names("The call", options, PromptOptions)
            if (key := options.pop("idempotency_key", None)) is not None:
                params = self._services.dialect.keyed(params, key)
            params, timeouts = apply_options(params, timeouts, options)
        prepared = prepare(prompt, params, self._services.dialect)
        if output is None:
            return self._core.new_turn(prepared, timeouts)
        from ..engine.typed_turn import typed_turn

        return typed_turn(self._core, prepared, timeouts, output)

    async def _call(
        self,
        method: str,
        params: Raw,
        options: CallOptions,
        then: Callable[[Any], Any] | None = None,
    ) -> Any:
        self._check_not_child()
        self._core.check_open()
        params = {"sessionId": self.id, **params}
        return await self._services.call(method, params, self.timeouts, options, then)

    def _check_not_child(self) -> None:
        if self._core.parent_id is not None:
            raise NotSupported(
                "A subagent's session can only be watched or cancelled.", "subagents"
            )
