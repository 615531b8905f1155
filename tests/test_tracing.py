import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from acp_client import RequestTimeout
from acp_client.testing import CallTool, Say, ScriptedAgent, Stall
from fixtures.scripts import client_of


@pytest.mark.parametrize("version", [1, 2])
async def test_spans_nest_reach_the_agent_and_hold_no_content(version, autojump_clock):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    turns = [[CallTool("private", kind="read"), Say("private")], [CallTool("private", [Stall()])]]
    agent = ScriptedAgent(turns=turns)
    async with client_of(agent, trace=provider, protocol_version=version) as client:
        session = await client.new_session()
        with provider.get_tracer("test").start_as_current_span("job") as job:
            await session.prompt("private", meta={"mine": 1})
        with pytest.raises(RequestTimeout):
            await session.prompt("private")
    spans = exporter.get_finished_spans()
    tool, _ = [span for span in spans if span.name == "tool call"]
    turn, failed = [span for span in spans if span.name == "session/prompt"]
    assert turn.parent.span_id == job.get_span_context().span_id
    assert tool.parent.span_id == turn.context.span_id
    assert tool.attributes["acp.tool_call.kind"] == "read"
    assert turn.attributes["acp.stop_reason"] == "end_turn"
    assert failed.attributes["error.type"] == "RequestTimeout"
    meta = agent.params("session/prompt")[0]["_meta"]
    assert meta["mine"] == 1
    assert f"-{turn.context.span_id:016x}-" in meta["traceparent"]
    assert not any("private" in span.to_json() for span in spans)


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
    optional = ["opentelemetry", "httpx", "jsonschema", "click", "rich", "pathspec", "regex"]
    optional += [
        "acp_client.api.unstable",
        "acp_client.protocol.unstable",
        "acp_client.protocol.v2",
    ]
    assert "acp_client.api.session" in loaded
    assert [name for name in optional if name in loaded] == []
