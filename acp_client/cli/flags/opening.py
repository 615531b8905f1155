"""Opens the agent that the flags name, and signs in to it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from ...api.connect import open_client
from ..base.ending import checking_input
from .target import Target

if TYPE_CHECKING:
    from ...api.client import Client
    from ...api.options import ClientOptions
    from ...host.sign_in import SignInCommand


def _sign_in_here(command: SignInCommand) -> Awaitable[int]:
    from ...host.sign_in import sign_in_here

    return sign_in_here(command)


def with_sign_in(target: Target, options: ClientOptions) -> ClientOptions:
    # The handler is always offered, or agents would not list their terminal methods.
    return {**target.options, **options, "sign_in": _sign_in_here}


@asynccontextmanager
async def signed_in(target: Target, serving: ClientOptions | None = None) -> AsyncIterator[Client]:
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
        if target.sign_in is not None:
            await client.authenticate(target.sign_in)
        yield client
