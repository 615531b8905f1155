import math
import os
import sys
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing
from hypothesis import given, settings, strategies as st

from acp_client.base.limits import Limits
from acp_client.base.runtime import resolved
from acp_client.engine.workspace import Workspace
from acp_client.errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from acp_client.host.context import Host
from acp_client.host.terminals import Terminal, TerminalOutput, TerminalService
from acp_client.process.command import essential_variables
from acp_client.runtime.trio_runtime import TrioRuntime
from fixtures.processes import alive, misbehave, until
from fixtures.systems import WINDOWS

READ = f'"{sys.executable}" -IS -c "open(0).read()"'


class Agent:
    """Calls the handlers as an agent's requests would."""

    def __init__(self, service, workspaces):
        self.service = service
        self.workspaces = workspaces

    async def call(self, method, terminal=None, session="s", **params):
        handler = self.service.handlers()[f"terminal/{method}"]
        params = {"sessionId": session, "terminalId": terminal, **params}
        return await resolved(handler.function(params))

    async def create(self, command, **params):
        if isinstance(command, list):
            command, *params["args"] = command
        return (await self.call("create", command=command, **params))["terminalId"]

    async def run(self, command, **params):
        terminal = await self.create(command, **params)
        await self.call("wait_for_exit", terminal)
        return await self.call("output", terminal)

    async def pids(self, terminal, session="s"):
        await until(lambda: self.service.output(session, terminal).text.endswith("\n"))
        return self.service.output(session, terminal).text.split()

    async def refused(self, code, text, method, *args, **params):
        with pytest.raises(RpcError, match=text) as caught:
            await self.call(method, *args, **params)
        assert caught.value.code == code


@pytest.fixture
def serving(tmp_path):
    @asynccontextmanager
    async def serving(terminals=True, environment=None, **limits):
        workspaces = {name: Workspace(name, tmp_path, (tmp_path,)) for name in ("s", "other")}
        async with trio.open_nursery() as tasks:
            service = TerminalService(
                terminals,
                lambda params: workspaces[params["sessionId"]],
                tasks,
                Host(TrioRuntime(), Limits(**limits)),
                environment,
            )
            try:
                yield Agent(service, workspaces)
            finally:
                await service.aclose()

    return serving


class Editor:
    def __init__(self):
        self.started, self.stopped = [], []

    def start(self, terminal):
        self.started.append(terminal)

    async def stop(self, terminal):
        self.stopped.append(terminal)
        terminal.finish(-15)


async def test_a_lone_command_runs_in_a_shell_with_no_input(serving):
    async with serving() as agent:
        assert await agent.run(f"{READ}&& echo b&& >&2 echo c&& exit 3") == {
            "output": f"b{os.linesep}c{os.linesep}",
            "truncated": False,
            "exitStatus": {"exitCode": 3, "signal": None},
        }


async def test_explicit_args_stay_literal(serving):
    async with serving() as agent:
        result = await agent.run([*misbehave("out(sys.argv[2])"), '$HOME; %PATH% & "*" \\'])
    assert result["output"] == '$HOME; %PATH% & "*" \\'


async def test_the_path_of_a_program_may_have_spaces(serving, tmp_path):
    tool = tmp_path / ("my tool.cmd" if WINDOWS else "my tool")
    tool.write_text("@echo ran" if WINDOWS else "#!/bin/sh\necho ran")
    tool.chmod(0o755)
    async with serving() as agent:
        assert (await agent.run(f"./{tool.name}"))["output"] == f"ran{os.linesep}"


async def test_a_command_gets_its_folder_and_only_the_agents_environment(
    serving, tmp_path, monkeypatch
):
    monkeypatch.setenv("WITHHELD", "secret")
    (tmp_path / "sub").mkdir()
    async with serving(environment=essential_variables() | {"A": "a"}) as agent:
        env = [{"name": "B", "value": "b"}]
        command = misbehave("print(*map(os.getenv, ['A', 'B', 'WITHHELD']), os.getcwd())")
        result = await agent.run(command, env=env, cwd=str(tmp_path / "sub"))
    assert result["output"].rstrip() == f"a b None {tmp_path / 'sub'}"


@pytest.mark.parametrize(
    ("params", "code", "text"),
    [
        ({"cwd": ".."}, INVALID_PARAMS, "outside"),
        ({"cwd": "gone"}, NOT_FOUND, "no such folder"),
        ({"cwd": 5}, INVALID_PARAMS, "cwd"),
        ({"args": ["a", 5]}, INVALID_PARAMS, "args"),
        ({"args": "a"}, INVALID_PARAMS, "args"),
        ({"env": {"A": "b"}}, INVALID_PARAMS, "env"),
        ({"env": [{"name": "A=", "value": ""}]}, INVALID_PARAMS, "env"),
        ({"command": ""}, INVALID_PARAMS, "empty"),
        ({"command": "no-such-tool", "args": ["a"]}, INVALID_PARAMS, "not found on the PATH"),
    ],
)
async def test_a_bad_create_is_refused_and_takes_no_place(serving, params, code, text):
    async with serving(max_terminals=1) as agent:
        await agent.refused(code, text, "create", **{"command": "true", **params})
        await agent.create("true")
        await agent.refused(INTERNAL_ERROR, "max_terminals", "create", command="true")


async def test_kill_keeps_the_id_and_release_voids_it(serving):
    async with serving() as agent:
        terminal = await agent.create(misbehave(r"out('\033[1m'); report(); sleeps()"))
        pids = await agent.pids(terminal)
        assert "exitStatus" not in await agent.call("output", terminal)
        await agent.refused(NOT_FOUND, "no terminal", "kill", terminal, session="other")
        await agent.call("kill", terminal)
        assert alive(pids) == []
        status = (
            {"exitCode": 1, "signal": None} if WINDOWS else {"exitCode": None, "signal": "SIGTERM"}
        )
        assert await agent.call("wait_for_exit", terminal) == status
        assert (await agent.call("output", terminal))["output"] == f"\x1b[1m{pids[0]}\n"
        await agent.call("release", terminal)
        for method in ("output", "wait_for_exit", "kill", "release"):
            await agent.refused(NOT_FOUND, "no terminal", method, terminal)
        shown = agent.service.output("s", terminal)
        assert shown == TerminalOutput(f"{pids[0]}\n", False, False, 1 if WINDOWS else -15)


async def test_a_background_job_outlives_its_command_but_not_the_release(serving):
    async with serving(drain_seconds=0.01) as agent:
        terminal = await agent.create(misbehave("report(sleeper(stdout=1))"))
        assert (await agent.call("wait_for_exit", terminal))["exitCode"] == 0
        pids = await agent.pids(terminal)
        assert len(alive(pids)) == 1
        await agent.call("release", terminal)
        assert alive(pids) == []


async def test_a_session_takes_only_its_own_terminals_with_it(serving):
    async with serving(terminate_seconds=0.2) as agent:
        ours = await agent.pids(await agent.create(misbehave("stubborn")))
        other = await agent.create(misbehave("report(); sleeps()"), session="other")
        theirs = await agent.pids(other, "other")
        agent.service.release_all("s")
        await until(lambda: alive(ours + theirs) == theirs)
    assert alive(theirs) == []
    await agent.refused(INTERNAL_ERROR, "closing", "create", command="true")


async def test_an_endless_printer_is_capped_between_characters(serving):
    async with serving() as agent:
        terminal = await agent.create(misbehave("yes('€€€')"), outputByteLimit=1001)
        await until(lambda: agent.service.output("s", terminal).truncated)
        result = await agent.call("output", terminal)
    assert result["truncated"]
    assert set(result["output"]) == {"€", "\n"}
    assert 997 <= len(result["output"].encode()) <= 1001


async def test_the_end_of_a_long_output_is_there_at_the_exit(serving):
    async with serving(terminal_output_bytes=10, drain_seconds=500) as agent:
        command = misbehave(r"out(bytes(5_000_000)); out('the very end\n')")
        result = await agent.run(command, outputByteLimit=99)
    assert result["output"] == " very end\n"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text("aé€😀"), st.binary(max_size=9), st.integers(0, 20), st.integers(1, 5))
def test_output_is_the_longest_ending_that_fits(text, noise, limit, step):
    async def check():
        terminal, data = Terminal("s", [], None, {}, limit), text.encode()
        for start in range(0, len(data), step):
            terminal.write(data[start : start + step])
            assert terminal.output().text in text
        endings = (text[start:] for start in range(len(text) + 1))
        assert terminal.output().text == next(x for x in endings if len(x.encode()) <= limit)
        assert terminal.output().truncated == (len(data) > limit)
        terminal.write(noise)
        terminal.finish(0)
        assert len(terminal.output().text.encode()) <= limit

    trio.run(check)


@pytest.mark.parametrize(("tool_timeout", "window"), [(0, 900), (2000, 2000)])
async def test_only_silence_kills_a_command_that_is_waited_for(
    serving, mock_clock, tool_timeout, window
):
    editor = Editor()
    async with serving(editor) as agent:
        agent.workspaces["s"].tool_timeout_seconds = tool_timeout
        terminal = await agent.create("make")
        mock_clock.autojump_threshold = 0
        await trio.sleep(10 * window)
        assert editor.stopped == []

        async def chatter():
            for _ in range(5):
                await trio.sleep(window - 1)
                editor.started[0].write(".")

        began = trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(chatter)
            assert (await agent.call("wait_for_exit", terminal))["signal"] == "SIGTERM"
        assert trio.current_time() - began == 5 * (window - 1) + window
        assert agent.service.handlers()["terminal/wait_for_exit"].watchdog_seconds == math.inf


async def test_an_editor_reports_from_its_own_thread_and_is_stopped_once(serving, tmp_path):
    editor = Editor()
    async with serving(editor) as agent:
        terminal_id = await agent.create("make", args=["all"], env=[{"name": "A", "value": "b"}])
        [terminal] = editor.started
        assert (terminal.argv, terminal.cwd, terminal.env) == (
            ["make", "all"],
            tmp_path,
            {"A": "b"},
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.call, "wait_for_exit", terminal_id)
            await trio.testing.wait_all_tasks_blocked()
            await trio.to_thread.run_sync(lambda: (terminal.write("ok"), terminal.finish(2)))
        await agent.call("kill", terminal_id)
        await agent.call("release", terminal_id)
        assert agent.service.output("s", terminal_id) == TerminalOutput("ok", False, False, 2)
    assert editor.stopped == [terminal]


async def test_a_cancelled_create_is_stopped_and_takes_no_place(serving):
    class Slow(Editor):
        async def start(self, terminal):
            self.started.append(terminal)
            if len(self.started) == 1:
                scope.cancel()
                await trio.sleep_forever()

    editor = Slow()
    async with serving(editor, max_terminals=1) as agent:
        with trio.CancelScope() as scope:
            await agent.create("make")
        assert await until(lambda: editor.stopped) == editor.started
        await agent.create("make")


@pytest.mark.parametrize("hangs", [False, True])
async def test_an_editor_that_fails_to_stop_cannot_hold_up_closing(serving, mock_clock, hangs):
    class Broken(Editor):
        async def stop(self, terminal):
            await trio.sleep(math.inf if hangs else 0)
            raise RuntimeError

    async with serving(Broken()) as agent:
        terminals = [await agent.create("make") for _ in range(3)]
        mock_clock.autojump_threshold = 0
    assert trio.current_time() <= 5
    assert not any(agent.service.output("s", terminal).running for terminal in terminals)


async def test_only_the_latest_released_output_is_kept(serving):
    editor = Editor()
    async with serving(editor, terminal_output_bytes=10) as agent:
        for _ in range(6):
            terminal = await agent.create("make")
            editor.started[-1].write("x" * 10)
            await agent.call("release", terminal)
    kept = [agent.service.output("s", terminal.id) is not None for terminal in editor.started]
    assert kept == [False, False, True, True, True, True]
