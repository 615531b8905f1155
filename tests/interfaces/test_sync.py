import asyncio
import contextvars
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from acp_client import (
    AgentExited,
    AgentNotStarted,
    ConnectionClosed,
    LocalFiles,
    Rule,
    Rules,
    allow_all,
    allow_reads,
    sync,
)
from acp_client.testing import (
    AskPermission,
    Background,
    CallTool,
    Crash,
    Elicit,
    Flood,
    ReadFile,
    Repeat,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendNotification,
    SendRequest,
    Sleep,
    Stall,
    WaitFor,
    WriteFile,
)
from fixtures.systems import posix_only
from fixtures.threads import our_threads

ASK = AskPermission(allowed=[Say("allowed")], refused=[Say("refused")])


def run(steps, cwd=None, **options):
    return sync.run(ScriptedAgent(steps).transport(), "go", cwd=cwd, **options)


def test_a_stream_is_whole_and_in_order():
    with sync.open_client(ScriptedAgent([Flood(5000)]).transport()) as client:
        session = client.new_session()
        with session.stream("go") as turn:
            texts = [next(turn).content.text]
            assert turn.result.text.startswith("0 ")
            texts += [update.content.text for update in turn.next_batch()]
            texts += [update.content.text for update in turn]
        assert client.sessions[session.id] is session
        assert [info.session_id for info in client.list_sessions()] == [session.id]
    assert texts == [f"{n} " for n in range(5000)]
    assert (turn.result.text, turn.result.stop_reason) == ("".join(texts), "end_turn")


def test_updates_come_between_turns():
    agent = ScriptedAgent([Background([WaitFor("_now"), Say("late")])])
    with sync.open_client(agent.transport()) as client:
        session = client.new_session()
        session.prompt("go")
        with session.updates() as updates:
            client.notify("_now")
            assert next(updates).content.text == "late"


def test_an_exception_leaves_the_blocks_as_itself_and_cancels_the_turn(lean):
    mine = KeyError("mine")
    with (
        pytest.raises(KeyError) as caught,
        sync.open_client(lean) as client,
        client.new_session().stream("stall") as turn,
    ):
        raise mine
    assert caught.value is mine and turn.result.stop_reason == "cancelled"


def test_a_failed_opening_leaves_nothing():
    with pytest.raises(AgentNotStarted):
        sync.connect(["no-such-agent"])


@pytest.mark.parametrize("option", ["permissions", "files", "terminals", "sign_in"])
def test_a_bad_handler_is_refused_as_in_the_core(lean, option):
    with pytest.raises(TypeError, match=f"{option} must be"):
        sync.connect(lean, **{option: "yes"})


def test_clients_share_a_thread_and_close_in_any_order(lean):
    first, second = sync.connect(lean), sync.connect(lean)
    session = first.new_session()
    assert our_threads() == ["acp_client", "acp_client trio"]
    first.close()
    assert second.new_session().prompt("still here").text == "still here"
    second.aclose()
    assert not our_threads()
    second.close()
    with pytest.raises(ConnectionClosed, match="closed on this side"):
        session.prompt("late")


def test_many_threads_open_use_and_close_clients_at_once():
    def ask(number):
        return sync.run(ScriptedAgent([Say("{{prompt}}")]).transport(), str(number)).text

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(40))) == [str(number) for number in range(40)]


def test_another_thread_may_close_a_client_in_mid_turn(lean):
    client = sync.connect(lean)
    with ThreadPoolExecutor(1) as thread, client.new_session().stream("stall") as turn:
        next(turn)
        thread.submit(client.close)
        with pytest.raises(ConnectionClosed):
            next(turn)


def test_it_works_inside_a_running_loop():
    async def notebook_cell():
        return run([ASK], permissions=lambda request: True).text

    assert asyncio.run(notebook_cell()) == trio.run(notebook_cell) == "allowed"


def test_a_handler_runs_in_the_openers_context_and_may_call_back_in():
    agent = ScriptedAgent([Say("yes")], prompts={"ask": [ASK]})
    user, seen = contextvars.ContextVar("user"), []

    def policy(request):
        seen.append((threading.current_thread().name, user.get()))
        return client.new_session().prompt("Is it safe?").text == "yes"

    user.set("ada")
    with sync.open_client(agent.transport(), permissions=policy) as client:
        assert client.new_session().prompt("ask").text == "allowed"
    assert seen == [("acp_client", "ada")]


def test_a_handler_may_close_its_own_client():
    client = sync.connect(ScriptedAgent([ASK, Stall()]).transport(), permissions=lambda _: close())
    closed = threading.Event()

    def close():
        client.close()
        closed.set()

    with pytest.raises(ConnectionClosed):
        client.new_session().prompt("go")
    closed.wait()


@pytest.mark.parametrize("policy", [allow_all, Rules([Rule("allow")])], ids=["plain", "rules"])
def test_our_own_policies_and_files_need_no_thread(monkeypatch, tmp_path, policy):
    monkeypatch.setattr("acp_client.runtime.thread_runtime.HandlerCall", None)
    (tmp_path / "a").write_text(" to read")
    steps = [ASK, ReadFile("a"), Say("{{content}}")]
    assert run(steps, tmp_path, permissions=policy, files=LocalFiles()).text == "allowed to read"


def test_a_handler_may_defer_to_our_rules(tmp_path):
    steps = [
        CallTool("Read", [Say(path)], kind="read", path=path, ask=True) for path in ("in", "../out")
    ]
    assert run(steps, tmp_path, permissions=lambda request: allow_reads(request)).text == "in"


@pytest.mark.parametrize(
    "wrap",
    [lambda ask: ask, lambda ask: Rules(ask=ask), lambda ask: lambda r: Rules(ask=ask)(r)],
    ids=["policy", "rules", "rules inside a policy"],
)
def test_a_dialog_learns_that_its_request_was_cancelled(wrap):
    shown, dismissed = threading.Event(), threading.Event()

    def dialog(request):
        sync.cancellation().add_done_callback(lambda _: dismissed.set())
        shown.set()
        return dismissed.wait()

    agent = ScriptedAgent([ASK, Stall()])
    with sync.open_client(agent.transport(), permissions=wrap(dialog)) as client:
        session = client.new_session()
        with session.stream("go") as turn:
            shown.wait()
            session.cancel()
            assert turn.wait().stop_reason == "cancelled"
        dismissed.wait()
    assert agent.answers("session/request_permission") == [{"outcome": {"outcome": "cancelled"}}]


def test_cancellation_is_only_for_handlers():
    with pytest.raises(RuntimeError, match="only in a handler"):
        sync.cancellation()


def test_every_kind_of_handler_runs_off_the_trio_thread(tmp_path):
    threads = {}

    def noting(name, answer=None):
        def handler(*args):
            threads[name] = threading.current_thread().name
            return answer

        return handler

    class Editor:
        read_text, write_text, stop = noting("read", "unsaved"), noting("write"), noting("stop")

        def start(self, terminal):
            noting("start")()
            terminal.finish(0)

    steps = [
        *(ReadFile("a"), Say("{{content}}"), WriteFile("a", "new"), RunTerminal("make")),
        *(Elicit("Name?", {}), Elicit("Visit", url="https://example.com"), SendRequest("_ask")),
    ]
    result = run(
        steps,
        tmp_path,
        files=Editor(),
        terminals=Editor(),
        elicit_form=noting("form", {}),
        elicit_url=noting("url", "decline"),
        handlers={"_ask": noting("ask")},
    )
    names = ["read", "write", "start", "stop", "form", "url", "ask"]
    assert threads == dict.fromkeys(names, "acp_client")
    assert result.text == "unsaved" and not (tmp_path / "a").exists()


def test_a_read_only_editor_is_not_offered_writes():
    class Buffers(LocalFiles):
        pass

    agent = ScriptedAgent()
    sync.connect(agent.transport(), files=Buffers(read_only=True)).close()
    offered = agent.params("initialize")[0]["clientCapabilities"]["fs"]
    assert offered["readTextFile"] and not offered.get("writeTextFile")


def test_added_handlers_keep_their_order_and_their_errors_are_answered():
    seen = queue.Queue()
    steps = [Repeat([SendNotification("_n", {"n": "{{n}}"})], 20), SendRequest("_fail")]
    agent = ScriptedAgent(steps)
    with sync.open_client(agent.transport()) as client:
        client.add_handler("_n", seen.put)
        client.add_handler("_fail", lambda params: 1 / 0)
        client.new_session().prompt("go")
        assert [int(seen.get()["n"]) for _ in range(20)] == list(range(20))
    assert "ZeroDivisionError" in agent.answers("_fail")[0]["message"]


def test_a_call_from_a_tap_is_refused_instead_of_hanging(lean, caplog):
    with sync.open_connection(lean) as connection:
        connection.add_tap(lambda direction, line: connection.notify("_echo"))
        assert connection.request("session/new").keys() == {"sessionId"}
    assert "would wait for the thread that it is on" in caplog.text


def test_errors_pickle():
    with pytest.raises(AgentExited) as caught:
        run([Say("so far"), Crash()])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.returncode, error.partial.text) == (caught.value.returncode, "so far")


def test_a_run_and_its_result_pickle(lean):
    options = {"permissions": allow_reads, "files": LocalFiles(), "session": {"timeout_ms": 50_000}}
    function, options = pickle.loads(pickle.dumps((sync.run, options)))
    assert pickle.loads(pickle.dumps(function(lean, "hello", **options))).text == "hello"


@posix_only("the selector loop")
def test_a_thread_that_cannot_run_trio_fails_its_caller(monkeypatch, lean):
    def exhausted(*args, **kwargs):
        raise OSError("Too many open files")

    monkeypatch.setattr(trio, "run", exhausted)
    with pytest.raises(ConnectionClosed, match="OSError") as caught:
        sync.connect(lean)
    assert "Too many open files" in str(caught.value.__cause__)


def test_pool_leases_nest_within_a_thread_and_spread_across_threads():
    def borrow():
        with pool.lease() as client:
            return client

    with (
        sync.open_pool(ScriptedAgent().transport, size=2) as pool,
        ThreadPoolExecutor(1) as thread,
        pool.lease() as outer,
    ):
        assert borrow() is outer
        assert thread.submit(contextvars.copy_context().run, borrow).result() is outer
        assert thread.submit(borrow).result() is not outer


def test_a_pooled_session_survives_and_a_lazy_input_may_use_the_pool():
    agent = ScriptedAgent([Say("{{prompt}}")], prompts={"crash": [Crash()]})
    pool = sync.connect_pool(agent.transport, size=2)
    session = pool.new_session()
    with pytest.raises(AgentExited), session.stream("crash") as turn:
        turn.wait()
    with pool.map(session.prompt(text).text for text in "abc") as outcomes:
        assert sorted(outcome.result.text for outcome in outcomes) == ["a", "b", "c"]
    pool.close()


def test_a_connected_client_can_be_used_as_a_block():
    with sync.connect(ScriptedAgent().transport()) as client:
        assert not client.closed
    assert client.closed


def test_a_handler_that_blocks_holds_up_no_other_session():
    asked, answered = threading.Event(), threading.Event()

    def dialog(request):
        asked.set()
        return answered.wait()

    agent = ScriptedAgent([Sleep(0.05), Say("fine")], prompts={"ask": [ASK]})
    with sync.open_client(agent.transport(), permissions=dialog) as client:
        first, second = client.new_session(), client.new_session()
        with second.stream("go") as other, first.stream("ask") as turn:
            asked.wait()
            while second.state.activity != "idle":  # with no call, which would wake the loop
                answered.wait(0.01)
            answered.set()
            assert (turn.wait().text, other.wait().text) == ("allowed", "fine")


def test_a_handler_sees_the_variables_of_whoever_prompted_over_the_openers():
    cell, user, seen = contextvars.ContextVar("cell"), contextvars.ContextVar("user"), []

    def prompt():
        cell.set("prompted")
        session.prompt("go")

    def policy(request):
        seen.append((cell.get(), user.get()))

    cell.set("connected"), user.set("ada")
    with sync.open_client(ScriptedAgent([ASK]).transport(), permissions=policy) as client:
        session = client.new_session()
        contextvars.Context().run(prompt)
    assert seen == [("prompted", "ada")]
