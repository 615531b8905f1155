"""Like lines that come together take a quicker way, which must give what the usual one gives."""

import contextlib

import trio
import trio.testing

from acp_client import AcpError, open_client
from acp_client.transport.memory import MemoryTransport, memory_pair

_COPIES = 24
_RESPONSE = b'{"jsonrpc":"2.0","id":%b,"result":%b}\n'


def check_bursts(data: bytes) -> None:
    lines = [
        line.replace(b'"text":"', b'"text":"%d' % copy, 1) + b"\n"
        for line in data.splitlines()[:4]
        if b'"id"' not in line
        for copy in range(_COPIES)
    ]
    apart, together = (
        trio.run(_hear, writes, clock=trio.testing.MockClock(autojump_threshold=0))
        for writes in (lines, [b"".join(lines)])
    )
    with contextlib.suppress(RecursionError):  # too deep to compare
        assert repr(apart) == repr(together)  # NaN is not equal to itself


async def _hear(writes: list[bytes]) -> object:
    ours, theirs = memory_pair(2**24)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_say, theirs, writes)
        async with open_client(ours) as client:
            session, updates = await client.new_session(), []
            try:
                async with session.stream("Go on") as turn:
                    async for update in turn:
                        updates.append(update)
            except AcpError as error:
                return type(error)
            messages = [(each.role, each.id, each.text) for each in session.state.messages]
    return updates, turn.result.text, messages


async def _say(transport: MemoryTransport, writes: list[bytes]) -> None:
    async def next_id() -> bytes:
        await transport.wait_readable()
        return transport.read_nowait().partition(b'"id":')[2].partition(b",")[0]

    for result in (b'{"protocolVersion":1}', b'{"sessionId":"s"}'):
        transport.write_nowait(_RESPONSE % (await next_id(), result))
    prompt = await next_id()
    for data in writes:
        transport.write_nowait(data)
        await trio.testing.wait_all_tasks_blocked()
    transport.write_nowait(_RESPONSE % (prompt, b'{"stopReason":"end_turn"}'))
