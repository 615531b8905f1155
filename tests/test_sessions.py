import os
import sys
from itertools import pairwise

import pytest
import trio
import trio.testing

from acp_client import (
    LocalFiles,
    NotSupported,
    ProtocolError,
    RequestTimeout,
    RpcError,
    SessionClosed,
    allow_all,
    content,
    open_client,
)
from acp_client.testing import (
    Crash,
    Fail,
    Once,
    Repeat,
    Reply,
    Say,
    ScriptedAgent,
    Sleep,
    Stall,
    WaitFor,
)
from fixtures.peer import Outcome
from fixtures.scripts import ask, client_of, text, update
from fixtures.systems import needs_links

versions = pytest.mark.parametrize("version", [1, 2])
settle = trio.testing.wait_all_tasks_blocked


@versions
@needs_links
async def test_set_up_sends_real_paths_servers_and_the_system_prompt(
    version, tmp_path, monkeypatch
):
    (tmp_path / "real").mkdir()
    (tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    agent = ScriptedAgent()
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session(
            "link",
            additional_directories=[tmp_path / "other", "real"],
            mcp_servers=[
                content.mcp_stdio("a", [os.path.basename(sys.executable), "-V"], {"K": "v"}),
                content.mcp_http("b", "https://example.com/mcp"),
            ],
            system_prompt="Be brief",
            meta={"k": 1},
        )
    (sent,) = agent.params("session/new")
    assert session.roots == (tmp_path / "real", tmp_path / "other")
    assert [sent["cwd"], *sent["additionalDirectories"]] == list(map(str, session.roots))
    assert sent["mcpServers"][0]["command"] == sys.executable
    assert sent["systemPrompt"] == {"mode": "append", "content": [text("Be brief")]}
    assert sent["_meta"] == {"k": 1}


async def everything_listed(client):
    return [info async for info in client.list_sessions()]


@pytest.mark.parametrize(
    ("feature", "named", "call"),
    [
        ("load", "loadSession", lambda c, s: c.load_session("x")),
        ("resume", "resume", lambda c, s: c.resume_session("x")),
        ("list", "list", lambda c, s: everything_listed(c)),
        ("delete", "delete", lambda c, s: c.delete_session("x")),
        ("close", "close", lambda c, s: s.close()),
        ("title", "title", lambda c, s: s.set_title("x")),
        ("logout", "logout", lambda c, s: c.logout()),
        ("auth_status", "status", lambda c, s: c.auth_status()),
        ("system_prompt", "systemPrompt", lambda c, s: c.new_session(system_prompt="x")),
        ("image", "image", lambda c, s: s.prompt(content.image(b"", "image/png"))),
        ("embedded_context", "embeddedContext", lambda c, s: s.prompt([content.file(__file__)])),
        ("mcp_http", "http", lambda c, s: c.new_session(mcp_servers=[content.mcp_http("a", "u")])),
        (
            "additional_directories",
            "additionalDirectories",
            lambda c, s: c.new_session(additional_directories=["/"]),
        ),
    ],
)
async def test_what_was_not_advertised_fails_locally(feature, named, call):
    agent = ScriptedAgent(without=[feature])
    async with client_of(agent) as client:
        session = await client.new_session()
        with pytest.raises(NotSupported, match=named):
            await call(client, session)
        await settle()
    assert agent.methods == ["initialize", "session/new"]


async def test_only_what_is_switched_on_is_advertised():
    agent = ScriptedAgent()
    async with client_of(agent), client_of(agent, files=LocalFiles(read_only=True), terminals=True):
        pass
    plain, fuller = (params["clientCapabilities"] for params in agent.params("initialize"))
    assert not any([*plain["fs"].values(), plain["terminal"], plain["auth"]["terminal"]])
    assert "elicitation" not in plain
    assert fuller["fs"] == {"readTextFile": True, "writeTextFile": False}
    assert fuller["terminal"] is True


@versions
async def test_listing_follows_pages_and_delete_removes(version):
    async with client_of(ScriptedAgent(), protocol_version=version) as client:
        sessions = [await client.new_session() for _ in range(55)]
        assert await sessions[1].set_title(" Mine ") == sessions[1].state.title == "Mine"
        await client.delete_session(sessions[0].id)
        listed = await everything_listed(client)
        assert [info.session_id for info in listed] == [session.id for session in sessions[1:]]
        assert listed[0].title == "Mine"
        assert sessions[0].closed
        assert list(client.sessions.values()) == sessions[1:]


async def test_a_list_that_would_never_end_is_an_error():
    agent = ScriptedAgent(methods={"session/list": [Reply({"sessions": [], "nextCursor": "c"})]})
    async with client_of(agent) as client:
        with pytest.raises(ProtocolError, match="cursor"):
            await everything_listed(client)


@versions
async def test_modes_models_and_options(version):
    config = {"mode": ("ask", "code"), "model": ("small", "large"), "fast": False}
    agent = ScriptedAgent(config=config)
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session()
        state = session.state
        assert (state.mode, list(state.modes), state.model) == ("ask", ["ask", "code"], "small")
        await session.set_mode("code")
        await session.set_model("LARGE")
        await session.set_config_option("fast", True)
        assert [option.current_value for option in state.config_options] == ["code", "large", True]
        await session.set_config_option("mode", "ask")
        assert (state.mode, state.model) == ("ask", "large")
        with pytest.raises(ValueError, match="small, large"):
            await session.set_model("huge")
        with pytest.raises(TypeError, match="True or False"):
            await session.set_config_option("fast", "yes")


async def test_an_older_agent_s_models_can_be_chosen():
    listed = {"currentModelId": "a", "availableModels": [{"modelId": "a"}, {"modelId": "b"}]}
    methods = {
        "session/new": [Reply({"sessionId": "s", "models": listed})],
        "session/set_model": [Reply({})],
    }
    agent = ScriptedAgent(methods=methods)
    async with client_of(agent) as client:
        session = await client.new_session()
        await session.set_model("b")
    assert agent.params("session/set_model") == [{"sessionId": "s", "modelId": "b"}]
    assert session.state.model == "b"


def select(option_id, category, *values):
    options = [{"value": value, "name": value, "description": f"On {value}"} for value in values]
    named = {"id": option_id, "name": option_id, "category": category}
    return {**named, "type": "select", "currentValue": values[0], "options": options}


def configurable(reply, **setup):
    methods = {"session/new": [Reply({"sessionId": "s", **setup})]}
    return ScriptedAgent(methods=methods | {"session/set_config_option": [Reply(reply)]})


@pytest.mark.parametrize("reply", [{}, {"configOptions": []}, {"configOptions": None}])
@pytest.mark.parametrize("name", ["model", "llm"])
async def test_the_model_is_set_beside_a_provider_whatever_the_reply_lists(reply, name):
    options = [select("provider", "model", "acme"), select(name, "model", "small", "large")]
    async with client_of(configurable(reply, configOptions=options)) as client:
        session = await client.new_session()
        assert session.state.model == "small"
        await session.set_model("large")
        assert [option.current_value for option in session.state.config_options] == [
            "acme",
            "large",
        ]
        with pytest.raises(ValueError, match="unlisted=True"):
            await session.set_model("new")
        await session.set_model("new", unlisted=True)
        assert session.state.model == "new"


async def test_a_mode_that_is_offered_both_ways_is_set_as_an_option():
    listed = [{"id": "ask", "name": "Ask", "description": "Asks"}, {"id": "code", "name": "Code"}]
    modes = {"currentModeId": "ask", "availableModes": listed}
    agent = configurable({}, modes=modes, configOptions=[select("mode", "mode", "ask", "code")])
    async with client_of(agent, permissions=allow_all) as client:
        session = await client.new_session()
        await session.set_mode("code")
    assert [params["value"] for params in agent.params("session/set_config_option")] == ["code"]
    assert (session.state.mode, session.state.modes) == ("code", {"ask": "Ask", "code": "Code"})
    assert session.state.mode_descriptions == {"ask": "Asks", "code": "On code"}


@versions
@pytest.mark.parametrize("how", ["close", "forget"])
async def test_closing_a_session_ends_its_turn_its_queue_and_its_updates(version, how, nursery):
    async with client_of(ScriptedAgent([Say("a"), Stall()]), protocol_version=version) as client:
        session = await client.new_session()
        async with session.updates() as updates:
            running = Outcome(nursery, session.prompt, "one")
            await settle()
            queued = Outcome(nursery, session.prompt, "two")
            await settle()
            await getattr(session, how)()
            await getattr(session, how)()
            assert [item async for item in updates]
        await settle()
        assert (running.value.stop_reason, running.value.text) == ("cancelled", "a")
        assert isinstance(queued.error, SessionClosed)
        with pytest.raises(SessionClosed):
            await session.prompt("three")
        assert client.sessions == {}


async def test_a_read_that_is_cancelled_can_be_made_again(autojump_clock):
    async with client_of(ScriptedAgent([Sleep(10), Say("a")])) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            for _ in range(3):
                with trio.move_on_after(1):
                    await anext(turn)
            assert [item.content.text async for item in turn] == ["a"]


async def test_a_failed_reload_keeps_the_session_that_was_open():
    async with client_of(ScriptedAgent([Say("a")], methods={"session/load": [Fail()]})) as client:
        session = await client.new_session()
        with pytest.raises(RpcError):
            await client.load_session(session.id)
        assert (await session.prompt("go")).text == "a"


async def test_a_reload_that_times_out_closes_the_session_that_was_open(autojump_clock):
    async with client_of(ScriptedAgent(methods={"session/load": [Stall()]})) as client:
        session = await client.new_session()
        with pytest.raises(RequestTimeout):
            await client.load_session(session.id)
        assert session.closed


@pytest.mark.parametrize(
    ("chatter", "seconds"), [(Say("more"), 3), (update("usage_update", used=1, size=2), 1)]
)
async def test_only_a_growing_history_prolongs_a_load(autojump_clock, chatter, seconds):
    agent = ScriptedAgent(methods={"session/load": [Reply(), Repeat([chatter], every=0.1)]})
    async with client_of(agent) as client:
        await client.load_session((await client.new_session()).id, deadline_ms=3000)
        assert trio.current_time() == pytest.approx(seconds)


async def test_a_close_that_is_cancelled_still_reaches_the_agent():
    agent = ScriptedAgent()
    async with client_of(agent) as client:
        session = await client.new_session()
        with trio.move_on_after(0):
            await session.close()
        await settle()
        assert agent.methods[-1] == "session/close"


async def test_subagents_are_bounded_at_all_depths_together(autojump_clock):
    names = ["{{session}}", *map(str, range(1100))]
    chain = [update("subagent_update", above, sessionId=below) for above, below in pairwise(names)]
    async with client_of(ScriptedAgent(methods={"session/load": chain})) as client:
        session, depth = await client.load_session((await client.new_session()).id), 0
        while session.children:
            (session,), depth = session.children.values(), depth + 1
    assert depth == 1000


IDLE = update("state_update", state="idle", stopReason="end_turn")
WITHOUT_RUNNING = [Reply({"messageId": "m"}), Say("hi"), IDLE]


async def test_background_chatter_does_not_keep_a_v2_turn_open(autojump_clock):
    chatter = Repeat([update("terminal_output_chunk", terminalId="t", data="eA==")], every=0.1)
    agent = ScriptedAgent(methods={"session/prompt": [*WITHOUT_RUNNING, chatter]})
    async with client_of(agent, protocol_version=2) as client:
        result = await (await client.new_session()).prompt("go", deadline_ms=5000)
    assert (result.stop_reason, result.text) == ("end_turn", "hi")


async def test_a_v2_agent_may_exit_straight_after_its_idle():
    agent = ScriptedAgent(methods={"session/prompt": [*WITHOUT_RUNNING, Crash(0)]})
    async with open_client(agent.argv(), protocol_version=2) as client:
        assert (await (await client.new_session()).prompt("go")).text == "hi"


async def test_replay_that_trails_the_result_is_history(autojump_clock):
    late = [Reply(), Sleep(0.5), Say("old "), Sleep(0.2), Say("answer")]
    agent = ScriptedAgent([Sleep(1), Say("new")], methods={"session/load": late})
    async with client_of(agent) as client:
        loaded = await client.load_session((await client.new_session()).id)
        assert [message.text for message in loaded.state.messages] == ["old answer"]
        assert (await loaded.prompt("go")).text == "new"


async def test_a_question_during_set_up_holds_the_set_up_s_timer(autojump_clock):
    question = ask("session/request_permission", toolCall={"toolCallId": "t"}, options=[])
    agent = ScriptedAgent(methods={"session/new": [question]})
    async with client_of(agent, permissions=lambda _: trio.sleep(60), timeout_ms=10_000) as client:
        session = await client.new_session()
    assert list(session.state.tool_calls) == ["t"]
    assert trio.current_time() >= 60


async def test_two_sessions_cannot_share_an_id():
    agent = ScriptedAgent(methods={"session/new": [Reply({"sessionId": "s"})]})
    async with client_of(agent) as client:
        await client.new_session()
        with pytest.raises(ProtocolError, match="second session"):
            await client.new_session()


async def test_a_subagent_is_a_child_session(autojump_clock):
    option = {"optionId": "y", "name": "Yes", "kind": "allow_once"}
    chatter = [Sleep(6), update("agent_message_chunk", "kid", content=text("."))]
    steps = [
        update("subagent_update", sessionId="kid", title="Helper"),
        update("subagent_update", "kid", sessionId="{{session}}"),
        *chatter * 3,
        ask("session/request_permission", "kid", toolCall={"toolCallId": "t"}, options=[option]),
        Say("done"),
    ]
    allow = update("subagent_update", sessionId="kid", capabilities={"cancel": {}})
    agent = ScriptedAgent(turns=[steps, [allow]])
    async with client_of(agent, permissions=allow_all) as client:
        session = await client.new_session(activity="session", timeout_ms=10_000)
        assert (await session.prompt("go")).text == "done"
        child = session.children["kid"]
        assert (child.state.title, child.state.messages[0].text) == ("Helper", "...")
        assert (child.roots, child.children) == (session.roots, {})
        for refused in (child.cancel, child.close, lambda: child.prompt("go")):
            with pytest.raises(NotSupported):
                await refused()
        await session.prompt("go")
        await child.cancel()
        await session.close()
        assert child.closed
    assert agent.params("session/cancel") == [{"sessionId": "kid"}]
    assert agent.answers("session/request_permission")[0]["outcome"]["optionId"] == "y"


async def test_one_tool_call_can_be_cancelled_only_when_it_says_so():
    steps = [
        update("tool_call_update", toolCallId="plain"),
        update("tool_call_update", toolCallId="t", capabilities={"cancel": {}}),
        Say("ready"),
        WaitFor("tool_call/cancel"),
        update("tool_call_update", toolCallId="t", status="cancelled"),
    ]
    agent = ScriptedAgent(steps, methods={"tool_call/cancel": [Reply({})]})
    async with client_of(agent, protocol_version=2) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            await settle()
            with pytest.raises(NotSupported):
                await session.cancel_tool_call("plain")
            await session.cancel_tool_call("t")
            result = await turn.wait()
    assert (result.stop_reason, result.tool_calls[1].status) == ("end_turn", "cancelled")


@pytest.mark.parametrize(
    ("asked", "result", "agreed"),
    [
        (2, {"protocolVersion": 1}, 1),
        (2, {"protocolVersion": 2, "agentCapabilities": {}}, 1),
        (2, {"protocolVersion": 2, "info": {"name": "a", "version": "1"}}, 2),
        (1, {"protocolVersion": 2, "info": {"name": "a", "version": "1"}}, "protocol_version=2"),
        (1, {"protocolVersion": 7}, "version 7"),
        (1, {"protocolVersion": "1"}, "integer"),
    ],
)
async def test_negotiation(asked, result, agreed):
    agent = ScriptedAgent(methods={"initialize": [Reply(result)]})
    opening = open_client(agent.transport(), protocol_version=asked)
    if isinstance(agreed, str):
        with pytest.raises(ProtocolError, match=agreed):
            await opening.__aenter__()
    else:
        async with opening as client:
            assert client.protocol_version == agreed
        assert {"info", "clientInfo", "clientCapabilities"} <= agent.params("initialize")[0].keys()


async def test_an_agent_that_refuses_v2_is_asked_for_v1():
    agent = ScriptedAgent(methods={"initialize": [Once([Fail(code=-32602)])]})
    async with client_of(agent, protocol_version=2) as client:
        assert client.protocol_version == 1


async def test_unstable_methods_are_typed_and_gated():
    capabilities = {"sessionCapabilities": {"fork": {}, "status": {}}, "providers": {}, "quota": {}}
    provider = {"providerId": "p", "supported": ["openai"], "required": False}
    replies = {
        "initialize": {"protocolVersion": 1, "agentCapabilities": capabilities},
        "session/fork": {"sessionId": "copy"},
        "session/status": {"status": "saved"},
        "providers/list": {"providers": [provider]},
        "providers/set": {},
        "providers/disable": {},
        "quota/status": {"pools": [{"poolId": "q", "meters": []}]},
    }
    agent = ScriptedAgent(methods={method: [Reply(r)] for method, r in replies.items()})
    async with client_of(agent) as client:
        unstable = client.unstable
        assert (await unstable.fork_session("s")) is client.sessions["copy"]
        assert await unstable.session_status("s") == "saved"
        assert (await unstable.list_providers())[0].supported == ["openai"]
        assert (await unstable.quota_status())[0].pool_id == "q"
        await unstable.set_provider("p", "openai", "https://example.com", {"A": "b"})
        await unstable.disable_provider("p")
        with pytest.raises(NotSupported, match="archive"):
            await unstable.archive_session("s")
