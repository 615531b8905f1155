"""Each message finds its place, however the agent numbers, spells or times it."""

import logging

import pytest

from acp_client import NotSupported, ProtocolError, RequestTimeout, RpcError, Unknown, content
from acp_client.testing import (
    AskPermission,
    CallTool,
    Fail,
    NoReply,
    Reply,
    Say,
    ScriptedAgent,
    SendBytes,
    SendRequest,
    SendUpdate,
    Sleep,
    Stop,
)
from fixtures.stacks import T, chunk, fails, line, settle, texts

stacks = pytest.mark.stacks


def answering(*lines):
    return ScriptedAgent(methods={"_ask": [*map(line, lines), NoReply()]})


async def test_the_agents_request_ids_are_its_own_and_are_echoed_exactly(stack):
    ids = [3, 0, "3", "", "naïve", -1, 2**53 + 1]
    agent = ScriptedAgent([*[SendRequest("_ping", {}, id=each) for each in ids], Say("done")])
    async with stack.session(agent, handlers={"_ping": lambda params: {}}) as session:
        assert (await session.prompt("go")).text == "done"
    sent = [entry.message for entry in agent.received]
    assert sent[2]["id"] == 3
    assert [repr(message["id"]) for message in sent if "result" in message] == list(map(repr, ids))


@pytest.mark.parametrize("spelling", ['"{{id}}"', "{{id}}.0"], ids=["string", "float"])
async def test_our_id_in_another_type_is_still_matched(stack, spelling):
    async with stack.open(answering(f'"id":{spelling},"result":"yes"')) as client:
        assert await client.request("_ask", {}) == "yes"


async def test_repeated_and_stray_responses_are_logged_and_change_nothing(stack, caplog):
    caplog.set_level(logging.INFO, "acp_client")
    agent = answering(
        '"id":99,"result":"unknown"',
        '"id":null,"error":{"code":-32700,"message":"nobody\'s"}',
        '"id":{{id}},"result":"first"',
        '"id":{{id}},"result":"second"',
    )
    async with stack.open(agent) as client:
        assert [await client.request("_ask", {}) for _ in range(2)] == ["first", "first"]
        await settle()
    assert "unknown id 99" in caplog.text and "nobody's" in caplog.text
    assert "repeated response to id 2" in caplog.text


@stacks(without=["http"])
async def test_true_is_not_the_id_one(stack):
    steps = [line('"id":true,"result":{"protocolVersion":1}'), NoReply()]
    with fails(RequestTimeout, after=T):
        async with stack.open(ScriptedAgent(methods={"initialize": steps})):
            pass


@pytest.mark.parametrize(
    "body",
    ['"x":1', '"error":"broken"', '"error":{"code":"bad"}', '"result":{"cut'],
    ids=["empty", "error-as-text", "no-code", "not-json"],
)
async def test_a_malformed_response_fails_its_request_at_once(stack, body):
    async with stack.open(answering('"id":{{id}},' + body)) as client:
        with fails(ProtocolError, after=0, match="_ask"):
            await client.request("_ask", {})
        assert not client.closed


@stacks(version=1)
async def test_a_prompt_response_without_a_stop_reason_fails_with_the_text_so_far(stack):
    agent = ScriptedAgent(turns=[[Say("so far"), Reply({})], [Say("next")]])
    async with stack.session(agent) as session:
        with fails(ProtocolError, after=0, match="stopReason") as caught:
            await session.prompt("one")
        assert caught.value.partial.text == "so far"
        assert (await session.prompt("two")).text == "next"


async def test_an_unknown_request_and_a_failing_handler_are_answered_and_all_lives_on(
    stack, caplog
):
    def plain(params):
        raise RuntimeError("private detail")

    async def policy(request):
        raise RuntimeError("private detail")

    steps = [SendRequest("vendor/thing", {}), SendRequest("_plain", {})]
    agent = ScriptedAgent([*steps, AskPermission(refused=[Say("refused")])])
    async with stack.session(agent, handlers={"_plain": plain}, permissions=policy) as session:
        assert (await session.prompt("go")).text == "refused"
    errors = [entry.message["error"] for entry in agent.received if "error" in entry.message]
    assert [error["code"] for error in errors] == [-32601, -32603, -32603]
    assert "private detail" in caplog.text and "private detail" not in str(errors)


async def test_a_handler_may_call_back_in(stack):
    async def policy(request):
        await stack.client.sessions[request.session_id].set_model("large")
        return True

    agent = ScriptedAgent([AskPermission(allowed=[Say("allowed")])])
    async with stack.session(agent, permissions=policy) as session:
        assert (await session.prompt("go")).text == "allowed"
        assert session.state.model == "large"


async def test_what_is_unknown_or_malformed_is_delivered_raw(stack):
    unknown = {"sessionUpdate": "hologram", "depth": 3}
    malformed = {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": 42}
    tool = CallTool("Beam", kind="teleport", status="materialised")
    agent = ScriptedAgent(
        [SendUpdate(unknown), SendUpdate(malformed), tool, Say("a"), Stop("bored")]
    )
    async with stack.session(agent) as session, session.stream("go") as turn:
        updates = [update async for update in turn]
    assert [update.raw for update in updates if isinstance(update, Unknown)] == [unknown, malformed]
    assert (turn.result.stop_reason, turn.result.text) == ("bored", "a")
    assert [(c.kind, c.status) for c in turn.result.tool_calls] == [("teleport", "materialised")]


async def test_updates_before_the_session_exists_reach_it(stack):
    title = SendUpdate({"sessionUpdate": "session_info_update", "title": "{{session}}"})
    agent = ScriptedAgent([Say("new")], methods={"session/new": [title, chunk("early"), Sleep(1)]})
    async with stack.open(agent) as client:
        for opening in [stack.start(client.new_session) for _ in range(2)]:
            session = await opening.result()
            await settle()
            assert session.state.title == session.id
            assert [message.text for message in session.state.messages] == ["early"]
            assert (await session.prompt("go")).text == "new"


async def test_updates_after_the_turn_reach_the_state_and_subscribers_only(stack):
    agent = ScriptedAgent(
        turns=[[Say("answer"), Stop(), Sleep(1), chunk("trailing")], [Say("new")]]
    )
    async with stack.session(agent) as session, session.updates() as updates:
        result, heard = await session.prompt("one"), []
        while len(heard) < 2:
            heard += texts([await anext(updates)])
        assert (result.text, heard) == ("answer", ["answer", "trailing"])
        assert session.state.messages[-1].text == "trailing"
        assert (await session.prompt("two")).text == "new"


async def test_replay_becomes_history_and_never_the_next_answer(stack):
    agent = ScriptedAgent([Say("re: {{prompt}}"), CallTool("Look")])
    async with stack.session(agent) as first:
        await first.prompt("old")
    async with stack.open(agent) as client:
        session = await client.load_session(first.id)
        history = [(message.role, message.text) for message in session.state.messages]
        assert history == [("user", "old"), ("agent", "re: old")]
        result = await session.prompt("new")
    assert (result.text, len(result.tool_calls)) == ("re: new", 1)


@stacks(version=1)
async def test_replay_that_trails_the_load_result_is_still_history(stack):
    trailing = [Reply(), Sleep(0.1), chunk("old "), Sleep(0.1), chunk("words")]
    agent = ScriptedAgent([Sleep(1), Say("new")], methods={"session/load": trailing})
    async with stack.session(agent) as first:
        session = await stack.client.load_session(first.id)
        assert (await session.prompt("go")).text == "new"
        assert session.state.messages[0].text == "old words"


async def test_an_error_explained_only_in_its_data_shows_it(stack):
    steps = [Say("so far"), Fail("Internal error", data={"details": "The quota is used up"})]
    async with stack.session(ScriptedAgent(turns=[steps, [Say("next")]])) as session:
        with fails(RpcError, after=0, match="The quota is used up") as caught:
            await session.prompt("one")
        assert (await session.prompt("two")).text == "next"
    assert (caught.value.code, caught.value.partial.text) == (-32603, "so far")


@stacks(version=1)
async def test_what_the_agent_did_not_advertise_fails_here_by_name(stack):
    agent = ScriptedAgent(without=["load", "close", "image"])
    async with stack.session(agent) as session:
        with pytest.raises(NotSupported, match="loadSession"):
            await stack.client.load_session("old")
        with pytest.raises(NotSupported, match=r"sessionCapabilities\.close"):
            await session.close()
        with pytest.raises(NotSupported, match=r"promptCapabilities\.image"):
            await session.prompt(content.image(b"\x89PNG\r\n\x1a\n", "image/png"))
    assert agent.methods == ["initialize", "session/new"]


async def test_a_batch_is_refused_once_and_the_turn_goes_on(stack):
    batch = SendBytes('[{"jsonrpc":"2.0","id":1,"method":"_a"},{"jsonrpc":"2.0","method":"_b"}]\n')
    agent = ScriptedAgent([batch, Sleep(1), Say("done")])
    async with stack.session(agent) as session:
        assert (await session.prompt("go")).text == "done"
    [refusal] = [entry.message for entry in agent.received if entry.method is None]
    assert (refusal["id"], refusal["error"]["code"]) == (None, -32600)
