"""The flags that say what an agent may do and which session it works in, and their effect.

Without a flag, the agent is refused everything, and the user is told of each refusal.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from ...base.text import excerpt
from ...connect import open_client
from ...host.permissions import allow_all
from ..base.ending import checking_input
from .target import Target

if TYPE_CHECKING:
    from ...client import Client
    from ...host.permissions import Answer, PermissionRequest, Policy
    from ...host.sign_in import SignInCommand
    from ...options import ClientOptions
    from ...session import Session
    from ..terminal.screen import Screen

F = TypeVar("F", bound=Callable[..., object])

sign_in_flag = click.option(
    "--sign-in", metavar="METHOD", help="Sign in first. `acp-client info` lists the methods."
)
model_flag = click.option("--model", help="The model, by its id or its name.")
session_flag = click.option("--session", "session_id", metavar="ID", help="Continue this session.")
mode_flag = click.option("--mode", help="The agent's mode, by its id.")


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
