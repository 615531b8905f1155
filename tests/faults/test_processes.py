"""Real agents' processes, through the public client: nothing hangs, and nothing is left."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import attrs
import psutil
import pytest
import trio

from acp_client import AgentExited, AgentNotStarted, Limits, RequestTimeout
from acp_client.testing import (
    Crash,
    Flood,
    Repeat,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendBytes,
    SendRequest,
    Stall,
    Stop,
    StopReading,
    WaitFor,
    WriteStderr,
)
from fixtures.processes import alive, kill, misbehave, until
from fixtures.stacks import T, texts
from fixtures.systems import needs_signals

pytestmark = pytest.mark.stacks(process=True)

# For faults that `sync` and `aio` meet in memory too.
trio_only = pytest.mark.stacks(without=["sync", "aio"], version=1)

# A skip of the clock must not use up the wait that a killed process needs in real time.
HASTY = Limits(exit_seconds=0.05, terminate_seconds=0.05, kill_seconds=T)
DETACHED = "sleeper(stdin=subprocess.DEVNULL, stdout=1, stderr=2, start_new_session=True)"


def pids_in(name):
    return Path(name).read_text().split()


@trio_only
async def test_stderr_and_noise_do_not_keep_a_process_alive(stack):
    noise = [WriteStderr("thinking\n"), SendBytes("Loading\n.")]
    agent = ScriptedAgent([*noise, WaitFor("_more"), Repeat(noise, every=0.01)])
    async with stack.session(agent) as session:
        turn = stack.start(session.prompt, "go")
        await until(lambda: "thinking" in stack.client.transport.stderr)
        await until(lambda: stack.version == 1 or session.state.reported_activity)
        await stack.skip(T / 2)
        await stack.client.notify("_more", {})
        await until(lambda: stack.client.transport.stderr.count("thinking") > 3)
        await stack.skip(T / 2 + 3)
        with trio.fail_after(T / 4), pytest.raises(RequestTimeout) as caught:
            await turn.result()
        assert f"still running (pid {stack.client.pid})" in str(caught.value)
        assert "thinking" in str(caught.value)


async def test_a_startup_timeout_shows_stderr_and_leaves_no_process(stack):
    async def connect():
        script = "err('waiting for a licence'); report(file='pid'); sleeps()"
        # An agent that never answered gets no time to exit by itself.
        async with stack.open_client(
            misbehave(script), limits=attrs.evolve(HASTY, exit_seconds=500)
        ):
            pass

    opening = stack.start(connect)
    await until(lambda: os.path.exists("pid") and pids_in("pid"))
    await stack.skip(T + 3)
    with trio.fail_after(T / 2), pytest.raises(RequestTimeout, match=r"(?s)initialize.*a licence"):
        await opening.result()
    assert not alive(pids_in("pid"))


@trio_only
async def test_a_process_that_stops_reading_a_large_prompt_times_out_and_is_stopped(stack):
    agent = ScriptedAgent(methods={"session/new": [StopReading()]})
    async with stack.session(agent, limits=HASTY) as session:
        with pytest.raises(RequestTimeout, match="has not read"):
            await session.prompt("x" * 10_000_000, timeout_ms=100)
    assert not alive([stack.client.pid])


@trio_only
async def test_a_frozen_host_and_agent_finish_their_turn(stack):
    agent = ScriptedAgent([Say("before "), WaitFor("_go"), Say("after")])
    async with stack.session(agent, limits=Limits(wake_grace_seconds=T)) as session:
        turn = stack.start(session.prompt, "go")
        await until(lambda: session.state.messages[1:])
        psutil.Process(stack.client.pid).suspend()
        await stack.client.notify("_go", {})
        stack.clock.jump(10 * T)
        await trio.sleep(0.01)
        psutil.Process(stack.client.pid).resume()
        assert (await turn.result()).text == "before after"


async def test_nothing_is_left_of_a_stubborn_tree_under_a_launcher(stack):
    script = f"ignore_sigterm(); report({DETACHED}, sleeper(), file='pids'); launch(); sleeps()"
    agent = ScriptedAgent([StopReading(), Say("{{pid}}")])
    async with stack.session(agent, launcher=misbehave(script), limits=HASTY) as session:
        pids = [(await session.prompt("go")).text, *pids_in("pids")]
        assert len(set(alive(pids))) == 4
    assert not alive(pids)


async def test_an_exit_is_seen_while_a_grandchild_holds_the_pipes(stack):
    script = f"report({DETACHED}, file='pid'); become()"
    agent = ScriptedAgent([Say("bye"), Crash(7, "out of memory")])
    async with stack.session(agent, launcher=misbehave(script)) as session:
        with pytest.raises(AgentExited, match="out of memory") as caught:
            await session.prompt("go")
    assert (caught.value.returncode, caught.value.partial.text) == (7, "bye")
    assert not alive(pids_in("pid"))


async def test_an_agent_that_closes_stdout_and_then_exits_gives_its_code_and_reason(stack):
    script = r"err('no API key\n'); os.close(1); time.sleep(0.05); os._exit(3)"
    with pytest.raises(AgentExited, match="no API key") as caught:
        async with stack.open_client(misbehave(script), limits=Limits(exit_status_seconds=T)):
            pass
    assert (caught.value.returncode, caught.value.stderr) == (3, "no API key\n")


async def test_megabytes_of_stderr_neither_block_the_turn_nor_pile_up(stack):
    agent = ScriptedAgent([WriteStderr("x", 5_000_000), Say("done")])
    async with stack.session(agent) as session:
        assert (await session.prompt("go")).text == "done"
        assert 0 < len(stack.client.transport.stderr) <= Limits().stderr_bytes


async def test_a_turn_is_whole_when_the_agent_exits_right_after_it(stack):
    async with stack.session(ScriptedAgent([Flood(2000), Stop(), Crash(0)])) as session:
        result = await session.prompt("go")
    assert result.stop_reason == "end_turn"
    assert result.text.split() == [str(number) for number in range(2000)]


async def test_a_death_is_seen_and_swept_while_a_slow_consumer_has_stopped_the_reading(stack):
    script = (
        "report(sleeper(stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT), file='pid'); become()"
    )
    agent = ScriptedAgent([Say("x", times=2000), Stall()])
    limits = Limits(pause_backlog_bytes=1000)
    async with (
        stack.session(agent, launcher=misbehave(script), limits=limits) as session,
        session.stream("go") as turn,
    ):
        await until(lambda: turn.result.text)
        kill(stack.client.pid)
        with trio.fail_after(T / 2):
            await stack.client.wait_closed()
        assert not alive(pids_in("pid"))
        assert texts(await turn.next_batch()) == ["x" * 2000]
        with pytest.raises(AgentExited):
            await turn.next_batch()


@pytest.mark.parametrize("exists", [False, True], ids=["missing", "not-executable"])
async def test_a_command_that_cannot_run_is_named_with_the_path_searched(stack, tmp_path, exists):
    if exists:
        (tmp_path / "my-agent").write_text("#!/bin/sh\n")
    with pytest.raises(AgentNotStarted, match="my-agent") as caught:
        async with stack.open_client(["my-agent"], env={"PATH": str(tmp_path)}):
            pass
    assert str(tmp_path) in str(caught.value)


async def test_clients_close_out_of_order_twice_and_from_another_task(stack):
    agent = ScriptedAgent([Say("fine")])
    blocks = [stack.open_client(agent.argv()) for _ in range(2)]
    openings = [stack.start(block.__aenter__) for block in blocks]
    first, second = [await opening.result() for opening in openings]
    await blocks[0].__aexit__(None, None, None)
    await first.aclose()
    assert (await (await second.new_session()).prompt("go")).text == "fine"
    for closing in [stack.start(second.aclose) for _ in range(2)]:
        await closing.result()
        assert not alive([first.pid, second.pid])
    await blocks[1].__aexit__(None, None, None)


@pytest.mark.stacks(version=1)
async def test_a_shell_line_runs_in_a_shell_and_explicit_args_stay_literal(stack):
    command, *args = misbehave("print(*sys.argv[2:])")
    steps = [RunTerminal("echo one&& echo two"), Say("{{output}}")]
    steps += [RunTerminal(command, [*args, "$HOME", "%PATH%", '| "a"']), Say("{{output}}")]
    async with stack.session(ScriptedAgent(steps), terminals=True, in_memory=True) as session:
        assert (await session.prompt("go")).text.splitlines() == [
            "one",
            "two",
            '$HOME %PATH% | "a"',
        ]


@pytest.mark.stacks(version=1)
async def test_an_endless_printer_is_capped_between_characters_and_ends_with_the_client(stack):
    command, *args = misbehave("report(file='pid'); yes('😀😀😀')")
    create = {"sessionId": "{{session}}", "command": command, "args": args, "outputByteLimit": 1002}
    agent = ScriptedAgent(
        turns=[[SendRequest("terminal/create", create)]],
        methods={"_look": [SendRequest("terminal/output", "{{params}}")]},
    )
    async with stack.session(agent, terminals=True, in_memory=True) as session:
        await session.prompt("go")
        this = {"sessionId": session.id, **agent.answers("terminal/create")[0]}
        while not (cut := [a for a in agent.answers("terminal/output") if a["truncated"]]):
            await stack.client.notify("_look", this)
            await trio.sleep(0.02)
    output = cut[-1]["output"]
    assert set(output) == set("😀\n") and 990 < len(output.encode()) <= 1002
    assert not alive(pids_in("pid"))


INTERRUPTED_HOST = """
import signal, sys, trio, acp_client

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN

async def main():
    async with acp_client.open_client(sys.argv[1:]) as client:
        async with (await client.new_session()).stream("go") as turn:
            async for update in turn:
                print(client.pid, flush=True)

try:
    trio.run(main)
except KeyboardInterrupt:
    sys.exit(130)
"""


@needs_signals
def test_ctrl_c_leaves_as_itself_and_stops_the_agent():
    agent = ScriptedAgent([Say("working"), Stall()])
    command = [sys.executable, "-c", INTERRUPTED_HOST, *agent.argv()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host:
        pid = host.stdout.readline()
        host.send_signal(signal.SIGINT)
    assert host.returncode == 130 and not alive([pid])
    assert agent.methods[-1] == "session/cancel"
