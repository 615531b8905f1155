"""Steering, the queue, keys, and what else an editor adds to a session or a prompt."""

import sys
import threading
from concurrent.futures import CancelledError, wait
from pathlib import Path

import pytest
import trio

from acp_client import AgentExited, Limits, NotSupported, NoTurnRunning, RpcError, open_client, sync
from acp_client.testing import (
    AskPermission,
    Crash,
    Fail,
    Reply,
    Say,
    ScriptedAgent,
    SendUpdate,
    Sleep,
    Stall,
    WaitFor,
    WriteStderr,
)
from fixtures.stacks import settle, takes
from fixtures.systems import posix_only

STEER = "_session/steering"
KEY = "sk-0123456789abcdef"


def steerable(outcome):
    steps = [Say("Before."), WaitFor(STEER), Sleep(1), Say("After.")]
    return ScriptedAgent(steps, methods={STEER: [Reply({"outcome": outcome})]})


@pytest.mark.stacks(version=1)
async def test_steering_adds_to_the_running_turn(stack):
    async with stack.session(agent := steerable("injected")) as session:
        with pytest.raises(NoTurnRunning):
            await session.steer("Too early")
        turn = stack.start(session.prompt, "Go")
        await settle()
        await session.steer("Use tabs")
        assert (await turn.result()).answer == "After."
        said = [(message.role, message.text) for message in session.state.messages]
        assert ("user", "Use tabs") in said
    [params] = agent.params(STEER)
    assert params["prompt"] == [{"type": "text", "text": "Use tabs"}]
    assert params["_meta"] == {"steering": {"idleBehavior": "promptRequired"}}


@pytest.mark.parametrize("attempt", range(8))  # trio wakes the two callers in either order
async def test_steering_reaches_a_turn_that_is_just_leaving_the_queue(attempt, autojump_clock):
    agent = ScriptedAgent(
        [Sleep(5), Say("Done")], methods={STEER: [Reply({"outcome": "injected"})]}
    )
    async with open_client(agent.transport()) as client, trio.open_nursery() as nursery:
        session = await client.new_session()
        async with session.stream("First") as turn:
            nursery.start_soon(session.prompt, "Second")
            async for _ in turn:
                pass
        with takes(0):
            await session.steer("Use tabs")


async def test_steering_that_is_not_delivered_raises(autojump_clock):
    for agent, error in [(steerable("promptRequired"), NoTurnRunning), (None, NotSupported)]:
        agent = agent or ScriptedAgent([Stall()])
        async with open_client(agent.transport()) as client:
            session = await client.new_session()
            async with session.stream("Go"):
                with pytest.raises(error):
                    await session.steer("Use tabs")
            assert "Use tabs" not in [message.text for message in session.state.messages]


async def test_a_prompt_that_waits_can_be_withdrawn(stack):
    async with stack.session(agent := ScriptedAgent([Sleep(5), Say("Done")])) as session:
        turns = []
        for text in "abc":
            turns.append(stack.start(session.prompt, text))
            await settle()
        b, c = map(stack._crossing.wrap, session.queue) if stack._crossing else session.queue
        assert (b.text, c.text, session.state.queue_length) == ("b", "c", 2)
        assert await b.withdraw() and not await b.withdraw()
        with takes(0):
            assert (await turns[1].result()).stop_reason == "cancelled"
        await trio.sleep(6)
        assert session.queue == [] and not await c.withdraw()
        assert (await turns[2].result()).ok
    assert [params["prompt"][0]["text"] for params in agent.params("session/prompt")] == ["a", "c"]


@pytest.mark.stacks(version=2)
async def test_a_retry_with_the_same_key_is_not_run_and_does_not_hang(stack):
    async with stack.session(ScriptedAgent([Sleep(30), Say("Done")])) as session:
        assert (await session.prompt("Go", idempotency_key="k")).text == "Done"
        with takes(1):
            assert (await session.prompt("Go", idempotency_key="k")).stop_reason == "duplicate"
        session = await stack.client.resume_session(session.id)
        with takes(10):
            assert (await session.prompt("Go", idempotency_key="k")).stop_reason == "duplicate"
        assert (await session.prompt("Go", idempotency_key="new")).text == "Done"
        with pytest.raises(ValueError, match="1 to 255"):
            await session.prompt("Go", idempotency_key="")


async def test_what_an_editor_says_of_itself_is_sent(autojump_clock):
    suggestion = {"prompt": [{"type": "text", "text": "Run the tests"}]}
    update = {"sessionUpdate": "prompt_suggestions_update", "suggestions": [suggestion]}
    agent, info = ScriptedAgent([SendUpdate(update)]), {"name": "vim", "version": "9"}
    options = {"client_info": info, "cursors": True, "suggestions": True}
    async with open_client(agent.transport(), **options) as client:
        session = await client.new_session()
        with pytest.raises(NotSupported, match="version 2"):
            await session.prompt("Go", idempotency_key="k")
        await session.prompt("Go")
        assert session.state.suggestions[0][0].text == "Run the tests"
    [params] = agent.params("initialize")
    assert params["clientInfo"] == info
    assert params["clientCapabilities"]["session"].keys() >= {"cursors", "promptSuggestions"}
    with pytest.raises(TypeError, match="a name and a version"):
        open_client(agent.transport(), client_info="vim")


async def test_a_listed_session_is_loaded_in_its_folder_with_its_title(stack):
    (folder := Path.cwd() / "project").mkdir()
    async with stack.open(agent := ScriptedAgent([Say("Hi")])) as client:
        first = await client.new_session(folder)
        await first.set_title("Parser")
        await first.close()
    async with open_client(agent.transport()) as client:
        [info] = [info async for info in client.list_sessions()]
    async with stack.open(agent) as client:
        session = await client.load_session(info)
        assert (session.id, session.cwd, session.state.title) == (first.id, folder, "Parser")


async def test_options_go_with_the_request_if_they_can_and_are_set_if_ignored(autojump_clock):
    for is_sent in (True, False):
        agent = ScriptedAgent(methods={"session/options": [Reply({})]} if is_sent else {})
        async with open_client(agent.transport()) as client:
            session = await client.new_session(config_options={"model": "large", "mode": "code"})
            assert (session.state.model, session.state.mode) == ("large", "code")
            with pytest.raises(ValueError, match="small, large"):
                await client.new_session(config_options={"model": "huge"})
            assert list(client.sessions) == [session.id]
        initial = [{"configId": "model", "value": "large"}, {"configId": "mode", "value": "code"}]
        assert agent.params("session/new")[0].get("configOptions") == (initial if is_sent else None)


async def test_archived_sessions_can_be_listed():
    page = {"sessions": [{"sessionId": "s", "cwd": "/", "archived": True}]}
    agent = ScriptedAgent(methods={"session/archive": [Reply({})], "session/list": [Reply(page)]})
    async with open_client(agent.transport()) as client:
        [info] = [info async for info in client.unstable.list_sessions(archived="only")]
    assert info.archived and agent.params("session/list") == [{"archived": "only"}]


@pytest.mark.stacks(process=True)
async def test_stderr_comes_in_masked_lines_to_the_very_last(stack):
    async def note(line):
        lines.append(line)

    lines = []
    steps = [WriteStderr(f"\x1b[31mkey {KEY[:9]}"), Sleep(0.05), WriteStderr(f"{KEY[9:]}\r\n\n")]
    agent = ScriptedAgent([*steps, Crash(1, "last words")])
    async with stack.session(agent, on_stderr=note, env={"API_KEY": KEY}) as session:
        with pytest.raises(AgentExited):
            await session.prompt("Go")
    assert [line for line in lines if line] == ["key ***", "last words"]


FAILING = """
import json, os, sys
for line in sys.stdin:
    number = json.loads(line)["id"]
    os.write(2, b"cause %d\\n" % number)
    error = {"code": -32603, "message": "Internal error"}
    answer = {"result": {"protocolVersion": 1}} if number == 1 else {"error": error}
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": number, **answer}).encode() + b"\\n")
"""


@posix_only("a pipe cannot be read without waiting")
def test_an_error_has_the_stderr_that_came_just_before_it():
    lines = []
    with sync.open_client([sys.executable, "-S", "-c", FAILING], on_stderr=lines.append) as client:
        for number in range(2, 300):
            with pytest.raises(RpcError, match=f"cause {number}$"):
                client.request("_fail")
    assert lines == [f"cause {number}" for number in range(1, 300)]


def test_submitted_prompts_run_in_order_and_can_be_cancelled():
    agent = ScriptedAgent([Say("{{prompt}}")], prompts={"stall": [Stall()], "bad": [Fail("No")]})
    with sync.open_client(agent.transport()) as client:
        session = client.new_session()
        stalled, a, b, c, bad = map(session.submit, ["stall", "a", "b", "c", "bad"])
        assert [waiting.text for waiting in session.queue] == ["a", "b", "c", "bad"]
        assert a.cancel() and session.queue[-3].withdraw() and stalled.cancel()
        assert not wait([stalled, a, b, c, bad], 30).not_done
        assert (b.result().stop_reason, c.result().text) == ("cancelled", "c")
        assert isinstance(bad.exception(), RpcError)
        with pytest.raises(CancelledError):
            stalled.result()
    assert [p["prompt"][0]["text"] for p in agent.params("session/prompt")] == ["stall", "c", "bad"]


def test_a_submitted_list_may_be_reused_at_once():
    with sync.open_client(ScriptedAgent([Say("{{prompt}}")]).transport()) as client:
        session, blocks, futures = client.new_session(), [], []
        for text in "abc":
            blocks.append(text)
            futures.append(session.submit(blocks))
            blocks.clear()
        assert [future.result().text for future in futures] == ["a", "b", "c"]


def test_a_handler_may_submit_and_a_callback_may_block():
    def decide(request):
        futures.append(future := session.submit("next"))
        future.add_done_callback(lambda _: answers.append(session.prompt("last")) or done.set())
        try:
            future.result()
        except RuntimeError as error:
            answers.append(error)
        return True

    futures, answers, done = [], [], threading.Event()
    agent = ScriptedAgent([Say("{{prompt}}")], prompts={"ask": [AskPermission("?"), Say("Yes")]})
    with sync.open_client(agent.transport(), permissions=decide) as client:
        session = client.new_session()
        assert session.prompt("ask").text == "Yes"
        assert futures[0].result().text == "next" and done.wait(30)
    assert "cannot prompt the session" in str(answers[0]) and answers[1].text == "last"


def test_a_slow_or_failing_log_holds_up_nothing_and_ends_with_the_client():
    def note(line):
        lines.append(line)
        if len(lines) == 1:
            raise ValueError("The pane is gone")
        is_stuck.set()
        released.wait(30)

    lines, is_stuck, released = [], threading.Event(), threading.Event()
    agent = ScriptedAgent([WriteStderr("line\n" * 50_000), Say("Done")])
    limits = Limits(exit_status_seconds=0.1)
    with sync.open_client(agent.argv(), on_stderr=note, limits=limits) as client:
        assert client.new_session().prompt("Go").ok and is_stuck.wait(30)
    released.set()
    for thread in threading.enumerate():
        if thread.name.startswith("acp_client"):
            thread.join(30)
    assert lines == ["line", "line"]
