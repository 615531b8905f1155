import pytest
import trio
import trio.testing

from acp_client.base.limits import MIB
from acp_client.errors import ConnectionClosed
from acp_client.transport.buffered import BufferedTransport


class Pumped(BufferedTransport):
    async def start(self, tasks, limits):
        pass

    async def aclose(self):
        pass


async def test_a_full_inbox_holds_up_the_pump(nursery):
    transport = Pumped()
    await transport._deliver(b"a" * MIB)
    nursery.start_soon(transport._deliver, b"b")
    await trio.testing.wait_all_tasks_blocked()
    assert transport.read_nowait() == b"a" * MIB
    await transport.wait_readable()
    assert transport.read_nowait() == b"b"


async def test_frames_stay_whole_and_a_full_outbox_takes_none():
    transport = Pumped()
    frame = b"a" * 2 * MIB
    assert transport.write_nowait(frame) == len(frame)
    assert transport.write_nowait(b"b") == 0
    assert await transport._next_frame() == frame
    await transport.wait_writable()
    assert transport.write_nowait(b"b") == 1


async def test_the_first_cause_is_raised_after_the_input():
    transport = Pumped()
    await transport._deliver(b"last")
    transport._end(ConnectionClosed("first"))
    transport._end(ConnectionClosed("second"))
    assert transport.read_nowait() == b"last"
    with pytest.raises(ConnectionClosed, match="first"):
        transport.read_nowait()
    assert [transport.write_nowait(b"a" * MIB) for _ in range(2)] == [MIB, MIB]
