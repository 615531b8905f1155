"""The flags that say what an agent may do and which session it works in, and their effect.

Without a flag, the agent is refused everything, and the user is told of each refusal.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from ..connect import open_client
from ..text import excerpt
from .common import BadInput, Target

if TYPE_CHECKING:
    from ..client import Client
    from ..host.permissions import Answer, PermissionRequest, Policy
    from ..host.sign_in import SignInCommand
    from ..options import ClientOptions
    from ..session import Session
    from .view import View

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


def policy(mode: str | None, refused: Callable[[str], None]) -> Policy:
    """Return the policy of a mode that asks nobody. `refused` hears of each refusal."""
    if mode == "allow":
        return lambda request: request.allow()

    def refuse(request: PermissionRequest) -> Answer:
        refused(f"Refused: {excerpt(request.title)}. To allow it, pass --permissions allow.")
        return request.deny()

    if mode != "reads":
        return refuse
    from ..host.rules import Rules, allow_reads

    return Rules(allow_reads.rules, ask=refuse)


def served(view: View, mode: str | None, files: bool, terminals: bool) -> ClientOptions:
    """Return the options for what an agent may ask of us when nobody is to be asked."""
    return {"permissions": policy(mode, view.refused), "files": files, "terminals": terminals}


def _sign_in_here(command: SignInCommand) -> Awaitable[int]:
    from ..host.sign_in import sign_in_here

    return sign_in_here(command)


@asynccontextmanager
async def signed_in(
    target: Target, method: str | None, options: ClientOptions | None = None
) -> AsyncIterator[Client]:
    # The handler is always offered, or agents would not list their terminal methods.
    settings: ClientOptions = {**target.options, **(options or {}), "sign_in": _sign_in_here}
    async with open_client(target.agent, **settings) as client:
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
    try:
        if model is not None:
            await session.set_model(model)
        if mode is not None:
            await session.set_mode(mode)
    except ValueError as error:
        raise BadInput(str(error)) from None


def continuation(client: Client, session: Session) -> str | None:
    """Return how to continue the session in a later run, if the agent can."""
    if client.supports("resume") or client.supports("load"):
        return f"To continue: --session {excerpt(session.id)}"
    return None
