"""A blocking caller who makes one quick call after another runs the loop, and it does not show."""

import asyncio
import contextvars
import faulthandler
import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from acp_client import RequestTimeout, sync
from acp_client.runtime import poll_loop
from acp_client.runtime.job import Job
from acp_client.testing import AskPermission, Say, ScriptedAgent
from fixtures.systems import needs_signals

pytestmark = pytest.mark.timeout(method="thread")  # a handler of SIGALRM would end every streak


@pytest.fixture(autouse=True)
def every_call_is_in_a_streak(monkeypatch):
    monkeypatch.setattr(poll_loop, "_STREAK", 0)
    monkeypatch.setattr(poll_loop, "_QUICK_SECONDS", 0.05)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.fixture
def client(lean):
    with sync.open_client(lean) as client:
        yield client


def readers(client, turns=30):
    """Return the threads on which the messages of some turns were read."""
    threads, session = set(), client.new_session()
    client.add_tap(lambda *_: threads.add(threading.current_thread()))
    for number in range(turns):
        assert session.prompt(str(number)).text == str(number)
    return set(threads)


def once_the_caller_leads(client, session, action, direction="in"):
    """Take turns until `action` has been done in the middle of the engine, on this thread."""
    caller, done = threading.current_thread(), []

    def tap(way, line):
        if way == direction and not done and threading.current_thread() is caller:
            done.append(True)
            action()

    client.add_tap(tap)
    while not done:
        session.prompt("go")


def test_the_caller_reads_for_itself_on_any_thread(client):
    assert threading.current_thread() in readers(client)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: threading.current_thread() in readers(client)).result()


def test_calls_with_pauses_between_them_are_mailed(client, monkeypatch):
    monkeypatch.setattr(poll_loop, "_STREAK", 1)
    monkeypatch.setattr(poll_loop, "_QUICK_SECONDS", 0)
    assert threading.current_thread() not in readers(client)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_thread_with_a_signal_handler_of_its_own_never_leads(client, number):
    assert threading.current_thread() in readers(client)
    before = signal.signal(number, lambda *_: None)
    try:
        assert threading.current_thread() not in readers(client)
    finally:
        signal.signal(number, before)


def test_a_thread_with_an_event_loop_or_a_deep_stack_never_leads(client):
    async def in_a_loop():
        return threading.current_thread() in readers(client)

    def deep(depth):
        return deep(depth - 1) if depth else readers(client)

    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(asyncio.run, in_a_loop()).result()
    assert threading.current_thread() not in deep(300)


def test_a_handler_never_runs_on_the_callers_thread():
    def allow(request):
        threads.add(threading.current_thread())
        return True

    threads, agent = set(), ScriptedAgent([AskPermission(), Say("done")])
    with sync.open_client(agent.transport(), permissions=allow) as client:
        session = client.new_session()
        assert all(session.prompt("go").text == "done" for _ in range(20))
    assert threads and threading.current_thread() not in threads


def test_the_callers_variables_stay_out_of_the_loop(client):
    variable, seen = contextvars.ContextVar("variable", default="none"), []
    session = client.new_session()
    variable.set("the caller's")
    post = lambda: client._loop.post(lambda: seen.append(variable.get()))  # noqa: E731
    once_the_caller_leads(client, session, post, "out")
    session.prompt("go")
    assert seen == ["none"]


def test_timers_run_while_the_caller_is_away_and_while_it_is_busy(client):
    busy, slow = client.new_session(), client.new_session()
    future = slow.submit("stall", deadline_ms=100)
    while not future.done():
        busy.prompt("go")
    assert isinstance(future.exception(), RequestTimeout)
    future, ended = slow.submit("stall", deadline_ms=200), threading.Event()
    future.add_done_callback(lambda _: ended.set())
    once_the_caller_leads(client, busy, lambda: None)
    assert ended.wait(10)


def test_a_slow_call_is_handed_over_and_times_out(client):
    session = client.new_session()
    once_the_caller_leads(client, session, lambda: None)
    with pytest.raises(RequestTimeout):
        session.prompt("stall", timeout_ms=150)
    assert session.prompt("next").text == "next"


def test_threads_that_all_want_to_lead_get_their_own_answers(client):
    def converse(name):
        session = client.new_session()
        return all(session.prompt(f"{name} {n}").text == f"{name} {n}" for n in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(converse, "abcd"))


def test_a_call_from_a_tap_is_refused_there_too(client):
    def call_back():
        with pytest.raises(RuntimeError, match="would wait"):
            session.cancel()
        refused.append(True)

    session, refused = client.new_session(), []
    once_the_caller_leads(client, session, call_back)
    assert refused


@pytest.mark.parametrize("direction", ["in", "out"])
def test_ctrl_c_in_the_middle_of_the_engine_comes_out_of_the_call(client, direction):
    session = client.new_session()
    with pytest.raises(KeyboardInterrupt):
        once_the_caller_leads(client, session, lambda: signal.raise_signal(2), direction)
    assert session.prompt("next").text == "next"


def test_a_later_ctrl_c_ends_a_tap_that_blocks(client, monkeypatch):
    def block():
        while True:
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.01)

    monkeypatch.setattr("acp_client.runtime.interrupts._STUCK_SECONDS", 0.05)
    with pytest.raises(KeyboardInterrupt):
        once_the_caller_leads(client, client.new_session(), block)


@needs_signals
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_another_thread_forks_meanwhile_has_its_ctrl_c(client):
    def fork():
        if not (pid := os.fork()):
            os._exit(signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
        statuses.append(os.waitpid(pid, 0)[1])

    def elsewhere():
        (thread := threading.Thread(target=fork)).start()
        thread.join()

    statuses = []
    once_the_caller_leads(client, client.new_session(), elsewhere)
    assert statuses == [0]


@needs_signals
def test_a_native_handler_beneath_pythons_is_kept(client, tmp_path):
    with open(tmp_path / "trace", "w") as file:
        faulthandler.register(signal.SIGINT, file, chain=True)
        try:
            once_the_caller_leads(client, client.new_session(), lambda: None)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        finally:
            faulthandler.unregister(signal.SIGINT)
    assert "most recent call" in (tmp_path / "trace").read_text()


def test_a_finalizer_may_close_a_client_on_the_relief_thread(client, lean, monkeypatch):
    def collect(phase, _):
        if phase == "start" and threading.current_thread() is getattr(loop._relief, "thread", 0):
            monkeypatch.setattr(poll_loop, "_STREAK", 16)  # or this thread would lead
            begun.set()
            spare.close()
            ended.set()

    loop, session, spare = client._loop, client.new_session(), sync.connect(lean)
    begun, ended = threading.Event(), threading.Event()
    thresholds = gc.get_threshold()
    gc.set_threshold(1)
    gc.callbacks.append(collect)
    try:
        while not begun.wait(0.01):
            session.prompt("go")
        assert ended.wait(10)
    finally:
        gc.callbacks.remove(collect)
        gc.set_threshold(*thresholds)
    spare.wait_closed()
    assert session.prompt("next").text == "next"


def test_calls_go_on_where_no_thread_can_be_started(client, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    session = client.new_session()
    while client._loop._relief is not None:  # it leaves once it has nothing to do
        time.sleep(0.01)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert [session.prompt("go").text for _ in range(30)] == ["go"] * 30
        with pytest.raises(RequestTimeout):
            session.prompt("stall", timeout_ms=100)


def test_tasks_that_keep_each_other_ready_starve_no_client(client):
    async def again():
        if not is_done:
            loop.spawn(again)

    loop, session, is_done = client._loop, client.new_session(), False
    Job(loop, again, None).start()
    try:
        with session.stream("stall") as turn:
            assert next(turn).content.text == "stall"
        with pytest.raises(RequestTimeout):
            session.prompt("stall", timeout_ms=100)
    finally:
        is_done = True
