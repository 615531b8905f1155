"""The scripted agent does what its script says, and is otherwise a correct agent."""

import json
import subprocess
import sys

import pytest
import trio

from acp_client import AgentExited, RpcError, allow_all, open_client, open_connection, testing
from acp_client.recording import read_recording
from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    Elicit,
    Fail,
    Once,
    Plan,
    ReadFile,
    Reply,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendBytes,
    Sleep,
    Stall,
    Step,
    Think,
    Usage,
    WriteFile,
)
from acp_client.testing.script.script import Script
from acp_client.transport.memory import memory_pair
from fixtures.official_schema import validate

either_version = pytest.mark.parametrize("version", [1, 2])
MODULE = [sys.executable, "-m", "acp_client.testing"]

TOUR = [
    Think("Let me see."),
    Plan(["Edit", "Test", "Report"], done=1),
    CallTool("Edit", kind="edit", path="a.txt", diff=("old\n", "new\n"), input={"n": 1}, ask=True),
    CallTool("Test", [Sleep(0.001)], output="2 passed"),
    AskPermission("Go on?", allowed=[Say("Allowed. ")], refused=[Say("Refused. ")]),
    Elicit("Your name?"),
    Elicit("Sign in", url="https://example.com/login"),
    WriteFile("note.txt", "kept"),
    ReadFile("note.txt", line=1, limit=1),
    RunTerminal("echo ran"),
    Usage(10, cost=0.5),
    Say("{{prompt}}"),
]


def check_all_that_it_sends(client_recording, version):
    """Validate the agent's side of a recording, and return its requests' methods."""
    asked, methods = {}, []
    for record in read_recording(client_recording):
        message = record.message
        if record.direction == "in":
            validate(version, message, asked.get(message.get("id")))
            methods += [message["method"]] if {"id", "method"} <= message.keys() else []
        elif "method" in message:
            asked[message.get("id")] = message["method"]
    return methods


@either_version
@pytest.mark.parametrize("home", ["transport", "argv"])
async def test_one_script_runs_in_memory_or_as_a_process_on_either_version(tmp_path, version, home):
    agent = ScriptedAgent(TOUR)
    options = {"permissions": allow_all, "files": True, "terminals": True, "cwd": tmp_path}
    options |= {"elicit_form": lambda form: {"answer": "Ada"}, "elicit_url": lambda visit: True}
    record = tmp_path / "wire.jsonl"
    async with open_client(
        getattr(agent, home)(), protocol_version=version, record=record, **options
    ) as client:
        session = await client.new_session()
        result = await session.prompt("Done.")
        await session.close()
        loaded = await client.load_session(session.id)
    assert (result.text, result.cost.amount) == ("Allowed. Done.", 0.5)
    assert [(call.title, call.status) for call in result.tool_calls[:2]] == [
        ("Edit", "completed"),
        ("Test", "completed"),
    ]
    assert [entry.status for entry in session.state.plan] == ["completed", "in_progress", "pending"]
    assert [m.text for m in loaded.state.messages] == [m.text for m in session.state.messages]
    assert agent.params("session/prompt")[0]["prompt"] == [{"type": "text", "text": "Done."}]
    assert agent.answers("elicitation/create")[0]["content"] == {"answer": "Ada"}
    asked = check_all_that_it_sends(record, version)
    if version == 1:
        assert agent.answers("fs/read_text_file") == [{"content": "kept"}]
        assert agent.answers("terminal/output")[0]["output"].strip() == "ran"
        assert asked[-1] == "terminal/release"
    else:
        assert set(asked) == {"session/request_permission", "elicitation/create"}


async def test_what_the_client_does_not_offer_is_not_asked_for(autojump_clock):
    agent = ScriptedAgent(TOUR)
    async with open_client(agent.transport()) as client:
        result = await (await client.new_session()).prompt("")
    assert (result.text, result.tool_calls[0].status) == ("Refused. ", "failed")
    answered = {entry.method for entry in agent.received if "method" not in entry.message}
    assert answered == {"session/request_permission"}


async def test_turns_run_in_order_for_each_session_and_prompts_go_first(autojump_clock):
    agent = ScriptedAgent(turns=[[Say("first")], [Say("later")]], prompts={"hush": []})
    async with open_client(agent.transport()) as client:
        one, two = await client.new_session(), await client.new_session()
        said = [(await one.prompt(text)).text for text in ("a", "b", "do hush now", "c")]
        assert said == ["first", "later", "", "later"]
        assert (await two.prompt("a")).text == "first"


@either_version
async def test_sessions_can_be_configured_listed_and_deleted(tmp_path, version):
    config = {"mode": ["ask", "code"], "model": ["small", "large"], "verbose": False}
    agent, record = ScriptedAgent(config=config, auth=True), tmp_path / "wire.jsonl"
    async with open_client(
        agent.transport(), protocol_version=version, record=record, permissions=allow_all
    ) as client:
        assert (await client.auth_status()).state == "unauthenticated"
        await client.authenticate("scripted")
        sessions = [await client.new_session() for _ in range(52)]
        first = sessions[0]
        await first.set_mode("code")
        await first.set_model("large")
        await first.set_config_option("verbose", True)
        assert await first.set_title(" Notes ") == "Notes"
        await client.delete_session(sessions.pop().id)
        listed = [info async for info in client.list_sessions()]
        assert [info.session_id for info in listed] == [session.id for session in sessions]
        assert listed[0].title == "Notes"
        assert not [info async for info in client.list_sessions(tmp_path)]
        state = (await client.resume_session(first.id)).state
        assert [option.current_value for option in state.config_options] == ["code", "large", True]
        await client.logout()
        with pytest.raises(RpcError, match="-32000"):
            await client.new_session()
    check_all_that_it_sends(record, version)


async def test_bad_requests_get_the_protocols_error_codes(tmp_path):
    async def code(method, **params):
        with pytest.raises(RpcError) as caught:
            await connection.request(method, params)
        return caught.value.code

    setup = {"cwd": str(tmp_path), "mcpServers": []}
    async with open_connection(ScriptedAgent(without=["list"]).transport()) as connection:
        assert await code("session/new", **setup) == -32600
        assert await code("initialize", protocolVersion="1") == -32602
        await connection.send_raw(b"not JSON\n[]\n")
        await connection.request("initialize", {"protocolVersion": 1})
        own = {"sessionId": (await connection.request("session/new", setup))["sessionId"]}
        assert await code("session/list") == await code("auth/login") == await code("_x") == -32601
        assert await code("session/new", cwd="relative", mcpServers=[]) == -32602
        assert await code("session/prompt", prompt=[{"type": "text"}], **own) == -32602
        assert await code("session/set_mode", modeId="unknown", **own) == -32602
        assert await code("session/load", sessionId="../unknown", **setup) == -32002


async def test_a_new_process_carries_on_where_a_crashed_one_stopped(tmp_path):
    turns = [[Say("before"), Crash(3, "boom")], [Say("after")]]
    async with open_client(ScriptedAgent(turns=turns, sessions=tmp_path).argv()) as client:
        session = await client.new_session()
        with pytest.raises(AgentExited) as caught:
            await session.prompt("one")
    assert (caught.value.returncode, caught.value.stderr) == (3, "boom")
    async with open_client(ScriptedAgent(turns=turns, sessions=tmp_path).argv()) as client:
        assert (await client.new_session()).id != session.id
        loaded = await client.load_session(session.id)
        assert [message.text for message in loaded.state.messages] == ["one", "before"]
        assert (await loaded.prompt("two")).text == "after"


async def test_a_crash_in_memory_looks_like_a_processs_and_once_spans_connections():
    agent = ScriptedAgent(methods={"initialize": [Once([Crash(3, "boom")])]})
    with pytest.raises(AgentExited, match="boom") as caught:
        async with open_client(agent.transport()):
            pass
    assert (caught.value.returncode, caught.value.stderr) == (3, "boom")
    async with open_client(agent.transport()) as client:
        assert client.agent_info.name == "scripted-agent"


async def test_a_methods_steps_can_delay_replace_or_refuse_its_answer(autojump_clock):
    methods = {"_echo": [Sleep(5), Reply("{{params}}")], "_no": [Fail("No {{id}}", code=7)]}
    async with open_client(ScriptedAgent(methods=methods).transport()) as client:
        assert await client.request("_echo", {"n": [1]}) == {"n": [1]}
        assert trio.current_time() == 5
        with pytest.raises(RpcError, match=r"No 3 \(code 7\)"):
            await client.request("_no", {})


async def test_a_cancelled_turn_releases_its_terminal(nursery):
    agent = ScriptedAgent([RunTerminal(sys.executable, ["-c", "import time; time.sleep(99)"])])
    async with open_client(agent.transport(), terminals=True) as client:
        session = await client.new_session()
        async with session.stream("go") as turn:
            await agent.wait_for("terminal/create")
            await session.cancel()
            assert (await turn.wait()).stop_reason == "cancelled"
        await agent.wait_for("terminal/release")


async def test_serve_ends_when_the_client_leaves_in_the_middle_of_a_turn(autojump_clock):
    agent, (ours, theirs) = ScriptedAgent([Stall()]), memory_pair()
    with trio.fail_after(1):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.serve, theirs)
            async with open_client(ours) as client, (await client.new_session()).stream("go"):
                await agent.wait_for("session/prompt")
    assert agent.methods[-1] == "session/cancel"


def test_every_step_survives_its_json_form(tmp_path):
    needs = {"text": "\ud83d", "title": "t", "path": "p", "content": "c", "command": "c"}
    needs |= {"message": "m", "entries": ["e"], "used": 1, "seconds": 1.5, "method": "m"}
    needs |= {"steps": [Say("inner")], "times": 2, "update": {"a": None}, "data": b"\xff"}
    steps = []
    for kind in {getattr(testing, name) for name in testing.__all__} & {*Step.__subclasses__()}:
        required = [a.name for a in kind.__attrs_attrs__ if repr(a.default) == "NOTHING"]
        steps.append(kind(**{name: needs[name] for name in required}))
    assert SendBytes(b"\xff") in steps
    path = tmp_path / "script.json"
    ScriptedAgent(steps).save(path)
    saved = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    loaded = Script.load(path)
    assert list(map(type, loaded.turns[0])) == list(map(type, steps))
    loaded.save(path)
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ScriptedAgent(Say("hi")), "list of steps"),
        (lambda: ScriptedAgent(["hi"]), "'hi' is not a step"),
        (lambda: ScriptedAgent([Stall]), "is not a step"),
        (lambda: ScriptedAgent(turns=[Say("hi")]), "list of steps"),
        (lambda: ScriptedAgent(turns=[]), "at least one"),
        (lambda: ScriptedAgent([], turns=[[]]), "not both"),
        (lambda: ScriptedAgent(without=["loading"]), "Choose from: load"),
        (lambda: ScriptedAgent(versions=[3]), "1, 2 or both"),
        (lambda: ScriptedAgent(config={"model": "large"}), "config must be"),
        (lambda: ScriptedAgent(config={"model": []}), "list of choices"),
        (lambda: ScriptedAgent(config={"n": [1, 2]}), "config must be"),
        (lambda: ScriptedAgent(versions=1), "versions must be"),
        (lambda: ScriptedAgent(prompts=[Say("hi")]), "map a text"),
        (lambda: Say("one", "two"), "Say: times must be int, not 'two'"),
        (lambda: Plan("Do it"), r"entries must be Sequence\[str\]"),
        (lambda: RunTerminal("echo", "hello"), "args must be"),
        (lambda: Fail(-32000, "No"), "message must be str"),
        (lambda: Crash("boom"), "code must be int"),
        (lambda: CallTool("Edit", path="a", diff="ab"), "diff must be"),
        (lambda: AskPermission(options=["yes"]), "options must be"),
        (lambda: ScriptedAgent([Reply({"when": object()})]), "JSON"),
        (lambda: CallTool("Edit", diff=("old", "new")), "path"),
        (lambda: Sleep(-1), "seconds"),
    ],
)
def test_a_bad_script_is_refused_as_it_is_written(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_step_takes_a_path_object(tmp_path):
    assert ReadFile(tmp_path).path == CallTool("Edit", path=tmp_path).path == str(tmp_path)


def test_the_module_answers_piped_input_and_exits_when_it_ends():
    request = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 9}}
    done = subprocess.run(MODULE, input=json.dumps(request), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["result"]["protocolVersion"] == 2


def test_the_module_names_a_script_that_it_cannot_use(tmp_path):
    (tmp_path / "bad.json").write_text('{"turns": [[{"step": "Shout"}]]}')
    done = subprocess.run([*MODULE, tmp_path / "bad.json"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "bad.json" in done.stderr and "Shout" in done.stderr and "Traceback" not in done.stderr
