import json
import re
import subprocess
import sys
import time
from pathlib import Path

import attrs
import pytest
import trio

from acp_client import OutputError, Rule, Rules, Sandbox, open_client
from acp_client.testing import ReplayAgent

CALL = "[[mock:call spell]]"


@attrs.define
class Verdict:
    approve: bool
    reasons: list[str]


def speller(heard, mark="-"):
    def spell(word: str, times: int = 1) -> str:
        """Spell a word."""
        heard.append(word)
        return mark.join(word) * times

    return spell


@pytest.mark.parametrize("version", [1, 2])
async def test_a_tool_is_called_and_a_typed_answer_returned(real, model, version):
    heard = []
    async with real.open(protocol_version=version) as client:
        session = await client.new_session(tools=[speller(heard)])
        result = await session.prompt(CALL)
        assert (heard, result.refused, result.answer) == (["kiwi"], [], "All done.")
        assert "k-i-w-i" in model.seen()
        result = await session.prompt("[[mock:verdict 2]]", output=Verdict)
        assert result.output == Verdict(False, ["No tests"])
        with pytest.raises(OutputError, match="perhaps"):
            await session.prompt("[[mock:verdict 3]]", output=Verdict)


async def test_the_model_is_told_of_the_tools_unasked(real, model):
    async with real.open() as client:
        await (await client.new_session(tools=[speller([])])).prompt("Hello")
    assert "Spell a word." in model.seen() or "for this task: spell" in model.seen()


async def test_opencode_may_be_set_to_ask_about_every_tool(install):
    heard = []
    async with install("opencode").open(env={"OPENCODE_PERMISSION": '{"*": "ask"}'}) as client:
        result = await (await client.new_session(tools=[speller(heard)])).prompt(CALL)
    assert (heard, result.tool_calls[0].permission) == (["kiwi"], "allowed")


async def test_fast_agent_calls_a_tool(install):
    heard = []
    async with install("fast-agent").open() as client:
        await (await client.new_session(tools=[speller(heard)])).prompt(CALL)
    assert heard == ["kiwi"]


async def test_a_tool_may_take_five_times_the_timeout(real, model):
    def spell(word: str) -> str:
        time.sleep(30)
        return "-".join(word)

    async with real.open() as client:
        session = await client.new_session(tools=[spell])
        await session.prompt("Warm up")
        assert (await session.prompt(CALL, timeout_ms=6000)).ok
    assert "k-i-w-i" in model.seen()


async def test_a_cancel_reaches_the_tool(real):
    started, ended = trio.Event(), trio.Event()

    async def spell(word: str) -> None:
        started.set()
        try:
            await trio.sleep_forever()
        finally:
            ended.set()

    async def cancel():
        await started.wait()
        await session.cancel()

    async with real.open() as client, trio.open_nursery() as nursery:
        session = await client.new_session(tools=[spell])
        nursery.start_soon(cancel)
        assert (await session.prompt(CALL)).stop_reason == "cancelled"
        await ended.wait()
        assert (await session.prompt("Hello")).ok


async def test_a_rule_refuses_a_tool_and_no_command_passes_for_one(real, tmp_path):
    heard, record = [], tmp_path / "traffic.jsonl"
    async with real.open(permissions=Rules([Rule("deny", tools="spell")])) as client:
        session = await client.new_session(tools=[speller(heard)])
        assert [call.name for call in (await session.prompt(CALL)).refused] == ["spell"]
    assert heard == []
    async with real.open(record=record) as client:
        session = await client.new_session(tools=[speller(heard)])
        await session.prompt("Hello")
        (name,) = set(re.findall(r"\bpy[0-9a-f]{6}\b", record.read_text()))
        for form in (f"mcp__{name}__spell", f"{name}_spell", f"mcp_{name}_spell"):
            assert (await session.prompt(f"[[mock:run {form}]]")).refused


async def test_each_session_runs_its_own_functions(real, model):
    first, second = [], []
    async with real.open() as client:
        one = await client.new_session(tools=[speller(first)])
        two = await client.new_session(tools=[speller(second, "+")])
        none = await client.new_session()
        await none.prompt(CALL)
        await two.prompt(CALL)
        assert (first, second) == ([], ["kiwi"])
        await one.prompt(CALL)
        await one.forget()
        await two.prompt(CALL)
    assert (first, second) == (["kiwi"], ["kiwi", "kiwi"])


async def test_sessions_that_work_at_once_each_get_their_own_result(real):
    async def work(session, mark):
        result = await session.prompt(CALL)
        outputs[mark] = str(result.tool_calls[-1].output) + str(result.tool_calls[-1].raw_output)

    outputs = {}
    async with real.open() as client, trio.open_nursery() as nursery:
        sessions = {mark: await client.new_session(tools=[speller([], mark)]) for mark in "-+="}
        for mark, session in sessions.items():
            nursery.start_soon(work, session, mark)
    for mark, output in outputs.items():
        # opencode does not say which session a request is from, and these are all alike.
        assert mark.join("kiwi") in output or (real.name == "opencode" and "again" in output)


async def test_a_recording_with_tools_replays(real, tmp_path):
    record, heard = tmp_path / "traffic.jsonl", []
    async with real.open(record=record) as client:
        first = await (await client.new_session(tools=[speller([])])).prompt(CALL)
    async with open_client(ReplayAgent(record).transport(), cwd=real.workspace) as client:
        again = await (await client.new_session(tools=[speller(heard)])).prompt(CALL)
    assert (again.text, again.refused) == (first.text, [])


async def test_a_pools_sessions_call_tools_side_by_side(real):
    heard = []
    tools = [speller(heard)]
    async with real.pool() as pool, pool.map([CALL] * 6, concurrency=3, tools=tools) as outcomes:
        assert [outcome.result.answer async for outcome in outcomes] == ["All done."] * 6
    assert heard == ["kiwi"] * 6


async def test_a_loaded_session_has_its_tools(real):
    heard = []
    async with real.open() as client:
        session = await client.new_session(tools=(tools := [speller(heard)]))
        await session.prompt(CALL)
    async with real.open() as client:
        await (await client.load_session(session.id, tools=tools)).prompt(CALL)
    assert heard == ["kiwi", "kiwi"]


async def test_a_restarted_session_has_its_tools(real):
    heard = []
    async with real.open() as client:
        session = await client.new_session(tools=[speller(heard)])
        await session.prompt(CALL)
        await client.restart()
        assert (await session.prompt(CALL)).refused == []
    assert heard == ["kiwi", "kiwi"]


async def test_an_agent_in_a_sandbox_reaches_its_tools(real):
    heard = []
    async with real.open(sandbox=Sandbox(write=[real.workspace])) as client:
        await (await client.new_session(tools=[speller(heard)])).prompt(CALL)
    assert heard == ["kiwi"]


def test_the_ci_example_gives_the_verdict(real):
    done = subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "examples" / "ci_review.py", *real.argv],
        input="+ [[mock:verdict 1]]\n",
        cwd=real.workspace,
        env=real.env | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout) == {"approve": False, "reasons": ["No tests"]}
