"""A request of the agent's holds only the timers of the work that it belongs to."""

import pytest
import trio

from acp_client import RequestTimeout
from acp_client.testing import (
    AskPermission,
    Background,
    Say,
    ScriptedAgent,
    SendRequest,
    Sleep,
    Stall,
)
from fixtures.stacks import T_MS, T, fails, settle


async def never(request):
    await trio.sleep_forever()


def question(session):
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    params = {"sessionId": session, "title": "?", "toolCall": {"toolCallId": "c"}}
    return SendRequest("session/request_permission", {**params, "options": options})


@pytest.mark.stacks(without=["http"])
async def test_a_question_for_an_unknown_session_holds_no_timer(stack):
    agent = ScriptedAgent([Background([question("unknown")]), Stall()])
    async with stack.session(agent, permissions=never) as session:
        with fails(RequestTimeout, after=T):
            await session.prompt("go")


@pytest.mark.parametrize("delay", [0, 2], ids=["during the turn", "after it"])
async def test_a_question_that_an_ended_turn_left_open_holds_no_later_timer(stack, delay):
    asking = Background([Sleep(delay), question("{{session}}")])
    agent = ScriptedAgent(turns=[[asking, Sleep(1), Say("done")], [Stall()]])
    async with stack.session(agent, permissions=never) as session:
        await session.prompt("one")
        await trio.sleep(5)
        assert len(session.state.questions) == 1
        with fails(RequestTimeout, after=T):
            await session.prompt("two")


async def test_a_handler_that_prompts_its_own_session_is_told_at_once(stack):
    errors = []

    def blocking(request):
        try:
            session._inner.prompt("inner")
        except RuntimeError as error:
            errors.append(error)

    async def awaiting(request):
        try:
            await getattr(session, "_inner", session).prompt("inner")
        except RuntimeError as error:
            errors.append(error)

    policy = blocking if stack.interface == "sync" else lambda request: awaiting(request)
    async with stack.session(ScriptedAgent([AskPermission()]), permissions=policy) as session:
        await session.prompt("go")
    assert "cannot prompt the session that it is answering" in str(errors[0])


async def test_a_queued_prompts_deadline_counts_from_the_call(stack):
    agent = ScriptedAgent([Sleep(T - 1), Say("{{prompt}}")])
    async with stack.session(agent) as session:
        first = stack.start(session.prompt, "first")
        await settle()
        with fails(RequestTimeout, after=10, match="was not sent"):
            await session.prompt("never", deadline_ms=10_000)
        with fails(RequestTimeout, after=T, match="did not end within"):
            await session.prompt("late", deadline_ms=T_MS)
        assert (await first.result()).text == "first"
    assert len(agent.params("session/prompt")) == 2
