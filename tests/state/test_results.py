"""What a turn comes to: its text, whether it is ok, and what belongs to no turn."""

import pickle

import pytest
import trio

from acp_client import AcpError, Limits, RpcError, TurnTooLong, Unknown, open_client
from acp_client.testing import (
    Background,
    CallTool,
    Crash,
    Fail,
    IgnoreCancel,
    Plan,
    Repeat,
    Reply,
    Say,
    ScriptedAgent,
    Sleep,
    Stop,
    Think,
    Usage,
    WriteStderr,
)
from fixtures.scripts import after_turn, client_of, text, update

versions = pytest.mark.parametrize("version", [1, 2])
IMAGE = {"type": "image", "data": "", "mimeType": "image/png"}


def said(words, message_id=None):
    named = {"messageId": message_id} if message_id else {}
    return update("agent_message_chunk", content=text(words), **named)


def codex_status(kind):
    return update("session_info_update", _meta={"codex": {"threadStatus": {"type": kind}}})


async def results_of(*turns, pause=0, **options):
    results = []
    async with client_of(ScriptedAgent(turns=turns), **options) as client:
        session = await client.new_session()
        for _ in turns:
            results.append(await session.prompt("go"))
            await trio.sleep(pause)
    return session, results


@pytest.mark.parametrize(
    ("steps", "whole", "answer"),
    [
        ([said("row 4"), CallTool("Count"), said("2 are"), said("!")], "row 4\n\n2 are!", "2 are!"),
        ([said("a", "x"), said("b", "y")], "a\n\nb", "b"),
        ([said("a", "x"), CallTool("T"), said("b", "x"), said("c", "x")], "a\n\nbc", "bc"),
        ([said("a", "x"), said("b", "y"), CallTool("T"), said("c", "y")], "a\n\nb\n\nc", "c"),
        ([said("a\n"), CallTool("T"), said("b")], "a\n\nb", "b"),
        ([said("a\n"), said("\n"), CallTool("T"), said("b")], "a\n\nb", "b"),
        ([said("a"), CallTool("T"), said(" \n")], "a", "a"),
        ([CallTool("T"), said("a"), CallTool("T")], "a", "a"),
        ([said("Hel"), Think("hm"), Plan(["step"]), said("lo")], "Hello", "Hello"),
    ],
)
async def test_a_blank_line_parts_messages_and_the_answer_is_the_last(steps, whole, answer):
    result = (await after_turn(steps))[2]
    for copy in (pickle.loads(pickle.dumps(result)), result):
        assert (copy.answer, copy.text, copy.ok) == (answer, whole, True)


@versions
@pytest.mark.parametrize(
    ("steps", "ok"),
    [
        ([], False),
        ([Say(" \n")], False),
        ([Think("hm"), Plan(["step"]), Usage(5)], False),
        ([Say("half"), Stop("max_tokens")], False),
        ([Say("no"), Stop("refusal")], False),
        ([codex_status("systemError"), Say("HTTP 400"), codex_status("idle")], False),
        ([codex_status("systemError"), codex_status("active"), Say("Retried")], True),
        ([CallTool("Edit")], True),
        ([update("agent_message_chunk", content=IMAGE, messageId="m")], True),
    ],
)
async def test_a_turn_is_ok_if_it_ends_with_something_to_show(steps, ok, version, autojump_clock):
    assert (await after_turn(steps or [Stop()], protocol_version=version))[2].ok is ok


@pytest.mark.parametrize(
    ("prompt", "listed", "ok"),
    [
        ("/compact", [], True),
        ("/compact now", ["compact"], True),
        ("/etc/hosts is wrong", [], False),
        ("/tmp is full", ["compact"], False),
    ],
)
async def test_a_slash_command_may_be_empty(prompt, listed, ok, autojump_clock):
    commands = [{"name": name, "description": ""} for name in listed]
    offer = update("available_commands_update", availableCommands=commands)
    async with client_of(ScriptedAgent(turns=[[offer, Say("hi")], [Stop()]])) as client:
        session = await client.new_session()
        await session.prompt("go")
        assert (await session.prompt(prompt)).ok is ok


async def test_failures_show_their_cause_from_stderr():
    first = [WriteStderr("old news\n"), Sleep(0.1), Say("fine")]
    failing = [WriteStderr("certificate has expired\n"), Sleep(0.1), Fail()]
    signing_in = [WriteStderr("Open https://example.com/1\n"), Sleep(0.1), Fail("No", -32000)]
    agent = ScriptedAgent(turns=[first, [WriteStderr("no quota\n"), Stop()], failing, signing_in])
    async with open_client(agent.argv(), limits=Limits(late_text_seconds=0.5)) as client:
        session = await client.new_session()
        assert (await session.prompt("go")).stderr == ""
        assert (await session.prompt("go")).stderr.splitlines() == ["no quota"]
        for cause in ("certificate has expired", "https://example.com/1"):
            with pytest.raises(RpcError, match=cause):
                await session.prompt("go")


@versions
async def test_a_cancelled_turn_says_so_whatever_the_agent_says(version, autojump_clock):
    agent = ScriptedAgent([IgnoreCancel(), Say("First, "), Sleep(1), Stop("end_turn")])
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            await trio.sleep(0.5)
            await session.cancel()
            result = await turn.wait()
    assert (result.stop_reason, result.text, result.ok) == ("cancelled", "First, ", False)


@versions
@pytest.mark.parametrize("before", [[], [CallTool("Read")], [CallTool("Read", status=None)]])
async def test_text_that_trails_a_silent_turn_is_its_answer(before, version, autojump_clock):
    trailing = [Repeat([Say("{{n}}")], times=8, every=0.2)]
    result = (await after_turn([*before, Stop(), *trailing], protocol_version=version))[2]
    assert (result.stop_reason, result.text) == ("end_turn", "01234567")


async def test_only_silent_turns_wait_and_not_for_ever(autojump_clock):
    turns = [[Say("a")], [Stop("refusal")], *[[Stop()]] * 4, [Say("a")], [Stop()]]
    waits = []
    async with client_of(ScriptedAgent(turns=turns)) as client:
        session = await client.new_session()
        for _ in turns:
            start = trio.current_time()
            await session.prompt("go")
            waits.append(trio.current_time() - start)
    assert waits == [0, 0, 0.25, 0.25, 0.25, 0, 0, 0.25]


async def test_an_agent_that_exits_after_a_silent_turn_has_still_ended_it(autojump_clock):
    result = (await after_turn([CallTool("Edit"), Stop(), Sleep(0.1), Crash()]))[2]
    assert result.ok


async def test_a_cancel_during_the_wait_for_text_ends_the_turn_at_once(autojump_clock):
    agent = ScriptedAgent([CallTool("Edit")])
    async with client_of(agent) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            await trio.sleep(0.1)
            await session.cancel()
            assert (await turn.wait()).stop_reason == "end_turn"
        assert (trio.current_time(), agent.params("session/cancel")) == (0.1, [])


async def test_a_banner_between_turns_joins_nothing(autojump_clock):
    first = [said("one"), Stop(), Sleep(1), said("Update available")]
    session, results = await results_of(first, [said("two")], pause=2)
    assert [result.text for result in results] == ["one", "two"]
    texts = [message.text for message in session.state.messages]
    assert texts == ["go", "one", "Update available", "go", "two"]


@pytest.mark.parametrize("place", [0, 1, 2])
async def test_the_last_turn_s_tail_stays_out_of_the_next_answer(place):
    second = [said("tw", "b"), said("o", "b")]
    second.insert(place, said(" tail", "a"))
    session, results = await results_of([said("one", "a")], second)
    assert [result.text for result in results] == ["one", "two"]
    assert session.state.messages[1].text == "one"


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (2, 3), (3, 1), (1, 1, 2)], ids=str)
async def test_an_agent_that_numbers_its_messages_afresh_loses_none(counts):
    turns = [[said(f"text {n}", f"msg-{n}") for n in range(count)] for count in counts]
    _, results = await results_of(*turns)
    assert results[-1].text == "\n\n".join(f"text {n}" for n in range(counts[-1]))


async def test_replay_that_trails_a_resume_is_no_answer(autojump_clock):
    replay = [Reply({}), Background([Sleep(0.1), said("old")])]
    agent = ScriptedAgent([Sleep(0.2), said("new")], methods={"session/resume": replay})
    async with client_of(agent) as client:
        session = await client.resume_session((await client.new_session()).id)
        assert (await session.prompt("go")).text == "new"


@pytest.mark.parametrize("content", [[text("a"), IMAGE, text("b")], ["a", text("b"), 5], "ab"])
async def test_content_that_is_not_one_block_is_delivered(content):
    async with (
        client_of(ScriptedAgent([update("agent_message_chunk", content=content)])) as client,
        (await client.new_session()).stream("go") as turn,
    ):
        streamed = [getattr(item.content, "text", "") async for item in turn]
    assert "".join(streamed) == turn.result.text == "ab"


async def test_usage_that_is_reported_twice_counts_once():
    usage = {"totalTokens": 30, "inputTokens": 20, "outputTokens": 10}
    steps = [Say("a"), Usage(30, cost=0.5), Reply({"stopReason": "end_turn", "usage": usage})]
    _, session, result = await after_turn(steps)
    assert (result.usage.total_tokens, session.state.usage.used, result.cost.amount) == (
        30,
        30,
        0.5,
    )


async def test_a_plan_in_a_vendor_s_form_can_be_reached():
    steps = [update("_todos", todos=["a"]), update("plan", entries=[], _meta={"todos": ["b"]})]
    async with (
        client_of(ScriptedAgent([*steps, Say("a")])) as client,
        (await client.new_session()).stream("go") as turn,
    ):
        own, beside, _ = [item async for item in turn]
    assert (own, beside.meta) == (Unknown(steps[0].update), {"todos": ["b"]})


@versions
async def test_a_null_cost_clears_it_and_a_missing_one_does_not(version):
    def usage(**cost):
        return [update("usage_update", used=1, size=9, **cost), Say("a")]

    agent = ScriptedAgent(
        turns=[
            [Usage(1, cost=1), Say("a")],
            usage(),
            usage(cost=None),
            [Usage(1, cost=5), Say("a")],
        ]
    )
    async with client_of(agent, protocol_version=version) as client:
        session, totals = await client.new_session(), []
        for _ in range(4):
            result = await session.prompt("go")
            totals.append(session.state.cost and session.state.cost.amount)
    assert totals == [1, 1, None, 5]
    assert result.cost is None  # how much of the 5 was this turn's is not known


@versions
@pytest.mark.parametrize("step", [Say("x" * 500), Think("x"), CallTool("Again"), Plan(["x"])])
async def test_a_turn_that_streams_for_ever_ends_at_the_limit(step, version, autojump_clock):
    agent = ScriptedAgent(turns=[[Say("start"), Repeat([step], every=0.01)], [Say("next")]])
    limits = Limits(max_turn_bytes=5000)
    async with client_of(agent, protocol_version=version, limits=limits) as client:
        session = await client.new_session()
        with pytest.raises(TurnTooLong, match=r"5,000 bytes.*max_turn_bytes") as caught:
            await session.prompt("go")
        assert caught.value.partial.text.startswith("start")
        assert (await session.prompt("go")).text == "next"


async def test_a_subagent_that_streams_for_ever_ends_the_turn_too(autojump_clock):
    child = update("subagent_update", sessionId="child")
    endless = Repeat([update("agent_message_chunk", "child", content=text("x"))], every=0.01)
    with pytest.raises(AcpError, match="max_turn_bytes"):
        await after_turn([child, endless], limits=Limits(max_turn_bytes=5000))
