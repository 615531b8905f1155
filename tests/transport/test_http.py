"""What Streamable HTTP adds: a stream for each session, and faults that concern only one."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from acp_client import (
    ConnectionClosed,
    Limits,
    LocalFiles,
    RequestTimeout,
    RpcError,
    allow_all,
    open_client,
)
from acp_client.base.threads import poll
from acp_client.testing import (
    AskPermission,
    Fail,
    Flood,
    IgnoreCancel,
    Once,
    ReadFile,
    Reply,
    Say,
    ScriptedAgent,
    SendUpdate,
    Stall,
    WaitFor,
)
from fixtures.relay import background
from fixtures.remote_server import remote_server

QUICK = Limits(drain_seconds=0.02, replay_settle_seconds=0.05)
STALLING = {"stall": [Say("so far"), Stall()]}


@asynccontextmanager
async def connected(agent, limits=QUICK, **options):
    async with (
        remote_server(agent.serve, "http") as server,
        open_client(server.url, limits=limits, **options) as client,
    ):
        yield server, client


def refusing(is_wanted, status):
    """Refuse the first request that `is_wanted`."""
    refused = []

    async def intercept(request):
        if not refused and is_wanted(request):
            refused.append(request)
            return status, [], b"Not now"

    return intercept


def is_prompt(request):
    return request.message.get("method") == "session/prompt"


def subagent(session_id, state):
    update = {"sessionUpdate": "subagent_update", "sessionId": session_id}
    return SendUpdate({**update, "state": {"state": state}})


async def cut_in_mid_turn(server, session, stream):
    async with session.stream("stall") as turn:
        async for update in turn:
            if update.session_update == "agent_message_chunk" and update.content.text == "so far":
                server.cut_stream(stream)


async def test_a_stream_is_open_before_its_first_post_and_closes_with_its_session():
    async with connected(ScriptedAgent()) as (server, client):
        session = await client.new_session(cwd=".")
        await session.prompt("go")
        await session.close()
        await poll(lambda: not server.streams)
    seen = [(request.method, request.headers.get("acp-session-id")) for request in server.requests]
    assert seen == [
        ("POST", None),
        ("GET", None),
        ("POST", None),
        ("GET", session.id),
        ("POST", session.id),
        ("POST", session.id),
        ("DELETE", None),
    ]


async def test_a_failed_load_leaves_no_stream():
    async with connected(ScriptedAgent()) as (server, client):
        with pytest.raises(RpcError):
            await client.load_session("unknown", cwd=".")
        await poll(lambda: not server.streams)


async def test_a_subagent_gets_a_stream_until_its_parent_closes():
    text = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hi"}}
    agent = ScriptedAgent([subagent("child", "running"), SendUpdate(text, session="child")])
    async with connected(agent) as (server, client):
        session = await client.new_session(cwd=".")
        await session.prompt("go")
        child = session.children["child"]
        await poll(lambda: child.state.messages)
        assert child.state.messages[0].text == "hi"
        await session.close()
        await poll(lambda: not server.streams)


async def test_only_the_latest_idle_subagents_keep_a_stream():
    agent = ScriptedAgent(
        [subagent("busy", "running"), *[subagent(f"{n}", "idle") for n in range(40)]]
    )
    async with connected(agent) as (server, client):
        session = await client.new_session(cwd=".")
        await session.prompt("go")
        await poll(lambda: server.streams == {session.id, "busy", *map(str, range(8, 40))})


async def test_more_sessions_than_a_default_pool_holds_run_at_once():
    answers = []

    async def converse(number):
        session = await client.new_session(cwd=".")
        answers.append((await session.prompt(str(number))).text)

    agent = ScriptedAgent([Say("{{prompt}}")])
    async with connected(agent) as (_, client), trio.open_nursery() as nursery:
        for number in range(110):
            nursery.start_soon(converse, number)
    assert sorted(map(int, answers)) == list(range(110))


async def test_a_slow_post_holds_up_its_own_session_and_cancel_alone():
    arrived, may_pass = trio.Event(), trio.Event()

    async def hold(request):
        if request.message.get("method") == "_slow":
            arrived.set()
            await may_pass.wait()

    agent = ScriptedAgent(methods={"_slow": [Stall()]})
    async with connected(agent) as (server, client):
        server.intercept = hold
        slow = await client.new_session(cwd=".")
        async with background() as tasks:
            tasks.start_soon(client.request, "_slow", {"sessionId": slow.id})
            await arrived.wait()
        await client.notify("_after", {"sessionId": slow.id})
        await (await client.new_session(cwd=".")).prompt("go")
        may_pass.set()
        await agent.wait_for("_after")
    assert agent.methods[-4:] == ["session/prompt", "_slow", "$/cancel_request", "_after"]


@pytest.mark.parametrize("version", [1, 2])
async def test_a_refused_post_fails_only_its_request(version):
    async with connected(ScriptedAgent([Say("hi")]), protocol_version=version) as (server, client):
        server.intercept = refusing(is_prompt, 503)
        session = await client.new_session(cwd=".")
        with pytest.raises(RpcError, match=r"session/prompt could not be posted.*503.*Not now"):
            await session.prompt("go")
        assert (await session.prompt("go")).text == "hi"


@pytest.mark.parametrize("status", [401, 403, 404, 410])
async def test_lost_credentials_or_a_forgotten_connection_end_it(status):
    async with connected(ScriptedAgent()) as (server, client):
        server.intercept = refusing(is_prompt, status)
        with pytest.raises(ConnectionClosed, match=f"HTTP {status}"):
            await (await client.new_session(cwd=".")).prompt("go")


async def test_an_answer_that_cannot_be_posted_fails_its_turn():
    agent = ScriptedAgent([AskPermission(allowed=[Say("allowed")])])
    async with connected(agent, permissions=allow_all) as (server, client):
        server.intercept = refusing(lambda request: "result" in request.message, 500)
        session = await client.new_session(cwd=".")
        with pytest.raises(RpcError, match="A response could not be posted"):
            await session.prompt("go")
        assert (await session.prompt("go")).text == "allowed"


@pytest.mark.parametrize("version", [1, 2])
async def test_a_lost_session_stream_fails_only_its_turn(version):
    late = [IgnoreCancel(), Say("so far"), WaitFor("session/cancel"), Say(", and more")]
    agent = ScriptedAgent([Say("next")], prompts={"stall": late})
    async with connected(agent, protocol_version=version) as (server, client):
        session, other = await client.new_session(cwd="."), await client.new_session(cwd=".")
        with pytest.raises(RpcError, match=r"session's stream.*was lost") as caught:
            await cut_in_mid_turn(server, session, session.id)
        assert caught.value.partial.text == "so far, and more"
        assert [(await each.prompt("go")).text for each in (session, other)] == ["next", "next"]


@pytest.mark.parametrize("version", [1, 2])
async def test_a_turn_fails_when_its_lost_stream_cannot_be_reopened(version):
    agent = ScriptedAgent(prompts=STALLING)
    async with connected(agent, protocol_version=version) as (server, client):
        session = await client.new_session(cwd=".")
        await session.prompt("go")
        server.intercept = refusing(lambda request: request.method == "GET", 500)
        with pytest.raises(RpcError, match="was lost"):
            await cut_in_mid_turn(server, session, session.id)
        await agent.wait_for("session/cancel")


async def test_a_lost_connection_stream_ends_the_connection():
    limits = Limits(exit_status_seconds=0.05)
    async with connected(ScriptedAgent(prompts=STALLING), limits) as (server, client):
        with pytest.raises(ConnectionClosed, match="The stream was cut"):
            await cut_in_mid_turn(server, await client.new_session(cwd="."), None)
    assert server.requests[-1].method == "DELETE"


async def test_a_stream_that_is_still_taken_is_tried_again():
    async with connected(ScriptedAgent([Say("hi")])) as (server, client):
        server.intercept = refusing(lambda request: request.method == "GET", 409)
        assert (await (await client.new_session(cwd=".")).prompt("go")).text == "hi"


@pytest.mark.parametrize("session_id", ["a\r\nX-Injected: 1", "🙂", ""])
async def test_a_session_id_that_no_header_can_carry_fails_its_requests(session_id):
    agent = ScriptedAgent(methods={"session/new": [Reply({"sessionId": session_id})]})
    async with connected(agent) as (server, client):
        with pytest.raises(RpcError, match="header cannot carry"):
            await (await client.new_session(cwd=".")).prompt("go")
    assert not any("acp-session-id" in request.headers for request in server.requests)


async def test_a_refused_initialize_is_tried_again_on_a_new_connection():
    refusal = {"initialize": [Once([Fail("Unsupported version", code=-32022)])]}
    async with connected(ScriptedAgent(methods=refusal), protocol_version=2) as (server, client):
        assert client.protocol_version == 1
        assert [request.method for request in server.requests] == ["POST", "DELETE", "POST", "GET"]


async def test_a_large_replay_that_trails_the_result_is_history():
    agent = ScriptedAgent([Say("next")], prompts={"long": [Say("x", times=600_000)]})
    async with connected(agent, Limits(replay_settle_seconds=0.05)) as (server, client):
        session = await client.new_session(cwd=".")
        await session.prompt("long")
        server.network.bytes_per_second = 1_000_000
        session = await client.load_session(session.id, cwd=".")
        assert len(session.state.messages[-1].text) == 600_000
        assert (await session.prompt("go")).text == "next"


async def test_a_turns_updates_all_precede_its_end_for_a_slow_reader():
    async with connected(ScriptedAgent([Flood(60, "x" * 50_000)])) as (_, client):
        session = await client.new_session(cwd=".")
        async with session.stream("go") as turn:
            await trio.testing.wait_all_tasks_blocked(0.01)
            assert len([update async for update in turn]) == 60


@pytest.mark.parametrize("status", [403, 404, 410])
async def test_a_session_whose_stream_is_refused_fails_alone(status):
    async def refuse(request):
        if request.method == "GET" and request.headers.get("acp-session-id") not in (None, good.id):
            return status, [], b""

    async with connected(ScriptedAgent([Say("hi")])) as (server, client):
        good = await client.new_session(cwd=".")
        server.intercept = refuse
        with pytest.raises(RpcError, match=f"stream could not be opened.*HTTP {status}"):
            await (await client.new_session(cwd=".")).prompt("go")
        assert (await good.prompt("go")).text == "hi"


def asking_first(answers):
    """An agent that asks for permission, and waits for it, before it answers `session/new`."""

    async def serve(pipe):
        def send(**message):
            pipe.write_nowait(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        async def receive():
            await pipe.wait_readable()
            return json.loads(pipe.read_nowait())

        send(id=(await receive())["id"], result={"protocolVersion": 1})
        opening = await receive()
        options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
        params = {"sessionId": "s", "toolCall": {"toolCallId": "1"}, "options": options}
        send(id="q", method="session/request_permission", params=params)
        answers.append((await receive()).get("result"))
        send(id=opening["id"], result={"sessionId": "s"})
        await trio.sleep_forever()

    return SimpleNamespace(serve=serve)


async def test_a_permission_asked_while_a_session_opens_is_answered():
    answers = []
    async with connected(asking_first(answers), permissions=allow_all) as (server, client):
        server.early_requests_on_connection = True
        await client.new_session(cwd=".")
    assert answers == [{"outcome": {"outcome": "selected", "optionId": "yes"}}]


async def test_a_question_on_a_stream_that_has_no_name_yet_is_given_as_a_cause():
    async with connected(asking_first([])) as (_, client):
        with pytest.raises(RequestTimeout, match="waits on a question"):
            await client.new_session(cwd=".", timeout_ms=100)


async def test_an_answer_too_large_for_the_server_becomes_an_error_and_the_turn_goes_on(tmp_path):
    (tmp_path / "big").write_text("x" * 20_000)
    agent = ScriptedAgent([ReadFile(str(tmp_path / "big")), Say("done")])
    async with connected(agent, permissions=allow_all, files=LocalFiles()) as (server, client):
        server.max_message_bytes = 10_000
        assert (await (await client.new_session(cwd=tmp_path)).prompt("go")).text.endswith("done")
    assert "size of the message" in server.requests[-2].message["error"]["message"]
