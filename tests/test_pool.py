import gc
import itertools
import json
import os
import pickle
import random
import signal
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from acp_client import (
    AgentExited,
    AgentNotStarted,
    ConfigError,
    ConnectionClosed,
    Limits,
    RequestTimeout,
    RpcError,
    Session,
    SessionClosed,
)
from acp_client.pool import Fallback, Task, open_pool
from acp_client.testing import (
    AskPermission,
    Crash,
    Fail,
    IgnoreCancel,
    NoReply,
    Once,
    Say,
    ScriptedAgent,
    Sleep,
    Stall,
    StopReading,
)
from fixtures.remote_server import remote_server
from fixtures.systems import needs_signals

LEAN = [sys.executable, "-S", str(Path(__file__).parent / "interfaces" / "lean_agent.py")]
PROMPTS = {
    "crash": [Say("half"), Crash()],
    "refuse": [Fail("No")],
    "stall": [Stall()],
    "run away": [IgnoreCancel(), Stall()],
    "slow": [Sleep(100), Say("done")],
}


def echo(**settings):
    return ScriptedAgent([Say("{{prompt}}")], prompts=PROMPTS, **settings)


def sent(agent):
    return [params["prompt"][0]["text"] for params in agent.params("session/prompt")]


async def collect(outcomes):
    async with outcomes:
        return [outcome async for outcome in outcomes]


async def crash(target):
    with pytest.raises(AgentExited):
        await target.prompt("crash")


async def test_work_in_sequence_uses_one_agent_and_frees_each_session(autojump_clock):
    agent = echo()
    async with open_pool(agent.transport, size=3) as pool:
        assert [(await pool.prompt(text)).text for text in "abc"] == ["a", "b", "c"]
        await agent.wait_for("session/close", 3)
        await wait_all_tasks_blocked()
        assert [client.sessions for client in pool.clients] == [{}]
    assert pool.closed and not pool.clients
    with pytest.raises(ConnectionClosed, match="pool is closed"):
        await pool.prompt("late")


async def test_nested_leases_share_an_agent_and_separate_ones_spread(autojump_clock):
    agent, separate = echo(), []

    async def hold():
        async with pool.lease() as client:
            separate.append(client)
            await trio.sleep(1)

    async with open_pool(agent.transport, size=2) as pool:
        async with pool.lease() as outer, pool.lease() as inner:
            await pool.prompt("inside")
            assert inner is outer and pool.clients == [outer]
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(hold)
    assert sorted(Counter(separate).values()) == [2, 2]


async def test_a_handler_may_use_the_pool_that_is_waiting_for_it(autojump_clock):
    agent = ScriptedAgent([Say("yes")], prompts={"ask": [AskPermission(allowed=[Say("allowed")])]})

    async def second_opinion(request):
        return (await pool.prompt("Is it safe?")).text == "yes"

    async with open_pool(agent.transport, permissions=second_opinion) as pool:
        assert (await pool.prompt("ask")).text == "allowed"


async def test_a_crash_fails_its_prompt_which_is_not_sent_again(autojump_clock):
    agent = echo()
    async with open_pool(agent.transport) as pool:
        with pytest.raises(AgentExited) as caught:
            await pool.prompt("crash")
        assert (await pool.prompt("next")).text == "next"
        assert pool.restarts == 1
    assert caught.value.partial.text == "half"
    assert sent(agent) == ["crash", "next"]


@pytest.mark.parametrize("fault", [[Crash()], [StopReading(), NoReply()]], ids=["dead", "frozen"])
async def test_an_agent_that_breaks_before_the_prompt_costs_nothing(autojump_clock, fault):
    agent = echo(methods={"session/new": [Once(fault)]})
    async with open_pool(agent.transport, timeout_ms=1000) as pool:
        assert (await pool.prompt("hello")).text == "hello"
        assert pool.restarts == 1
    assert sent(agent) == ["hello"]


async def test_a_timeout_alone_does_not_replace_a_healthy_agent(autojump_clock):
    agent = echo(methods={"session/new": [Once([NoReply()])]})
    async with open_pool(agent.transport, timeout_ms=1000) as pool:
        for method in ("session/new", "session/prompt"):
            with pytest.raises(RequestTimeout, match=method):
                await pool.prompt("stall")
        assert (await pool.prompt("next")).text == "next"
        assert pool.restarts == 0


@pytest.mark.parametrize("without", [[], ["close"]])
async def test_an_agent_with_a_runaway_is_stopped_only_after_its_other_work(
    autojump_clock, without
):
    async with open_pool(echo(without=without).transport) as pool:
        (first,) = pool.clients
        runaway = Task("run away", options={"deadline_ms": 1000})
        async with pool.map(["slow", runaway], concurrency=2) as outcomes:
            assert isinstance((await anext(outcomes)).error, RequestTimeout)
            assert (await pool.prompt("next")).text == "next"
            assert first not in pool.clients and not first.closed
            assert (await anext(outcomes)).result.text == "done"
        await first.wait_closed()


async def test_restarts_back_off_stop_at_the_cap_and_resume_later(autojump_clock):
    good, bad = echo(), ScriptedAgent(methods={"initialize": [Crash(3, "no licence")]})
    agents, starts = itertools.chain([good], [bad] * 4, itertools.repeat(good)), []

    def start():
        starts.append(round(trio.current_time()))
        return next(agents).transport()

    async with open_pool(start, max_restarts=4, backoff_ms=1000) as pool:
        await crash(pool)
        for _ in range(2):
            with pytest.raises(AgentNotStarted, match=r"(?s)max_restarts=4.*no licence"):
                await pool.prompt("hello")
        assert starts == [0, 0, 1, 3, 7]
        await trio.sleep(30)
        assert (await pool.prompt("hello")).text == "hello"


async def test_finished_work_between_crashes_keeps_the_cap_away(autojump_clock):
    async with open_pool(echo().transport, max_restarts=1) as pool:
        outcomes = await collect(pool.map(["crash", "fine"] * 5))
    assert [outcome.error is None for outcome in outcomes] == [False, True] * 5


async def test_a_place_that_cannot_be_filled_leaves_its_work_to_the_others(autojump_clock):
    bad = ScriptedAgent(methods={"initialize": [Crash()]})
    agents = itertools.chain([echo()], itertools.repeat(bad))
    async with open_pool(lambda: next(agents).transport(), size=2) as pool:
        outcomes = await collect(pool.map(["slow"] * 4))
    assert [outcome.result.text for outcome in outcomes] == ["done"] * 4


async def test_fallbacks_are_tried_in_order_each_with_its_own_timeouts(autojump_clock):
    mute = ScriptedAgent(methods={"initialize": [NoReply()]})
    spare, unused = echo(name="spare"), echo()
    fallbacks = [
        Fallback(mute.transport, startup_timeout_ms=20_000),
        Fallback(spare.transport, timeout_ms=7000),
        unused.transport,
    ]
    async with open_pool(mute.transport, fallbacks=fallbacks, timeout_ms=1000) as pool:
        (client,) = pool.clients
        assert (client.agent_info.name, client.timeout_ms) == ("spare", 7000)
        assert round(trio.current_time()) == 21
    assert not unused.methods


@pytest.mark.parametrize("fault", [[Crash()], [StopReading(), NoReply()]])
async def test_an_agent_that_can_set_up_no_session_gives_way_to_a_fallback(autojump_clock, fault):
    broken, spare = echo(methods={"session/new": fault}), echo()
    async with open_pool(broken.transport, fallbacks=[spare.transport], timeout_ms=1000) as pool:
        assert (await pool.prompt("a")).text == "a"
        assert len(broken.params("session/new")) == 2
        await crash(pool)
        assert (await pool.prompt("b")).text == "b"
        assert len(broken.params("session/new")) == 4  # each replacement gives it a new chance
    assert (sent(broken), sent(spare)) == ([], ["a", "crash", "b"])


async def test_crashes_in_turns_and_one_in_a_set_up_bring_in_no_fallback(autojump_clock):
    agent, spare = echo(methods={"session/new": [Once([Crash()])]}), echo()
    async with open_pool(agent.transport, fallbacks=[spare.transport]) as pool:
        for _ in range(3):
            await crash(pool)
        assert (await pool.prompt("a")).text == "a"
    assert not spare.methods


async def test_fallbacks_and_their_timeouts_come_from_the_config(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        '[agents.main]\ncommand = ["no-such-agent"]\ntimeout_ms = 1000\nfallbacks = ["spare"]\n'
        f"[agents.spare]\ncommand = {json.dumps(LEAN)}\ntimeout_ms = 77000\n"
    )
    async with open_pool("main", config=config) as pool, pool.lease() as client:
        assert client.timeout_ms == 77_000


async def test_the_config_is_read_once_so_a_restart_outlives_an_edit(tmp_path, caplog):
    config = tmp_path / "config.toml"
    config.write_text(f"[agents.main]\ncommand = {json.dumps(LEAN)}\n[agents.bad]\ncomand = 1\n")
    async with open_pool("main", config=config, max_restarts=1) as pool:
        config.write_text("[half saved")
        await pool.clients[0].aclose()
        async with pool.lease():
            assert pool.restarts == 1
    assert caplog.text.count("[agents.bad]") == 1


def test_a_misspelt_fallback_is_said_to_be_one(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('[agents.main]\ncommand = ["agent"]\nfallbacks = ["spair"]\n')
    with pytest.raises(ConfigError, match=r"Fallback 1 cannot be used.*'spair'"):
        open_pool("main", config=config)


async def test_a_function_that_exits_fails_one_restart_and_not_the_event_loop(autojump_clock):
    makers = iter([echo().transport, sys.exit, echo().transport])
    async with open_pool(lambda: next(makers)()) as pool:
        with pytest.raises(ConnectionClosed):
            await pool.prompt("crash")
        assert (await pool.prompt("again")).text == "again"


async def test_when_nothing_starts_the_error_names_each_cause():
    with pytest.raises(AgentNotStarted, match=r"(?s)the agent \(no-one\).*fallback 1 \(no-two\)"):
        async with open_pool(["no-one"], fallbacks=[["no-two"]]):
            pass


async def test_a_fallback_does_not_get_the_first_agents_headers():
    async with remote_server(echo().serve, "ws") as server:
        headers = {"Authorization": "Bearer first-secret"}
        # The first agent is this server too, asked for TLS, which it does not speak.
        first = server.url.replace("ws://", "wss://")
        options = {"fallbacks": [server.url], "headers": headers}
        async with open_pool(first, **options):
            assert ["authorization" in request.headers for request in server.requests] == [False]


@pytest.mark.parametrize(
    ("version", "without", "method"),
    [(1, [], "session/resume"), (1, ["resume"], "session/load"), (2, [], "session/resume")],
)
async def test_a_session_survives_its_agent(autojump_clock, version, without, method):
    agent = echo(without=without)
    async with open_pool(agent.transport, protocol_version=version) as pool:
        session = await pool.new_session(model="large", timeout_ms=5000)
        await crash(session)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.prompt, "one")
            nursery.start_soon(session.prompt, "two")
        async with session.stream("three") as turn:
            assert (await turn.wait()).text == "three"
        async with session.lease() as live:
            assert (live.id, live.timeout_ms) == (session.id, 5000)
        await session.close()
        with pytest.raises(SessionClosed):
            await session.prompt("late")
    assert agent.methods.count(method) == 1
    assert session.state.model == "large"
    assert sorted(sent(agent)) == ["crash", "one", "three", "two"]


async def test_a_session_survives_a_frozen_agent(autojump_clock):
    async with open_pool(echo().transport, timeout_ms=1000) as pool:
        session = await pool.new_session()
        with pytest.raises(RequestTimeout):
            await session.prompt("run away")
        assert (await session.prompt("again")).text == "again"
        assert pool.restarts == 1


@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_a_session_survives_a_dropped_connection(scheme):
    agent = echo()
    async with remote_server(agent.serve, scheme) as server, open_pool(server.url) as pool:
        session = await pool.new_session()
        with pytest.raises(ConnectionClosed):
            async with session.stream("stall") as turn:
                await agent.wait_for("session/prompt")
                server.network.cut()
                await turn.wait()
        assert (await session.prompt("again")).text == "again"
    assert sent(agent) == ["stall", "again"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"without": ["resume", "load"]}, "neither resume nor load"),
        ({"methods": {"session/resume": [Fail("Forgotten")]}}, "refused to restore it: Forgotten"),
    ],
)
async def test_a_session_that_cannot_be_restored_says_why(autojump_clock, settings, cause):
    async with open_pool(echo(**settings).transport) as pool:
        session = await pool.new_session()
        await crash(session)
        with pytest.raises(SessionClosed, match=cause):
            await session.prompt("again")


async def test_a_session_is_not_offered_to_a_different_agent(autojump_clock):
    agents, spare = iter([echo(), ScriptedAgent(methods={"initialize": [Crash()]})]), echo()
    async with open_pool(lambda: next(agents).transport(), fallbacks=[spare.transport]) as pool:
        session = await pool.new_session()
        await crash(session)
        with pytest.raises(SessionClosed, match="fallback 1, which runs now"):
            await session.prompt("again")
    assert spare.methods == ["initialize"]


async def test_outcomes_come_as_they_finish_and_one_failure_spoils_no_other(autojump_clock):
    prompts = ["slow", "crash", 42, "refuse", Task("fine", "my key", model="huge"), "fine"]
    async with open_pool(echo().transport, size=2) as pool:
        outcomes = await collect(pool.map(prompts))
    assert [
        (outcome.index, type(outcome.error or outcome.result.text)) for outcome in outcomes
    ] == [
        (1, AgentExited),
        (2, TypeError),
        (3, RpcError),
        (4, ValueError),
        (5, str),
        (0, str),
    ]
    assert (outcomes[3].task.key, outcomes[3].session_id) == ("my key", None)
    assert pickle.loads(pickle.dumps(outcomes[0])).error.partial.text == "half"


async def test_the_input_is_taken_only_as_outcomes_are_read(autojump_clock):
    numbers = itertools.count()
    async with open_pool(echo().transport) as pool:
        async with pool.map(map(str, numbers), concurrency=3) as outcomes:
            await trio.sleep(10)
            assert repr(numbers) == "count(3)"
            await anext(outcomes)
            await trio.sleep(10)
        assert next(numbers) == 6


async def test_an_input_may_wait_for_earlier_outcomes(autojump_clock):
    send, receive = trio.open_memory_channel(1)
    send.send_nowait("a")
    async with open_pool(echo().transport, size=2) as pool, pool.map(receive) as outcomes:
        async for outcome in outcomes:
            text = outcome.result.text
            await (send.aclose() if text == "aaa" else send.send(text + "a"))
    assert outcome.index == 2


async def test_a_failing_input_raises_after_the_outcomes_that_are_due(autojump_clock):
    def prompts():
        yield "slow"
        raise OSError("disk")

    async with open_pool(echo().transport, size=2) as pool, pool.map(prompts()) as outcomes:
        assert (await anext(outcomes)).result.text == "done"
        with pytest.raises(OSError, match="disk"):
            await anext(outcomes)


async def test_leaving_a_map_early_cancels_its_turns(autojump_clock):
    agent = echo()
    async with open_pool(agent.transport, size=2) as pool:
        async with pool.map(["stall"] * 9):
            await agent.wait_for("session/prompt", 2)
        await agent.wait_for("session/close", 2)
        assert (agent.methods.count("session/cancel"), len(sent(agent))) == (2, 2)


async def test_closing_the_pool_settles_a_running_map(autojump_clock):
    agent = echo()
    async with open_pool(agent.transport) as pool, pool.map(["stall"] * 9) as outcomes:
        await agent.wait_for("session/prompt")
        await pool.aclose()
        assert isinstance((await anext(outcomes)).error, ConnectionClosed)
        with pytest.raises(ConnectionClosed, match="pool is closed"):
            await anext(outcomes)


async def test_each_agent_is_recorded_in_a_file_of_its_own(tmp_path):
    async with open_pool(echo().transport, record=tmp_path / "wire.jsonl") as pool:
        await crash(pool)
        await pool.prompt("second")
    assert "crash" in (tmp_path / "wire-1.jsonl").read_text()
    assert "second" in (tmp_path / "wire-2.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"size": True}, "size must be a whole number"),
        ({"sise": 2}, "no option 'sise'"),
        ({"timeout_ms": 0}, "timeout_ms must be above zero"),
        ({"fallbacks": "gemini"}, "must be a list"),
        ({"fallbacks": [Fallback(LEAN, timeout_ms=-1)]}, "timeout_ms must be above zero"),
        ({"fallbacks": [echo().transport()]}, "Pass a function"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        open_pool(LEAN, **options)


async def test_one_prompt_is_not_mapped_letter_by_letter():
    async with open_pool(echo().transport) as pool:
        with pytest.raises(TypeError, match=r"call pool\.prompt"):
            pool.map("hello")


async def test_finished_prompts_are_not_kept():
    def sessions():
        gc.collect()
        return sum(type(item) is Session for item in gc.get_objects())

    before = sessions()
    async with open_pool(LEAN, size=2) as pool:
        await collect(pool.map(map(str, range(300))))
        await wait_all_tasks_blocked()
        assert sessions() - before < 100


@needs_signals
async def test_a_thousand_prompts_while_agents_are_killed_and_frozen(tmp_path):
    def held():
        ours = {t for t in threading.enumerate() if not t.name.startswith("Trio thread")}
        return ours, psutil.Process().num_fds(), set(psutil.Process().children(recursive=True))

    def prompts():
        for number in range(1000):
            if number in faults and (clients := pool.clients):
                with suppress(ProcessLookupError):  # killed already, and not yet missed
                    os.kill(chance.choice(clients).pid, faults[number])
            yield str(number)

    chance, log = random.Random(4), tmp_path / "received"
    moments = chance.sample(range(900), 16)
    faults = dict(zip(moments, itertools.cycle([signal.SIGKILL, signal.SIGSTOP])))
    limits = Limits(cancel_grace_seconds=0.2, exit_seconds=0.1, terminate_seconds=0.1)
    timers = {"timeout_ms": 400, "startup_timeout_ms": 60_000}
    gc.collect()
    before = held()
    async with open_pool([*LEAN, log], size=4, limits=limits, **timers) as pool:
        outcomes = await collect(pool.map(prompts(), concurrency=6))
    for now, then in zip(held(), before, strict=True):
        assert now <= then  # what an earlier test left behind may have ended meanwhile
    assert sorted(outcome.index for outcome in outcomes) == list(range(1000))
    failed = [outcome for outcome in outcomes if outcome.result is None]
    assert all(isinstance(outcome.error, ConnectionClosed | RequestTimeout) for outcome in failed)
    assert all(o.result.text == str(o.index) and not o.error for o in outcomes if o.result)
    assert max(Counter(log.read_text().split()).values()) == 1
    assert pool.restarts >= 4 and len(failed) < 200


async def test_a_runaway_under_a_plain_lease_is_replaced_too(autojump_clock):
    async with open_pool(echo().transport) as pool:
        async with pool.lease() as first:
            await first.new_session()  # so that the client does not stop the agent by itself
            with trio.move_on_after(1):
                await (await first.new_session()).prompt("run away")
        await first.wait_closed()
        assert (await pool.prompt("next")).text == "next"
