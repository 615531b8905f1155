import trio

from acp_client import open_client
from acp_client.runtime.linger import Linger


def test_a_slow_agent_is_looked_for_ever_more_rarely_and_a_quick_one_always():
    linger, looked = Linger(), set()
    for number in range(5000):
        assert not linger.until(lambda number=number: looked.add(number))
    assert len(looked) < 20
    found = [linger.until(lambda: True) for _ in range(2000)]
    assert all(found[1025:])


async def test_requests_that_are_answered_at_once_let_other_tasks_run(lean, monkeypatch, nursery):
    async def count():
        while True:
            await trio.lowlevel.checkpoint()
            rounds.append(None)

    async with open_client(lean) as client:
        monkeypatch.setattr("acp_client.runtime.linger._SECONDS", 30)
        rounds = []
        nursery.start_soon(count)
        for _ in range(20):
            await client.new_session()
        assert len(rounds) >= 10
