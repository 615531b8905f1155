"""In v2 a turn ends at the `idle` that belongs to it: not at the receipt, nor at any other idle."""

import pytest
import trio

from acp_client import ConnectionClosed, Limits, RequestTimeout, RpcError, SessionStuck
from acp_client.testing import (
    Background,
    Fail,
    NoReply,
    Once,
    Repeat,
    Reply,
    Say,
    ScriptedAgent,
    SendNotification,
    SendRequest,
    SendUpdate,
    Sleep,
    Stall,
    Stop,
    WaitFor,
)
from fixtures.stacks import GRACE, T, chunk, fails, settle, takes, texts

pytestmark = pytest.mark.stacks(version=2)

SETTLE = Limits().idle_settle_seconds
RECEIPT = Reply({"messageId": "prompt-{{id}}"})
ECHO = SendUpdate({"sessionUpdate": "user_message", "messageId": "prompt-{{id}}", "content": []})


def state(name, session="{{session}}", **fields):
    return SendUpdate({"sessionUpdate": "state_update", "state": name, **fields}, session)


def idle(reason="end_turn", **fields):
    return state("idle", stopReason=reason, **fields)


RUNNING = state("running")


def by_hand(*steps, **methods):
    """An agent that does nothing for a prompt but `steps`."""
    return ScriptedAgent(methods={"session/prompt": [*steps, NoReply()], **methods})


@pytest.mark.parametrize(
    "steps",
    [
        [RECEIPT, Sleep(9), ECHO, RUNNING, chunk("answer"), idle("max_tokens")],
        [ECHO, RUNNING, RECEIPT, Sleep(9), chunk("answer"), idle("max_tokens")],
        [ECHO, RUNNING, chunk("answer"), idle("max_tokens"), Sleep(9), RECEIPT],
        [RECEIPT, state("requires_action"), Sleep(9), chunk("answer"), idle("max_tokens")],
        [
            RECEIPT,
            RUNNING,
            state("unknown"),
            state("dozing"),
            Sleep(9),
            chunk("answer"),
            idle("max_tokens"),
        ],
    ],
    ids=["receipt-first", "running-first", "idle-first", "action-only", "unknown-is-not-idle"],
)
async def test_a_turn_needs_its_receipt_and_its_idle_in_any_order(stack, steps):
    async with stack.session(by_hand(*steps)) as session:
        with takes(9):
            result = await session.prompt("go")
    assert (result.text, result.stop_reason) == ("answer", "max_tokens")


async def test_an_idle_without_a_stop_reason_ends_the_turn(stack):
    async with stack.session(by_hand(RECEIPT, RUNNING, chunk("a"), state("idle"))) as session:
        with takes(0):
            assert (await session.prompt("go")).stop_reason == "end_turn"


@pytest.mark.parametrize("place", ["before-the-receipt", "after-the-receipt"])
async def test_the_last_turns_idle_repeated_does_not_end_the_next(stack, place):
    start = (
        [idle("refusal"), RECEIPT] if place == "before-the-receipt" else [RECEIPT, idle("refusal")]
    )
    first = Once([RECEIPT, RUNNING, idle("refusal"), Stall()])
    agent = by_hand(first, *start, Sleep(3), RUNNING, chunk("answer"), idle())
    async with stack.session(agent) as session:
        assert (await session.prompt("one")).stop_reason == "refusal"
        with takes(3):
            result = await session.prompt("two")
    assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_a_resumed_sessions_old_stop_reason_is_no_completion(stack):
    agent = ScriptedAgent(
        [Sleep(3), Say("answer")], methods={"session/resume": [Reply(), idle("refusal")]}
    )
    async with stack.session(agent) as first:
        session = await stack.client.resume_session(first.id)
        result = await session.prompt("go")
    assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_a_held_prompt_gets_none_of_the_work_that_was_ahead_of_it(stack):
    earlier = [Sleep(2), chunk("earlier work"), idle("max_tokens")]
    own = [Sleep(3), ECHO, RECEIPT, RUNNING, Say("answer"), idle()]
    agent = by_hand(*earlier, *own, _work=[RUNNING, Reply({})])
    async with stack.session(agent) as session:
        await session.request("_work")
        with takes(5):
            result = await session.prompt("go")
    assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_a_prompt_inserted_into_running_work_ends_with_that_works_idle(stack):
    agent = by_hand(ECHO, RECEIPT, Sleep(2), chunk("both"), idle(), _work=[RUNNING, Reply({})])
    async with stack.session(agent) as session:
        await session.request("_work")
        with takes(2):
            assert (await session.prompt("go")).text == "both"


async def test_an_agent_that_never_reports_running_ends_its_turn_after_a_quiet_spell(stack):
    async with stack.session(by_hand(RECEIPT, Say("answer"), idle())) as session:
        for _ in range(2):
            with takes(SETTLE):
                result = await session.prompt("go")
            assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_a_childs_idle_does_not_end_the_parents_turn(stack):
    child = SendUpdate({"sessionUpdate": "subagent_update", "sessionId": "child"})
    steps = [child, state("running", "child"), chunk("its own", "child"), state("idle", "child")]
    async with stack.session(ScriptedAgent([*steps, Sleep(9), Say("answer")])) as session:
        with takes(9):
            assert (await session.prompt("go")).text == "answer"


async def test_the_timer_runs_on_after_the_receipt(stack):
    agent = by_hand(Sleep(9), RECEIPT, Stall())
    async with stack.session(agent) as session:
        with fails(RequestTimeout, after=9 + T, match="session/prompt"):
            await session.prompt("go")
        await settle()
    assert agent.params("session/cancel") == [{"sessionId": session.id}]


async def test_requires_action_does_not_hold_the_clock_by_itself(stack):
    async with stack.session(ScriptedAgent([state("requires_action"), Stall()])) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("go")


async def test_closing_rejects_a_turn_that_has_its_receipt(stack):
    async with stack.session(ScriptedAgent([Say("so far"), Stall()])) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
    with fails(ConnectionClosed, after=0) as caught:
        await turn.result()
    assert caught.value.partial.text == "so far"


async def test_a_cancel_lasts_until_the_idle(stack):
    ending = [WaitFor("session/cancel"), Sleep(3), chunk("last words"), idle("cancelled")]
    async with stack.session(by_hand(RECEIPT, RUNNING, *ending)) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        with takes(3):
            await session.cancel()
            result = await turn.result()
    assert (result.text, result.stop_reason) == ("last words", "cancelled")


async def test_closing_a_session_lasts_until_its_idle(stack):
    close = [Sleep(3), chunk("last words"), idle("cancelled"), Reply({})]
    async with stack.session(by_hand(RECEIPT, RUNNING, **{"session/close": close})) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        with takes(3):
            await session.close()
        result = await turn.result()
    assert (result.text, result.stop_reason) == ("last words", "cancelled")


async def test_a_cancel_that_gets_no_idle_while_running_is_a_runaway(stack):
    async with stack.session(by_hand(RECEIPT, RUNNING)) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        await session.cancel()
        with fails(SessionStuck, after=GRACE):
            await turn.result()


@pytest.mark.parametrize(
    ("steps", "wait"), [([Stall()], 0), ([RECEIPT], SETTLE)], ids=["held", "received"]
)
async def test_no_idle_is_owed_for_a_cancel_that_found_nothing_running(stack, steps, wait):
    async with stack.session(by_hand(*steps)) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        with takes(wait):
            await session.cancel()
            assert (await turn.result()).stop_reason == "cancelled"


async def test_a_cancelled_held_prompt_keeps_the_earlier_works_last_words_out_of_the_next(stack):
    # The refusal of the held prompt comes at once, and the end of the earlier work a moment later.
    winding_down = Background([Sleep(1), chunk("earlier work"), idle("cancelled")])
    agent = ScriptedAgent(
        [Say("answer")],
        methods={
            "_work": [RUNNING, Reply({})],
            "session/prompt": [Sleep(2)],
            "session/cancel": [winding_down],
        },
    )
    async with stack.session(agent) as session:
        await session.request("_work")
        held = stack.start(session.prompt, "one")
        await settle()
        await session.cancel()
        assert (await held.result()).stop_reason == "cancelled"
        result = await session.prompt("two")
    assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_a_refused_prompt_fails_at_once_and_frees_the_session(stack):
    agent = ScriptedAgent([Say("answer")], methods={"session/prompt": [Once([Fail("Too long")])]})
    async with stack.session(agent) as session:
        with fails(RpcError, after=0, match="Too long"):
            await session.prompt("one")
        assert (await session.prompt("two")).text == "answer"


async def test_the_stop_reason_error_raises_even_with_no_error_object(stack):
    async with stack.session(ScriptedAgent([Say("so far"), Stop("error")])) as session:
        with fails(RpcError, after=0) as caught:
            await session.prompt("go")
    assert caught.value.partial.text == "so far"


async def test_background_work_survives_a_cancel_with_its_question(stack):
    async def policy(request):
        await trio.sleep(10)
        return True

    work = [{"type": "tool_call", "toolCallId": "build"}]
    call = SendUpdate(
        {"sessionUpdate": "tool_call_update", "toolCallId": "build", "title": "Build"}
    )
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    params = {"sessionId": "{{session}}", "title": "May I?", "options": options}
    asks = [
        SendRequest("session/request_permission", params, id, wait=False) for id in ("bg", "fg")
    ]
    withdraw = SendNotification("$/cancel_request", {"requestId": "fg"})
    agent = by_hand(
        *[RECEIPT, call, state("running", background=work), *asks, WaitFor("session/cancel")],
        *[withdraw, idle("cancelled", background=work), Sleep(20), chunk("built")],
    )
    async with stack.session(agent, permissions=policy) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        await session.cancel()
        assert (await turn.result()).tool_calls[0].is_open
        async with session.updates() as updates:
            assert texts([await anext(updates)]) == ["built"]
    answers = [
        answer["outcome"]["outcome"] for answer in agent.answers("session/request_permission")
    ]
    assert answers == ["cancelled", "selected"]


@pytest.mark.parametrize("claims_v2", [False, True], ids=["honest", "echoes-the-version"])
async def test_a_v1_agent_is_spoken_to_in_v1(stack, claims_v2):
    echo = {"initialize": [Reply({"protocolVersion": 2, "agentCapabilities": {}})]}
    by_script = {
        "session/new": [Reply({"sessionId": "s"})],
        "session/prompt": [Say("answer"), Reply({"stopReason": "end_turn"})],
    }
    agent = ScriptedAgent(
        [Say("answer")], versions=[1], methods=echo | by_script if claims_v2 else {}
    )
    async with stack.session(agent) as session:
        assert stack.client.protocol_version == 1
        assert (await session.prompt("go")).text == "answer"


async def test_work_that_began_as_the_prompt_was_sent_is_not_taken_for_its_answer(stack):
    earlier = [RUNNING, Sleep(2), chunk("earlier work"), idle("max_tokens")]
    own = [ECHO, RECEIPT, Sleep(0.1), RUNNING, Say("answer"), idle()]
    async with stack.session(by_hand(*earlier, *own)) as session:
        result = await session.prompt("go")
    assert (result.text, result.stop_reason) == ("answer", "end_turn")


async def test_an_agent_that_never_reports_running_may_send_its_receipt_last(stack):
    async with stack.session(by_hand(ECHO, Say("answer"), idle(), RECEIPT)) as session:
        with takes(SETTLE):
            assert (await session.prompt("go")).text == "answer"


async def test_an_idle_in_the_middle_of_an_answer_without_running_does_not_cut_it(stack):
    words = Repeat([Say(".")], 5, every=SETTLE / 2)
    async with stack.session(by_hand(RECEIPT, idle(), words, idle())) as session:
        assert (await session.prompt("go")).text == "....."


async def test_a_cancelled_turn_that_starts_late_stays_out_of_the_next(stack):
    slow_start = [RECEIPT, WaitFor("session/cancel"), Sleep(2 * SETTLE)]
    first = Once([*slow_start, RUNNING, chunk("late"), idle("cancelled"), Stall()])
    agent = by_hand(first, Sleep(2 * SETTLE), ECHO, RECEIPT, RUNNING, Say("new"), idle())
    async with stack.session(agent) as session:
        with pytest.raises(RequestTimeout):
            await session.prompt("one")
        result = await session.prompt("two")
    assert (result.text, result.stop_reason) == ("new", "end_turn")
