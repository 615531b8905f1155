import itertools
import json

import pytest
import trio
from hypothesis import given, settings, strategies as st

from acp_client.rpc.framing import LineSplitter, encode
from acp_client.rpc.salvage import BrokenResponse, Noise, TooDeep, salvage, scrub
from fixtures.peer import connected

quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
junk = st.sampled_from(
    [b"", b"\xef\xbb\xbf", b"\x1b[2K", b"\n", b"\r\n", b"ready\n", b"[1]\n", b".."]
)


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@quick
@given(st.binary().map(lambda b: b.replace(b"\0", b"\n")), st.lists(st.integers(0)))
def test_any_split_of_a_stream_gives_the_same_lines(data, points):
    splitter = LineSplitter(1000)
    lines = [line for piece in cut(data, points) for line in splitter.feed(piece)]
    *whole, last = data.split(b"\n")
    assert (lines, splitter.finish()) == ([line + b"\n" for line in whole], last)


@quick
@given(st.lists(st.tuples(junk, values, st.booleans()), max_size=5), st.lists(st.integers(0)))
def test_any_split_of_a_noisy_stream_gives_the_same_messages(messages, points):
    data = b"".join(
        noise
        + json.dumps(
            {"jsonrpc": "2.0", "method": "_n", "params": [value]}, ensure_ascii=escape
        ).encode()
        + b"\r\n"
        for noise, value, escape in messages
    )
    seen = []

    async def main():
        async with connected(handlers={"_n": seen.extend}) as (connection, peer):
            for piece in cut(data.removesuffix(b"\r\n"), points):
                await peer.write(piece)
            await peer.transport.aclose()
            await connection.wait_closed()

    trio.run(main)
    assert seen == [value for _, value, _ in messages]


@quick
@given(st.lists(st.integers(0, 12), max_size=6), st.lists(st.integers(0)))
def test_the_limit_does_not_depend_on_the_split(sizes, points):
    splitter, lines = LineSplitter(10), []
    for piece in cut(b"".join(b"x" * size + b"\n" for size in sizes), points):
        if not splitter.overflowed:
            lines += splitter.feed(piece)
    fitting = next((index for index, size in enumerate(sizes) if size > 10), len(sizes))
    assert [len(line) - 1 for line in lines] == sizes[:fitting]
    assert splitter.overflowed == (fitting < len(sizes))


def test_a_long_line_that_is_kept_is_not_overwritten_by_the_next():
    splitter = LineSplitter(1000)
    pieces = [b"aaaa", b"aaaa\nb", b"", b"bb", b"\ncc", b"c" * 20, b"\n", b"d", b"\ne"]
    lines = [line for piece in pieces for line in splitter.feed(piece)]
    assert lines == [b"a" * 8 + b"\n", b"bbb\n", b"c" * 22 + b"\n", b"d\n"]
    assert splitter.finish() == b"e"


def test_two_messages_on_one_line_are_both_found():
    found = list(salvage(b'> {"jsonrpc":"2.0","a":1}{"jsonrpc":"2.0","a":2}\x1b[0m'))
    assert found == ["> ", {"jsonrpc": "2.0", "a": 1}, {"jsonrpc": "2.0", "a": 2}, "\x1b[0m"]
    assert isinstance(found[0], Noise)


@pytest.mark.parametrize(
    ("prefix", "is_logged"),
    [
        (b"[debug] sending ", True),
        (b"\x1b[2mReceived:\x1b[0m ", True),
        (b"--> ", True),
        (b"Loading... ", False),
        (b"Ready for requests", False),
        (b"\x1b]0;debug \x07", False),
    ],
)
def test_a_logged_copy_of_a_message_is_noise(prefix, is_logged):
    found = list(salvage(prefix + b'{"jsonrpc":"2.0","method":"a"}'))
    assert all(isinstance(item, Noise) for item in found) == is_logged


def test_a_response_cut_short_names_its_id():
    broken = next(salvage(b'{"jsonrpc":"2.0","id":7,"result":{"a":'))
    assert isinstance(broken, BrokenResponse)
    assert broken == 7


@pytest.mark.parametrize("depth", [300, 50_000])
def test_deep_nesting_keeps_the_envelope_and_ignores_brackets_in_strings(depth):
    deep = b"[" * depth + b'"]]\\"["' + b"]" * depth
    (found,) = salvage(b'{"jsonrpc":"2.0","result":' + deep + b',"id":3}')
    assert isinstance(found, TooDeep)
    assert found["id"] == 3


def test_lone_surrogates_in_keys_and_values_become_printable():
    message = {"a\ud800": ["\udc00x", {"b": "\ud83d" + "\ude00"}]}
    scrub(message)
    assert message == {"a\ufffd": ["\ufffdx", {"b": "\U0001f600"}]}


def test_a_message_over_the_limit_is_not_encoded():
    assert encode({"a": "\n"}, 10) == b'{"a":"\\n"}\n'
    with pytest.raises(ValueError, match="max_message_bytes"):
        encode({"a": "\n"}, 9)
