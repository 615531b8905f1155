"""A healthy agent is never cut off, and a silent one is, at the right moment."""

import logging
import math
import pickle
from types import SimpleNamespace

import pytest
import trio

from acp_client import ConnectionClosed, Limits, RequestTimeout
from acp_client.testing import (
    AskPermission,
    Background,
    CallTool,
    Elicit,
    NoReply,
    ReadFile,
    Repeat,
    Reply,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendBytes,
    SendNotification,
    SendRequest,
    SendUpdate,
    Sleep,
    Stall,
    StopReading,
    WriteStderr,
)
from fixtures.stacks import T_MS, T, chunk, fails, settle, takes

stacks = pytest.mark.stacks

CHATTER = Repeat([Say(".")], every=T / 3)
CHILD = SendUpdate({"sessionUpdate": "subagent_update", "sessionId": "child"})


def after(seconds, answer=True):
    async def handler(request):
        await trio.sleep(seconds)
        return answer

    return handler


@pytest.mark.parametrize(
    "sign_of_life",
    [Say("."), SendRequest("_unknown", {}), SendNotification("_unknown", {})],
    ids=["chunk", "request", "notification"],
)
async def test_any_message_keeps_a_long_turn_alive(stack, sign_of_life):
    agent = ScriptedAgent([Repeat([sign_of_life], 12, every=T / 3), Say("done")])
    async with stack.session(agent) as session:
        with takes(4 * T):
            result = await session.prompt("go")
    assert result.stop_reason == "end_turn" and result.text.endswith("done")


async def test_responses_to_other_calls_keep_a_turn_alive(stack):
    agent = ScriptedAgent([Sleep(4 * T), Say("done")], methods={"_ping": [Reply({})]})
    async with stack.session(agent) as session:
        turn = stack.start(session.prompt, "go")
        for _ in range(12):
            await trio.sleep(T / 3)
            await stack.client.request("_ping", {})
        assert (await turn.result()).text == "done"


async def test_one_message_rearms_every_pending_request(stack):
    agent = ScriptedAgent([Sleep(T / 2), Say("."), Stall()], methods={"_slow": [Stall()]})
    async with stack.session(agent) as session:
        began = trio.current_time()
        calls = [stack.start(stack.client.request, "_slow", {}) for _ in range(3)]
        calls.append(stack.start(session.prompt, "go"))
        for call in calls:
            with pytest.raises(RequestTimeout):
                await call.result()
            assert call.ended_at - began == pytest.approx(1.5 * T)


async def test_silence_is_counted_from_the_last_update_and_keeps_the_partial_text(stack):
    agent = ScriptedAgent([Sleep(T / 2), Say("so far"), Stall()])
    async with stack.session(agent) as session:
        with fails(RequestTimeout, after=1.5 * T) as caught:
            await session.prompt("go")
        await settle()
    assert agent.params("session/cancel") == [{"sessionId": session.id}]
    assert "$/cancel_request" not in agent.methods
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, TimeoutError)
        assert (error.method, error.request_id) == ("session/prompt", 3)
        assert (error.timeout_ms, error.reason) == (T_MS, "silence")
        assert (error.partial.text, error.partial.stop_reason) == ("so far", None)
        assert "timeout_ms=60000, set on open_client" in str(error)
        assert "agent_message_chunk" in str(error) and "so far" not in str(error)


async def test_a_stream_delivers_what_came_before_it_times_out(stack):
    async with stack.session(ScriptedAgent([Say("a"), Say("b"), Stall()])) as session:
        seen = []
        with fails(RequestTimeout, after=T):
            async with session.stream("go") as turn:
                async for update in turn:
                    seen.append(update)
    assert [update.content.text for update in seen[-2:]] == ["a", "b"]


@pytest.mark.parametrize(
    "noise",
    [
        WriteStderr("working\n"),
        SendBytes("Loading\n"),
        SendBytes('{"level":"info"}\n'),
        SendBytes("."),
    ],
    ids=["stderr", "banner", "json", "dots"],
)
async def test_noise_does_not_rearm_the_timer(stack, noise):
    async with stack.session(ScriptedAgent([Repeat([noise], every=T / 7)])) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("go")


async def test_a_request_that_times_out_is_withdrawn_and_the_connection_lives(stack):
    agent = ScriptedAgent([Say("fine")], methods={"_slow": [Stall()]})
    async with stack.session(agent) as session:
        with fails(RequestTimeout, after=2, match="timeout_ms=2000, set on the call") as caught:
            await stack.client.request("_slow", {}, timeout_ms=2000)
        assert (await session.prompt("go")).text == "fine"
    assert agent.params("$/cancel_request") == [{"requestId": caught.value.request_id}]
    ids = [entry.message["id"] for entry in agent.received if "id" in entry.message]
    assert ids == [1, 2, 3, 4]


@pytest.mark.parametrize("question", [AskPermission(), Elicit("Name?")], ids=["permission", "form"])
async def test_a_person_holds_the_clock_and_a_full_window_follows(stack, question):
    agent = ScriptedAgent(
        turns=[[Sleep(T - 1), question, Sleep(T - 1), Say("done")], [question, NoReply()]]
    )
    options = {"permissions": after(3 * T), "elicit_form": after(3 * T, {"answer": "Ada"})}
    async with stack.session(agent, **options) as session:
        with takes(5 * T - 2):
            assert (await session.prompt("go")).text == "done"
        with fails(RequestTimeout, after=4 * T):
            await session.prompt("go")


async def test_a_person_has_no_time_limit(stack):
    agent = ScriptedAgent([AskPermission(allowed=[Say("allowed")])])
    async with stack.session(agent, permissions=after(90 * T)) as session:
        assert (await session.prompt("go")).text == "allowed"


@stacks(version=1)
async def test_a_running_terminal_holds_the_clock_and_a_full_window_follows(stack):
    async def start(terminal):
        async def finish():
            await trio.sleep(3 * T)
            terminal.finish(0)

        stack.start(finish)

    agent = ScriptedAgent([RunTerminal("make"), Sleep(T - 1), Say("exit {{exitCode}}")])
    terminals = SimpleNamespace(start=start, stop=lambda terminal: None)
    async with stack.session(agent, terminals=terminals) as session:
        with takes(4 * T - 1):
            assert (await session.prompt("go")).text == "exit 0"


@stacks(version=1)
@pytest.mark.parametrize(("tool_timeout", "patience"), [(None, 900), (2_000_000, 2000)])
async def test_a_terminal_that_prints_nothing_is_killed_by_its_watchdog(
    stack, tool_timeout, patience
):
    terminals = SimpleNamespace(start=lambda terminal: None, stop=lambda it: it.finish(-15))
    agent = ScriptedAgent([RunTerminal("make"), Say("{{signal}}")])
    async with stack.session(agent, terminals=terminals) as session:
        with takes(patience):
            result = await session.prompt("go", tool_timeout_ms=tool_timeout)
        assert result.text == "SIGTERM"


@stacks(version=1)
@pytest.mark.parametrize(
    ("step", "method"),
    [(ReadFile("on-a-dead-mount"), "fs/read_text_file"), (SendRequest("_hang", {}), "_hang")],
    ids=["file", "extension"],
)
async def test_a_handler_that_hangs_is_answered_by_its_watchdog(stack, step, method):
    agent, hang = ScriptedAgent([step, Say("done")]), after(math.inf)
    options = {"files": SimpleNamespace(read_text=hang), "handlers": {"_hang": hang}}
    async with stack.session(agent, timeout_ms=5000, **options) as session:
        with takes(60):
            assert (await session.prompt("go")).text == "done"
    assert [answer["code"] for answer in agent.answers(method)] == [-32800]


async def test_a_hold_covers_only_its_own_session(stack):
    agent = ScriptedAgent([Stall()], prompts={"ask": [AskPermission(), Say("done")]})
    async with stack.session(agent, permissions=after(3 * T)) as session:
        asking = stack.start((await stack.client.new_session()).prompt, "ask")
        with fails(RequestTimeout, after=T):
            await session.prompt("go")
        assert (await asking.result()).text == "done"


async def test_a_request_that_names_no_session_holds_every_timer(stack):
    agent = ScriptedAgent([SendRequest("_ask", {}), NoReply()])
    async with stack.session(agent, handlers={"_ask": after(30)}, timeout_ms=5000) as session:
        with fails(RequestTimeout, after=35):
            await session.prompt("go")


async def test_a_subagents_traffic_and_holds_count_for_its_parent(stack):
    ask = SendRequest("_ask", {"sessionId": "child"})
    agent = ScriptedAgent([CHILD, Repeat([chunk(".", "child")], 9, every=3), ask, Say("done")])
    options = {"handlers": {"_ask": after(30)}, "timeout_ms": 5000, "activity": "session"}
    async with stack.session(agent, **options) as session:
        with takes(57):
            assert (await session.prompt("go")).text == "done"


async def test_a_tool_call_that_never_closes_times_out_by_name(stack):
    agent = ScriptedAgent([CallTool("Run the tests", [Stall()])])
    async with stack.session(agent, tool_timeout_ms=5 * T_MS) as session:
        with fails(RequestTimeout, after=5 * T, match='"Run the tests"') as caught:
            await session.prompt("go")
    assert caught.value.timeout_ms == 5 * T_MS and "tool_timeout_ms" in str(caught.value)
    assert [call.title for call in caught.value.partial.tool_calls] == ["Run the tests"]


async def test_the_tool_timeout_ends_with_its_tool_call(stack):
    agent = ScriptedAgent([CallTool("Build", [Sleep(1.5 * T)]), Stall()])
    async with stack.session(agent, tool_timeout_ms=5 * T_MS) as session:
        with fails(RequestTimeout, after=2.5 * T):
            await session.prompt("go")


async def test_a_tool_call_left_open_by_an_earlier_turn_buys_no_time(stack):
    agent = ScriptedAgent(turns=[[CallTool("Forgotten", status=None)], [Stall()]])
    async with stack.session(agent, tool_timeout_ms=5 * T_MS) as session:
        await session.prompt("one")
        with fails(RequestTimeout, after=T):
            await session.prompt("two")


async def test_a_shorter_tool_timeout_does_not_shorten_the_window(stack):
    agent = ScriptedAgent([CallTool("Build", [Stall()])])
    async with stack.session(agent, tool_timeout_ms=1000) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("go")


async def test_session_activity_fails_only_the_stuck_session(stack):
    agent = ScriptedAgent([Stall()], prompts={"busy": [Repeat([Say(".")], 12, every=T / 3)]})
    async with stack.session(agent, activity="session") as stuck:
        busy = stack.start((await stack.client.new_session()).prompt, "busy")
        with fails(RequestTimeout, after=T, match="for its session"):
            await stuck.prompt("go")
        assert (await busy.result()).text == "." * 12


async def test_a_deadline_ends_a_session_that_a_busy_one_hides(stack):
    agent = ScriptedAgent([Stall()], prompts={"busy": [CHATTER]})
    async with stack.session(agent) as stuck:
        stack.start((await stack.client.new_session()).prompt, "busy")
        with fails(RequestTimeout, after=2.5 * T, match="deadline_ms") as caught:
            await stuck.prompt("go", deadline_ms=2.5 * T_MS)
    assert (caught.value.reason, caught.value.timeout_ms) == ("deadline", 2.5 * T_MS)


@pytest.mark.parametrize("step", [CHATTER, AskPermission()], ids=["chatter", "hold"])
async def test_nothing_rearms_or_holds_a_deadline(stack, step):
    options = {"permissions": after(math.inf), "deadline_ms": 2.5 * T_MS, "activity": "session"}
    async with stack.session(ScriptedAgent([step]), **options) as session:
        with fails(RequestTimeout, after=2.5 * T) as caught:
            await session.prompt("go")
    assert caught.value.reason == "deadline"


async def test_a_turn_survives_the_machine_sleeping(stack):
    # Each time, the agent wakes a moment after we do.
    nap = [Sleep(T / 2), Sleep(1), Say("up ")]
    async with stack.session(ScriptedAgent([*nap, *nap])) as session:
        turn = stack.start(session.prompt, "go")
        for _ in range(2):
            await trio.sleep(2)
            stack.clock.jump(10 * T)
            await settle()
        assert (await turn.result()).text == "up up "


async def test_a_late_wake_gives_one_grace_and_no_second(stack):
    async with stack.session(ScriptedAgent([Stall()])) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        stack.clock.jump(10 * T)
        await trio.sleep(1)
        assert turn.ended_at is None
        stack.clock.jump(10 * T)
        with fails(RequestTimeout, after=0):
            await turn.result()


async def test_an_agent_that_never_initializes_meets_the_startup_timeout(stack):
    agent = ScriptedAgent(methods={"initialize": [Stall()]})
    with fails(RequestTimeout, after=120, at_most=125, match="startup_timeout_ms=120000") as caught:
        async with stack.open(agent, timeout_ms=None):
            pass
    assert caught.value.method == "initialize"


async def test_a_slow_start_is_bound_by_the_startup_timeout_alone(stack):
    agent = ScriptedAgent([Say("up")], methods={"initialize": [Sleep(3 * T)]})
    async with stack.session(agent, startup_timeout_ms=4 * T_MS, deadline_ms=1000) as session:
        assert (await session.prompt("go")).text == "up"


async def test_a_prompt_that_the_agent_does_not_read_times_out_and_closing_works(stack):
    agent = ScriptedAgent(methods={"session/new": [StopReading()]})
    async with stack.session(agent) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("x" * 10_000_000)
        with takes(0, at_most=2 * Limits().exit_seconds):
            await stack.client.aclose()


@stacks(without=["ws", "http"])
async def test_a_write_that_makes_no_progress_closes_the_connection(stack):
    steps = [StopReading(), Reply(), Background([Repeat([chunk(".")], every=1)])]
    async with stack.session(ScriptedAgent(methods={"session/new": steps})):
        await stack.client.notify("_large", {"text": "x" * 1_000_000})
        await trio.sleep(T - 1)
        assert stack.client.error is None
        await trio.sleep(2)
        assert isinstance(stack.client.error, ConnectionClosed)
        assert "read nothing" in str(stack.client.error)


async def test_a_frame_is_finished_even_if_its_caller_has_gone(stack):
    agent = ScriptedAgent(methods={"session/new": [StopReading(10)]})
    async with stack.session(agent) as session:
        with fails(RequestTimeout, after=1):
            await stack.client.request("_large", {"text": "x" * 1_000_000}, timeout_ms=1000)
        assert (await session.prompt("go")).stop_reason == "end_turn"
    assert len(agent.params("_large")[0]["text"]) == 1_000_000


async def test_the_nearest_setting_wins_and_is_named(stack, monkeypatch):
    monkeypatch.setenv("ACP_CLIENT_TIMEOUT_MS", "40000")
    agent = ScriptedAgent([Stall()])
    async with stack.open(agent, timeout_ms=None) as client:
        plain, own = await client.new_session(), await client.new_session(timeout_ms=30_000)
        assert (client.timeout_ms, plain.timeout_ms, own.timeout_ms) == (40_000, 40_000, 30_000)
        with fails(RequestTimeout, after=40, match="set by ACP_CLIENT_TIMEOUT_MS"):
            await plain.prompt("go")
        with fails(RequestTimeout, after=30, match="set on the session"):
            await own.prompt("go", timeout_ms=None)
        with fails(RequestTimeout, after=50, match="set on the call"):
            await own.prompt("go", timeout_ms=50_000)


async def test_each_timer_is_inherited_by_itself(stack):
    agent = ScriptedAgent(turns=[[CallTool("Build", [Stall()])], [CHATTER]])
    async with stack.open(agent, tool_timeout_ms=2 * T_MS) as client:
        session = await client.new_session(deadline_ms=3.5 * T_MS)
        with fails(RequestTimeout, after=2 * T, match="tool_timeout_ms=120000, set on open_client"):
            await session.prompt("go", timeout_ms=T_MS / 2)
        with fails(RequestTimeout, after=3.5 * T, match="deadline_ms=210000, set on the session"):
            await session.prompt("go", timeout_ms=T_MS / 2)


async def test_a_sessions_timeout_bounds_its_own_setup(stack):
    async with stack.open(ScriptedAgent(methods={"session/new": [Stall()]})) as client:
        with fails(RequestTimeout, after=7, match="session/new"):
            await client.new_session(timeout_ms=7000)


async def test_a_malformed_variable_falls_through_to_the_default(stack, monkeypatch, caplog):
    monkeypatch.setenv("ACP_CLIENT_TIMEOUT_MS", "soon")
    caplog.set_level(logging.INFO, "acp_client")
    async with stack.session(ScriptedAgent([Stall()]), timeout_ms=None) as session:
        with fails(RequestTimeout, after=900, match="the default"):
            await session.prompt("go")
    assert "'soon'" in caplog.text and caplog.text.count("timeout_ms=900000") == 1


async def test_infinity_switches_the_timer_off(stack):
    async with stack.session(ScriptedAgent([Sleep(90 * T), Say("done")])) as session:
        assert (await session.prompt("go", timeout_ms=math.inf)).text == "done"


async def test_a_bad_timeout_is_refused_before_anything_is_sent(stack):
    agent = ScriptedAgent()
    bad = [(ValueError, v) for v in (0, -1, math.nan)] + [(TypeError, v) for v in (True, "5")]
    async with stack.session(agent) as session:
        for error, value in bad:
            for name in ("timeout_ms", "tool_timeout_ms", "deadline_ms"):
                message = f"{name} .*{value!r}.*math.inf"
                with pytest.raises(error, match=message):
                    stack.open_client(agent.transport(), **{name: value})
                with pytest.raises(error, match=message):
                    await stack.client.new_session(**{name: value})
                with pytest.raises(error, match=message):
                    await session.prompt("go", **{name: value})
    assert agent.methods == ["initialize", "session/new"]


@stacks(without=["http"])  # where a session has no stream until its id is known
async def test_a_question_about_a_session_that_is_being_set_up_holds_its_setup(stack):
    agent = ScriptedAgent(methods={"session/new": [AskPermission("Trust this folder?")]})
    async with stack.open(agent, permissions=after(3 * T)) as client:
        with takes(3 * T):
            await client.new_session()


@stacks(without=["sync", "aio"])
async def test_a_policy_that_blocks_the_loop_costs_the_agent_no_time(stack):
    def blocking_dialog(request):
        stack.clock.jump(3 * T)
        return True

    agent = ScriptedAgent([AskPermission(), Sleep(T - 1), Say("done")])
    async with stack.session(agent, permissions=blocking_dialog) as session:
        assert (await session.prompt("go")).text == "done"


async def test_the_variable_comes_before_a_config_file(stack, monkeypatch, tmp_path):
    (tmp_path / "config.toml").write_text("timeout_ms = 20000\n")
    for seconds, source in [(20, r"config\.toml"), (30, "ACP_CLIENT_TIMEOUT_MS")]:
        options = {"timeout_ms": None, "config": "config.toml"}
        async with stack.session(ScriptedAgent([Stall()]), **options) as session:
            with fails(RequestTimeout, after=seconds, match=source):
                await session.prompt("go")
        monkeypatch.setenv("ACP_CLIENT_TIMEOUT_MS", "30000")
