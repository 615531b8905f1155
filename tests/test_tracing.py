import asyncio
import subprocess
import sys

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from acp_client import RequestTimeout, RpcError, aio, allow_all, open_client, sync
from acp_client.testing import CallTool, Fail, Reply, Say, ScriptedAgent, Stall
from fixtures.scripts import client_of

TURN = "invoke_agent scripted-agent"


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.mark.parametrize("version", [1, 2])
async def test_spans_nest_reach_the_agent_and_hold_no_content(
    version, autojump_clock, exporter, provider
):
    turns = [[CallTool("private", kind="read"), Say("private")], [CallTool("private", [Stall()])]]
    agent = ScriptedAgent(turns=turns)
    async with client_of(agent, trace=provider, protocol_version=version) as client:
        session = await client.new_session()
        with provider.get_tracer("test").start_as_current_span("job") as job:
            await session.prompt("private", meta={"mine": 1})
        with pytest.raises(RequestTimeout):
            await session.prompt("private")
    spans = exporter.get_finished_spans()
    tool, _ = [span for span in spans if span.name.startswith("execute_tool")]
    turn, failed = [span for span in spans if span.name == TURN]
    assert turn.parent.span_id == job.get_span_context().span_id
    assert tool.parent.span_id == turn.context.span_id
    assert (tool.name, tool.attributes["acp.tool_call.status"]) == (
        "execute_tool read",
        "completed",
    )
    assert dict(turn.attributes) == {
        "rpc.system.name": "jsonrpc",
        "rpc.method": "session/prompt",
        "jsonrpc.protocol.version": "2.0",
        "jsonrpc.request.id": "3",
        "gen_ai.conversation.id": session.id,
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "acp",
        "gen_ai.agent.name": "scripted-agent",
        "gen_ai.request.model": "small",
        "gen_ai.response.finish_reasons": ("end_turn",),
    }
    assert failed.attributes["error.type"] == "RequestTimeout"
    meta = agent.params("session/prompt")[0]["_meta"]
    assert meta["mine"] == 1
    assert f"-{turn.context.span_id:016x}-" in meta["traceparent"]
    assert not any("private" in span.to_json() for span in spans)


@pytest.mark.parametrize(
    ("given", "output", "total"),
    [(130, 15, 145), (100, 15, 145), (100, 10, 145), (130, 10, 145)],
    ids=["together", "cache apart", "both apart", "thoughts apart"],
)
async def test_each_token_is_counted_once(given, output, total, exporter, provider):
    usage = {"inputTokens": given, "outputTokens": output, "totalTokens": total}
    usage |= {"cachedReadTokens": 20, "cachedWriteTokens": 10, "thoughtTokens": 5}
    agent = ScriptedAgent([Say("hi"), Reply({"stopReason": "end_turn", "usage": usage})])
    async with client_of(agent, trace=provider) as client:
        await (await client.new_session()).prompt("go")
    attributes = exporter.get_finished_spans()[-1].attributes
    assert {key: value for key, value in attributes.items() if "usage" in key} == {
        "gen_ai.usage.input_tokens": 130,
        "gen_ai.usage.output_tokens": 15,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_write.input_tokens": 10,
        "gen_ai.usage.reasoning.output_tokens": 5,
    }


async def test_a_request_that_fails_or_cannot_be_sent_ends_its_span(exporter, provider):
    async with client_of(ScriptedAgent([Fail("private", -32001)]), trace=provider) as client:
        with pytest.raises(RpcError):
            await (await client.new_session()).prompt("go")
        with pytest.raises(TypeError):
            await client.request("_mine", {"value": object()})
    failed, unsent = exporter.get_finished_spans()[-2:]
    assert failed.attributes["error.type"] == failed.attributes["rpc.status_code"] == "-32001"
    assert (unsent.name, unsent.attributes["error.type"]) == ("_mine", "TypeError")


@pytest.mark.parametrize("interface", ["trio", "aio", "sync"])
def test_spans_have_their_callers_parent_in_every_interface(interface, exporter, provider):
    within = provider.get_tracer("test").start_as_current_span

    def ask(request):
        with within("handler"):
            return allow_all(request)

    async def awaited(opening):
        with within("opener"):
            async with opening(agent, **options) as client:
                session = await client.new_session()
                with within("prompter"):
                    await session.prompt("go")
                with within("streamer"):
                    async with session.stream("go") as turn:
                        await turn.wait()

    def blocking():
        with within("opener"), sync.open_client(agent, **options) as client:
            session = client.new_session()
            with within("prompter"):
                session.prompt("go")
            with within("streamer"), session.stream("go") as turn:
                turn.wait()

    agent = ScriptedAgent([CallTool("Run", ask=True), Say("done")]).transport()
    options = {"trace": provider, "permissions": ask}
    if interface == "trio":
        trio.run(awaited, open_client)
    else:
        asyncio.run(awaited(aio.open_client)) if interface == "aio" else blocking()
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {(span.name, names[span.parent.span_id]) for span in spans if span.parent} == {
        *((name, "opener") for name in ("initialize", "session/new", "prompter", "streamer")),
        *((name, caller) for name in (TURN, "handler") for caller in ("prompter", "streamer")),
        ("execute_tool other", TURN),
    }


def test_a_plain_turn_imports_nothing_optional():
    program = """
import sys, trio
from acp_client import open_client
async def main():
    async with open_client([sys.executable, "-m", "acp_client.testing"]) as client:
        await (await client.new_session()).prompt("hi")
trio.run(main)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    optional = ["opentelemetry", "httpx", "jsonschema", "click", "rich", "regex"]
    optional += [
        "acp_client.api.unstable",
        "acp_client.protocol.unstable",
        "acp_client.protocol.v2",
    ]
    assert "acp_client.api.session" in loaded
    assert [name for name in optional if name in loaded] == []
