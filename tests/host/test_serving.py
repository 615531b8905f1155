"""Files, terminals and search as an agent's process meets them, through `open_client`."""

import json
import os
import threading
from contextlib import asynccontextmanager

import pytest
import trio

from acp_client import AgentExited, Limits, LocalFiles, open_client
from acp_client.errors import INVALID_PARAMS, METHOD_NOT_FOUND, NOT_FOUND, REQUEST_CANCELLED
from acp_client.host import disk
from fixtures.processes import RELAY, alive, misbehave, until
from fixtures.systems import needs_fifos

READ, WRITE = "fs/read_text_file", "fs/write_text_file"
WAIT, OUTPUT = ("terminal/wait_for_exit", {}), ("terminal/output", {})


@asynccontextmanager
async def session_in(folder, **options):
    async with open_client(RELAY, **options) as client:
        yield await client.new_session(cwd=folder)


async def ask(session, *requests):
    return json.loads((await session.prompt(json.dumps(requests))).text)


def create(script):
    command, *args = misbehave(script)
    return "terminal/create", {"command": command, "args": args}


async def pid_in(path):
    return await until(lambda: path.exists() and path.read_text().strip())


@needs_fifos
async def test_files_are_served_inside_the_roots_even_through_a_linked_cwd(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "work").symlink_to("real")
    os.mkfifo(tmp_path / "real/fifo")
    path = str(tmp_path / "work/new/file")
    async with session_in(tmp_path / "work", files=True) as session:
        assert await ask(
            session,
            (READ, {"path": path}),
            (WRITE, {"path": path, "content": "a\r\nb\r\n"}),
            (READ, {"path": path, "line": 2}),
            (WRITE, {"path": str(tmp_path / "real-2"), "content": ""}),
            (READ, {"path": str(tmp_path / "work/fifo")}),
        ) == [NOT_FOUND, {}, {"content": "b\r\n"}, INVALID_PARAMS, INVALID_PARAMS]
        assert (await session.glob("*")).matches == [tmp_path / "real/new/file"]
        assert [match.line for match in (await session.grep("b$")).matches] == [2]


@pytest.mark.parametrize("files", [False, LocalFiles(read_only=True)])
async def test_what_is_not_switched_on_is_not_served(tmp_path, files):
    async with session_in(tmp_path, files=files) as session:
        requests = (WRITE, {"path": str(tmp_path / "a"), "content": ""}), create("report(file='b')")
        assert await ask(session, *requests) == [METHOD_NOT_FOUND] * 2
    assert os.listdir(tmp_path) == []


async def test_a_read_on_a_dead_mount_is_answered_by_the_watchdog(tmp_path, monkeypatch):
    mount = threading.Event()
    monkeypatch.setattr(disk, "read_bytes", lambda *args: mount.wait())
    try:
        async with session_in(tmp_path, files=True, limits=Limits(handler_seconds=0.1)) as session:
            assert await ask(session, (READ, {"path": str(tmp_path / "a")})) == [REQUEST_CANCELLED]
    finally:
        mount.set()


async def test_a_commands_output_outlasts_its_release(tmp_path):
    async with session_in(tmp_path, terminals=True) as session:
        requests = (
            create(r"time.sleep(0.1); out('built\n')"),
            WAIT,
            OUTPUT,
            ("terminal/release", {}),
        )
        created, status, output, _ = await ask(session, *requests)
        assert (status["exitCode"], output["output"]) == (0, "built\n")
        assert (await session.terminal_output(created["terminalId"])).text == "built\n"


async def test_a_terminal_does_not_reveal_what_the_agent_was_denied(tmp_path, monkeypatch):
    monkeypatch.setenv("WITHHELD", "secret")
    async with session_in(tmp_path, terminals=True, inherit_env=False, env={"A": "a"}) as session:
        command = create("out(os.environ['A'] + os.getenv('WITHHELD', ''))")
        assert (await ask(session, command, WAIT, OUTPUT))[2]["output"] == "a"


async def test_cancelling_the_client_stops_the_command_that_is_waited_for(tmp_path):
    async def work():
        async with session_in(tmp_path, terminals=True) as session:
            await ask(session, create("report(file='pid'); sleeps()"), WAIT)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        pid = await pid_in(tmp_path / "pid")
        nursery.cancel_scope.cancel()
    assert alive([pid]) == []


async def test_an_agent_that_dies_takes_its_terminals_with_it(tmp_path):
    async with session_in(tmp_path, terminals=True) as session:
        await ask(session, create("report(file='pid'); sleeps()"))
        pid = await pid_in(tmp_path / "pid")
        with pytest.raises(AgentExited, match="JSONDecodeError"):
            await session.prompt("not JSON")
        await until(lambda: not alive([pid]))
