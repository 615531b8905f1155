"""However a connection ends, each caller hears of it at once, and as what it is."""

import pickle

import pytest
import trio

from acp_client import ConnectionClosed
from acp_client.testing import Crash, Say, ScriptedAgent, Sleep, Stall
from fixtures.stacks import fails, settle, texts

stacks = pytest.mark.stacks


async def test_closing_rejects_what_is_pending_at_once_and_later_calls_too(stack):
    agent = ScriptedAgent([Say("so far"), Stall()], methods={"_slow": [Stall()]})
    async with stack.session(agent) as session:
        client, turn = stack.client, stack.start(session.prompt, "one")
        await settle()
        calls = [turn, stack.start(session.prompt, "two"), stack.start(client.request, "_slow", {})]
        await settle()
        stack.start(client.aclose)
        partials = []
        for call in calls:
            with fails(ConnectionClosed, after=0) as caught:
                await call.result()
            partials.append(pickle.loads(pickle.dumps(caught.value)).partial.text)
        assert partials == ["so far", "", ""]
        for later in (session.prompt("three"), client.new_session(), client.notify("_note", {})):
            with fails(ConnectionClosed, after=0):
                await later


async def test_an_agent_that_dies_fails_its_turn_after_all_that_it_said(stack):
    agent = ScriptedAgent([Say("last "), Sleep(1), Say("words"), Crash()])
    async with stack.session(agent) as session:
        seen = []
        with fails(ConnectionClosed, after=1, at_most=2) as caught:
            async with session.stream("go") as turn:
                async for update in turn:
                    seen.append(update)
        assert "".join(texts(seen)) == caught.value.partial.text == "last words"
        await stack.client.wait_closed()


async def test_a_subscription_ends_quietly_on_close_and_with_the_cause_on_a_crash(stack):
    async def read(session):
        async with session.updates() as updates:
            return texts([update async for update in updates])

    async with stack.session(ScriptedAgent([Say("heard")])) as session:
        reader = stack.start(read, session)
        await settle()
        await session.prompt("go")
    assert await reader.result() == ["heard"]

    async with stack.session(ScriptedAgent([Crash()])) as session:
        reader = stack.start(read, session)
        await settle()
        stack.start(session.prompt, "go")
        with pytest.raises(ConnectionClosed):
            await reader.result()


async def test_the_users_exception_leaves_the_blocks_as_itself(stack):
    agent = ScriptedAgent([Stall()])
    with pytest.raises(KeyError):
        async with stack.session(agent) as session, session.updates(), session.stream("go"):
            raise KeyError("the user's own")
    assert stack.client.closed and agent.methods[-1] == "session/cancel"


@stacks(without=["sync", "ws", "http"])
async def test_closing_finishes_under_cancellation(stack):
    with trio.move_on_after(1) as scope:
        async with stack.session(ScriptedAgent([Stall()])) as session:
            await session.prompt("go")
    assert scope.cancelled_caught and stack.client.closed
