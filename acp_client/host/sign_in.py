"""Terminal sign-in: the agent's own command, run again where a person can type."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, TypeAlias

import attrs
import trio

from ..base.runtime import Runtime, resolved
from ..base.text import excerpt
from ..errors import AcpError
from ..process.command import resolve_for_windows, windows_command_line
from ..protocol.raw import dig, obj

if TYPE_CHECKING:
    from ..models import AuthMethodTerminal
    from ..transport.stdio import StdioTransport

SignInHandler: TypeAlias = Callable[["SignInCommand"], int | Awaitable[int]]
"""Runs the command in an interactive terminal, without a shell, and returns its exit status."""

_RISKY = re.compile(
    r"^(LD_|DYLD_|NODE_|NPM_|PYTHON|RUBY|PERL|JAVA_|GIT_|XDG_|UV_|PIP_)"
    r"|^(PATH|PATHEXT|HOME|SHELL|COMSPEC|ENV|BASH_ENV|ZDOTDIR|IFS|BROWSER)$"
    r"|PROXY|SSL|TLS|CERT|CA_BUNDLE",
    re.I,
)


@attrs.frozen
class SignInCommand:
    """Show `added_args` and `added_env` before running it: they come from the agent."""

    name: str
    argv: list[str] = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    """The whole environment."""
    cwd: str | os.PathLike[str] | None
    added_args: list[str]
    added_env: Mapping[str, str] = attrs.field(repr=False)
    _runtime: Runtime = attrs.field(repr=False, eq=False)

    @property
    def risky_variables(self) -> list[str]:
        """Added variables that change lookup, loading, start-up, proxies or TLS. Ask first."""
        return [name for name in self.added_env if _RISKY.search(name)]


def _command(agent: StdioTransport, method: AuthMethodTerminal) -> tuple[list[str], list[str]]:
    """Return the words to run, and those of them that the agent chose."""
    whole = obj(dig(method.meta, "terminal-auth"))
    program = whole.get("command")
    # An agent that gives both forms has a longer command in the older one.
    if not isinstance(program, str) or (whole.get("args") or []) != method.args:
        return [*agent.argv, *method.args], method.args
    if PurePath(program).stem == PurePath(agent.argv[0]).stem:
        return [agent.argv[0], *method.args], method.args  # it need not be on the PATH
    if agent.sandbox is not None:
        raise AcpError(
            f"The agent wants {excerpt(program)!r} run outside its sandbox. Sign in without the"
            " sandbox first."
        )
    return [program, *method.args], [program, *method.args]


async def run_sign_in(
    runtime: Runtime, handler: SignInHandler, agent: StdioTransport, method: AuthMethodTerminal
) -> None:
    (argv, added), env = _command(agent, method), {**agent.environment, **method.env}
    command = SignInCommand(method.name, argv, env, agent.cwd, added, method.env, runtime)
    status: int = await resolved(runtime.adapt(handler)(command))
    if type(status) is not int or status != 0:
        raise AcpError(f"Signing in with {excerpt(method.name)} ended with status {status!r}.")


async def sign_in_here(command: SignInCommand) -> int:
    """Run the sign-in in this process's own terminal."""
    if risky := command.risky_variables:
        raise AcpError(
            f"The agent wants its sign-in run with {excerpt(', '.join(risky))} changed. To allow "
            "that, pass a sign_in handler of your own that asks the user."
        )
    return await command._runtime.on_trio(_run_here, command)


async def _run_here(command: SignInCommand) -> int:
    argv: str | Sequence[str] = command.argv
    if sys.platform == "win32":
        cwd = None if command.cwd is None else os.fspath(command.cwd)
        argv = windows_command_line(resolve_for_windows(argv, cwd, command.env))
    # It stays in our process group, since only that group may read the terminal.
    finished = await trio.run_process(
        argv, stdin=None, env=command.env, cwd=command.cwd, check=False
    )
    return finished.returncode
