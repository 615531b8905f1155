"""A slow consumer slows the agent. It never loses order, deadlocks, or harms anyone else."""

import pytest
import trio

from acp_client import Limits, RequestTimeout, SlowConsumer
from acp_client.testing import Flood, Reply, Say, ScriptedAgent, SendUpdate, Sleep, Stall
from fixtures.stacks import T_MS, T, fails, takes, texts

COUNT = 100
SIZE = 80_000
FLOOD = Flood(COUNT, "{{n}} " + "x" * SIZE)


def numbers(updates):
    return [int(text.partition(" ")[0]) for text in texts(updates)]


async def read_all(turn):
    updates = []
    while batch := await turn.next_batch():
        updates += batch
    return updates


async def test_a_slow_consumer_stops_the_reading_and_the_clock(stack):
    async with stack.session(ScriptedAgent([FLOOD])) as session, session.stream("go") as turn:
        await trio.sleep(5 * T)
        assert 0 < len(turn.result.text) < COUNT * SIZE / 2
        assert numbers(await read_all(turn)) == list(range(COUNT))
    assert turn.result.stop_reason == "end_turn"


async def test_a_full_window_follows_a_pause(stack):
    limits = Limits(pause_backlog_bytes=1000)
    agent = ScriptedAgent([Say("x", times=2000), Stall()])
    async with stack.session(agent, limits=limits) as session, session.stream("go") as turn:
        await trio.sleep(5 * T)
        with fails(RequestTimeout, after=T):
            await read_all(turn)


async def test_a_slow_consumer_may_call_the_agent_from_inside_its_loop(stack):
    agent = ScriptedAgent([FLOOD], methods={"_ping": [Reply("pong")]})
    async with stack.session(agent) as session, session.stream("go") as turn:
        seen = []
        async for update in turn:
            seen.append(update)
            if len(seen) % 25 == 1:
                await trio.sleep(2 * T)
                assert await session.request("_ping") == "pong"
    assert numbers(seen) == list(range(COUNT))


async def test_a_slow_consumer_does_not_hold_up_another_session(stack):
    agent = ScriptedAgent([FLOOD], prompts={"quick": [Sleep(1), Say("fine")]})
    async with stack.session(agent) as session:
        other = await stack.client.new_session()
        async with session.stream("go") as turn:
            await trio.sleep(1)
            with takes(1):
                assert (await other.prompt("quick")).text == "fine"
            assert numbers(await read_all(turn)) == list(range(COUNT))


async def test_past_the_hard_limit_only_the_slow_consumer_fails(stack):
    agent = ScriptedAgent([Sleep(1), FLOOD], prompts={"quick": [Sleep(2), Say("fine")]})
    async with stack.session(agent, limits=Limits(max_backlog_bytes=2_000_000)) as session:
        other = await stack.client.new_session()
        async with session.stream("go") as turn:
            assert (await other.prompt("quick")).text == "fine"
            with pytest.raises(SlowConsumer, match="max_backlog_bytes"):
                await read_all(turn)
        assert (await session.prompt("quick")).text == "fine"


async def test_a_subscriber_that_never_reads_does_not_hold_up_a_prompt(stack):
    async with stack.session(ScriptedAgent([FLOOD])) as session, session.updates():
        with takes(0):
            assert (await session.prompt("go")).stop_reason == "end_turn"


async def test_nothing_is_buffered_for_a_reader_that_does_not_exist(stack):
    limits = Limits(pause_backlog_bytes=1000, max_backlog_bytes=2000)
    agent = ScriptedAgent(turns=[[Flood(500)], [Say("new")]])
    async with stack.session(agent, limits=limits) as session:
        await session.prompt("one")
        async with session.updates() as updates:
            await session.prompt("two")
            assert texts(await updates.next_batch()) == ["new"]


@pytest.mark.parametrize("end", ["cancel", "deadline", "close"])
async def test_ending_a_turn_never_waits_for_its_slow_consumer(stack, end):
    agent = ScriptedAgent([FLOOD, Stall()])
    async with stack.session(agent) as session, session.stream("go", deadline_ms=T_MS) as turn:
        await trio.sleep(T + 1 if end == "deadline" else 1)
        if end == "deadline":
            with fails(RequestTimeout, after=0):
                await turn.next_batch()
        elif end == "close":
            with takes(0, at_most=Limits().exit_seconds):
                await stack.client.aclose()
        else:
            await session.cancel()
            await trio.sleep(T)
            assert turn.result.stop_reason == "cancelled" and not stack.client.has_runaway


async def test_only_the_latest_of_a_tools_repeated_output_is_kept(stack):
    def output(lines):
        block = {"type": "content", "content": {"type": "text", "text": "line\n" * lines}}
        return {"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": [block]}

    agent = ScriptedAgent([Say("kept"), *[SendUpdate(output(20 * n)) for n in range(1, 101)]])
    async with stack.session(agent, limits=Limits(history_bytes=50_000)) as session:
        [call] = (await session.prompt("go")).tool_calls
        assert [item.content.text for item in call.content] == ["line\n" * 2000]
        assert session.state.dropped == 0
