"""Each of the three interfaces makes a real agent ask, and completes its tool turn."""

import asyncio

import pytest
import trio

import acp_client
from acp_client import aio, sync


async def awaited(interface, real, prompt, options):
    async with interface.open_client(real.argv, **options) as client:
        return await (await client.new_session()).prompt(prompt)


def blocking(real, prompt, options):
    with sync.open_client(real.argv, **options) as client:
        return client.new_session().prompt(prompt)


RUNNERS = {
    "trio": lambda *arguments: trio.run(awaited, acp_client, *arguments),
    "aio": lambda *arguments: asyncio.run(awaited(aio, *arguments)),
    "sync": blocking,
}


@pytest.mark.parametrize("interface", RUNNERS)
def test_a_tool_turn_completes(real, interface):
    asked = []

    def approve(request):
        asked.append(request.title)
        return True

    options = real.options(permissions=approve)
    result = RUNNERS[interface](real, f"[[mock:tools {real.workspace}]]", options)
    assert result.ok
    assert result.answer == "All done."
    assert len(asked) == 2
    assert {"out.txt", "shell.txt"} <= real.files().keys()
