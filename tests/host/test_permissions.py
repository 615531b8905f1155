import pytest
import trio
import trio.testing

from acp_client import Rule, Rules, allow_all, allow_reads, deny_all
from acp_client.testing import CallTool, IgnoreCancel, ScriptedAgent, Stop, WaitFor
from fixtures.scripts import after_turn, ask, client_of, update
from fixtures.systems import needs_links

METHOD = "session/request_permission"
YES_NO = {"yes": "allow_once", "no": "reject_once"}


def offering(kinds):
    pairs = kinds.items() if isinstance(kinds, dict) else kinds
    return [{"optionId": key, "name": key, "kind": kind} for key, kind in pairs]


async def decision(policy, kinds=YES_NO, **call):
    step = ask(METHOD, toolCall={"toolCallId": "t", **call}, options=offering(kinds))
    (answer,) = (await after_turn([step], permissions=policy))[0].answers(METHOD)
    return answer.get("code") or answer["outcome"].get("optionId")


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    (root / "src").mkdir(parents=True)
    (root / "src" / "out").symlink_to(tmp_path)
    (root / "src" / "innocent").symlink_to(root / ".env")
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize(
    ("choice", "expected"),
    [(True, "yes"), (False, "no"), (None, None), ("no", "no"), ("maybe", -32603), (1, -32603)],
)
async def test_what_a_policy_may_return(choice, expected):
    assert await decision(lambda request: choice) == expected


async def test_an_id_that_means_both_yes_and_no_is_never_chosen():
    assert await decision(deny_all, [("x", "allow_once"), ("x", "reject_once")]) is None


async def test_a_standing_choice_is_made_only_on_request():
    kinds = {"ever": "allow_always", "once": "allow_once"}
    assert await decision(allow_all, kinds) == "once"
    assert await decision(lambda request: request.allow(always=True), kinds) == "ever"


@pytest.mark.parametrize("version", [1, 2])
async def test_a_policy_sees_the_merged_tool_call(version, project):
    seen = []
    step = CallTool("Edit a", kind="edit", path="a.py", diff=("x", "y"), ask=True)
    await after_turn([step], permissions=seen.append, protocol_version=version)
    (request,) = seen
    assert (request.title, request.tool_call.kind) == ("Edit a", "edit")
    assert request.paths == [str(project / "a.py")]


async def test_a_bare_request_is_judged_by_what_came_before_it():
    steps = [
        update("tool_call", toolCallId="t", title="Read", kind="read", rawInput={"path": "a"}),
        ask(METHOD, toolCall={"toolCallId": "t"}, options=offering(YES_NO)),
    ]
    agent, _, _ = await after_turn(steps, permissions=allow_reads)
    assert agent.answers(METHOD)[0]["outcome"]["optionId"] == "yes"


@pytest.mark.parametrize("same_turn", [True, False])
async def test_a_tool_id_that_is_used_again_inherits_nothing(same_turn):
    read = CallTool("Read", kind="read", id="0")
    remove = ask(METHOD, toolCall={"toolCallId": "0", "title": "rm"}, options=offering(YES_NO))
    agent = ScriptedAgent(turns=[[], [read, remove]] if same_turn else [[read], [remove]])
    async with client_of(agent, permissions=allow_reads) as client:
        session = await client.new_session()
        calls = [call for _ in "12" for call in (await session.prompt("go")).tool_calls]
    assert agent.answers(METHOD)[0]["outcome"]["optionId"] == "no"
    assert [(call.title, call.kind) for call in calls] == [("Read", "read"), ("rm", "other")]


async def test_a_request_that_trails_a_cancelled_turn_is_not_approved():
    late = ask(METHOD, toolCall={"toolCallId": "t"}, options=offering(YES_NO))
    first = [IgnoreCancel(), WaitFor("session/cancel"), Stop("cancelled"), late]
    agent = ScriptedAgent(turns=[first, [late]])
    async with client_of(agent, permissions=allow_all) as client:
        session = await client.new_session()
        async with session.stream("go"):
            await trio.testing.wait_all_tasks_blocked()
        await agent.wait_for(METHOD)
        await session.prompt("go")
    assert [a["outcome"].get("optionId") for a in agent.answers(METHOD)] == [None, "yes"]


async def test_a_v2_command_is_a_call_of_kind_execute():
    seen = []
    subject = {"type": "command", "command": "ls", "cwd": "/"}
    step = ask(METHOD, title="List", subject=subject, options=[])
    _, _, result = await after_turn([step], permissions=seen.append, protocol_version=2)
    assert (seen[0].tool_call.kind, seen[0].tool_call.raw_input["command"]) == ("execute", "ls")
    assert result.tool_calls == []


@pytest.mark.parametrize(
    ("kind", "raw_input", "expected"),
    [
        ("read", {"path": "src/a.py"}, "yes"),
        ("search", {"pattern": "x"}, "yes"),
        ("edit", {"path": "src/a.py"}, "no"),
        ("read", {"filePath": "../secret"}, "no"),
        pytest.param("read", {"file_path": "src/out/secret"}, "no", marks=needs_links),
        ("read", {"path": "../project-2/a"}, "no"),
        ("read", {"path": "~/.ssh/id_rsa"}, "no"),
        ("read", {"paths": ["src/a.py", "/etc/passwd"]}, "no"),
        ("read", {"path": "file:///etc/passwd"}, "no"),
        ("read", {"path": "a\0b"}, "no"),
    ],
)
async def test_allow_reads_stays_inside_the_roots(project, kind, raw_input, expected):
    assert await decision(allow_reads, kind=kind, rawInput=raw_input) == expected


@pytest.mark.parametrize(
    ("kind", "paths", "expected"),
    [
        ("edit", ["src/a.py"], "yes"),
        ("edit", ["src/a.py", "setup.py"], "asked"),
        ("edit", [], "asked"),
        ("edit", ["src/../setup.py"], "asked"),
        ("edit", ["src/a.py", "src/.ENV"], "no"),
        pytest.param("read", ["src/innocent"], "no", marks=needs_links),
        ("read", ["/elsewhere/.env"], "no"),
        ("read", ["notes/a"], "asked"),
        ("execute", [], "asked"),
    ],
)
async def test_the_first_rule_decides_and_a_person_decides_the_rest(project, kind, paths, expected):
    rules = [
        Rule("deny", paths=".env"),
        Rule("ask", paths="notes/"),
        Rule("allow", kinds="read"),
        Rule("allow", kinds=["edit"], paths=["src/**"]),
    ]
    policy = Rules(rules, ask=lambda request: "asked")
    locations = [{"path": str(project / path)} for path in paths]
    kinds = {**YES_NO, "asked": "allow_always"}
    assert await decision(policy, kinds, kind=kind, locations=locations) == expected


async def test_a_person_who_does_not_answer_in_time_refuses(autojump_clock):
    policy = Rules(ask=lambda request: trio.sleep_forever(), ask_timeout_ms=5_000_000)
    assert await decision(policy) == "no"
    assert 5000 <= trio.current_time() < 5001


def test_a_misspelt_rule_is_refused():
    with pytest.raises(ValueError, match="not a tool kind"):
        Rule("deny", kinds="exec")


async def test_a_closed_session_gets_no_approval():
    late = ask(METHOD, "{{session}}", toolCall={"toolCallId": "t"}, options=offering(YES_NO))
    agent = ScriptedAgent(methods={"_poke": [late]})
    async with client_of(agent, permissions=allow_all) as client:
        session = await client.new_session()
        await session.forget()
        await client.notify("_poke", {"sessionId": session.id})
        await agent.wait_for(METHOD)
    assert agent.answers(METHOD) == [{"outcome": {"outcome": "cancelled"}}]
