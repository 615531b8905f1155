"""What is known of a tool call: its end, paths, diffs and output, and whether it was allowed."""

import base64

import pytest

from acp_client import AcpError, allow_all, deny_all
from acp_client.testing import CallTool, Crash, Fail, Say, ScriptedAgent, Stall, Stop
from fixtures.scripts import after_turn, ask, client_of, text, update

versions = pytest.mark.parametrize("version", [1, 2])
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


def patch(session="{{session}}", **fields):
    return update("tool_call_update", session, toolCallId="c", **fields)


async def call_after(*steps, **options):
    (call,) = (await after_turn([*steps, Say("Done")], **options))[2].tool_calls
    return call


@versions
@pytest.mark.parametrize(
    ("ending", "status"), [(Crash(), "failed"), (Fail(), "failed"), (Stall(), "cancelled")]
)
async def test_no_call_stays_open_after_a_failure(ending, status, version, autojump_clock):
    agent = ScriptedAgent([CallTool("Read"), CallTool("Build", status=None), ending])
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session()
        with pytest.raises(AcpError) as caught:
            await session.prompt("go")
        for calls in (caught.value.partial.tool_calls, session.state.tool_calls.values()):
            assert [call.status for call in calls] == ["completed", status]


async def test_a_call_keeps_every_path_and_its_first_title():
    diff = {"type": "diff", "path": "/c", "newText": ""}
    call = await call_after(
        patch(title="read", locations=[{"path": "/a"}], rawInput={"filePath": "/b"}),
        patch(title="Read /d", locations=[{"path": "/d"}], content=[diff]),
        patch(locations=[], rawInput={}, content=[]),
    )
    assert (sorted(call.paths), call.first_title) == (["/a", "/b", "/c", "/d"], "read")


@pytest.mark.parametrize("blank", [[], [{"type": "content", "content": text("Edit applied")}]])
async def test_a_diff_outlives_its_blanking(blank):
    draft, final = (
        {"type": "diff", "path": "/a", "oldText": "x\n", "newText": new} for new in ("", "y")
    )
    steps = [
        patch(content=[draft]),
        patch(content=[final]),
        patch(content=blank),
        patch(content=[]),
    ]
    (diff,) = (await call_after(*steps)).diffs
    assert (diff.path, diff.kind, diff.old_text, diff.new_text) == ("/a", "modified", "x\n", "y")
    assert diff.diff() == "--- /a\n+++ /a\n@@ -1 +1 @@\n-x\n+y\n\\ No newline at end of file\n"


async def test_v2_diffs_have_the_same_shape():
    changes = [
        {"operation": "add", "path": "/a"},
        {"operation": "move", "path": "/c", "oldPath": "/b"},
    ]
    diff = {"type": "diff", "changes": changes, "patch": {"format": "git_patch", "text": "P"}}
    call = await call_after(patch(content=[diff]), patch(content=None), protocol_version=2)
    assert [(d.path, d.kind, d.old_path, d.diff()) for d in call.diffs] == [
        ("/a", "added", None, "P"),
        ("/c", "moved", "/b", "P"),
    ]


@pytest.mark.parametrize("key", ["terminal_output", "terminal_output_delta"])
async def test_output_in_meta_is_gathered(key):
    pieces = [patch(_meta={key: {"terminal_id": "c", "data": f"{n}\n"}}) for n in range(40)]
    end = patch(status="failed", _meta={"terminal_exit": {"terminal_id": "c", "exit_code": 2}})
    call = await call_after(*pieces, end)
    assert call.output == call.failure == "".join(f"{n}\n" for n in range(40))
    assert call.exit_code == 2


async def test_a_v2_terminal_gives_its_call_the_output():
    call = await call_after(
        patch(content=[{"type": "terminal", "terminalId": "t"}]),
        update("terminal_output_chunk", terminalId="t", data=base64.b64encode(b"hi").decode()),
        update("terminal_update", terminalId="t", exitStatus={"exitCode": 0}),
        patch(status="completed"),
        protocol_version=2,
    )
    assert (call.output, call.exit_code, call.failure) == ("hi", 0, "")


@pytest.mark.parametrize(
    ("fields", "failure", "exit_code"),
    [
        ({"rawOutput": {"error": "why"}}, "why", None),
        ({"rawOutput": {"error": {"message": "why"}}}, "why", None),
        ({"rawOutput": "why"}, "why", None),
        ({"rawOutput": {"stdout": "", "stderr": "why", "exitCode": 1}}, "why", 1),
        ({"rawOutput": {"output": "why", "metadata": {"exit": 3}}}, "why", 3),
        ({"content": [{"type": "content", "content": text("why")}]}, "why", None),
        ({"content": [text("why")]}, "why", None),
        ({"rawOutput": [1], "_meta": {"terminal_output": 1, "terminal_exit": "x"}}, "", None),
    ],
)
async def test_a_failure_s_reason_is_found_wherever_it_is(fields, failure, exit_code):
    call = await call_after(patch(status="failed", **fields))
    assert (call.failure, call.exit_code) == (failure, exit_code)


@versions
@pytest.mark.parametrize("stop_reason", ["end_turn", "cancelled"])
async def test_refused_calls_are_listed_for_their_own_turn(stop_reason, version):
    edits = [CallTool(title, kind="edit", path="{{cwd}}/a", ask=True) for title in "AB"]
    agent = ScriptedAgent(turns=[[*edits, Say("I could not"), Stop(stop_reason)], [Say("Hi")]])
    async with client_of(agent, protocol_version=version) as client:
        session = await client.new_session()
        result = await session.prompt("go")
        assert [(c.title, c.permission) for c in result.refused] == [(t, "refused") for t in "AB"]
        assert (result.stop_reason, result.unasked) == (stop_reason, [])
        assert (await session.prompt("go")).refused == []


@pytest.mark.parametrize(
    ("policy", "unasked"), [(deny_all, ["Edit", "Delete", "Unfinished"]), (allow_all, [])]
)
async def test_edits_that_the_policy_never_saw_are_listed(policy, unasked):
    steps = [
        CallTool("Edit", kind="edit"),
        CallTool("Delete", kind="delete"),
        CallTool("Read", kind="read"),
        CallTool("Failed", kind="edit", status="failed"),
        CallTool("Asked", kind="edit", ask=True),
        patch(title="Unfinished", kind="edit", status="in_progress"),
        Say("Done"),
    ]
    result = (await after_turn(steps, permissions=policy))[2]
    assert [call.title for call in result.unasked] == unasked


async def test_a_subagent_s_edits_and_refusals_count_for_the_turn():
    asked = {"toolCallId": "d", "title": "Asked"}
    steps = [
        update("subagent_update", sessionId="child"),
        patch("child", title="Silent", kind="edit", status="completed"),
        ask("session/request_permission", "child", toolCall=asked, options=OPTIONS),
        Say("Done"),
    ]
    result = (await after_turn(steps))[2]
    assert [call.title for call in result.unasked + result.refused] == ["Silent", "Asked"]


@versions
async def test_a_session_requires_action_while_a_permission_is_open(version):
    seen = []

    def policy(request):
        seen.append((session.state.activity, [q.title for q in session.state.questions]))
        return True

    agent = ScriptedAgent([CallTool("Edit", ask=True), Say("Done")])
    async with client_of(agent, permissions=policy, protocol_version=version) as client:
        session = await client.new_session()
        assert (await session.prompt("go")).tool_calls[0].permission == "allowed"
        assert seen == [("requires_action", ["Edit"])]
        assert (session.state.activity, session.state.questions) == ("idle", [])


async def test_a_v2_command_permission_keeps_its_tool_call():
    subject = {"type": "command", "command": "ls", "cwd": "/", "toolCallId": "c"}
    asking = ask("session/request_permission", title="Run?", subject=subject, options=OPTIONS)
    result = (await after_turn([patch(title="ls"), asking, Say("No")], protocol_version=2))[2]
    assert [(c.tool_call_id, c.kind) for c in result.refused] == [("c", "execute")]
    assert result.refused == result.tool_calls
