from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies as st

from acp_client.transport.http.events import EventReader

events = st.lists(st.lists(st.text("a:é\u2028\x85", min_size=1), min_size=1, max_size=3))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    events,
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.sampled_from(["data:", "data: "]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([[], [": alive"], ["id: 7", "event: message", "retry: 1"]]),
    st.lists(st.floats(0, 1)),
)
def test_any_spelling_and_cutting_gives_the_same_messages(sent, end, field, codec, extra, cuts):
    lines = [line for parts in sent for line in [*(field + part for part in parts), *extra, ""]]
    data, reader = "".join(line + end for line in lines).encode(codec), EventReader(10_000)
    edges = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    messages = [message for a, b in pairwise(edges) for message in reader.feed(data[a:b])]
    assert [message.decode() for message in messages] == [" ".join(parts) for parts in sent]


def test_comments_other_events_and_an_unfinished_one_are_not_messages():
    data = b": alive\n\nevent: ping\ndata: 1\n\ndata:\n\ndata: 2\n\ndata: 3\n"
    assert EventReader(100).feed(data) == [b"2"]


@pytest.mark.parametrize("piece", [b"data: xxxx", b"data: xxxx\n", b"data:\n", b": comment"])
def test_an_endless_event_overflows(piece):
    reader = EventReader(100)
    assert reader.feed(b"data: ok\n\n" + piece * 200) == [b"ok"]
    assert reader.overflowed


def test_a_message_at_the_limit_passes():
    reader = EventReader(100)
    assert reader.feed(b"data: " + b"x" * 100) == []
    assert not reader.overflowed
    assert reader.feed(b"\n\n") == [b"x" * 100]
