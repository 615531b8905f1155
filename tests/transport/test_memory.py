import pytest
import trio
import trio.testing

from acp_client.errors import ConnectionClosed
from acp_client.transport.memory import memory_pair


async def test_a_write_takes_only_what_fits_and_a_read_makes_room(nursery):
    near, far = memory_pair(capacity=4)
    assert near.write_nowait(b"abcdef") == 4
    assert near.write_nowait(b"ef") == 0
    writable = trio.Event()

    async def wait():
        await near.wait_writable()
        writable.set()

    nursery.start_soon(wait)
    await trio.testing.wait_all_tasks_blocked()
    assert not writable.is_set()
    assert far.read_nowait() == b"abcd"
    await writable.wait()
    assert far.read_nowait() == b""


async def test_closing_is_seen_after_what_was_written():
    near, far = memory_pair()
    near.write_nowait(b"last")
    await near.aclose()
    assert far.read_nowait() == b"last"
    with trio.testing.assert_checkpoints():
        await far.wait_readable()
    with pytest.raises(ConnectionClosed):
        far.read_nowait()
    assert far.write_nowait(b"lost") == 4
