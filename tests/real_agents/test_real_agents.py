"""Third-party agents against a mock model. Run these with fixtures/real_agents/run."""

from functools import partial

import pytest

from acp_client import (
    AgentMessageChunk,
    RequestTimeout,
    RpcError,
    ToolCall,
    allow_all,
)
from acp_client.conformance import Prompts, check

GREETING = "Hello from the mock model. Caf\u00e9 \U0001f600 \u2028end."
AGENTS = [("opencode", 1), ("gemini", 1), ("claude", 1), ("claude", 2), ("fast-agent", 1)]
CODEX = [("codex", 1), ("codex", 2)]
KNOWN_FAULTS = {
    ("claude", 2): {"config.unknown-value"},
    ("opencode", 1): {"fs.write-gate"},
    ("gemini", 1): {"load.agent-messages", "tool.absolute-diffs"},
    ("fast-agent", 1): {"initialize.future-version", "resume.no-replay"},
}
FAULTS_OF_TIMING = {"opencode": {"cancel.stop-reason", "transport.clean-stdout"}}


@pytest.fixture(params=AGENTS + CODEX, ids=lambda agent: f"{agent[0]}-v{agent[1]}")
def agent(request, install):
    name, version = request.param
    return partial(install(name).open, protocol_version=version)


async def test_a_text_turn_then_a_cancel_then_a_stall_then_a_failure(agent):
    async with agent() as client:
        session = await client.new_session()
        result = await session.prompt("[[mock:text]]")
        assert (result.stop_reason, result.text) == ("end_turn", GREETING)

        async with session.stream("[[mock:slow]]") as turn:
            async for update in turn:
                if isinstance(update, AgentMessageChunk) and "word3" in update.content.text:
                    await session.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert turn.result.text.startswith("word0 word1 word2 word3")

        with pytest.raises(RequestTimeout) as caught:
            await session.prompt("[[mock:stall 20]]", timeout_ms=10_000)
        assert caught.value.reason == "silence"
        assert caught.value.partial.text.startswith("Before ")
        assert "After" not in caught.value.partial.text

        assert (await session.prompt("[[mock:text]]")).text == GREETING
        if "codex" in client.agent_info.name and client.protocol_version == 1:
            assert not (await session.prompt("[[mock:error 400]]")).ok  # it is sent as text
        else:
            with pytest.raises(RpcError, match="scripted mock failure"):
                await session.prompt("[[mock:error 400]]")


async def test_a_turn_far_longer_than_its_timeout_completes(agent):
    async with agent() as client:
        session = await client.new_session()
        await session.prompt("[[mock:text]]")
        result = await session.prompt("[[mock:slow]]", timeout_ms=5000)
    assert result.text.split() == [f"word{n}" for n in range(150)]


async def test_a_tool_turn_is_history_in_a_new_process(agent, workspace):
    async with agent(permissions=allow_all, files=True, terminals=True) as client:
        session = await client.new_session()
        async with session.stream(f"[[mock:tools {workspace}]]") as turn:
            started = [update async for update in turn if isinstance(update, ToolCall)]
    assert started
    assert turn.result.text.endswith("All done.")
    reviews = "codex" in client.agent_info.name  # its review of the command is a tool call too
    assert [call.status for call in turn.result.tool_calls] == ["completed"] * (3 + reviews)
    assert (workspace / "out.txt").read_text() == "written by the mock\n"
    assert (workspace / "shell.txt").exists()

    async with agent() as client:
        loaded = await client.load_session(session.id)
        assert any("All done." in message.text for message in loaded.state.messages)
        assert (await loaded.prompt("[[mock:text]]")).text == GREETING


async def test_closing_in_the_middle_of_a_shell_command_leaves_nothing(agent, workspace):
    async with agent(permissions=allow_all, terminals=True) as client:
        session = await client.new_session()
        with pytest.raises(RequestTimeout, match="Open tool call"):
            await session.prompt("[[mock:sleep 300]]", deadline_ms=15_000)
        assert (workspace / "started.txt").exists()


@pytest.mark.parametrize("name", ["opencode", "gemini", "fast-agent"])
async def test_asking_for_v2_falls_back_to_v1(install, name):
    async with install(name).open(protocol_version=2) as client:
        assert client.protocol_version == 1
        assert (await (await client.new_session()).prompt("[[mock:text]]")).text == GREETING


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("name", "version"), AGENTS)
def test_the_check_finds_the_known_faults_and_no_other(install, tmp_path, name, version):
    agent = install(name)
    report = check(
        agent.argv,
        env=agent.env,
        inherit_env=False,
        protocol_version=version,
        allow_tools=True,
        jobs=2,
        record=tmp_path / "traffic",
        prompts=Prompts(
            text="[[mock:text]]",
            busy="[[mock:slow]]",
            tools="[[mock:tools {dir}]]",
            wait="[[mock:sleep 5]]",
        ),
    )
    failed = {
        level: {result.id for result in report.failures if result.level == level}
        for level in ("must", "should", "note")
    }
    print(f"\n{name} v{version}: {report.counts['pass'] + report.counts['fail']} exercised", failed)
    assert not report.blockers
    known = KNOWN_FAULTS.get((name, version), set())
    explained = "\n\n".join(report[rule].explain() for rule in failed["must"] ^ known)
    assert failed["must"] - FAULTS_OF_TIMING.get(name, set()) == known, explained
