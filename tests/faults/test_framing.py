"""Bytes as agents really write them give the same turn as clean ones, or a clear error."""

import pytest

from acp_client import ConnectionClosed, Limits, ProtocolError
from acp_client.testing import Crash, NoReply, Say, ScriptedAgent, SendBytes, Sleep
from fixtures.stacks import chunk_line, fails, line, texts

stacks = pytest.mark.stacks

DEEP = "[" * 20_000 + "]" * 20_000


async def run(stack, *steps):
    async with stack.session(ScriptedAgent(steps)) as session, session.stream("go") as turn:
        streamed = texts([update async for update in turn])
    assert turn.result.stop_reason == "end_turn"
    return turn.result.text, streamed


@pytest.mark.parametrize(
    "noise",
    ["Welcome to Agent 2.0\n", '{"level":"info"}\n42\n', "\x1b]0;title\x07\x1b[2Kready> "],
    ids=["banner", "json", "escape-on-the-same-line"],
)
@stacks(without=["http"])
async def test_noise_is_logged_and_no_message_is_lost(stack, caplog, noise):
    text, _ = await run(stack, SendBytes(noise), Say("a"), SendBytes(noise), Say("b"))
    assert text == "ab"
    assert "not JSON-RPC" in caplog.text and "\x1b" not in caplog.text


async def test_noise_before_initialize_is_skipped(stack):
    noise = [SendBytes("npm warn deprecated\n")]
    async with stack.session(ScriptedAgent([Say("a")], methods={"initialize": noise})) as session:
        assert (await session.prompt("go")).text == "a"


async def test_a_bom_crlf_blank_lines_and_line_separators_change_nothing(stack, caplog):
    message = chunk_line("a\u2028b\u0085c ".encode())
    data = b"\xef\xbb\xbf" + message + b"\r\n\r\n\n  \n" + message + b"\r\n"
    text, _ = await run(stack, SendBytes(data))
    assert text == "a\u2028b\u0085c " * 2
    assert not caplog.records


async def test_a_character_split_between_writes_is_whole(stack):
    head, tail = chunk_line(b"|").split(b"|")
    pieces = [head + b"\xf0", b"\x9f\x98", b"\x80" + tail, b"\n"]
    steps = [step for piece in pieces for step in (SendBytes(piece), Sleep(1))]
    assert await run(stack, *steps) == ("😀", ["😀"])


@stacks(version=1)
async def test_a_last_message_without_a_newline_is_delivered(stack):
    response = SendBytes('{"jsonrpc":"2.0","id":{{id}},"result":{"stopReason":"end_turn"}}')
    text, _ = await run(stack, Say("whole"), response, Crash(0))
    assert text == "whole"


@pytest.mark.parametrize("bad", [b"\xff", rb"\ud83d", rb"\ude00"], ids=["byte", "high", "low"])
async def test_text_that_is_not_unicode_is_delivered_and_can_be_printed(stack, bad):
    text, streamed = await run(stack, SendBytes(chunk_line(b"a" + bad + b"b") + b"\n"))
    assert text == "".join(streamed) == "a\ufffdb"


async def test_an_emoji_cut_between_chunks_is_whole(stack):
    text, streamed = await run(stack, Say("a\ud83d"), Say("\ude00b"))
    assert text == "".join(streamed) == "a😀b"


async def test_half_an_emoji_from_a_cancelled_turn_stays_out_of_the_next(stack):
    agent = ScriptedAgent(turns=[[Say("a\ud83d"), Sleep(10)], [Say("new")]])
    async with stack.session(agent) as session:
        async with session.stream("one") as turn:
            async for update in turn:
                if texts([update]):
                    break
        assert (await session.prompt("two")).text == "new"


async def test_a_line_of_20_mb_is_delivered(stack):
    text, _ = await run(stack, Say("x", times=20_000_000))
    assert len(text) == 20_000_000


async def test_a_line_over_the_limit_closes_the_connection_and_names_the_limit(stack):
    agent = ScriptedAgent([Say("before"), Sleep(1), Say("x", times=300_000)])
    async with stack.session(agent, limits=Limits(max_message_bytes=100_000)) as session:
        with fails(ConnectionClosed, after=1, match="100,000 .*max_message_bytes") as caught:
            await session.prompt("go")
    assert caught.value.partial.text == "before"


async def test_a_prompt_over_the_limit_is_refused_and_the_session_lives(stack):
    agent = ScriptedAgent([Say("fine")])
    async with stack.session(agent, limits=Limits(max_message_bytes=100_000)) as session:
        with fails(ValueError, after=0, match="max_message_bytes"):
            await session.prompt("x" * 100_000)
        assert (await session.prompt("go")).text == "fine"


async def test_an_update_nested_thousands_deep_does_not_stop_the_reader(stack):
    deep = chunk_line(b"deep ").replace(
        b'"messageId"', f'"_meta":{{"a":{DEEP}}},"messageId"'.encode()
    )
    text, _ = await run(stack, SendBytes(deep + b"\n"), Sleep(1), Say("after"))
    assert text == "deep \n\nafter"


async def test_a_response_nested_thousands_deep_fails_its_request_at_once(stack):
    agent = ScriptedAgent(methods={"_deep": [line('"id":{{id}},"result":' + DEEP), NoReply()]})
    async with stack.session(agent) as session:
        with fails(ProtocolError, after=0, match="nested too deeply"):
            await stack.client.request("_deep", {})
        assert (await session.prompt("go")).stop_reason == "end_turn"
