"""A recording acts as its agent, and says so when the client does something else."""

import sys
from pathlib import Path

import pytest
import trio

from acp_client import RpcError, allow_all, deny_all, open_client
from acp_client.recording import RecordingError, find_recordings, read_recording
from acp_client.testing import CallTool, ReplayAgent, Say, ScriptedAgent, SendBytes, Sleep, Stall
from acp_client.transport.memory import memory_pair

TRACES = Path(__file__).parents[2] / "fixtures" / "traces"
RELEASE_1 = Path(__file__).parent / "release_1"
STEPS = [Say("one "), SendBytes(b"noise \xff\n"), Sleep(8), CallTool("Edit", ask=True), Say("two")]


async def converse(agent, **options):
    async with open_client(agent, **{"permissions": allow_all, **options}) as client:
        return await (await client.new_session()).prompt("go")


@pytest.fixture
async def recording(tmp_path, autojump_clock):
    await converse(ScriptedAgent(STEPS).transport(), record=tmp_path / "turn.jsonl")
    return tmp_path / "turn.jsonl"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("speed", "seconds"), [(1, 8), (4, 2), (float("inf"), 0)])
async def test_a_replay_gives_the_same_turn(tmp_path, autojump_clock, version, speed, seconds):
    path, options = tmp_path / "turn.jsonl", {"protocol_version": version}
    live = await converse(ScriptedAgent(STEPS).transport(), record=path, **options)
    began = trio.current_time()
    assert await converse(ReplayAgent(path, speed=speed).transport(), **options) == live
    assert trio.current_time() - began == seconds


async def test_a_recording_is_found_where_record_put_it(tmp_path, monkeypatch, autojump_clock):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    live = await converse(ScriptedAgent().transport(), record="~/turn.jsonl")
    assert await converse(ReplayAgent("~/turn.jsonl").transport()) == live
    assert find_recordings("~") == [tmp_path / "turn.jsonl"]


async def test_a_request_that_was_not_recorded_is_refused_and_later_ids_are_mapped(
    recording, autojump_clock
):
    ours, theirs = memory_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ReplayAgent(recording).serve, theirs)
        async with open_client(ours) as client:
            with pytest.raises(
                RpcError, match=r"sent _other, but the recording has session/new next"
            ):
                await client.request("_other", {})
            session = await client.new_session()
            assert (await session.prompt("other words")).text.split() == ["one", "two"]
            with pytest.raises(RpcError, match=r"session/prompt .* the recording has ended"):
                await session.prompt("again")


@pytest.mark.parametrize("version", [1, 2])
async def test_a_recording_cut_in_mid_turn_fails_that_turn(tmp_path, autojump_clock, version):
    path = tmp_path / "turn.jsonl"
    await converse(ScriptedAgent(STEPS).transport(), record=path, protocol_version=version)
    path.write_bytes(path.read_bytes().partition(b"Edit")[0])
    with pytest.raises(RpcError, match="recording ends before") as caught:
        await converse(ReplayAgent(path).transport(), protocol_version=version)
    assert caught.value.partial.text == "one "


async def test_a_stall_replays_as_a_stall_that_says_what_it_waits_for(tmp_path, autojump_clock):
    path = tmp_path / "stall.jsonl"
    with pytest.raises(TimeoutError):
        await converse(ScriptedAgent([Stall()]).transport(), record=path)
    with pytest.raises(TimeoutError, match="waits for session/cancel"):
        await converse(ReplayAgent(path).transport())


@pytest.mark.parametrize("trace", sorted(TRACES.glob("*.jsonl")), ids=lambda path: path.stem)
async def test_a_real_agents_trace_replays_line_for_line(trace, autojump_clock):
    records, heard = list(read_recording(trace)), []
    ours, theirs = memory_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ReplayAgent(trace).serve, theirs)
        for record in records:
            if record.direction == "out":
                ours.write_nowait(record.raw + b"\n")
                await trio.sleep(1)
                heard += ours.read_nowait().splitlines()
        await ours.aclose()
    assert heard == [record.raw for record in records if record.direction == "in"]


@pytest.mark.parametrize("agent", ["claude", "fast-agent", "gemini", "opencode"])
@pytest.mark.parametrize("policy", [allow_all, deny_all], ids=["as-recorded", "made-to-ask"])
async def test_the_client_can_talk_to_a_real_agents_trace(agent, policy, autojump_clock):
    trace = ReplayAgent(TRACES / f"{agent}-tools.jsonl").transport()
    result = await converse(trace, permissions=policy)
    assert result.stop_reason == "end_turn" and result.text and result.tool_calls


def test_what_cannot_be_replayed_is_refused_at_once(tmp_path):
    path = tmp_path / "empty.jsonl"
    path.touch()
    with pytest.raises(RecordingError, match="no messages"):
        ReplayAgent(path)
    with pytest.raises(ValueError, match="speed"):
        ReplayAgent(TRACES / "opencode-text.jsonl", speed=0)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("mode", [None, "default"])
async def test_release_1s_recording_replays_though_it_has_no_switch_of_mode(version, mode):
    agent = ReplayAgent(RELEASE_1 / f"recording-v{version}.jsonl").transport()
    async with open_client(agent, protocol_version=version) as client:
        session = await client.new_session()
        if mode:
            await session.set_mode(mode)
        assert (await session.prompt("go")).text.endswith("Done.Done.")
        with pytest.raises(RpcError, match="recording has ended"):
            await session.set_mode("plan")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("live", [[], ["plan"], ["code"], ["plan", "code"]], ids=str)
async def test_a_session_may_be_opened_in_another_mode_than_was_recorded(tmp_path, version, live):
    async def talk(agent, modes, **options):
        async with open_client(agent.transport(), protocol_version=version, **options) as client:
            session = await client.new_session()
            for mode in modes:
                await session.set_mode(mode)
            await session.set_model("large")
            return (await session.prompt("go")).text

    agent = ScriptedAgent(
        [Say("hi")], config={"mode": ("ask", "code", "plan"), "model": ("large",)}
    )
    await talk(agent, ["code"], record=tmp_path / "r.jsonl")
    assert await talk(ReplayAgent(tmp_path / "r.jsonl"), live) == "hi"


async def test_release_1s_agent_script_still_runs():
    argv = [sys.executable, "-m", "acp_client.testing", str(RELEASE_1 / "script.json")]
    result = await converse(argv)
    assert result.text.endswith("Done.Done.")
    assert [call.title for call in result.tool_calls] == ["Edit notes"]
