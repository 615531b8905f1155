import asyncio
import contextlib
import contextvars
import functools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from acp_client import (
    AgentExited,
    ConnectionClosed,
    Rules,
    aio,
    allow_all,
    allow_reads,
    sign_in_here,
)
from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    Flood,
    ReadFile,
    RunTerminal,
    Say,
    ScriptedAgent,
    Stall,
    WriteFile,
)
from fixtures.systems import WINE
from fixtures.threads import our_threads

ASK = AskPermission(allowed=[Say("allowed")], refused=[Say("refused")])


def on_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        # Under Wine, debug mode takes minutes to look at the file of each frame.
        asyncio.run(test(**fixtures), debug=not WINE)

    return run


async def run(steps, cwd=None, **options):
    async with aio.open_client(ScriptedAgent(steps).transport(), cwd=cwd, **options) as client:
        return await (await client.new_session()).prompt("go")


@contextlib.contextmanager
def bare_loop():
    """Unlike `asyncio.run`, it leaves Ctrl-C to Python's own handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield loop
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on_asyncio
async def test_a_cancelled_read_loses_nothing():
    texts, interruptions = [], 0
    async with aio.open_client(ScriptedAgent([Flood(5_000)]).transport()) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            while len(texts) < 5_000:
                read = asyncio.create_task(turn.next_batch())
                await asyncio.sleep(0)
                interruptions += read.cancel()
                await asyncio.wait([read])
                updates = [await anext(turn)] if read.cancelled() else read.result()
                texts += [update.content.text for update in updates]
            assert [update async for update in turn] == []
        assert [info.session_id async for info in client.list_sessions()] == [session.id]
    assert interruptions and texts == [f"{n} " for n in range(5_000)]


@on_asyncio
async def test_a_timeout_cancels_the_turn_and_the_session_goes_on(lean):
    async with aio.open_client(lean) as client:
        session = await client.new_session()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout, session.updates() as updates:
                prompt = asyncio.create_task(session.prompt("stall"))
                await anext(updates)
                timeout.reschedule(0)
                await prompt
        assert (await session.prompt("next")).text == "next"


@on_asyncio
async def test_cancelling_an_opening_stops_its_agent(lean, tmp_path):
    log = tmp_path / "log"
    opening = asyncio.create_task(aio.connect([*lean, log], env={"MUTE": "1"}))
    while not log.exists():
        await asyncio.sleep(0.005)
    await cancel(opening)


@on_asyncio
async def test_an_opening_that_is_cancelled_at_any_step_leaves_nothing():
    for steps in range(1, 1000):
        opening = asyncio.create_task(aio.connect(ScriptedAgent().transport()))
        for _ in range(steps):
            await asyncio.sleep(0.0001)
        if opening.done():
            break
        await cancel(opening)
        assert not our_threads()
    await opening.result().aclose()


@on_asyncio
async def test_a_session_whose_opening_is_cancelled_as_the_answer_comes_is_closed():
    def cancel_at_the_answer(direction, line):
        if direction == "in" and b'"sessionId"' in line:
            opening.cancel()

    agent = ScriptedAgent()
    async with aio.open_client(agent.transport()) as client:
        client.add_tap(cancel_at_the_answer)
        opening = asyncio.create_task(client.new_session())
        with pytest.raises(asyncio.CancelledError):
            await opening
        await client.request("session/list", {})
        assert "session/close" in agent.methods


@on_asyncio
async def test_closing_finishes_however_often_it_is_cancelled(lean):
    client = await aio.connect(lean)
    closing = asyncio.create_task(client.aclose())
    await asyncio.sleep(0)
    while closing.cancel():
        await asyncio.sleep(0.001)
    with pytest.raises(ConnectionClosed):
        await client.new_session()


@on_asyncio
async def test_handlers_run_on_the_openers_loop_and_may_call_back_in():
    agent = ScriptedAgent([Say("yes")], prompts={"ask": [ReadFile("a"), Say("{{content}} "), ASK]})
    user, seen = contextvars.ContextVar("user"), []

    class Buffers:
        def read_text(self, path):
            seen.append((asyncio.get_running_loop(), user.get()))
            return "unsaved"

    async def policy(request):
        seen.append((asyncio.get_running_loop(), user.get()))
        return (await (await client.new_session()).prompt("Is it safe?")).text == "yes"

    user.set("ada")
    async with aio.open_client(agent.transport(), permissions=policy, files=Buffers()) as client:
        assert (await (await client.new_session()).prompt("ask")).text.split() == [
            "unsaved",
            "allowed",
        ]
    assert seen == [(asyncio.get_running_loop(), "ada")] * 2


@pytest.mark.parametrize(
    "wrap",
    [lambda ask: ask, lambda ask: Rules(ask=ask), lambda ask: lambda r: Rules(ask=ask)(r)],
    ids=["policy", "rules", "rules inside a policy"],
)
@on_asyncio
async def test_a_handler_is_cancelled_with_its_request(wrap):
    dialogs = asyncio.Queue()

    async def dialog(request):
        dialogs.put_nowait(asyncio.current_task())
        await asyncio.Future()

    agent = ScriptedAgent([ASK, Stall()])
    async with aio.open_client(agent.transport(), permissions=wrap(dialog)) as client:
        prompt = asyncio.create_task((await client.new_session()).prompt("go"))
        handler = await dialogs.get()
        await cancel(prompt)
        await asyncio.wait([handler])
        assert handler.cancelled()


async def awaits_our_rules(request):
    return (await allow_reads(request)).option_id


@pytest.mark.parametrize("policy", [lambda request: allow_reads(request), awaits_our_rules])
@on_asyncio
async def test_a_handler_may_defer_to_our_rules(tmp_path, policy):
    steps = [
        CallTool("Read", [Say(path)], kind="read", path=path, ask=True) for path in ("in", "../out")
    ]
    assert (await run(steps, tmp_path, permissions=policy)).text == "in"


@on_asyncio
async def test_a_terminal_is_stopped_only_after_its_cancelled_start_has_ended():
    starting, events = asyncio.Event(), []

    class Terminals:
        async def start(self, terminal):
            starting.set()
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.05)
                events.append("started")

        def stop(self, terminal):
            events.append("stopped")
            terminal.finish(0)

    running = asyncio.create_task(run([RunTerminal("make")], terminals=Terminals()))
    await starting.wait()
    await cancel(running)
    assert events == ["started", "stopped"]


@on_asyncio
async def test_a_sign_in_handler_may_await_ours(lean):
    async def sign_in(command):
        return await sign_in_here(command)

    async with aio.open_client(lean, sign_in=sign_in) as client:
        first = client.pid
        await client.authenticate("here")
        assert client.pid != first and not client.closed


def test_a_client_may_be_used_from_one_loop_after_another(lean):
    client = asyncio.run(aio.connect(lean))
    session = asyncio.run(client.new_session())
    assert asyncio.run(session.prompt("hello")).text == "hello"
    asyncio.run(client.aclose())


@on_asyncio
async def test_a_connection_has_raw_calls_and_taps(lean):
    directions = []
    async with aio.open_connection(lean) as connection:
        connection.add_tap(lambda direction, line: directions.append(direction))
        assert (await connection.request("session/new")).keys() == {"sessionId"}
    assert directions == ["out", "in"] and connection.error is not None


@on_asyncio
async def test_a_pool_shares_leases_with_child_tasks_and_maps_an_async_input():
    agent = ScriptedAgent([Say("{{prompt}}")], prompts={"crash": [Crash()]})

    async def borrow():
        async with pool.lease() as client:
            return client

    async def prompts():
        for text in "abc":
            await asyncio.sleep(0)
            yield (await session.prompt(text)).text

    async with aio.open_pool(agent.transport, size=2) as pool:
        async with pool.lease() as outer:
            assert await asyncio.gather(borrow(), borrow()) == [outer, outer]
        session = await pool.new_session()
        with pytest.raises(AgentExited):
            await session.prompt("crash")
        async with pool.map(prompts()) as outcomes:
            assert sorted([outcome.result.text async for outcome in outcomes]) == ["a", "b", "c"]


@on_asyncio
async def test_a_loop_that_is_blocked_for_several_timeouts_cuts_no_agent_off(lean):
    async with aio.open_client(lean) as client:
        session = await client.new_session()
        async with session.stream("hello", timeout_ms=100) as turn:
            time.sleep(0.5)
            assert (await turn.wait()).text == "hello"


@on_asyncio
async def test_another_threads_loop_may_call_in(lean):
    async def guest():
        async with session.stream("from afar") as turn:
            return [update.content.text async for update in turn]

    async with aio.open_client(lean) as client:
        session = await client.new_session()
        assert await asyncio.to_thread(asyncio.run, guest()) == ["from afar"]


@on_asyncio
async def test_a_loop_that_blocks_on_another_threads_call_gets_an_error_not_a_hang(
    lean, tmp_path, monkeypatch
):
    monkeypatch.setattr("acp_client.runtime.asyncio_runtime._HOST_STALL_SECONDS", 0.1)
    async with aio.open_client([*lean, tmp_path / "prompts"]) as client:
        session = await client.new_session()
        with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="has been blocked"):
            pool.submit(asyncio.run, session.prompt("never sent")).result()
        await asyncio.sleep(0.01)
        assert (await session.prompt("next")).text == "next"
    assert (tmp_path / "prompts").read_text() == "next\n"


@pytest.mark.parametrize("direction", ["in", "out"])
def test_ctrl_c_in_the_engine_comes_out_of_a_bare_loop_and_the_turn_goes_on(lean, direction):
    def interrupt(way, line):
        if way == direction and b"cut" in line:
            signal.raise_signal(signal.SIGINT)

    async def converse():
        async with session.stream("cut") as turn:
            updates = [update.content.text async for update in turn]
        await resumed.wait()
        return updates, turn.result.stop_reason

    resumed = asyncio.Event()
    with bare_loop() as loop:
        run = loop.run_until_complete
        client = run(aio.connect(lean))
        session = run(client.new_session())
        client.add_tap(interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(task := loop.create_task(converse()))
        resumed.set()
        assert run(task) == (["cut"], "end_turn")
        run(client.aclose())


def test_ctrl_c_while_an_async_handlers_answer_is_sent_refuses_nothing():
    async def allow(request):
        return True

    def interrupt(way, line):
        if way == "out" and b"outcome" in line:
            signal.raise_signal(signal.SIGINT)

    with bare_loop() as loop:
        run = loop.run_until_complete
        client = run(aio.connect(ScriptedAgent([ASK]).transport(), permissions=allow))
        client.add_tap(interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(task := loop.create_task(run(client.new_session()).prompt("go")))
        assert run(task).text == "allowed"
        run(client.aclose())


def test_ctrl_c_ends_a_plain_handler_under_a_bare_loop_and_approves_nothing():
    def allow(request):
        signal.raise_signal(signal.SIGINT)
        return True

    with bare_loop() as loop:
        run = loop.run_until_complete
        client = run(aio.connect(ScriptedAgent([ASK]).transport(), permissions=allow))
        with pytest.raises(KeyboardInterrupt):
            run(task := loop.create_task(run(client.new_session()).prompt("go")))
        assert run(task).refused
        run(client.aclose())


def test_an_async_handler_under_a_bare_loop_finds_pythons_own_signal_handler():
    async def allow(request):
        return signal.getsignal(signal.SIGINT) is signal.default_int_handler

    with bare_loop() as loop:
        assert loop.run_until_complete(run([ASK], permissions=allow)).text == "allowed"


def test_a_pool_outlives_the_loop_that_opened_it(lean):
    pool = asyncio.run(aio.connect_pool(lean))
    assert asyncio.run(pool.prompt("hello")).text == "hello"
    assert pool.restarts == 0
    asyncio.run(pool.aclose())


def test_a_turn_outlives_the_loop_of_another_thread_that_it_began_on(lean):
    async def host(is_hosting, has_begun):
        await session.cancel()
        is_hosting.set()
        await asyncio.to_thread(has_begun.wait, 10)

    async def guest():
        is_hosting, has_begun = threading.Event(), threading.Event()
        thread = threading.Thread(target=asyncio.run, args=[host(is_hosting, has_begun)])
        thread.start()
        is_hosting.wait(10)
        async with asyncio.timeout(10), session.updates() as updates:
            turn = asyncio.create_task(session.prompt("stall"))
            await anext(updates)
            has_begun.set()
            await asyncio.to_thread(thread.join)
            assert not turn.done()
            await session.cancel()
            return await turn

    client = asyncio.run(aio.connect(lean))
    session = asyncio.run(client.new_session())
    result = asyncio.run(guest())
    asyncio.run(client.aclose())
    assert (result.text, result.stop_reason) == ("stall", "cancelled")


def test_a_pool_closes_though_its_loops_were_dropped_or_their_tasks_cancelled(lean):
    def run(work):
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            return loop.run_until_complete(work)

    async def prompt_and_cancel_the_rest():
        result = await pool.prompt("hi")
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        return result

    pool = run(aio.connect_pool(lean))
    assert run(prompt_and_cancel_the_rest()).text == "hi"
    run(pool.aclose())
    assert pool.clients == []


@on_asyncio
async def test_a_review_that_ends_just_after_a_cancel_writes_nothing(tmp_path):
    class Editor:
        def read_text(self, path):
            return None

        async def write_text(self, path, text):
            asked.set()
            await answered.wait()
            return False  # leave it to the disk

    asked, answered = asyncio.Event(), asyncio.Event()
    agent = ScriptedAgent([WriteFile("late", "text")]).transport()
    async with aio.open_client(agent, files=Editor(), permissions=allow_all) as client:
        turn = asyncio.create_task((await client.new_session(tmp_path)).prompt("go"))
        await asked.wait()
        turn.cancel()
        answered.set()
        for _ in range(4):
            await asyncio.sleep(0)
            time.sleep(0.02)
    assert list(tmp_path.iterdir()) == []


@on_asyncio
async def test_a_request_is_answered_though_its_task_is_cancelled_before_it_begins():
    def cancel_the_rest():
        for task in asyncio.all_tasks() - {me}:
            task.cancel()

    def tap(direction, line):
        if b"request_permission" in line:
            asyncio.get_running_loop().call_soon(cancel_the_rest)

    async def dialog(request):
        await asyncio.Event().wait()

    me, agent = asyncio.current_task(), ScriptedAgent([ASK])
    async with aio.open_client(agent.transport(), permissions=dialog) as client:
        client.add_tap(tap)
        await (await client.new_session()).prompt("go", deadline_ms=30_000)
    assert agent.answers("session/request_permission") == [{"outcome": {"outcome": "cancelled"}}]
