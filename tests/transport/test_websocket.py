import re
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies as st
from websockets.frames import Opcode
from websockets.protocol import Protocol, Side
from wsproto import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Ping, TextMessage
from wsproto.utilities import generate_accept_token

from acp_client import AgentNotStarted, ConnectionClosed, open_connection
from acp_client.transport.websocket.frames import Frames
from fixtures.relay import background, listen

texts = st.builds(
    str.__mul__, st.text("a\n\ré\u2028🙂", max_size=4), st.sampled_from([1, 1, 40, 20_000])
)
messages = st.lists(st.tuples(st.booleans(), st.lists(texts, min_size=1, max_size=3)), max_size=6)


def frames(*events):
    return b"".join(map(Connection(ConnectionType.SERVER).send, events))


def reader(max_bytes=2**30):
    return Frames(max_bytes)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(messages, st.lists(st.floats(0, 1), max_size=8))
def test_any_cutting_gives_one_line_for_each_text_message(sent, cuts):
    events = []
    for is_text, parts in sent:
        for number, part in enumerate(parts, 1):
            last = {"message_finished": number == len(parts)}
            events += [TextMessage(part, **last) if is_text else BytesMessage(b"?", **last)]
            events += [Ping()] * (len(part) % 2)
    data, framing = frames(*events), reader()
    edges = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    lines = b"".join(framing.feed(data[start:stop]) for start, stop in pairwise(edges))
    expected = ["".join(parts).replace("\n", " ") + "\n" for is_text, parts in sent if is_text]
    assert lines.decode() == "".join(expected)


def as_the_library_reads(data, max_bytes):
    protocol, lines, first = Protocol(Side.CLIENT, max_size=max_bytes), b"", None
    protocol.receive_data(data)
    for frame in protocol.events_received():
        if frame.opcode in (Opcode.TEXT, Opcode.BINARY):
            first, message = frame.opcode, b""
        if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            message += frame.data
            if frame.fin and first is Opcode.TEXT:
                if b"\xff" in message:
                    return lines, 1007
                lines += message + b"\n"
    return lines, protocol.close_sent and protocol.close_sent.code


odd_frames = st.builds(
    lambda first, masked, body: bytes((first, masked | len(body))) + body,
    st.sampled_from([0x81] * 8 + [0x01, 0x00, 0x80, 0x82, 0x02, 0x88, 0x89, 0x83, 0xC1]),
    st.sampled_from([0] * 20 + [0x80]),
    st.sampled_from([b"", b"a", b"abc", "é".encode()] * 4 + [b"\xff", b"x" * 9]),
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(odd_frames, max_size=8).map(b"".join), st.integers(1, 40))
def test_plain_frames_are_taken_only_where_the_library_would_take_them(data, step):
    framing = reader(max_bytes=8)
    lines = b"".join(framing.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert (lines, framing.close and framing.close.code) == as_the_library_reads(data, 8)


def test_a_header_may_come_a_byte_at_a_time():
    data, framing = frames(*[TextMessage("x" * size) for size in (0, 125, 126, 65_536)]), reader()
    pieces = [data[at : at + 1] for at in range(300)] + [data[300:]]
    lines = b"".join(map(framing.feed, pieces)).split(b"\n")
    assert list(map(len, lines)) == [0, 125, 126, 65_536, 0]


def test_an_endless_message_overflows_before_its_end():
    framing = reader(max_bytes=100)
    assert framing.feed(frames(TextMessage("ok"), TextMessage("x" * 10_000))[:200]) == b"ok\n"
    assert framing.overflowed


async def request_from(reply, accept=generate_accept_token):
    """Send one request to a server that answers it with the bytes of `reply`."""

    async def serve(stream):
        key = re.search(rb"sec-websocket-key: (\S+)", await stream.receive_some())[1]
        head = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        await stream.send_all(head + b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept(key))
        if await stream.receive_some():
            await stream.send_all(reply)
            await stream.receive_some()

    async with (
        background() as tasks,
        open_connection(f"ws://127.0.0.1:{await listen(tasks, serve)}") as connection,
    ):
        return await connection.request("_ask")


async def test_json_on_several_lines_is_one_message_and_binary_is_ignored():
    binary = BytesMessage(b'{"jsonrpc":"2.0","id":1,"result":"binary"}')
    pretty = TextMessage('{\r\n "jsonrpc": "2.0",\r\n "id": 1,\r\n "result": "a\\nb"\r\n}\r\n')
    assert await request_from(frames(binary, pretty)) == "a\nb"


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (
            frames(CloseConnection(1008, "Too \x1b[1mmuch")),
            "(code 1008, policy violation): Too much",
        ),
        (frames(CloseConnection(4001)), "The server closed it (code 4001)."),
        (b"\x81\x01\xff", "broke the WebSocket protocol (code 1007"),
        (b"\x81\x81\0\0\0\0x" + bytes(200), "broke the WebSocket protocol (code 1002"),
        (b"\x01\x01a\x81\x01b", "broke the WebSocket protocol (code 1002"),
    ],
    ids=["policy", "private code", "not UTF-8", "masked", "interleaved"],
)
async def test_the_end_of_a_websocket_is_explained(reply, said):
    with pytest.raises(ConnectionClosed, match=re.escape(said)):
        await request_from(reply)


async def test_a_wrong_accept_token_is_refused():
    with pytest.raises(AgentNotStarted, match="other than a WebSocket"):
        await request_from(b"", accept=lambda key: key)
