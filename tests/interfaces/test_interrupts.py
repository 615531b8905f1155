"""Signals and the garbage collector strike anywhere in a blocking call, and do no harm."""

import gc
import random
import signal
import threading

import pytest

from acp_client import ConnectionClosed, sync
from acp_client.testing import Flood, ScriptedAgent
from fixtures.systems import needs_signals

pytestmark = [
    needs_signals,
    pytest.mark.timeout(method="thread"),  # these tests have SIGALRM to themselves
]

INTERRUPTS = 2000


@pytest.fixture
def alarm():
    """Gives a function that has a handler run on this thread after some seconds."""

    def arm(seconds, handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    before = signal.getsignal(signal.SIGALRM)
    yield arm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def interrupt(number, frame):
    """Like Ctrl-C, but only inside the library, since the test's own lines are not under test."""
    while frame is not None and not frame.f_globals["__name__"].startswith("acp_client."):
        frame = frame.f_back
    if frame is not None:
        raise KeyboardInterrupt


def test_interrupted_reads_lose_no_update(alarm):
    chance, interrupts, count = random.Random(1), 0, 200
    with sync.open_client(ScriptedAgent([Flood(count)]).transport()) as client:
        session = client.new_session()
        while interrupts < INTERRUPTS:
            updates = []
            with session.stream("go") as turn:
                while len(updates) < count:
                    try:
                        alarm(10 ** chance.uniform(-6, -3.5), interrupt)
                        if chance.random() < 0.01:
                            updates += turn.next_batch()
                        for update in turn:
                            updates.append(update)
                            if chance.random() < 0.3:
                                break
                    except KeyboardInterrupt:
                        interrupts += 1
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert list(turn) == []
            assert [update.content.text for update in updates] == [f"{n} " for n in range(count)]


def test_the_session_goes_on_after_interrupted_calls(alarm, lean):
    def streamed(text):
        with session.stream(text) as turn:
            return turn.wait()

    chance, interrupts = random.Random(2), 0
    with sync.open_client(lean) as client:
        session = client.new_session()
        while interrupts < INTERRUPTS:
            call = chance.choice([session.prompt, streamed])
            try:
                alarm(chance.uniform(1e-6, 2e-4), interrupt)
                assert call("cut").text == "cut"
            except KeyboardInterrupt:
                interrupts += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert session.prompt(str(interrupts)).text == str(interrupts)


def test_a_signal_handler_may_close_the_client_at_any_moment(alarm):
    chance = random.Random(3)
    for _ in range(50):
        client = sync.connect(ScriptedAgent([Flood(5)]).transport())
        with pytest.raises(ConnectionClosed):
            alarm(chance.uniform(1e-6, 5e-3), lambda *_, client=client: client.close())
            session = client.new_session()
            while True:
                with session.stream("go") as turn:
                    list(turn)


def test_a_dropped_generator_cancels_its_turn_on_whichever_thread_collects_it(lean):
    def answers():
        with session.stream("stall") as turn:
            yield from turn

    def collect(direction, line):
        gc.collect()
        collectors.add(threading.current_thread().name)

    collectors = set()
    with sync.open_client(lean) as client:
        session = client.new_session()
        gc.disable()
        try:
            cycle = [answers()]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
            client.add_tap(collect)
            client.notify("_collect")
        finally:
            gc.enable()
        assert session.prompt("next").text == "next"
    assert collectors == {"acp_client"}
