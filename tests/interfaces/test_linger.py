from acp_client.runtime.linger import Linger


def test_a_slow_agent_is_looked_for_ever_more_rarely_and_a_quick_one_always():
    linger, looked = Linger(), set()
    for number in range(5000):
        assert not linger.until(lambda number=number: looked.add(number))
    assert len(looked) < 20
    found = [linger.until(lambda: True) for _ in range(2000)]
    assert all(found[1025:])
