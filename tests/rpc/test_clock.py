import math

from acp_client.rpc.clock import Alarm, Clock


def wait_of(silence=10, deadline=math.inf, key=None):
    return Alarm(lambda: None, silence=silence, deadline=deadline, key=key)


def expiries(clock, until):
    """Wake on time for each look up to `until`, and return when and why waits expired."""
    found = []
    while (now := clock.next_look()) <= until:
        found += [(now, reason) for _, reason in clock.expired(now)]
    return found


def test_a_message_moves_no_heap_entry():
    clock = Clock(1, 2)
    for _ in range(1000):
        clock.add(wait_of(), 0)
    heap = list(clock._heap)
    clock.heard(7)
    assert clock._heap == heap
    assert expiries(clock, 100) == [(17, "silence")] * 1000


def test_finished_waits_do_not_pile_up():
    clock = Clock(1, 2)
    for key in range(10_000):
        clock.add(wait := wait_of(key=key), 0)
        clock.remove(wait)
    assert len(clock._heap) < 20
    assert list(clock._scopes) == [None]


def test_a_child_s_hold_and_traffic_count_for_its_parent_but_not_the_reverse():
    clock = Clock(1, 2, {"child": "parent"}.get)
    clock.add(wait_of(key="parent"), 0)
    held = clock.hold("child")
    assert expiries(clock, 35) == []
    clock.release(held, 35)
    clock.heard_from("child", 38)
    assert expiries(clock, 100) == [(48, "silence")]

    clock.add(wait_of(key="child"), 100)
    clock.hold("parent")
    clock.heard_from("parent", 105)
    assert expiries(clock, 200) == [(110, "silence")]


def test_nothing_holds_a_deadline():
    clock = Clock(1, 2)
    clock.add(wait_of(deadline=25), 0)
    clock.hold(None)
    assert expiries(clock, 100) == [(25, "deadline")]


def test_a_late_wake_gets_one_grace_until_a_message_comes():
    clock = Clock(1, 2)
    clock.add(wait_of(), 0)
    assert list(clock.expired(50)) == []
    clock.heard(51)
    assert list(clock.expired(100)) == []
    assert len(list(clock.expired(150))) == 1


def test_a_cancel_s_grace_allows_for_a_late_wake():
    clock, grace = Clock(1, 2), wait_of(math.inf, deadline=5)
    grace.excusable = True
    clock.add(grace, 0)
    assert list(clock.expired(30)) == []
    assert expiries(clock, 100) == [(32, "deadline")]


def test_patience_that_shrinks_is_noticed_on_time():
    clock, wait = Clock(1, 2), wait_of()
    wait.patience = lambda: 1000
    clock.add(wait, 0)
    assert expiries(clock, 42) == []
    wait.patience = lambda: 10
    clock.heard(42)
    assert expiries(clock, 2000) == [(52, "silence")]
