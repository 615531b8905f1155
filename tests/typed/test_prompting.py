import asyncio
import pickle

import attrs
import pytest
import trio

from acp_client import OutputError, aio, open_client, open_pool, sync
from acp_client.testing import CallTool, Say, ScriptedAgent, Sleep, Stall, Stop, Usage, WriteStderr


@attrs.define
class Verdict:
    approve: bool


RIGHT, WRONG = Say('{"approve": true}'), Say('{"approve": "perhaps"}')


def prompts(agent):
    return ["".join(b["text"] for b in each["prompt"]) for each in agent.params("session/prompt")]


@pytest.mark.parametrize("version", [1, 2])
async def test_a_wrong_answer_is_sent_back_and_the_result_covers_every_turn(version):
    first = [CallTool("Delete", ask=True), Usage(1, 9, cost=1.0), WRONG]
    agent = ScriptedAgent(turns=[first, [Say("Sorry")], [Usage(2, 9, cost=1.5), RIGHT]])
    async with open_client(agent.transport(), protocol_version=version) as client:
        result = await (await client.new_session()).prompt("Review", output=Verdict)
    assert result.output == Verdict(True) and result.answer == RIGHT.text
    assert [call.title for call in result.tool_calls + result.refused] == ["Delete"] * 2
    assert result.cost.amount == 1.5 and "perhaps" in result.text
    asked, second, third = prompts(agent)
    assert asked.startswith("Review") and '"approve": {"type": "boolean"}' in asked
    assert "$.approve: 'perhaps' is not of type 'boolean'" in second and "no JSON" in third


async def test_the_third_wrong_answer_raises():
    agent = ScriptedAgent([WRONG])
    async with open_client(agent.transport()) as client:
        session = await client.new_session()
        with pytest.raises(OutputError, match="perhaps") as caught:
            await session.prompt("Review", output=Verdict)
        assert len(prompts(agent)) == 3
        assert (await session.prompt("Thanks")).output is None
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.partial.answer == WRONG.text and len(error.faults) == 1


def test_a_model_that_fails_in_a_correction_leaves_its_last_answer_and_its_log():
    agent = ScriptedAgent(turns=[[WRONG], [WriteStderr("Out of credit\n"), Stop("refusal")]])
    with pytest.raises(OutputError) as caught:
        sync.run(agent.argv(), "Review", output=Verdict)
    assert caught.value.partial.answer == WRONG.text
    assert "Out of credit" in caught.value.partial.stderr


@pytest.mark.parametrize("reason", ["refusal", "max_tokens", "cancelled"])
async def test_a_turn_that_did_not_finish_has_no_answer_and_is_not_repeated(reason):
    agent = ScriptedAgent([RIGHT, Stop(reason)])
    async with open_client(agent.transport()) as client:
        with pytest.raises(OutputError, match=reason):
            await (await client.new_session()).prompt("Review", output=Verdict)
    assert len(prompts(agent)) == 1


async def test_no_other_prompt_comes_between_an_answer_and_its_correction(autojump_clock):
    agent = ScriptedAgent([Sleep(1), WRONG], prompts={"cannot be used": [RIGHT]})
    async with open_client(agent.transport()) as client, trio.open_nursery() as nursery:
        session = await client.new_session()
        nursery.start_soon(lambda: session.prompt("First", output=Verdict))
        await trio.sleep(0.5)
        await session.prompt("Second")
    assert [text.split()[0] for text in prompts(agent)] == ["First", "Your", "Second"]


async def test_the_deadline_covers_the_corrections(autojump_clock):
    agent = ScriptedAgent(turns=[[Sleep(6), WRONG], [Stall()]])
    async with open_client(agent.transport()) as client:
        session, began = await client.new_session(), trio.current_time()
        with pytest.raises(TimeoutError) as caught:
            await session.prompt("Review", output=Verdict, deadline_ms=10_000)
    assert trio.current_time() - began == pytest.approx(10)
    assert "perhaps" in caught.value.partial.text


async def test_a_bad_type_is_refused_before_anything_is_sent():
    agent = ScriptedAgent()
    async with open_pool(agent.transport) as pool:
        with pytest.raises(TypeError, match="cannot be read from JSON"):
            await (await pool.new_session()).prompt("Review", output=complex)
        with pytest.raises(TypeError, match="cannot be read from JSON"):
            pool.map(["Review"], output=range)
        with pytest.raises(TypeError, match="cannot name a tool"):
            pool.map(["Review"], tools=[lambda: 1])
    assert prompts(agent) == []


def test_each_interface_and_the_pool_give_the_answer():
    async def main():
        async with aio.open_pool(agent.transport) as pool:
            session = await pool.new_session()
            return [await each.prompt("Review", output=Verdict) for each in (pool, session)]

    agent = ScriptedAgent(turns=[[WRONG], [RIGHT]])
    results = [sync.run(agent.transport(), "Review", output=Verdict), *asyncio.run(main())]
    with sync.open_pool(agent.transport) as pool, pool.map(["a"], output=Verdict) as outcomes:
        results += [outcome.result for outcome in outcomes]
    assert [result.output for result in results] == [Verdict(True)] * 4
