import base64

import pytest

from acp_client import AcpError, content, printable
from acp_client.testing import CallTool, Fail, Reply, ScriptedAgent, Stall
from fixtures.scripts import client_of, text


async def test_every_kind_of_block_reaches_the_wire(tmp_path):
    source, picture = tmp_path / "a b.ts", tmp_path / "p.png"
    source.write_bytes("\ufeffé\r\n".encode())
    picture.write_bytes(b"\x89PNG")
    blocks = ["hi", text("raw"), source, *map(content.file, (source, picture))]
    agent = ScriptedAgent()
    async with client_of(agent) as client:
        session = await client.new_session()
        await session.prompt([*blocks, content.image(picture)], meta={"k": 1})
    (sent,) = agent.params("session/prompt")
    encoded = base64.b64encode(b"\x89PNG").decode()
    blob = {"uri": picture.as_uri(), "mimeType": "image/png", "blob": encoded}
    assert sent["_meta"] == {"k": 1}
    assert sent["prompt"] == [
        text("hi"),
        text("raw"),
        {"type": "resource_link", "name": "a b.ts", "uri": source.as_uri()},
        {"type": "resource", "resource": {"uri": source.as_uri(), "text": "é\r\n"}},
        {"type": "resource", "resource": blob},
        {"type": "image", "mimeType": "image/png", "data": encoded},
    ]
    assert len(session.state.messages[0].attachments) == 4


@pytest.mark.parametrize("prompt", [[], None, b"hi", [1], {"type": "text"}, "\udc80"], ids=ascii)
async def test_a_bad_prompt_is_refused_and_the_session_lives(prompt):
    agent = ScriptedAgent()
    async with client_of(agent) as client:
        session = await client.new_session()
        with pytest.raises((TypeError, ValueError)):
            await session.prompt(prompt)
        assert (await session.prompt("go")).stop_reason == "end_turn"
    assert len(agent.params("session/prompt")) == 1


def test_an_attachment_must_be_a_regular_file_within_the_limit(tmp_path):
    with pytest.raises(ValueError, match="over the limit"):
        content.file(__file__, max_bytes=10)
    with pytest.raises(ValueError, match="regular file"):
        content.file(tmp_path)
    with pytest.raises(ValueError, match="mime_type"):
        content.image(__file__)


async def test_an_error_shows_neither_an_mcp_secret_nor_a_terminal_control():
    failure = Fail("\x1b]0;x\x07Cannot start", data={"key": "sk-123456789"})
    server = content.mcp_stdio("a", [__file__], {"KEY": "sk-123456789"})
    async with client_of(ScriptedAgent(methods={"session/new": [failure]})) as client:
        with pytest.raises(AcpError, match="Cannot start") as caught:
            await client.new_session(mcp_servers=[server])
    assert str(caught.value) == "Cannot start (code -32603): {'key': '***'}"


async def test_a_secret_is_masked_before_a_text_is_cut_short(autojump_clock):
    secret = "sk-" + "1234567890" * 30
    agent = ScriptedAgent(turns=[[Fail("x" * 1900 + secret)], [CallTool(secret, [Stall()])]])
    async with client_of(agent) as client:
        session = await client.new_session(mcp_servers=[content.mcp_http("a", "u", {"K": secret})])
        for _ in range(2):
            with pytest.raises(AcpError) as caught:
                await session.prompt("go")
            assert "***" in str(caught.value)
            assert "sk-1" not in str(caught.value)


def test_printable_keeps_text_and_drops_controls():
    assert printable("a\x1b[31m\tb\r\n\u202e\x9b2Jé\x07\x1b") == "a\tb\né"


@pytest.mark.parametrize(
    "prompt", ["caf\udce9", ["ok", "caf\udce9"], content.buffer("a", "caf\udce9")], ids=ascii
)
async def test_a_lone_surrogate_is_named(prompt):
    async with client_of(ScriptedAgent()) as client:
        with pytest.raises(ValueError, match=r"lone surrogate U\+DCE9 after .*caf"):
            await (await client.new_session()).prompt(prompt)


@pytest.mark.parametrize("given", ["b\r\n```\r\n", "a\r\nb\r\n```\r\nd\r\n"], ids=["part", "whole"])
async def test_a_selection_goes_in_the_best_form_that_the_agent_takes(given, tmp_path):
    path, sent = tmp_path / "unsaved.py", []
    plain = {"initialize": [Reply({"protocolVersion": 1})]}
    plain["session/new"] = [Reply({"sessionId": "s"})]
    plain["session/prompt"] = [Reply({"stopReason": "refusal"})]
    for agent in (ScriptedAgent(), ScriptedAgent(methods=plain)):
        async with client_of(agent) as client:
            await (await client.new_session()).prompt(content.buffer(path, given, (2, 3)))
        sent += agent.params("session/prompt")[0]["prompt"]
    assert sent == [
        {"type": "resource", "resource": {"uri": f"{path.as_uri()}#L2:3", "text": "b\r\n```\r\n"}},
        text(f"\n{path}, lines 2 to 3, as it is in the editor:\n````\nb\r\n```\r\n````\n"),
    ]


@pytest.mark.parametrize("lines", [(0, 1), (3, 2), (1,), 2, range(1, 3), (8, 9)], ids=str)
def test_lines_that_fit_no_selection_are_refused(lines):
    with pytest.raises(ValueError, match="lines"):
        content.buffer("a", "a\nb\nc\n", lines)


@pytest.mark.parametrize("uri", ["file:///src/a%20b.py", "untitled:Untitled-1"])
def test_a_buffer_may_be_named_by_its_uri(uri):
    selection = content.buffer(uri, "a\nb\n", (2, 2))
    assert selection.as_resource().resource.uri == f"{uri}#L2:2"
    assert selection.as_text().text.startswith(f"\n{uri}, lines 2")
