"""A cancelled turn ends, or is given up, and none of it reaches the next one."""

import pytest
import trio

from acp_client import (
    AgentMessageChunk,
    ConnectionClosed,
    RequestTimeout,
    SessionClosed,
    SessionStuck,
    allow_all,
)
from acp_client.testing import (
    AskPermission,
    CallTool,
    Elicit,
    IgnoreCancel,
    Repeat,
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
from fixtures.stacks import GRACE, T, fails, settle, takes, texts

stacks = pytest.mark.stacks

CANCELLED = {"outcome": {"outcome": "cancelled"}}
RUNAWAY = [IgnoreCancel(), Repeat([Say(".")], every=0.4)]
UNTIL_CANCEL = [IgnoreCancel(), WaitFor("session/cancel")]


class Undecided:
    """A handler that never answers."""

    def __init__(self):
        self.asked = self.cancelled = 0

    def options(self):
        async def handler(request):
            self.asked += 1
            try:
                await trio.sleep_forever()
            finally:
                self.cancelled += 1

        return {"permissions": handler, "elicit_form": handler, "handlers": {"_ask": handler}}


async def test_a_late_answer_to_a_timed_out_turn_never_reaches_the_next(stack):
    late = [Say("old "), *UNTIL_CANCEL, Sleep(2), Say("late"), CallTool("Late"), Stop("max_tokens")]
    async with stack.session(ScriptedAgent(turns=[late, [Say("new")]])) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("one")
        with takes(2):
            async with session.stream("two") as turn:
                assert texts([update async for update in turn]) == ["new"]
        result = turn.result
    assert (result.text, result.stop_reason, result.tool_calls) == ("new", "end_turn", [])


async def test_cancel_gives_the_caller_the_turn_so_far(stack):
    agent = ScriptedAgent([Say("so far"), CallTool("Build", [Stall()])])
    async with stack.session(agent) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        with takes(0):
            await session.cancel()
            result = await turn.result()
    assert (result.stop_reason, result.text) == ("cancelled", "so far")
    assert [call.status for call in result.tool_calls] == ["cancelled"]


async def test_cancel_with_no_turn_sends_nothing_and_spares_the_next(stack):
    agent = ScriptedAgent([Sleep(1), Say("whole")])
    async with stack.session(agent) as session:
        await session.cancel()
        assert (await session.prompt("go")).text == "whole"
    assert "session/cancel" not in agent.methods


@pytest.mark.parametrize(
    ("question", "method", "answer"),
    [
        (AskPermission(), "session/request_permission", CANCELLED),
        (Elicit("Name?"), "elicitation/create", {"action": "cancel"}),
    ],
    ids=["permission", "form"],
)
async def test_cancel_answers_an_open_question_and_cancels_its_handler(
    stack, question, method, answer
):
    agent, person = ScriptedAgent([question, Stall()]), Undecided()
    async with stack.session(agent, **person.options()) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        await session.cancel()
        assert (await turn.result()).stop_reason == "cancelled"
        await settle()
        assert (person.asked, person.cancelled) == (1, 1)
    assert agent.answers(method) == [answer]


async def test_a_cancelled_turns_later_questions_never_reach_the_policy(stack):
    agent = ScriptedAgent(turns=[[*UNTIL_CANCEL, AskPermission()], [AskPermission()]])
    async with stack.session(agent, permissions=allow_all) as session:
        turn = stack.start(session.prompt, "one")
        await settle()
        await session.cancel()
        await turn.result()
        await session.prompt("two")
    allowed = {"outcome": {"outcome": "selected", "optionId": "allow"}}
    assert agent.answers("session/request_permission") == [CANCELLED, allowed]


async def test_a_withdrawn_request_is_answered_and_releases_its_hold(stack):
    ask = SendRequest("_ask", {"sessionId": "{{session}}"}, id="q", wait=False)
    withdraw = SendNotification("$/cancel_request", {"requestId": "q"})
    agent, person = ScriptedAgent([ask, Sleep(10), withdraw, Stall()]), Undecided()
    async with stack.session(agent, **person.options()) as session:
        with fails(RequestTimeout, after=10 + T):
            await session.prompt("go")
        assert person.cancelled == 1
    assert [answer["code"] for answer in agent.answers("_ask")] == [-32800]


async def test_closing_answers_an_open_question_and_cancels_its_handler(stack):
    agent, person = ScriptedAgent([AskPermission()]), Undecided()
    async with stack.session(agent, **person.options()) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
    with pytest.raises(ConnectionClosed):
        await turn.result()
    await settle()
    assert person.cancelled == 1
    assert agent.answers("session/request_permission") == [CANCELLED]


async def test_leaving_a_stream_early_cancels_the_turn(stack):
    agent = ScriptedAgent(turns=[[Repeat([Say("old")], every=1)], [Say("new")]])
    async with stack.session(agent) as session:
        async with session.stream("one") as turn:
            async for update in turn:
                if isinstance(update, AgentMessageChunk):
                    break
        assert (turn.result.text, turn.result.stop_reason) == ("old", "cancelled")
        assert (await session.prompt("two")).text == "new"
    assert agent.methods[2:] == ["session/prompt", "session/cancel", "session/prompt"]


@stacks(without=["sync"])
async def test_cancelling_the_calling_task_cancels_the_turn_or_request(stack):
    agent = ScriptedAgent(turns=[[Say("old"), Stall()], [Say("new")]], methods={"_slow": [Stall()]})
    async with stack.session(agent) as session:
        with takes(1), trio.move_on_after(1):
            await session.prompt("one")
        with takes(1), trio.move_on_after(1):
            await stack.client.request("_slow", {})
        assert (await session.prompt("two")).text == "new"
    assert len(agent.params("session/cancel")) == len(agent.params("$/cancel_request")) == 1


async def test_prompts_queue_in_order_and_each_timer_starts_when_it_is_sent(stack):
    agent = ScriptedAgent([Sleep(T - 1), Say("{{prompt}}")])
    async with stack.session(agent) as session:
        turns = []
        for text in "abc":
            turns.append(stack.start(session.prompt, text))
            await settle()
        assert len(agent.params("session/prompt")) == 1
        assert [(await turn.result()).text for turn in turns] == ["a", "b", "c"]


@stacks(without=["sync"])
async def test_giving_up_a_queued_prompt_leaves_the_running_turn_alone(stack):
    agent = ScriptedAgent([Sleep(10), Say("{{prompt}}")])
    async with stack.session(agent) as session:
        running = stack.start(session.prompt, "first")
        await settle()
        with trio.move_on_after(1):
            await session.prompt("never")
        assert (await running.result()).text == "first"
        assert (await session.prompt("third")).text == "third"
    assert agent.methods[2:] == ["session/prompt"] * 2


async def test_a_runaway_fails_its_caller_and_its_queue_and_the_agent_is_stopped(stack):
    async with stack.session(ScriptedAgent(RUNAWAY)) as session:
        turn = stack.start(session.prompt, "one")
        await trio.sleep(1)
        queued = stack.start(session.prompt, "two")
        await session.cancel()
        with fails(SessionStuck, after=GRACE) as caught:
            await turn.result()
        with fails(SessionStuck, after=0):
            await queued.result()
        assert caught.value.partial.text.startswith("..")
        await stack.client.wait_closed()
        assert stack.client.has_runaway


async def test_a_second_cancel_does_not_extend_the_grace(stack):
    async with stack.session(ScriptedAgent(RUNAWAY)) as session:
        turn = stack.start(session.prompt, "one")
        await settle()
        with fails(SessionStuck, after=GRACE):
            await session.cancel()
            await trio.sleep(GRACE - 1)
            await session.cancel()
            await turn.result()


async def test_a_runaways_session_is_closed_and_the_others_go_on(stack):
    agent = ScriptedAgent([Say("fine")], prompts={"run": [IgnoreCancel(), Stall()]})
    async with stack.session(agent) as session:
        other = await stack.client.new_session()
        with fails(RequestTimeout, after=T):
            await session.prompt("run")
        with fails(SessionStuck, after=GRACE):
            await session.prompt("next")
        assert (await other.prompt("go")).text == "fine"
        await settle()
        assert session.closed and agent.params("session/close") == [{"sessionId": session.id}]


@stacks(version=1)
async def test_a_runaway_that_ends_after_all_frees_its_session(stack):
    slow = [*UNTIL_CANCEL, Sleep(3 * GRACE), Say("late")]
    agent = ScriptedAgent(turns=[slow, [Say("new")]], without=["close"])
    async with stack.session(agent) as session:
        await stack.client.new_session()
        with pytest.raises(RequestTimeout):
            await session.prompt("one")
        await trio.sleep(2 * GRACE)
        with fails(SessionStuck, after=0):
            await session.prompt("too soon")
        await trio.sleep(2 * GRACE)
        assert not stack.client.has_runaway
        assert (await session.prompt("two")).text == "new"


async def test_closing_a_session_ends_its_turn_and_fails_its_queue(stack):
    async with stack.session(ScriptedAgent([Say("so far"), Stall()])) as session:
        turn = stack.start(session.prompt, "one")
        await settle()
        queued = stack.start(session.prompt, "two")
        await settle()
        with takes(0):
            await session.close()
            result = await turn.result()
        assert (result.stop_reason, result.text) == ("cancelled", "so far")
        for call in (queued.result(), session.prompt("three")):
            with pytest.raises(SessionClosed):
                await call
        await trio.sleep(2 * GRACE)
        assert not stack.client.closed


async def test_cancel_answers_a_subagents_open_question_too(stack):
    child = SendUpdate({"sessionUpdate": "subagent_update", "sessionId": "child"})
    ask = SendRequest("_ask", {"sessionId": "child"}, wait=False)
    agent, person = ScriptedAgent([child, ask, Stall()]), Undecided()
    async with stack.session(agent, **person.options()) as session:
        turn = stack.start(session.prompt, "go")
        await settle()
        await session.cancel()
        await turn.result()
        await settle()
        assert person.cancelled == len(agent.answers("_ask")) == 1


async def test_cancel_leaves_another_sessions_question_open(stack):
    agent, person = ScriptedAgent([AskPermission(), Stall()]), Undecided()
    async with stack.session(agent, **person.options()) as session:
        stack.start((await stack.client.new_session()).prompt, "go")
        turn = stack.start(session.prompt, "go")
        await settle()
        await session.cancel()
        await turn.result()
        await settle()
        assert (person.asked, person.cancelled) == (2, 1)


async def test_the_end_of_a_forgotten_turn_never_reaches_the_session_once_resumed(stack):
    late = [*UNTIL_CANCEL, Sleep(2), Say("late"), Stop("cancelled")]
    async with stack.session(ScriptedAgent(turns=[late, [Say("new")]])) as first:
        stack.start(first.prompt, "one")
        await settle()
        await first.forget()
        session = await stack.client.resume_session(first.id)
        assert (await session.prompt("two")).text == "new"
