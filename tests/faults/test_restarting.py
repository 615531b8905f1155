"""`client.restart()`: the sessions go on, as they were, with a new agent."""

import gc
import random
import weakref
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import trio

from acp_client import (
    AcpError,
    AgentExited,
    ConnectionClosed,
    SessionClosed,
    SessionStuck,
    StateView,
    content,
    open_client,
    open_pool,
)
from acp_client.state import events
from acp_client.state.session_state import SETTINGS
from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    Fail,
    IgnoreCancel,
    Once,
    Plan,
    Say,
    ScriptedAgent,
    SendUpdate,
    Sleep,
    Stall,
    Usage,
)
from fixtures.stacks import settle

pytestmark = pytest.mark.stacks(without=["ws", "http"])

CONFIG = {"mode": ["auto", "ask", "plan"], "model": ["small", "large"], "verbose": False}


def agent_that(steps=(), **options):
    prompts = {"crash": [CallTool("Build", [Crash(3)])], "stall": [Say("Hm"), Stall()]}
    prompts |= options.pop("prompts", {})
    options = {"config": CONFIG, "prompts": prompts, **options}
    return ScriptedAgent([*steps, Say("{{prompt}}!")], **options)


def forget_settings(agent):
    """As real agents do, which start each session that they load in their first mode."""
    for session in agent._store.all():
        session.config.clear()


@asynccontextmanager
async def opened(stack, agent, **options):
    stack._agents.append(agent)
    async with stack.open_client(agent.transport, **options) as client:
        yield client


async def crash(session):
    with pytest.raises(AgentExited):
        await session.prompt("crash")


def sent(agent):
    return [params["prompt"][0]["text"] for params in agent.params("session/prompt")]


@pytest.mark.parametrize("without", [[], ["resume"]], ids=["resume", "load"])
async def test_after_a_crash_each_session_is_as_it_was(stack, without):
    agent = agent_that(without=without)
    server = content.mcp_http("docs", "http://localhost/mcp")
    async with opened(stack, agent) as client:
        plain = await client.new_session()
        session = await client.new_session(
            mcp_servers=[server], timeout_ms=5000, config_options={"verbose": True}
        )
        state = session.state
        await session.set_model("large")
        await session.set_mode("plan")
        await plain.prompt("zero")
        await session.prompt("one")
        await crash(session)
        assert session.closed and plain.closed and client.closed
        forget_settings(agent)
        assert await client.restart() == {}
        assert not (session.closed or client.closed) and client.sessions.keys() == {
            plain.id,
            session.id,
        }
        assert session.state is state and session.timeout_ms == 5000
        assert state.config_values == {"mode": "plan", "model": "large", "verbose": True}
        assert (plain.state.mode, state.activity) == ("ask", "idle")
        assert (await session.prompt("two")).text == "two!"
        assert [m.text for m in state.messages] == ["one", "one!", "crash", "two", "two!"]
        assert [call.status for call in state.tool_calls.values()] == ["failed"]
    assert sent(agent) == ["zero", "one", "crash", "two"]
    again = agent.params("session/resume") + agent.params("session/load")
    assert sorted(len(params["mcpServers"]) for params in again) == [0, 1]


@pytest.mark.stacks(without=[])
async def test_a_live_agent_is_replaced_and_no_prompt_is_sent_twice(stack):
    agent = agent_that()
    opening = opened(stack, agent) if stack.carrier == "memory" else stack.open(agent)
    async with opening as client:
        session = await client.new_session()
        running = stack.start(session.prompt, "stall")
        await settle()
        waiting = stack.start(session.prompt, "unsent")
        await settle()
        second = stack.start(client.restart)
        assert await client.restart() == await second.result() == {}
        for call in (running, waiting):
            with pytest.raises(ConnectionClosed, match="restart"):
                await call.result()
        assert (await session.prompt("two")).text == "two!"
    assert sent(agent) == ["stall", "two"] and agent.methods.count("initialize") == 2


async def test_a_session_that_is_closed_after_a_restart_is_freed(autojump_clock):
    async with open_client(agent_that().transport) as client:
        session = await client.new_session()
        await client.restart()
        await session.close()
        session = weakref.ref(session)
        await settle()
        gc.collect()
        assert session() is None


async def test_a_session_that_cannot_be_restored_is_named_and_the_rest_go_on(stack):
    agent = agent_that(methods={"session/resume": [Once([Fail("No such thread")])]})
    async with opened(stack, agent) as client:
        first, second, closed = [await client.new_session() for _ in range(3)]
        await first.prompt("one")
        async with first.events() as feed:
            await crash(second)
            await closed.close()
            [(session_id, error)] = (await client.restart()).items()
            assert session_id == first.id and "No such thread" in str(error)
            *_, interrupted, ended = [event async for event in feed]
        assert isinstance(interrupted, events.SessionInterrupted)
        assert ended == events.SessionEnded(str(error))
        with pytest.raises(SessionClosed, match="No such thread"):
            await first.prompt("two")
        assert list(client.sessions) == [second.id] and closed.closed
        assert (await second.prompt("two")).ok


@pytest.mark.stacks(version=1)
async def test_a_session_with_no_prompt_yet_is_made_anew_if_need_be(stack):
    async with opened(stack, agent_that(without=["load", "resume"])) as client:
        empty, used = await client.new_session(mode="plan"), await client.new_session()
        await crash(used)
        lost = await client.restart()
        assert list(lost) == [used.id] and "neither resume nor load" in str(lost[used.id])
        assert (await empty.prompt("one")).ok and empty.state.mode == "plan"


async def test_no_prompt_runs_before_the_mode_is_back(stack):
    agent = agent_that(methods={"session/set_config_option": [Sleep(5)]})
    async with opened(stack, agent) as client:
        session = await client.new_session()
        await crash(session)
        forget_settings(agent)
        restart = stack.start(client.restart)
        await trio.sleep(3)
        assert "session/resume" in agent.methods and client.sessions == {}
        with pytest.raises(AgentExited):
            await session.prompt("early")
        await restart.result()
        assert session.state.mode == "ask" and sent(agent) == ["crash"]


async def test_a_restart_that_fails_can_be_tried_again_and_signs_in_as_before(stack):
    agent = agent_that(auth=True, methods={"session/resume": [Once([Crash(4)])]})
    async with opened(stack, agent) as client:
        await client.authenticate("scripted")
        session = await client.new_session()
        await crash(session)
        with pytest.raises(AgentExited, match="code 4"):
            await client.restart()
        assert await client.restart() == {}
        assert (await session.prompt("one")).ok


async def test_closing_ends_a_restart_and_all_who_wait_for_one(stack):
    async with opened(stack, agent_that(methods={"session/resume": [Stall()]})) as client:
        session = await client.new_session()
        async with session.events() as feed:
            await crash(session)
            restart = stack.start(client.restart)
            await trio.sleep(1)
            await client.aclose()
            assert isinstance([event async for event in feed][-1], events.SessionEnded)
        with pytest.raises(ConnectionClosed):
            await restart.result()
        with pytest.raises(ConnectionClosed, match="cannot be restarted"):
            await client.restart()


async def test_a_session_whose_turn_ran_away_comes_back(stack):
    async with opened(stack, agent_that(prompts={"deaf": [IgnoreCancel(), Stall()]})) as client:
        session = await client.new_session()
        turn = stack.start(session.prompt, "deaf")
        await settle()
        await session.cancel()
        with pytest.raises(SessionStuck, match="restart"):
            await turn.result()
        assert await client.restart() == {}
        assert (await session.prompt("one")).ok


async def test_changes_are_tracked_across_a_restart(stack):
    async def edit(request):
        Path(request.title).write_text("new")
        return True

    agent = agent_that([AskPermission("{{prompt}}")])
    async with opened(stack, agent, permissions=edit) as client:
        session = await client.new_session(track_changes=True)
        await session.prompt("a")
        await crash(session)
        await client.restart()
        assert [change.name for change in (await session.prompt("b")).changes] == ["b"]
        assert [change.name for change in await session.changes()] == ["a", "b"]


async def test_a_pooled_session_keeps_its_history_settings_and_changes(tmp_path, autojump_clock):
    agent = agent_that()
    async with open_pool(agent.transport, cwd=tmp_path) as pool:
        session = await pool.new_session(config_options={"verbose": True})
        await session.prompt("one")
        await crash(session)
        forget_settings(agent)
        await session.prompt("two")
        assert session.state.config_values == {"mode": "ask", "model": "small", "verbose": True}
        assert [m.text for m in session.state.messages] == ["one", "one!", "crash", "two", "two!"]


async def test_a_pooled_sessions_tracking_outlives_its_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    (folder := tmp_path / "work").mkdir()
    async with open_pool(agent_that().transport, cwd=folder, protocol_version=2) as pool:
        session = await pool.new_session(track_changes=True)
        (folder / "a").touch()
        await crash(session)
        assert (await session.prompt("one")).changes == []
        async with session.lease() as live:
            assert [change.name for change in await live.changes()] == ["a"]
        assert (await pool.prompt("two", track_changes=True)).changes == []
    assert not [path for path in cache.glob("acp-client/changes/*") if path.is_dir()]


async def test_a_ready_made_transport_is_refused_before_the_agent_is_stopped():
    async with open_client(agent_that().transport()) as client:
        with pytest.raises(RuntimeError, match="a function that makes"):
            await client.restart()
        assert not client.closed


async def test_a_new_agents_cost_is_not_set_against_the_old_ones(stack):
    agent = agent_that(prompts={"cheap": [Usage(1, 9, 1.0)], "dear": [Usage(1, 9, 3.0)]})
    async with opened(stack, agent) as client:
        session = await client.new_session()
        await session.prompt("cheap")
        await client.restart()
        assert session.state.cost.amount == 1
        assert (await session.prompt("dear")).cost is None


@pytest.mark.parametrize("seed", range(3))
async def test_a_view_made_of_events_alone_equals_the_state(stack, seed):
    async def decide(request):
        await trio.sleep(dice.random() * 2)
        return dice.random() < 0.5

    async def follow(feed):
        async for event in feed:
            view.apply(event)

    async def quietly(call, *args):
        with suppress(AcpError):
            await call(*args)

    async def withdraw():
        for waiting in session.queue[:1]:
            await (stack._crossing.wrap(waiting) if stack._crossing else waiting).withdraw()

    dice, view = random.Random(f"{seed} {stack.interface} {stack.version}"), StateView()
    title = SendUpdate({"sessionUpdate": "session_info_update", "title": "{{prompt}}"})
    prompts = {
        "ask": [CallTool("Edit", [Sleep(1)], kind="edit", ask=True), Say("Asked")],
        "plan": [Plan(["a", "b"], 1), Sleep(0.5), Usage(5, 9, 0.5), title],
        "fail": [CallTool("Run", status=None), Fail("Oh")],
    }
    async with opened(stack, agent_that(prompts=prompts), permissions=decide) as client:
        session = await client.new_session()
        texts = ["say", "ask", "ask", "plan", "fail", "stall", "crash"]
        actions = [(session.prompt, text) for text in texts]
        actions += [(session.cancel,), (session.cancel,), (withdraw,), (client.restart,)]
        actions += [(session.set_mode, "plan"), (session.set_model, "large")]
        actions += [(session.set_config_option, "verbose", True), (session.set_title, "Mine")]
        async with session.events() as feed:
            follower = stack.start(follow, feed)
            for step in range(30):
                is_down = session.closed and dice.random() < 0.7
                stack.start(quietly, *((client.restart,) if is_down else dice.choice(actions)))
                await trio.sleep(dice.choice([1e-6, 0.3, 1.1]) + 1e-4)
                state = session.state
                assert view.settings == {name: getattr(state, name) for name in SETTINGS}, step
                assert list(map(repr, view.entries.values())) == list(map(repr, state.entries))
                assert list(view.questions.values()) == state.questions
                assert (view.closed, state.queue_length) == (session.closed, len(session.queue))
            await client.aclose()
            await follower.result()
        assert view.closed
