"""`track_changes=True`: each turn has its own changes, however it ends."""

import os
import pickle
import shutil
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
import trio

from acp_client import (
    AgentExited,
    RequestTimeout,
    RevertConflict,
    SessionClosed,
    TrackingError,
    sync,
)
from acp_client.changes.tracker import Tracker
from acp_client.testing import (
    Crash,
    IgnoreCancel,
    NoReply,
    Say,
    ScriptedAgent,
    SendBytes,
    SendRequest,
    Sleep,
    Stall,
    WaitFor,
)
from fixtures.stacks import chunk_line, settle
from fixtures.systems import posix_only

pytestmark = pytest.mark.stacks(without=["ws", "http"])


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(folder))
    return folder


def write(name="{{prompt}}"):
    return SendRequest("_write", {"name": name})  # so the agent goes on only once it is written


@asynccontextmanager
async def tracked(stack, agent, **options):
    handlers = {"_write": lambda params: Path(params["name"]).write_text("new")}
    async with stack.open(agent, handlers=handlers, **options) as stack.client:
        yield await stack.client.new_session(track_changes=True)


def names(changes):
    return [change.name for change in changes]


async def revert(stack, changes):
    if stack.interface == "trio":
        return await changes.revert()
    assert await stack._crossing.call(changes.revert) is None


def stores(cache):
    return [path for path in cache.glob("acp-client/**/changes/*") if path.is_dir()]


async def test_queued_prompts_and_streams_each_have_their_own_changes(stack, cache):
    Path("a").write_text("old")
    async with tracked(stack, ScriptedAgent([write(), Sleep(1), Say("Done")])) as session:
        first = stack.start(session.prompt, "a")
        await settle()
        second = stack.start(session.prompt, "b")
        await settle()
        async with session.stream("c") as turn:
            assert [update async for update in turn]
            assert names(turn.result.changes) == ["c"]
        [change] = changes = (await first.result()).changes
        assert (change.kind, change.old, change.new) == ("modified", b"old", b"new")
        assert names((await second.result()).changes) == ["b"]
        await revert(stack, turn.result.changes)
        assert names(await session.changes()) == ["a", "b"]
        assert stores(cache)
    assert stores(cache) == []
    assert "+new" in pickle.loads(pickle.dumps(await first.result())).changes.diff()
    await revert(stack, changes)
    assert Path("a").read_text() == "old" and sorted(os.listdir()) == ["a", "b"]
    Path("b").write_text("mine")
    with pytest.raises(RevertConflict):
        await revert(stack, (await second.result()).changes)


async def test_a_turn_that_crashed_has_its_changes(stack):
    async with tracked(stack, ScriptedAgent([write(), Sleep(1), Crash(3)])) as session:
        first = stack.start(session.prompt, "a")
        await settle()
        with pytest.raises(AgentExited) as unsent:
            await session.prompt("b")
        with pytest.raises(AgentExited) as caught:
            await first.result()
        assert names(caught.value.partial.changes) == ["a"]
        assert unsent.value.partial.changes == []
        await revert(stack, caught.value.partial.changes)
    assert os.listdir() == []


async def test_what_is_written_while_a_cancel_is_on_its_way_belongs_to_that_turn(stack):
    steps = [IgnoreCancel(), write(), Say("Hm"), WaitFor("session/cancel"), Sleep(0.5)]
    agent = ScriptedAgent([*steps, write("{{prompt}}-late")])
    async with tracked(stack, agent) as session:
        with pytest.raises(RequestTimeout) as caught:
            await session.prompt("a")
        assert names(caught.value.partial.changes) == ["a", "a-late"]


async def test_a_turn_that_was_left_passes_nothing_on_to_the_next(stack):
    slow = [IgnoreCancel(), write(), Sleep(1), Say("Hm"), Sleep(3), write("late")]
    async with tracked(stack, ScriptedAgent(turns=[slow, [write(), Say("Done")]])) as session:
        async with session.stream("a") as turn:
            async for update in turn:
                if update.session_update == "agent_message_chunk":
                    break
        assert names(turn.result.changes) == ["a"]
        assert names((await session.prompt("b")).changes) == ["b"]
        whole = await session.changes()
        assert names(whole) == ["a", "b", "late"] and not any(c.shared for c in whole)


@pytest.mark.stacks(without=["sync", "aio", "ws", "http"])
async def test_a_cancelled_caller_leaves_no_turn_open(stack, cache):
    agent = ScriptedAgent(turns=[[write(), Stall()], [write(), Say("Done")]])
    async with tracked(stack, agent) as session:
        waiter = stack.start(session.prompt, "a")
        await settle()
        waiter.scope.cancel()
        await settle()
        other = await stack.client.new_session(track_changes=True)
        await other.close()
        assert len(stores(cache)) == 1
        with pytest.raises(TrackingError, match="closed"):
            await other.changes()
        [change] = (await session.prompt("b")).changes
        assert change.name == "b" and not change.shared
        await session.forget()
        assert stores(cache) == []
        with pytest.raises(SessionClosed):
            await session.prompt("c")


@pytest.mark.stacks(without=["ws", "http"], version=1)
async def test_a_failure_to_track_costs_no_result(stack, monkeypatch):
    def fail(*args, **options):
        raise OSError("No space left on device")

    agent = ScriptedAgent([Say("Done")])
    async with tracked(stack, agent) as session:
        with monkeypatch.context() as patch:
            stack.client.add_tap(lambda *_: tap())
            tap = partial(patch.setattr, Tracker, "_refresh", fail)
            result = await session.prompt("a")
            assert result.text == "Done"
            for use in (list, bool, lambda changes: changes.revert()):
                with pytest.raises(TrackingError, match="No space"):
                    use(pickle.loads(pickle.dumps(result)).changes)
            with pytest.raises(TrackingError, match="No space"):
                await session.prompt("b")
            assert len(agent.params("session/prompt")) == 1
            tap = tuple
        assert (await session.prompt("c")).changes == []


@pytest.mark.stacks(without=["sync", "aio", "ws", "http"], version=1)
async def test_what_cannot_be_tracked_is_refused_before_the_agent_hears_of_it(stack, monkeypatch):
    agent = ScriptedAgent([Say("Done")])
    async with stack.open(agent, remote_paths=True) as client:
        with pytest.raises(TrackingError, match="remote_paths"):
            await client.new_session(track_changes=True)
    async with stack.open(agent) as client:
        monkeypatch.setenv("PATH", "")
        with pytest.raises(TrackingError, match="git"):
            await client.new_session(track_changes=True)
        assert "session/new" not in agent.methods
        session = await client.new_session()
        assert (await session.prompt("a")).changes is None
        with pytest.raises(RuntimeError, match="track_changes=True"):
            await session.changes()


def test_a_blocking_stream_that_ends_in_one_read_has_its_changes(tmp_path):
    end = '{"jsonrpc":"2.0","id":{{id}},"result":{"stopReason":"end_turn"}}\n'
    answer = SendBytes(chunk_line(b"Done").decode() + "\n" + end)
    agent = ScriptedAgent(methods={"session/prompt": [answer, NoReply()]})
    with sync.open_client(agent.transport(), cwd=tmp_path) as client:
        with client.new_session(track_changes=True).stream("Go") as turn:
            assert len(list(turn)) == 1
        assert turn.result.changes == []


@pytest.mark.stacks(without=["sync", "aio", "ws", "http"], version=1)
@posix_only("removing an open file")
@pytest.mark.parametrize("cleaned", ["*", "**/index"])
async def test_tracking_survives_a_cleaning_of_the_cache(stack, cache, cleaned):
    def clean():
        [path] = cache.glob(cleaned)
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    for number in range(150):
        Path(f"old-{number}").touch()
    async with tracked(stack, ScriptedAgent([write(), Sleep(5), Say("Done")])) as session:
        await session.prompt("a")
        clean()
        Path("old-0").unlink()
        [change] = (await session.prompt("b")).changes
        assert change.name == "b" and not change.shared
        turn = stack.start(session.prompt, "c")
        await trio.sleep(1)
        clean()
        [change] = (await turn.result()).changes
        assert change.name == "c" and change.shared
        assert names(await session.changes()) == ["a", "b", "c", "old-0"]
    assert stores(cache) == []
