import base64
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from acp_client import Limits, SessionState, ToolCall, ToolCallUpdate, allow_all, read_recording
from acp_client.protocol.convert import decode_update
from acp_client.testing import CallTool, Flood, Plan, Repeat, Say, ScriptedAgent, Think, Usage
from fixtures.scripts import after_turn, ask, client_of, text, update

versions = pytest.mark.parametrize("version", [1, 2])
TRACES = Path(__file__).parents[2] / "fixtures" / "traces"


@versions
async def test_a_turn_folds_into_the_same_state_in_both_versions(version):
    steps = [Think("hm"), Say("a"), Say("b"), CallTool("Read", kind="read"), Say("c")]
    steps += [Plan(["one", "two"], done=1), Usage(10, 100, cost=0.5)]
    _, session, result = await after_turn(steps, protocol_version=version)
    state = session.state
    assert [(m.role, m.text) for m in state.messages[:2]] == [("user", "go"), ("thought", "hm")]
    assert "".join(m.text for m in state.messages if m.role == "agent") == "abc"
    assert (result.text, result.answer, result.ok) == ("ab\n\nc", "c", True)
    assert [(c.title, c.kind, c.status) for c in state.tool_calls.values()] == [
        ("Read", "read", "completed")
    ]
    assert [(e.content, e.status) for e in state.plan[:1]] == [("one", "completed")]
    assert (state.usage.used, state.cost.amount, state.activity) == (10, 0.5, "idle")
    assert pickle.loads(pickle.dumps(result)) == result


@versions
async def test_a_turn_s_cost_is_what_it_added(version, autojump_clock):
    agent = ScriptedAgent(
        turns=[[Usage(1, cost=0.1)], [Usage(2, cost=0.3)], [], [Usage(3, cost=1)]]
    )
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session()
        costs = [(await session.prompt("go")).cost for _ in range(3)]
        assert [cost and cost.amount for cost in costs] == [0.1, 0.2, None]
        resumed = await client.resume_session(session.id)
        assert (await resumed.prompt("go")).cost is None


async def test_an_echoed_prompt_is_kept_once():
    echo = [update("user_message_chunk", content=text(part)) for part in "go"]
    _, session, _ = await after_turn([*echo, Say("hi")])
    assert [message.text for message in session.state.messages] == ["go", "hi"]


async def test_merging_changes_no_update_that_was_delivered():
    item = {"type": "content", "content": text("x")}
    steps = [
        update("tool_call_update", toolCallId="t", title="first", kind="read", content=[item]),
        update("tool_call_content_chunk", toolCallId="t", content=item),
        update("tool_call_update", toolCallId="t", title="second", rawInput={"a": 1}),
    ]
    async with client_of(ScriptedAgent(steps), protocol_version=2) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            start, patch = [u async for u in turn if isinstance(u, ToolCall | ToolCallUpdate)]
    assert (type(start), start.title, len(start.content)) == (ToolCall, "first", 1)
    assert (type(patch), patch.kind) == (ToolCallUpdate, None)
    (call,) = turn.result.tool_calls
    assert (call.title, call.kind, len(call.content)) == ("second", "read", 2)


@pytest.mark.parametrize(
    ("version", "expected"), [(1, ("T", "read", "failed", 1)), (2, ("", "other", "pending", None))]
)
async def test_null_keeps_in_v1_and_resets_in_v2(version, expected):
    fields = {"title": "T", "kind": "read", "status": "failed", "rawInput": 1}
    steps = [
        update("tool_call_update", toolCallId="t", **fields),
        update("tool_call_update", toolCallId="t", **dict.fromkeys(fields)),
    ]
    (call,) = (await after_turn(steps, protocol_version=version))[2].tool_calls
    assert (call.title, call.kind, call.status, call.raw_input) == expected


async def test_a_call_announced_after_its_permission_request_loses_nothing():
    call = {"toolCallId": "t", "kind": "edit", "locations": [{"path": "/a"}]}
    steps = [
        ask("session/request_permission", toolCall=call, options=[]),
        update("tool_call", toolCallId="t", title="Write", status="in_progress"),
    ]
    (merged,) = (await after_turn(steps, permissions=allow_all))[2].tool_calls
    assert (merged.title, merged.kind, merged.locations[0].path) == ("Write", "edit", "/a")


async def test_a_tool_id_that_is_used_again_belongs_to_the_new_turn():
    async with client_of(ScriptedAgent([CallTool("{{prompt}}", id="call_0")])) as client:
        session = await client.new_session()
        results = [await session.prompt(word) for word in ("one", "two")]
    assert [[call.title for call in result.tool_calls] for result in results] == [["one"], ["two"]]


async def test_v2_messages_interleave_and_are_replaced_whole():
    steps = [
        update("agent_message_chunk", messageId="a", content=text("draft")),
        update("agent_message_chunk", messageId="b", content=text("B")),
        update("agent_message", messageId="a", content=[text("A")]),
        update("agent_message", messageId="b"),
        update("agent_message_chunk", messageId="a", content=text("a")),
    ]
    assert (await after_turn(steps, protocol_version=2))[2].text == "Aa\n\nB"


async def test_v2_usage_is_a_patch():
    steps = [update("usage_update", used=1, size=9), update("usage_update", used=2)]
    usage = (await after_turn(steps, protocol_version=2))[1].state.usage
    assert (usage.used, usage.size) == (2, 9)


async def test_an_agent_s_terminal_keeps_whole_characters_within_its_bound():
    data = "aé€€".encode()
    pieces = [base64.b64encode(piece).decode() for piece in (data[:2], data[2:7], data[7:])]
    steps = [
        update("terminal_update", terminalId="t", command="make"),
        *[update("terminal_output_chunk", terminalId="t", data=piece) for piece in pieces],
        update("terminal_update", terminalId="t", exitStatus={"exitCode": 2}),
    ]
    limits = Limits(terminal_output_bytes=7)
    shown = (await after_turn(steps, protocol_version=2, limits=limits))[1].state.terminals["t"]
    assert (shown.command, shown.output, shown.truncated) == ("make", "€€", True)
    assert shown.exit_status.exit_code == 2


async def test_patches_plans_notices_and_compactions():
    entry = {"content": "x", "priority": "low", "status": "pending"}
    steps = [
        update("session_info_update", title="T", updatedAt="then"),
        update("session_info_update", updatedAt=None),
        update("plan_update", plan={"type": "items", "planId": "a", "entries": [entry]}),
        update("plan_update", plan={"type": "markdown", "planId": "b", "content": "# B"}),
        update("plan_removed", planId="a"),
        update("plan_removed", planId="never"),
        update("notice", severity="info", title="N"),
        update("available_commands_update", availableCommands=[{"name": "c", "description": ""}]),
        update("compaction_update", compactionId="c", status="in_progress"),
        update("compaction_summary_chunk", compactionId="c", content=text("S")),
        update("compaction_update", compactionId="c", status="completed"),
    ]
    state = (await after_turn(steps))[1].state
    assert (state.title, state.updated_at, list(state.plans), state.plan) == ("T", None, ["b"], [])
    assert (state.notices[0].title, state.commands[0].name) == ("N", "c")
    assert (state.entries[-1].status, state.entries[-1].summary[0].text) == ("completed", "S")


async def test_history_is_bounded_and_the_result_is_whole():
    steps = [CallTool("long", [Repeat([Say("{{n}},"), CallTool("t")], times=50)])]
    _, session, result = await after_turn(steps, limits=Limits(history_entries=10))
    assert len(session.state.entries) == 10
    assert session.state.dropped > 0
    assert result.text == "\n\n".join(f"{n}," for n in range(50))
    assert [call.status for call in result.tool_calls] == ["completed"] * 51


async def test_one_huge_message_keeps_its_end():
    _, session, result = await after_turn([Flood(1000)], limits=Limits(history_bytes=500))
    (message,) = session.state.messages
    assert result.text == "".join(f"{n} " for n in range(1000))
    assert message.truncated
    assert 200 < len(message.text) <= 500
    assert result.text.endswith(message.text)


def recorded_updates():
    for trace in sorted(TRACES.glob("*.jsonl")):
        for record in read_recording(trace):
            if record.message.get("method") == "session/update":
                yield decode_update(record.message["params"]["update"])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(list(recorded_updates())), st.integers(1, 900)), min_size=30)
)
def test_real_updates_in_any_order_stay_within_the_bounds(updates):
    state = SessionState(Limits(history_entries=8, history_bytes=1000))
    for item, size in updates:
        state.folder(type(item))(item, size)
        assert len(state.entries) <= 8
        assert sum(entry.size for entry in state.entries) <= 1000
        assert all(call in state.entries for call in state.tool_calls.values())
