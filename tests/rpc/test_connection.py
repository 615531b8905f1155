import math
import pickle
import signal
import sys

import pytest
import trio
import trio.testing

from acp_client import (
    AgentExited,
    AgentNotStarted,
    ConnectionClosed,
    Limits,
    ProtocolError,
    RequestTimeout,
    RpcError,
    open_connection,
)
from acp_client.transport.memory import MemoryTransport, memory_pair
from fixtures.peer import Outcome, connected

settle = trio.testing.wait_all_tasks_blocked


@pytest.mark.parametrize(
    ("response", "fault"),
    [
        (b'{"jsonrpc":"2.0","id":1}', "neither a result nor an error"),
        (b'{"jsonrpc":"2.0","id":1,"error":"boom"}', "boom"),
        (b'{"jsonrpc":"2.0","id":1,"result":{"a":', "not valid JSON"),
        (b'{"jsonrpc":"2.0","id":1,"result":' + b"[" * 30_000 + b"]" * 30_000 + b"}", "nested"),
    ],
    ids=["empty", "string error", "cut short", "deep"],
)
async def test_a_malformed_response_fails_its_request_at_once(
    autojump_clock, nursery, response, fault
):
    async with connected() as (connection, peer):
        call = Outcome(nursery, connection.request, "_a")
        await peer.receive()
        await peer.write(response + b"\n")
        assert isinstance(call.error, ProtocolError)
        assert fault in str(call.error)
        assert connection.error is None


async def test_error_data_too_deep_to_print_fails_only_its_request(autojump_clock, nursery):
    async with connected() as (connection, peer):
        call = Outcome(nursery, connection.request, "_a")
        await peer.receive()
        head = b'{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"no","data":'
        await peer.write(head + b"[" * 1010 + b"]" * 1010 + b"}}\n")
        assert (call.error.code, connection.error) == (1, None)


async def test_a_request_that_expires_or_is_cancelled_is_withdrawn(autojump_clock):
    async with connected() as (connection, peer):
        with pytest.raises(RequestTimeout) as caught:
            await connection.request("_a", timeout_ms=1500)
        with trio.move_on_after(1):
            await connection.request("_b")
        withdrawn = [m["params"] for m in peer.waiting() if m["method"] == "$/cancel_request"]
    assert withdrawn == [{"requestId": 1}, {"requestId": 2}]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.method, copy.request_id, copy.timeout_ms) == ("_a", 1, 1500)
    assert "1.5 s (timeout_ms=1500, set on the call)" in str(copy)
    assert copy.partial.text == ""


async def test_params_that_are_not_json_fail_only_their_own_call(autojump_clock, nursery):
    async with connected() as (connection, peer):
        with pytest.raises(TypeError):
            await connection.request("_a", {"x": object()})
        assert peer.waiting() == []
        assert connection._peer.outgoing.calls == {}


async def test_a_frame_is_finished_though_its_caller_is_cancelled(autojump_clock):
    async with connected() as (connection, peer):
        with trio.move_on_after(1):
            await connection.request("_big", ["x" * 1_000_000])
        assert (await peer.receive())["params"] == ["x" * 1_000_000]
        assert (await peer.receive())["method"] == "$/cancel_request"


async def test_a_write_without_progress_closes_the_connection_though_the_agent_talks(
    autojump_clock,
):
    async with connected(timeout_ms=10_000) as (connection, peer):
        await connection.notify("_big", ["x" * 1_000_000])
        for _ in range(4):
            await trio.sleep(3)
            await peer.send(method="_chatter")
        assert "read nothing for 10 s" in str(connection.error)


async def test_a_call_s_longer_timeout_covers_its_write(autojump_clock):
    async with connected(timeout_ms=1000) as (connection, _):
        with pytest.raises(RequestTimeout, match="has not read"):
            await connection.request("_big", ["x" * 1_000_000], timeout_ms=60_000)
        assert trio.current_time() == 60


async def test_a_large_request_that_is_being_read_does_not_time_out(autojump_clock, nursery):
    async with connected(timeout_ms=1000) as (connection, peer):
        call = Outcome(nursery, connection.request, "_big", ["x" * 2_000_000])
        while not peer.waiting():
            await trio.sleep(0.9)
        last_write = trio.current_time() - 0.9
        await trio.sleep(5)
    assert last_write > 5
    assert call.at == pytest.approx(last_write + 1)


async def test_a_message_that_is_waiting_is_read_before_silence_is_declared(
    autojump_clock, monkeypatch, nursery
):
    monkeypatch.setattr(MemoryTransport, "wait_readable", lambda _: trio.sleep_forever())
    async with connected(timeout_ms=1000) as (connection, peer):
        call = Outcome(nursery, connection.request, "_a")
        await settle()
        await peer.send(id=1, result="in time")
        await trio.sleep(2)
    assert call.value == "in time"


async def test_unread_output_is_bounded(autojump_clock):
    async with connected(limits=Limits(max_unsent_bytes=100_000)) as (connection, _):
        with pytest.raises(ConnectionClosed, match="max_unsent_bytes"):
            for _ in range(100):
                await connection.notify("_a", ["x" * 10_000])


async def test_the_watchdog_answers_for_a_handler_that_ignores_cancellation(autojump_clock):
    async def stuck(params):
        with trio.CancelScope(shield=True):
            await trio.sleep(1000)

    async with connected(handlers={"_stuck": stuck}) as (_, peer):
        await peer.send(id="x", method="_stuck")
        assert (await peer.receive())["error"]["code"] == -32800
        assert trio.current_time() == 60
    assert trio.current_time() <= 61


@pytest.mark.parametrize("failure", [ValueError("secret"), SystemExit(3)])
async def test_a_handler_s_failure_is_answered_without_its_text(autojump_clock, failure):
    def plain(params):
        raise failure

    async def later(params):
        raise failure

    handlers = {"_plain": plain, "_later": later, "_bad": lambda params: object()}
    async with connected(handlers=handlers) as (_, peer):
        for method in handlers:
            await peer.send(id=0, method=method)
            (answer,) = peer.waiting()
            assert answer["error"]["code"] == -32603
            assert "secret" not in str(answer)


async def test_a_handler_chooses_its_error(autojump_clock):
    def refuse(params):
        raise RpcError(7, "no", {"why": params})

    async with connected(handlers={"_a": refuse}) as (_, peer):
        await peer.send(id=0, method="_a", params=[1])
        assert peer.waiting()[0]["error"] == {"code": 7, "message": "no", "data": {"why": [1]}}


async def test_async_notification_handlers_run_in_wire_order(autojump_clock):
    seen = []

    async def note(params):
        await trio.sleep(params[0])
        seen.extend(params)

    async with connected(handlers={"_n": note}) as (_, peer):
        for seconds in (3, 2, 1):
            await peer.send(method="_n", params=[seconds])
        await trio.sleep(10)
        await peer.send(method="_n", params=[0])
    assert seen == [3, 2, 1, 0]


async def test_open_requests_from_the_agent_are_bounded_and_all_answered_on_close(autojump_clock):
    handlers = {"_a": lambda params: trio.sleep_forever()}
    async with connected(handlers=handlers, limits=Limits(max_agent_requests=2)) as (_, peer):
        for n in range(3):
            await peer.send(id=n, method="_a")
        assert [answer["id"] for answer in peer.waiting()] == [2]
    assert [answer["error"]["code"] for answer in peer.waiting()] == [-32800, -32800]


async def test_a_batch_gets_one_refusal(autojump_clock):
    async with connected() as (_, peer):
        await peer.write(b'[{"jsonrpc":"2.0","id":1,"method":"a"},{"jsonrpc":"2.0"}]\n')
        assert [(m["id"], m["error"]["code"]) for m in peer.waiting()] == [(None, -32600)]


async def test_a_tap_sees_both_directions_and_noise(autojump_clock):
    seen = []
    async with connected() as (connection, peer):
        connection.add_tap(lambda *line: seen.append(line))
        await connection.send_raw(b"raw\n")
        await peer.write(b"banner\n")
    assert seen == [("out", b"raw"), ("in", b"banner")]


async def test_a_reader_s_failure_is_the_cause_of_connection_closed(
    autojump_clock, monkeypatch, nursery
):
    async with connected() as (connection, peer):
        call = Outcome(nursery, connection.request, "_a", timeout_ms=math.inf)
        await settle()
        monkeypatch.setattr(connection._driver._port, "read", lambda: 1 / 0)
        await peer.write(b"\n")
        assert isinstance(call.error, ConnectionClosed)
        assert isinstance(call.error.__cause__, ZeroDivisionError)


async def test_reaching_the_agent_is_bounded(autojump_clock, monkeypatch):
    monkeypatch.setattr(MemoryTransport, "start", lambda *_: trio.sleep_forever())
    with pytest.raises(AgentNotStarted, match="within 120 s"):
        async with open_connection(memory_pair()[0]):
            pass


def test_ctrl_c_in_a_handler_that_blocks_reaches_the_main_task(autojump_clock):
    async def main():
        handlers = {"_ask": lambda params: signal.raise_signal(signal.SIGINT)}
        async with connected(handlers=handlers) as (_, peer):
            await peer.send(id=0, method="_ask")
            await trio.sleep(5)

    with pytest.raises(KeyboardInterrupt):
        trio.run(main, clock=autojump_clock)


def test_a_connection_left_open_is_closed_when_trio_ends():
    ours, theirs = memory_pair()
    trio.run(open_connection(ours).__aenter__)
    with pytest.raises(ConnectionClosed):
        theirs.read_nowait()


@pytest.mark.parametrize("size", [1000, 33 * 2**20], ids=["small", "huge"])
async def test_an_exit_is_blamed_on_a_message_only_if_that_is_huge(size):
    agent = [sys.executable, "-S", "-c", "import sys; sys.stdin.buffer.read(500); sys.exit(1)"]
    async with open_connection(agent) as connection:
        with pytest.raises(AgentExited) as caught:
            await connection.request("_a", ["x" * size])
    assert ("The likely cause is the size" in str(caught.value)) == (size > 1000)
