"""A burst of chunks gives what the same chunks give one by one."""

import json
import random

import orjson
import pytest

from acp_client import Limits, TurnTooLong
from acp_client.rpc.runs import SLOT, as_run
from acp_client.testing import ScriptedAgent, SendBytes, Sleep
from fixtures.stacks import chunk_line, texts

PIECES = ["a", "é", "🚀", " ", '"', "\\", ",", "[", "]", "}", '","', '"text":"', "\\n", "\\u00e9"]
WORDS = [f"word {n} " for n in range(600)]


def burst(words, change=lambda line: line):
    return SendBytes(b"".join(change(chunk_line(word.encode())) + b"\n" for word in words))


def test_a_run_says_what_each_of_its_lines_says():
    chance, runs = random.Random(7), 0
    for _ in range(20_000):
        middles = ["".join(chance.choices(PIECES, k=chance.randint(0, 3))) for _ in range(3)]
        quotes = [chance.choice(['"'] * 20 + [""]) for _ in middles]
        pairs = zip(middles, quotes, strict=True)
        lines = [f'{{"a":{{"text":"{m}{q}}},"b":1}}\n'.encode() for m, q in pairs]
        if (run := as_run(lines)) and run.message():
            runs += 1
            assert run.message() == {"a": {"text": SLOT}, "b": 1}
            assert [orjson.loads(x) for x in lines] == [
                {"a": {"text": t}, "b": 1} for t in run.texts()
            ]
    assert 1000 < runs < 19_000


@pytest.mark.parametrize(
    "middles", [['"a","b"', "", '"c"'], ['"a",["b"', '"c"', '"d"],"e"'], ['"a', 'b"', '"c","d"']]
)
def test_lines_that_only_add_up_to_json_are_no_run(middles):
    assert as_run([b'{"text":%b}\n' % m.encode() for m in ['"a"', *middles, '"z"']]) is None


def test_spaces_and_escapes_do_not_hide_a_run():
    words = ['say "text": "x"', "é\n", "\\"]
    lines = [json.dumps({"text": word, "type": "text"}).encode() + b"\r\n" for word in words]
    run = as_run(lines)
    assert (run.message(), run.texts()) == ({"text": SLOT, "type": "text"}, words)


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line,
        lambda line: line.replace(b'"messageId"', b'"_meta":{"text":"x"},"messageId"'),
        lambda line: line.replace(b"word 300 ", b'word 300 ","extra":"'),
        lambda line: line.replace(b"word 300 ", b'no","text":"word 300 '),
    ],
)
async def test_a_burst_arrives_chunk_by_chunk(stack, change):
    agent = ScriptedAgent([burst(WORDS, change)])
    async with stack.session(agent) as session, session.stream("go") as turn:
        updates = [update async for update in turn]
    assert texts(updates) == WORDS
    assert turn.result.text == session.state.messages[-1].text == "".join(WORDS)


async def test_runs_of_any_length_keep_their_order_among_other_lines(stack):
    chance, lines, sent = random.Random(7), [], []
    for _ in range(60):
        kind = chance.choice(["agent_message_chunk", "agent_thought_chunk", "user_message_chunk"])
        for _ in range(chance.choice([1, 2, 15, 16, 17, 40, 257])):
            sent.append((kind, word := f"word {len(sent)} "))
            lines.append(chunk_line(word.encode()).replace(b"agent_message_chunk", kind.encode()))
    agent = ScriptedAgent([SendBytes(b"\n".join([*lines, b""]))])
    async with stack.session(agent) as session, session.stream("go") as turn:
        chunks = [update async for update in turn if update.session_update.endswith("_chunk")]
    assert [(c.session_update, c.content.text) for c in chunks if c.content.text != "go"] == sent


async def test_a_character_split_before_a_burst_keeps_its_place(stack):
    agent = ScriptedAgent([burst(["a\\ud83d"]), Sleep(1), burst(WORDS)])
    async with stack.session(agent) as session:
        assert (await session.prompt("go")).text == "a\ufffd" + "".join(WORDS)


async def test_bursts_keep_a_turn_alive_and_count_towards_its_limit(stack):
    agent = ScriptedAgent([burst(WORDS[:64]), Sleep(40)] * 20)
    async with stack.session(agent, limits=Limits(max_turn_bytes=100_000)) as session:
        with pytest.raises(TurnTooLong):
            await session.prompt("go")
