"""The scripted agent calls tools over acp by itself. Over stdio, the test plays its MCP client."""

import asyncio
import json
import os
import socket
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import mcp
import pytest
import trio

from acp_client import (
    AcpError,
    AgentExited,
    NotSupported,
    RequestTimeout,
    RpcError,
    Rule,
    Rules,
    aio,
    open_client,
    sync,
)
from acp_client.testing import (
    Background,
    Crash,
    Fail,
    ReplayAgent,
    Say,
    ScriptedAgent,
    SendRequest,
    SendUpdate,
    Sleep,
    Stall,
)
from acp_client.testing.scripted import spelling

OPTIONS = [
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


@pytest.fixture
def over_acp(monkeypatch):
    monkeypatch.setattr(spelling, "_FEATURES", (*spelling._FEATURES, "mcp_acp"))
    return lambda *steps, name="scripted": ScriptedAgent([*steps, Say("Done")], name=name)


def call(name, server="tools-1", **arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": 7}}
    message = {"serverId": server, "requestId": "r", "method": "tools/call", "params": params}
    return SendRequest("mcp/message", message)


def results(agent):
    found = [answer["result"] for answer in agent.answers("mcp/message")]
    return [(each.get("isError", False), each["content"][0]["text"]) for each in found]


def spell(word: str) -> str:
    """Spell a word."""
    if not word:
        raise LookupError("There is no word.")
    return "-".join(word)


async def prompt_with(agent, tools, **options):
    async with open_client(agent.transport(), **options) as client:
        return await (await client.new_session(tools=tools)).prompt("Go")


async def test_bad_arguments_and_exceptions_go_back_to_the_model(over_acp):
    def quits():
        sys.exit(3)

    def opaque():
        return object()

    steps = call("spell", word="ab"), call("spell", word=1), call("spell", word="")
    agent = over_acp(*steps, call("quits"), call("opaque"))
    assert (await prompt_with(agent, [spell, quits, opaque])).ok
    assert results(agent) == [
        (False, "a-b"),
        (True, "The arguments of spell are wrong:\n- word: 1 is not of type 'string'"),
        (True, "LookupError: There is no word."),
        (True, "SystemExit: 3"),
        (True, "TypeError: there is no JSON for object"),
    ]


async def test_the_model_learns_what_failed_in_a_tools_own_tasks(over_acp):
    async def fan_out():
        async with trio.open_nursery():
            spell("")

    await prompt_with(agent := over_acp(call("fan_out")), [fan_out])
    assert results(agent) == [(True, "LookupError: There is no word.")]


async def test_rules_see_a_path_whatever_its_parameter_is_called(over_acp):
    def apply(diffs: list[Path], text: str = "", key: Path = Path()) -> str:
        return "ran"

    agent = over_acp(call("apply", diffs=[".env"]), call("apply", diffs=["a"], text=".env"))
    rules = Rules([Rule("deny", paths=[".env"])])
    await prompt_with(agent, [partial(apply, key=Path(".env"))], permissions=rules)
    assert [is_error for is_error, _ in results(agent)] == [True, False]


async def test_an_unknown_tool_or_server_is_an_error(over_acp):
    agent = over_acp(call("other"), call("spell", "tools-2"))
    await prompt_with(agent, [spell])
    inner, outer = agent.answers("mcp/message")
    assert (inner["error"]["code"], outer["code"]) == (-32602, -32002)


async def test_the_clock_stands_still_and_the_agent_hears_of_progress(over_acp, autojump_clock):
    async def slow() -> int:
        await trio.sleep(35)
        return 1

    agent = over_acp(call("slow"))
    assert (await prompt_with(agent, [slow], timeout_ms=7000)).ok
    assert results(agent) == [(False, "1")]
    beats = [params["params"] for params in agent.params("mcp/message")]
    assert beats == [{"progressToken": 7, "progress": seconds} for seconds in (10, 20, 30)]


@pytest.mark.usefixtures("over_acp")
async def test_a_tool_holds_no_other_sessions_timer(autojump_clock):
    async def slow() -> int:
        await trio.sleep(35)
        return 1

    agent = ScriptedAgent(prompts={"Work": [call("slow"), Say("Done")], "Hang": [Sleep(3600)]})
    async with open_client(agent.transport(), timeout_ms=7000, activity="session") as client:
        busy, stuck = await client.new_session(tools=[slow]), await client.new_session()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(busy.prompt, "Work")
            began = trio.current_time()
            with pytest.raises(RequestTimeout):
                await stuck.prompt("Hang")
            assert trio.current_time() - began == pytest.approx(7)
    assert results(agent) == [(False, "1")]


@pytest.mark.parametrize("ending", ["deadline", "crash", "close"])
async def test_a_tool_ends_with_its_turn(over_acp, autojump_clock, ending):
    ended_at = []

    async def forever():
        try:
            if ending == "close":
                closing.start_soon(session.close)
            await trio.sleep_forever()
        finally:
            ended_at.append(trio.current_time() - began)

    crash = [Background([Sleep(3), Crash()])] if ending == "crash" else []
    agent = over_acp(*crash, call("forever"))
    async with open_client(agent.transport()) as client, trio.open_nursery() as closing:
        session, began = await client.new_session(tools=[forever]), trio.current_time()
        with suppress(AcpError):
            await session.prompt("Go", deadline_ms=9000)
        await trio.sleep(1)
        assert ended_at == [pytest.approx({"deadline": 9, "crash": 3, "close": 0}[ending], abs=0.5)]


async def test_a_tool_cannot_prompt_the_session_that_waits_for_it(over_acp):
    async def again():
        await session.prompt("More")

    agent = over_acp(call("again"))
    async with open_client(agent.transport()) as client:
        session = await client.new_session(tools=[again])
        await session.prompt("Go")
    assert "cannot prompt the session" in results(agent)[0][1]


async def test_rules_deny_a_call_or_ask_about_it(over_acp, tmp_path):
    def show(path: str) -> str:
        return path

    asked = []
    rules = Rules(
        [Rule("deny", paths=".env"), Rule("ask", tools="spell")],
        ask=lambda request: asked.append(request.title) or len(asked) == 1,
    )
    shows = call("show", path=".env"), call("show", path="a")
    agent = over_acp(*shows, call("spell", word="a"), call("spell", word="b"))
    result = await prompt_with(agent, [show, spell], permissions=rules, cwd=tmp_path)
    refusal = (True, "The user's rules refuse this call.")
    assert results(agent) == [refusal, (False, "a"), (False, "a"), refusal]
    assert asked == ["spell", "spell"]
    assert [each.raw_input for each in result.refused] == [{"path": ".env"}, {"word": "b"}]


CODEX = {"kind": "execute", "rawInput": {"server": "SERVER", "tool": "spell"}}
GEMINI = {"server_name": "SERVER", "tool_name": "spell"}


@pytest.mark.parametrize(
    ("agent_name", "report", "answer"),
    [
        ("claude", {"name": "mcp__SERVER__spell"}, "yes"),
        ("codex", CODEX | {"_meta": {"is_mcp_tool_call": True}}, "yes"),
        ("gemini", {"_meta": {"gemini-cli": {"mcp": GEMINI}}}, "yes"),
        ("OpenCode", {"title": "SERVER_spell"}, "yes"),
        ("fast-agent-acp", {"title": "SERVER/spell"}, "yes"),
        ("any", {"title": "spell", "name": "spell"}, "no"),
        ("any", {"title": "mcp__SERVER__spell"}, "no"),
        ("any", {"name": "mcp__other__spell"}, "no"),
        ("any", {"name": "mcp__SERVER__spell_more"}, "no"),
        ("any", {"name": "mcp__SERVER__spell", "kind": "execute"}, "no"),
        ("claude", {"name": "Task", "title": "SERVER_spell"}, "no"),
        ("codex", CODEX, "no"),
        ("gemini", {"_meta": {"gemini-cli": {"mcp": GEMINI | {"server_name": "x"}}}}, "no"),
        ("OpenCode", {"title": "SERVER_spell", "kind": "execute"}, "no"),
    ],
)
async def test_passing_a_tool_approves_it_and_nothing_else(over_acp, agent_name, report, answer):
    report = json.loads(json.dumps(report).replace("SERVER", "{{prompt}}"))
    ask = {"sessionId": "{{session}}", "toolCall": {"toolCallId": "c"}, "options": OPTIONS}
    agent = over_acp(
        SendUpdate({"sessionUpdate": "tool_call", "toolCallId": "c", "title": "", **report}),
        SendRequest("session/request_permission", ask),
        name=agent_name,
    )
    async with open_client(agent.transport()) as client:
        session, without = await client.new_session(tools=[spell]), await client.new_session()
        for each in (session, without):
            await each.prompt(agent.params("session/new")[0]["mcpServers"][0]["name"])
    answers = agent.answers("session/request_permission")
    assert [each["outcome"]["optionId"] for each in answers] == [answer, "no"]


async def test_where_servers_are_shared_each_session_runs_only_its_own(over_acp, autojump_clock):
    def marked(mark):
        async def who() -> str:
            await trio.sleep(1)
            return mark

        return who

    report = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "{{prompt}}_who"}
    agent = over_acp(SendUpdate(report | {"rawInput": {}}), call("who"), name="OpenCode")
    async with open_client(agent.transport()) as client, trio.open_nursery() as nursery:
        sessions = [await client.new_session(tools=[marked(mark)]) for mark in "ab"]
        sessions.append(await client.new_session())
        for session in sessions:
            nursery.start_soon(
                session.prompt, agent.params("session/new")[0]["mcpServers"][0]["name"]
            )
            await trio.sleep(0.2)
    assert results(agent) == [
        (True, "This tool belongs to another session."),
        (False, "a"),
        (False, "b"),
    ]


async def test_shared_calls_that_cannot_be_told_apart_are_refused(over_acp, autojump_clock):
    report = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "{{prompt}}_spell"}
    steps = SendUpdate(report | {"rawInput": {}}), call("spell"), Sleep(5)
    agent = over_acp(*steps, name="OpenCode")
    async with open_client(agent.transport()) as client, trio.open_nursery() as nursery:
        sessions = [await client.new_session(tools=[partial(spell, word=word)]) for word in "ab"]
        name = agent.params("session/new")[0]["mcpServers"][0]["name"]
        for session in sessions:
            nursery.start_soon(session.prompt, name)
    assert [(failed, "Try it again" in text) for failed, text in results(agent)] == [
        (True, True)
    ] * 2


async def test_a_replay_speaks_of_the_live_clients_tools(over_acp, tmp_path):
    report = {"toolCallId": "c", "name": "mcp__{{prompt}}__spell"}
    ask = {"sessionId": "{{session}}", "toolCall": report, "options": OPTIONS}
    agent, record = over_acp(SendRequest("session/request_permission", ask)), tmp_path / "traffic"
    async with open_client(agent.transport(), record=record) as client:
        session = await client.new_session(tools=[spell])
        await session.prompt(agent.params("session/new")[0]["mcpServers"][0]["name"])
    result = await prompt_with(ReplayAgent(record), [partial(spell)])
    assert [each.permission for each in result.tool_calls] == ["allowed"]


async def test_a_remote_agent_without_acp_is_refused():
    agent = ScriptedAgent()
    async with open_client(agent.transport(), remote_paths=True) as client:
        with pytest.raises(NotSupported, match="runs elsewhere"):
            await client.new_session(tools=[spell])
        assert await client.new_session(tools=[])


def server_of(agent, method="session/new"):
    (server,) = agent.params(method)[-1]["mcpServers"]
    env = {pair["name"]: pair["value"] for pair in server["env"]}
    return [server["command"], *server["args"]], env


@contextmanager
def stub_of(agent, method="session/new"):
    argv, env = server_of(agent, method)
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env=os.environ | env, stdin=pipe, stdout=pipe, bufsize=0) as stub:
        yield stub


def send(stub, key, method, **params):
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    stub.stdin.write(json.dumps(message | ({"id": key} if key else {})).encode() + b"\n")


def receive(stub):
    return json.loads(stub.stdout.readline())


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_official_mcp_client_calls_a_tool(mode):
    async def main():
        argv, env = server_of(agent)
        server = mcp.StdioServerParameters(command=argv[0], args=argv[1:], env=env)
        async with mcp.Client(server, mode=mode) as client:
            (tool,) = (await client.list_tools()).tools
            result = await client.call_tool(tool.name, {"word": "ab"})
        return tool.description, result.content[0].text

    agent = ScriptedAgent()
    with sync.open_client(agent.transport()) as client:
        client.new_session(tools=[spell])
        assert asyncio.run(main()) == ("Spell a word.", "a-b")


def with_trio(agent, tools, drive):
    async def main():
        async with open_client(agent.transport()) as client, trio.open_nursery() as nursery:
            session = await client.new_session(tools=tools)
            nursery.start_soon(session.prompt, "Go")
            await trio.to_thread.run_sync(drive, lambda: trio.from_thread.run(session.cancel))

    trio.run(main)


def with_aio(agent, tools, drive):
    async def main():
        async with aio.open_client(agent.transport()) as client:
            session, loop = await client.new_session(tools=tools), asyncio.get_running_loop()
            turn = asyncio.create_task(session.prompt("Go"))
            await asyncio.to_thread(
                drive, lambda: asyncio.run_coroutine_threadsafe(session.cancel(), loop).result()
            )
            await turn

    asyncio.run(main())


def with_sync(agent, tools, drive):
    with sync.open_client(agent.transport()) as client:
        session = client.new_session(tools=tools)
        with session.stream("Go"):
            drive(session.cancel)


@pytest.mark.parametrize("run", [with_trio, with_aio, with_sync])
def test_tools_run_side_by_side_and_a_cancel_reaches_each(run):
    started, ended = threading.Semaphore(0), threading.Semaphore(0)

    def blocks():
        started.release()
        sync.cancellation().result()
        ended.release()

    async def waits():
        started.release()
        try:
            await (trio if run is with_trio else asyncio).sleep(1000)
        finally:
            ended.release()

    def drive(cancel):
        with stub_of(agent) as stub:
            for key, name in enumerate(["blocks", "waits"] * 2, 1):
                send(stub, key, "tools/call", name=name)
                assert started.acquire(timeout=20)
            for key in (1, 2):
                send(stub, None, "notifications/cancelled", requestId=key)
                assert ended.acquire(timeout=20)
            send(stub, 5, "tools/call", name="spell", arguments={"word": "ab"})
            assert receive(stub)["result"]["content"][0]["text"] == "a-b"
            cancel()
            for _ in range(2):
                assert ended.acquire(timeout=20)
                assert receive(stub)["result"]["isError"]

    agent = ScriptedAgent([Stall()])
    run(agent, [blocks, waits, spell], drive)
    assert not os.path.exists(os.path.dirname(server_of(agent)[0][-1]))


def test_bad_lines_are_answered_and_the_stub_ends_with_its_session(tmp_path):
    agent, record = ScriptedAgent(), tmp_path / "traffic.jsonl"
    with sync.open_client(agent.transport(), record=record) as client:
        session = client.new_session(tools=[spell])
        with stub_of(agent) as stub:
            stub.stdin.write(b'\r\nnonsense\n[]\n{"id": 1, "method": "\\ud800"}\n')
            send(stub, 2, "resources/list")
            errors = [receive(stub) for _ in range(4)]
            codes = [(each["id"], each["error"]["code"]) for each in errors]
            assert codes == [(None, -32700), (None, -32600), (1, -32700), (2, -32601)]
            session.close()
            assert stub.wait(20) == 0
        with stub_of(agent) as stub:
            assert stub.wait(20) == 1
    (token,) = server_of(agent)[1].values()
    assert token not in record.read_text() and "mcpServers" in record.read_text()


@pytest.mark.parametrize("unix", [True, False])
def test_nobody_is_heard_without_the_token(unix, monkeypatch):
    if unix and sys.platform == "win32":
        pytest.skip("needs Unix sockets")
    agent = ScriptedAgent()
    with sync.open_client(agent.transport()) as client:
        with monkeypatch.context() as patch:
            if not unix:
                patch.delattr(socket, "AF_UNIX", raising=False)
            client.new_session(tools=[spell])
        argv, env = server_of(agent)
        if unix:
            assert stat.S_IMODE(Path(argv[-1]).parent.stat().st_mode) == 0o700
        with stub_of(agent) as stub:
            send(stub, 1, "ping")
            assert receive(stub)["result"] == {}
        wrong = os.environ | dict.fromkeys(env, "0" * 32)
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, env=wrong, stdin=pipe, stdout=pipe, bufsize=0) as stub:
            assert stub.stdout.read() == b""


def test_a_refused_session_leaves_nothing_listening():
    agent = ScriptedAgent(methods={"session/new": [Fail("No")]})
    with sync.open_client(agent.transport()) as client:
        with pytest.raises(RpcError):
            client.new_session(tools=[spell])
        with stub_of(agent) as stub:
            assert stub.wait(20) == 1


def test_a_restart_closes_the_old_server_and_opens_another():
    agent = ScriptedAgent()
    with sync.open_client(agent.argv()) as client:
        client.new_session(tools=[spell]).prompt("Hello")
        client.restart()
        with stub_of(agent) as stub:
            assert stub.wait(20) == 1
        with stub_of(agent, "session/resume") as stub:
            send(stub, 1, "tools/call", name="spell", arguments={"word": "ab"})
            assert receive(stub)["result"]["content"][0]["text"] == "a-b"


def test_a_pooled_session_has_its_tools_on_the_next_agent():
    agent = ScriptedAgent([Say("Hello")], prompts={"crash": [Crash()]})
    with sync.open_pool(agent.transport, backoff_ms=0) as pool:
        session = pool.new_session(tools=[spell])
        with pytest.raises(AgentExited):
            session.prompt("crash")
        session.prompt("Again")
        with stub_of(agent, "session/resume") as stub:
            send(stub, 1, "tools/call", name="spell", arguments={"word": "ab"})
            assert receive(stub)["result"]["content"][0]["text"] == "a-b"
