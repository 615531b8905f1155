"""Serves the five `terminal/*` methods, on trio.

Each terminal has a task that starts it and, however that task ends, stops it. So no request that
is cancelled, and no order of requests, can leave a command running.
"""

import logging
import math
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

import attrs
import trio

from ..base.limits import Limits
from ..base.runtime import resolved
from ..base.text import excerpt, printable
from ..engine.workspace import Workspace
from ..errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, AgentNotStarted, RpcError
from ..process.command import checked_argv, environment_for, shell_argv
from ..process.tree import signal_name
from ..rpc.handler import Handler
from .context import Host
from .gate import Gate
from .local_terminals import LocalTerminals
from .terminal import Terminal, TerminalOutput, Terminals, kept_bytes, wait_finished
from .workspace import WorkspaceOf, decode_params, quoted, resolve

__all__ = ["Terminal", "TerminalOutput", "TerminalService", "Terminals"]

logger = logging.getLogger("acp_client")

_RELEASED_FULL_OUTPUTS = 4


@attrs.define(eq=False)
class _Life:
    terminal: Terminal
    wanted: trio.CancelScope = attrs.Factory(trio.CancelScope)
    started: trio.Event = attrs.Factory(trio.Event)
    stopped: trio.Event = attrs.Factory(trio.Event)
    error: Exception | None = None

    async def stop(self) -> None:
        self.wanted.cancel()
        await self.stopped.wait()


class TerminalService:
    """The terminals of one connection. Commands start from `environment`, or else from ours."""

    def __init__(
        self,
        terminals: Literal[True] | Terminals,
        workspace_of: WorkspaceOf,
        tasks: trio.Nursery,
        host: Host,
        environment: Mapping[str, str] | None = None,
        gate: Gate | None = None,
    ) -> None:
        self._gate = gate or Gate()
        self._runtime, self._limits, self._on_thread = host.runtime, host.limits, host.on_thread
        self._is_ours = terminals is True
        if terminals is True:
            terminals = LocalTerminals(tasks, host.limits, environment, self._gate.sandbox)
        elif self._gate.sandbox is not None:
            raise ValueError(
                "A sandbox cannot confine commands that you run yourself. Pass terminals=True, or"
                " no sandbox."
            )
        elif not all(callable(getattr(terminals, name, None)) for name in ("start", "stop")):
            raise TypeError(
                "terminals must be True, False or an object with start(terminal) and"
                f" stop(terminal) methods, not {terminals!r}."
            )
        self._runner = terminals
        self._workspace_of = workspace_of
        self._tasks = tasks
        self._open: dict[str, dict[str, _Life]] = {}
        self._unstopped: set[_Life] = set()
        self._released: dict[tuple[str, str], Terminal] = {}
        self._closed = False

    def handlers(self) -> dict[str, Handler]:
        def on_trio(method: Callable[..., Awaitable[object]], seconds: float) -> Handler:
            run = self._runtime.on_trio
            return Handler(lambda params: run(method, self._workspace_of(params), params), seconds)

        seconds = self._limits.handler_seconds
        return {
            "terminal/create": on_trio(self._create, seconds),
            "terminal/output": on_trio(self._output, seconds),
            "terminal/wait_for_exit": on_trio(self._wait_for_exit, math.inf),
            "terminal/kill": on_trio(self._kill, seconds),
            "terminal/release": on_trio(self._release, seconds),
        }

    def output(self, session_id: str, terminal_id: str) -> TerminalOutput | None:
        """Return a terminal's output, safe to show, on any thread. A released one has it too."""
        life = self._open.get(session_id, {}).get(terminal_id)
        terminal = life.terminal if life else self._released.get((session_id, terminal_id))
        if terminal is None:
            return None
        output = terminal.output()
        return attrs.evolve(output, text=printable(output.text))

    def release_all(self, session_id: str) -> None:
        """Void a session's terminals, and begin to stop them."""
        for life in list(self._open.get(session_id, {}).values()):
            self._retire(life)

    async def aclose(self) -> None:
        """Release every terminal, refuse new ones, and wait until all have stopped."""
        self._closed = True
        for session_id in list(self._open):
            self.release_all(session_id)
        with trio.CancelScope(shield=True):
            for life in list(self._unstopped):
                await life.stopped.wait()

    def _tell_runner(self, method: Any, terminal: Terminal) -> Awaitable[object]:
        if self._is_ours:
            return resolved(method(terminal))
        # If `stop` overtook a cancelled `start`, it would find nothing, and the command run on.
        seconds = self._limits.exit_seconds if method == self._runner.start else 0
        return self._runtime.from_trio(method, terminal, settle_seconds=seconds)

    async def _create(self, workspace: Workspace, params: Any) -> dict[str, str]:
        terminal = _requested(params, workspace, self._limits)
        if self._closed:
            raise RpcError(INTERNAL_ERROR, "The client is closing.")
        siblings = self._open.setdefault(workspace.session_id, {})
        if len(siblings) >= self._limits.max_terminals:
            raise RpcError(
                INTERNAL_ERROR,
                f"The session has {len(siblings)} terminals, which is the most"
                " (Limits.max_terminals). Release one with terminal/release.",
            )
        life = siblings[terminal.id] = _Life(terminal)
        self._unstopped.add(life)
        self._tasks.start_soon(self._live, life, workspace)
        try:
            await life.started.wait()
            if life.error or life.stopped.is_set():
                raise life.error or RpcError(INTERNAL_ERROR, "The session was closed.")
        except BaseException:
            self._retire(life)
            raise
        return {"terminalId": terminal.id}

    async def _live(self, life: _Life, workspace: Workspace) -> None:
        terminal = life.terminal
        begun = False
        try:
            with life.wanted:
                await self._on_thread(_locate, terminal, workspace, self._gate)
                begun = True
                await self._tell_runner(self._runner.start, terminal)
                life.started.set()
                await trio.sleep_forever()
        except Exception as error:
            begun = False
            refused = isinstance(error, AgentNotStarted)
            life.error = RpcError(INVALID_PARAMS, str(error)) if refused else error
        finally:
            if begun:
                await self._stop(terminal)
            terminal.finish(None)
            self._unstopped.discard(life)
            life.stopped.set()
            life.started.set()

    async def _stop(self, terminal: Terminal) -> None:
        limits = self._limits
        with trio.move_on_after(limits.exit_seconds + limits.terminate_seconds, shield=True):
            try:
                await self._tell_runner(self._runner.stop, terminal)
            except Exception:
                logger.exception("Stopping terminal %s failed.", terminal.id)
            with trio.move_on_after(limits.exit_status_seconds):
                await wait_finished(terminal, math.inf)

    def _find(self, workspace: Workspace, params: Any) -> _Life:
        terminal_id = params.get("terminalId")
        if not isinstance(terminal_id, str):
            raise RpcError(INVALID_PARAMS, "Invalid params: terminalId must be a string.")
        if life := self._open.get(workspace.session_id, {}).get(terminal_id):
            return life
        raise RpcError(
            NOT_FOUND,
            f"This session has no terminal {excerpt(terminal_id)!r}. It may have been released.",
        )

    async def _output(self, workspace: Workspace, params: Any) -> dict[str, Any]:
        output = self._find(workspace, params).terminal.output()
        result: dict[str, Any] = {"output": output.text, "truncated": output.truncated}
        if not output.running:
            result["exitStatus"] = _exit_status(output.returncode)
        return result

    async def _wait_for_exit(self, workspace: Workspace, params: Any) -> dict[str, Any]:
        life = self._find(workspace, params)
        seconds = max(self._limits.terminal_silence_seconds, workspace.tool_timeout_seconds)
        if not await wait_finished(life.terminal, seconds):
            logger.warning(
                "Killing terminal %s, which printed nothing for %g s. To allow longer, raise"
                " tool_timeout_ms or Limits.terminal_silence_seconds.",
                life.terminal.id,
                seconds,
            )
            await life.stop()
        return _exit_status(life.terminal.output().returncode)

    async def _kill(self, workspace: Workspace, params: Any) -> dict[str, Any]:
        await self._find(workspace, params).stop()
        return {}

    async def _release(self, workspace: Workspace, params: Any) -> dict[str, Any]:
        life = self._find(workspace, params)
        self._retire(life)
        await life.stopped.wait()
        return {}

    def _retire(self, life: _Life) -> None:
        """Void a terminal's id and begin to stop it. Its output displaces the oldest kept."""
        life.wanted.cancel()
        terminal = life.terminal
        siblings = self._open.get(terminal.session_id, {})
        if siblings.pop(terminal.id, None) is None:
            return
        if not siblings:
            del self._open[terminal.session_id]
        self._released[terminal.session_id, terminal.id] = terminal
        room = self._limits.terminal_output_bytes * _RELEASED_FULL_OUTPUTS
        room -= sum(map(kept_bytes, self._released.values()))
        while room < 0 or len(self._released) > self._limits.max_terminals:
            room += kept_bytes(self._released.pop(next(iter(self._released))))


def _requested(params: Any, workspace: Workspace, limits: Limits) -> Terminal:
    from ..models import CreateTerminalRequest

    request = decode_params(CreateTerminalRequest, params)
    args, variables = list(request.args or ()), request.env or ()
    env = {variable.name: variable.value for variable in variables}
    try:
        # Decoding drops what is malformed, and what is left would be a different command.
        if args != (params.get("args") or []):
            raise ValueError("args must be a list of strings.")
        if (raw := params.get("env")) and not (type(raw) is list and len(raw) == len(variables)):
            raise ValueError("env must be a list of objects with a string name and value.")
        if request.cwd != params.get("cwd"):
            raise ValueError("cwd must be a string.")
        argv = checked_argv([request.command, *args])
        environment_for(env, base={})
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
    limit = limits.terminal_output_bytes
    if request.output_byte_limit is not None:
        limit = min(limit, max(request.output_byte_limit, 0))
    return Terminal(workspace.session_id, argv, workspace.cwd / (request.cwd or ""), env, limit)


def _locate(terminal: Terminal, workspace: Workspace, gate: Gate) -> None:
    """Check the folder and the rules, and give a shell to a lone `command` that names no file."""
    terminal.cwd = resolve(workspace, terminal.cwd)
    if not os.path.isdir(terminal.cwd):
        raise RpcError(NOT_FOUND, f"Cannot run in {quoted(terminal.cwd)}: there is no such folder.")
    command, *args = terminal.argv
    is_line = not args and not (os.path.dirname(command) and os.path.isfile(terminal.cwd / command))
    asked = command if is_line else terminal.argv
    gate.check_command(workspace, asked, terminal.cwd, is_whole=not terminal.env)
    if is_line:
        terminal.argv = shell_argv(command)


def _exit_status(returncode: int | None) -> dict[str, Any]:
    name = None if returncode is None else signal_name(returncode)
    return {"exitCode": None if name else returncode, "signal": name}
