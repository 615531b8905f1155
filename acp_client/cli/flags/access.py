"""The flags that say what an agent may do and which session it works in, and their effect.

Without a flag, the agent is refused everything, and the user is told of each refusal.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import attrs
import click

from ...base.text import excerpt
from ...connect import open_client
from ...host.permissions import allow_all, deny_all
from ..base.ending import checking_input
from .target import Target

if TYPE_CHECKING:
    from ...client import Client
    from ...host.permissions import Answer, PermissionRequest, Policy
    from ...host.rules import Rules
    from ...host.sign_in import SignInCommand
    from ...options import ClientOptions, StrPath
    from ...session import Session
    from ..terminal.screen import Screen

F = TypeVar("F", bound=Callable[..., object])
Command: TypeAlias = Callable[..., object]

sign_in_flag = click.option(
    "--sign-in", metavar="METHOD", help="Sign in first. `acp-client info` lists the methods."
)
model_flag = click.option("--model", help="The model, by its id or its name.")
session_flag = click.option("--session", "session_id", metavar="ID", help="Continue this session.")
mode_flag = click.option("--mode", help="The agent's mode, by its id.")


@attrs.frozen
class Grants:
    """What the flags let an agent do."""

    permissions: str | None = None
    rules: Rules | None = None
    files: bool = False
    terminals: bool = False
    sandbox: bool = False

    def may_ask(self, is_person: bool) -> bool:
        """Say whether a chat puts to the person what no rule decides."""
        return self.permissions == "ask" or (self.permissions is None and is_person)

    def options(
        self,
        target: Target,
        folders: Sequence[StrPath] = (),
        asked: ClientOptions | None = None,
    ) -> ClientOptions:
        """Return the options for sessions in `folders`. `asked` has a person's handlers, if any."""
        options: ClientOptions = {**(asked or {}), "files": self.files, "terminals": self.terminals}
        if policy := self._policy(options.pop("permissions", None)):
            options["permissions"] = policy
        if self.sandbox:
            from ...host.confinement import sandbox_for

            cwd = target.options.get("cwd")
            if (named := target.options.get("config")) is not None:
                from ...agents.config import load_config
                from ...agents.entry import is_url

                config, agent = load_config(named), target.agent
                name = agent if isinstance(agent, str) and not is_url(agent) else None
                policy = config.policy(name, policy)
                cwd = cwd or (config.entry(name).cwd if name else None)
            options["sandbox"] = sandbox_for(policy, folders or [cwd or "."])
        return options

    def _policy(self, person: Policy | None) -> Policy | None:
        """None leaves it to the config file's rules, without which all is refused."""
        word = self.permissions
        last = {None: person, "ask": person, "allow": allow_all, "deny": deny_all}.get(word)
        if (
            self.rules is None
            and word not in ("reads", "edits")
            and (last is not person or not person)
        ):
            return last
        from ...host.rules import Rules, allow_edits, allow_reads

        presets = {"reads": allow_reads.rules, "edits": allow_edits.rules}
        own = self.rules.rules if self.rules else ()
        return Rules(own + presets.get(word or "", ()), ask=last)


def _read_rules(
    context: click.Context, flag: click.Parameter, paths: Sequence[str]
) -> Rules | None:
    if not paths:
        return None
    from ...agents.rules_file import load_rules
    from ...host.rules import Rules

    with checking_input():
        return Rules(tuple(rule for path in paths for rule in load_rules(path).rules))


def grant_flags(default: str, *, ask: bool = True) -> Callable[[Command], Command]:
    """Add the flags to a command's function, which gets them as one argument, `grants`."""
    flags = [
        click.option(
            "--permissions",
            type=click.Choice(["deny", "reads", "edits", "allow", *["ask"] * ask]),
            help="How to answer the agent's requests that no rule covers. `reads` allows reading "
            f"and searching in its folder, and `edits` changing files there too.  "
            f"[default: {default}]",
        ),
        click.option(
            "--rules",
            metavar="FILE",
            multiple=True,
            callback=_read_rules,
            help="Allow and deny by kind, path, tool and command, as this TOML file says.",
        ),
        click.option(
            "--sandbox",
            is_flag=True,
            help="Have the system enforce the policy: the agent can write only where it allows "
            "changes, and cannot read what a rule denies.",
        ),
        click.option(
            "--files", is_flag=True, help="Read and write files for the agent, in its folder."
        ),
        click.option("--terminals", is_flag=True, help="Run commands for the agent."),
    ]

    def decorate(function: Command) -> Command:
        @wraps(function)
        def command(*args: object, **given: Any) -> object:
            grants = Grants(**{name: given.pop(name) for name in attrs.fields_dict(Grants)})
            return function(*args, grants=grants, **given)

        for flag in reversed(flags):
            flag(command)
        return command

    return decorate


def access_flags(default: str, *, ask: bool = True) -> Callable[[F], F]:
    permissions = click.option(
        "--permissions",
        type=click.Choice(["deny", "reads", "allow", *["ask"] * ask]),
        help="How to answer when the agent asks for permission. `reads` allows only reading and "
        f"searching in its folder.  [default: {default}]",
    )
    files = click.option(
        "--files", is_flag=True, help="Read and write files for the agent, in its folder."
    )
    terminals = click.option("--terminals", is_flag=True, help="Run commands for the agent.")
    return lambda function: permissions(files(terminals(function)))


def _policy(mode: str | None, screen: Screen) -> Policy:
    if mode == "allow":
        return allow_all

    async def refuse(request: PermissionRequest) -> Answer:
        await screen.warn(f'Refused "{excerpt(request.title)}". --permissions allow approves it.')
        return request.deny()

    if mode != "reads":
        return refuse
    from ...host.rules import Rules, allow_reads

    return Rules(allow_reads.rules, ask=refuse)


def served(screen: Screen, mode: str | None, files: bool, terminals: bool) -> ClientOptions:
    """Return the options for what an agent may ask of us when nobody is to be asked."""
    return {"permissions": _policy(mode, screen), "files": files, "terminals": terminals}


def _sign_in_here(command: SignInCommand) -> Awaitable[int]:
    from ...host.sign_in import sign_in_here

    return sign_in_here(command)


def with_sign_in(target: Target, options: ClientOptions) -> ClientOptions:
    # The handler is always offered, or agents would not list their terminal methods.
    return {**target.options, **options, "sign_in": _sign_in_here}


@asynccontextmanager
async def signed_in(
    target: Target, method: str | None, serving: ClientOptions | None = None
) -> AsyncIterator[Client]:
    """Open the agent. One that is to do work, with `serving`, may give way to a fallback."""
    options = with_sign_in(target, serving or {})
    async with AsyncExitStack() as stack:
        with checking_input():
            if serving and target.has_fallbacks:
                from ...pool import open_pool

                pool = await stack.enter_async_context(open_pool(target.agent, **options))
                client = await stack.enter_async_context(pool.lease())
            else:
                client = await stack.enter_async_context(open_client(target.agent, **options))
        if method is not None:
            await client.authenticate(method)
        yield client


async def open_session(
    client: Client, session_id: str | None, model: str | None, mode: str | None
) -> Session:
    if session_id is None:
        session = await client.new_session()
    elif client.supports("resume"):
        session = await client.resume_session(session_id)
    else:
        session = await client.load_session(session_id)
    await choose(session, model, mode)
    return session


async def choose(session: Session, model: str | None, mode: str | None) -> None:
    with checking_input():
        if model is not None:
            await session.set_model(model)
        if mode is not None:
            await session.set_mode(mode)


def continuation(client: Client, session: Session) -> str | None:
    """Return how to continue the session in a later run, if the agent can."""
    if client.supports("resume") or client.supports("load"):
        return f"To continue: --session {excerpt(session.id)}"
    return None
