"""An agent is made to ask, so that the permission policy is consulted at all."""

import json
import sys

import pytest

from acp_client import (
    AgentExited,
    ConnectionClosed,
    NotSupported,
    StdioTransport,
    Task,
    allow_all,
    allow_reads,
    content,
    open_client,
    open_pool,
)
from acp_client.testing import CallTool, Crash, Fail, Once, Reply, Say, ScriptedAgent
from fixtures.processes import write_program
from fixtures.scripts import client_of

CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"
STILL_AUTO = {
    "id": "mode",
    "name": "Mode",
    "type": "select",
    "currentValue": "auto",
    "options": [{"value": mode, "name": mode} for mode in ("auto", "default")],
}
versions = pytest.mark.parametrize("version", [1, 2])


def claude(*steps, **options):
    modes = ["auto", "default", "acceptEdits", "plan"]
    return ScriptedAgent(steps, name=CLAUDE, config={"mode": modes}, **options)


@versions
@pytest.mark.parametrize(
    ("name", "modes", "expected"),
    [
        (CLAUDE, "auto default plan", "default"),
        (CLAUDE, "bypassPermissions default plan", "default"),
        (CLAUDE, "plan default auto", "plan"),
        (CLAUDE, "dontAsk default auto", "dontAsk"),
        (CODEX, "agent workspace-write read-only", "read-only"),
        ("qwen-code", "auto default", "default"),
        ("gemini-cli", "yolo default", "default"),
        ("OpenCode", "build plan ask", "build"),
        ("unknown", "code architect ask", "ask"),
        ("unknown", "architect code ask", "architect"),
        ("unknown", "auto smart_approve approve chat", "approve"),
        ("unknown", "Accept_Edits default", "default"),
        ("unknown", "review default", "review"),
        ("unknown", "read-only ask", "read-only"),
        ("unknown", "agent", "agent"),
    ],
)
async def test_a_session_starts_in_a_mode_that_asks_or_a_stricter_one(
    name, modes, expected, version
):
    agent = ScriptedAgent(name=name, config={"mode": modes.split()})
    async with client_of(agent, protocol_version=version) as client:
        assert (await client.new_session()).state.mode == expected
    switches = agent.params("session/set_mode") + agent.params("session/set_config_option")
    assert len(switches) == (expected != modes.split()[0])


@pytest.mark.parametrize("how", ["load_session", "resume_session"])
async def test_a_session_that_is_opened_again_is_made_to_ask(how):
    agent = claude(Say("Hi"))
    async with client_of(agent, permissions=allow_all) as client:
        first = await client.new_session()
        await first.prompt("go")
        assert first.state.mode == "auto"
    async with client_of(agent, permissions=allow_reads) as client:
        assert (await getattr(client, how)(first.id)).state.mode == "default"


async def test_the_config_files_rules_hold_over_allow_all_and_so_the_agent_asks(tmp_path):
    agent, config = claude(CallTool("Run", kind="execute", ask=True)), tmp_path / "config.toml"
    config.write_text('[[rules]]\naction = "deny"\n')
    async with client_of(agent, config=config, permissions=allow_all) as client:
        session = await client.new_session()
        assert session.state.mode == "default"
        assert (await session.prompt("go")).refused


async def test_a_fork_is_made_to_ask():
    modes = [{"id": mode, "name": mode} for mode in ("auto", "default")]
    forked = {"sessionId": "fork", "modes": {"currentModeId": "auto", "availableModes": modes}}
    hello = {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"fork": {}}}}
    replies = {"initialize": hello, "session/fork": forked, "session/set_mode": {}}
    agent = ScriptedAgent(methods={method: [Reply(result)] for method, result in replies.items()})
    async with open_client(agent.transport()) as client:
        await client.unstable.fork_session("any")
    assert agent.params("session/set_mode") == [{"sessionId": "fork", "modeId": "default"}]


async def test_the_nearest_choice_of_mode_wins(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'[agents.it]\ncommand = {json.dumps(claude().argv())}\nmode = "plan"\n')
    async with open_client("it", config=config) as client:
        assert (await client.new_session()).state.mode == "plan"
        assert (await client.new_session(mode="auto")).state.mode == "auto"
    async with client_of(claude(), mode="plan", permissions=allow_all) as client:
        assert (await client.new_session()).state.mode == "plan"
        with pytest.raises(ValueError, match=r"no mode 'pan'\. It offers: auto, default"):
            await client.new_session(mode="pan")
        assert len(client.sessions) == 1


@pytest.mark.parametrize(
    ("version", "methods"),
    [
        (1, {"session/set_config_option": [Fail("Not allowed here")]}),
        (2, {"session/set_config_option": [Fail("Not allowed here")]}),
        (1, {"session/set_config_option": [Reply({"configOptions": [STILL_AUTO]})]}),
    ],
)
async def test_a_switch_that_fails_gives_no_session(version, methods):
    async with client_of(claude(methods=methods), protocol_version=version) as client:
        with pytest.raises(NotSupported, match="told to switch to 'default'"):
            await client.new_session()
        assert not client.sessions


async def test_a_known_agent_without_its_asking_mode_needs_a_choice():
    async with client_of(ScriptedAgent(name=CODEX, config={"mode": ["agent"]})) as client:
        with pytest.raises(NotSupported, match="offers only: agent"):
            await client.new_session()
        assert (await client.new_session(mode="agent")).state.mode == "agent"


async def test_a_pool_asks_unless_it_or_a_task_names_a_mode():
    agent = claude(Say("Hi"))
    async with open_pool(agent.transport) as pool:
        await pool.prompt("go")
        async with pool.map(["go", Task("go", mode="plan")], mode="acceptEdits") as outcomes:
            assert [outcome.error async for outcome in outcomes] == [None, None]
    modes = [params["value"] for params in agent.params("session/set_config_option")]
    assert modes == ["default", "acceptEdits", "plan"]


@pytest.mark.parametrize("chosen", [None, "plan"])
async def test_a_restored_session_has_the_mode_that_it_had(chosen):
    modes = [{"id": mode, "name": mode} for mode in ("auto", "default", "plan")]
    forgetful = Reply({"modes": {"currentModeId": "auto", "availableModes": modes}})
    agent = claude(
        Once([Crash()]), methods={"session/resume": [forgetful], "session/set_mode": [Reply({})]}
    )
    async with open_pool(agent.transport) as pool:
        session = await pool.new_session()
        async with session.lease() as live:
            if chosen:
                await live.set_mode(chosen)
        with pytest.raises(AgentExited):
            await session.prompt("go")
        async with session.lease() as live:
            assert live.state.mode == (chosen or "default")


async def variables(tmp_path, env=(), **options):
    """Return the environment that an agent was given. Its process ends at once."""
    env = {"HOME": str(tmp_path), **dict(env)}
    transport = StdioTransport(
        [sys.executable, "-S", "-c", ""], cwd=tmp_path, env=env, inherit_env=False
    )
    with pytest.raises(ConnectionClosed):
        async with open_client(transport, **options):
            pass
    return transport.environment


async def test_allow_all_adds_no_variable(tmp_path):
    assert "OPENCODE_PERMISSION" not in await variables(tmp_path, permissions=allow_all)


@pytest.mark.parametrize(
    ("file", "text", "given", "edit", "bash"),
    [
        ("none", "", "", {"*": "ask"}, {"*": "ask"}),
        ("none", "", '{"edit": "deny", "bash": "allow"}', {"*": "deny"}, {"*": "ask"}),
        ("opencode.json", '{"permission": "deny"}', "", {"*": "deny"}, {"*": "deny"}),
        ("opencode.json", '{"tools": {"write": false}}', "", {"*": "deny"}, {"*": "ask"}),
        ("opencode.json", "{oops", "[", {"*": "ask"}, {"*": "ask"}),
        (
            ".config/opencode/opencode.jsonc",
            '\ufeff{"$schema": "https://x/*", // mine\r\n "permission": {/* " */ "bash":\r\n'
            '{"*": "allow", "rm *": "deny", "rm a,}": "allow",},}}',
            "",
            {"*": "ask"},
            {"*": "ask", "rm *": "deny", "rm a,}": "ask"},
        ),
    ],
)
async def test_opencode_is_told_to_ask_wherever_its_settings_do_not_deny(
    tmp_path, file, text, given, edit, bash
):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(text.encode())
    found = await variables(tmp_path, {"OPENCODE_PERMISSION": given})
    rules = json.loads(found["OPENCODE_PERMISSION"])
    assert [list(rules[key].items()) for key in ("edit*", "bash*")] == [
        list(edit.items()),
        list(bash.items()),
    ]


async def test_opencode_keeps_only_subagents_that_need_not_ask(tmp_path):
    helper = {"mode": "subagent", "permission": "allow"}
    inline = {"agent": {"a": helper, "b": helper}, "permission": {"task": {"b": "deny"}}, "x": 1}
    found = await variables(tmp_path, {"OPENCODE_CONFIG_CONTENT": json.dumps(inline)})
    starts = json.loads(found["OPENCODE_PERMISSION"])["task*"]
    assert starts == {"*": "deny", "explore": "allow", "a": "allow", "b": "deny"}
    config = json.loads(found["OPENCODE_CONFIG_CONTENT"])
    assert (config["x"], config["agent"]["a"]["permission"]["bash*"]) == (1, "deny")


@pytest.mark.parametrize(("name", "fault"), [("gone", "does not exist"), ("file", "is not a")])
async def test_a_folder_that_is_not_there_is_named_and_nothing_is_sent(tmp_path, name, fault):
    (tmp_path / "file").touch()
    agent = ScriptedAgent()
    async with client_of(agent) as client:
        with pytest.raises(ValueError, match=f'{name}" {fault}'):
            await client.new_session(tmp_path / name)
        with pytest.raises(ValueError, match=f'{name}" {fault}'):
            await client.load_session("any", additional_directories=[tmp_path / name])
    assert [entry.method for entry in agent.received] == ["initialize"]


async def test_an_agent_elsewhere_gets_paths_and_commands_as_written(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    agent = ScriptedAgent()
    async with client_of(agent, remote_paths=True) as client:
        await client.new_session(
            tmp_path / "link",
            additional_directories=["/only/there"],
            mcp_servers=[content.mcp_stdio("a", ["only-there"])],
        )
    (sent,) = agent.params("session/new")
    assert sent["cwd"] == str(tmp_path / "link")
    assert sent["additionalDirectories"] == ["/only/there"]
    assert sent["mcpServers"][0]["command"] == "only-there"


async def test_an_agent_behind_docker_is_known_to_be_elsewhere(tmp_path):
    docker = write_program(tmp_path / "docker", [])
    async with open_client([docker, *ScriptedAgent().argv()]) as client:
        assert not (await client.new_session("/only/there")).closed
