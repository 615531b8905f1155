import os
import signal
import subprocess
import sys
import threading

import attrs
import psutil
import pytest
import trio

from acp_client.base.limits import Limits
from acp_client.errors import AgentExited, AgentNotStarted, ConnectionClosed
from acp_client.process import listing
from acp_client.process.spawn import spawn
from acp_client.transport.stdio import StdioTransport
from acp_client.transport.stdio_threads import ThreadedStdio
from fixtures.processes import (
    HASTY,
    PATIENT,
    alive,
    misbehave,
    read_line,
    read_to_end,
    running,
    until,
)
from fixtures.systems import WINDOWS, needs_early_eof, needs_modes, needs_signals, posix_only

DRAINING = attrs.evolve(PATIENT, drain_seconds=0.25)

KINDS = [StdioTransport] if WINDOWS else [StdioTransport, ThreadedStdio]
either_kind = pytest.mark.parametrize("kind", KINDS)


async def write(transport, data):
    rest = memoryview(data)
    while rest := rest[transport.write_nowait(rest) :]:
        await transport.wait_writable()


@either_kind
async def test_megabytes_pass_both_ways_unchanged(kind, nursery):
    data = bytes(range(251)) * 12_000
    async with running(f"cat({len(data)})", kind) as transport:
        nursery.start_soon(write, transport, data)
        echoed, _ = await read_to_end(transport)
    assert echoed == data


@either_kind
async def test_the_exit_code_and_reason_follow_a_closed_stdout(kind):
    script = r"err('no key\n'); os.close(1); time.sleep(0.05); os._exit(3)"
    async with running(script, kind) as transport:
        _, error = await read_to_end(transport)
    assert isinstance(error, AgentExited)
    assert (error.returncode, error.stderr) == (3, "no key\n")
    assert str(error) == "The agent exited with code 3. The end of its stderr:\n  no key"


@needs_signals
async def test_a_signal_is_named():
    async with running("os.kill(os.getpid(), 9)") as transport:
        _, error = await read_to_end(transport)
    assert error.returncode == -signal.SIGKILL
    assert "killed by SIGKILL" in str(error)


async def test_the_exit_is_seen_without_a_pidfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    async with running("time.sleep(0.05); sys.exit(4)") as transport:
        assert (await read_to_end(transport))[1].returncode == 4


@either_kind
@needs_early_eof
async def test_closing_stdout_and_living_on_ends_the_connection(kind):
    limits = attrs.evolve(PATIENT, exit_status_seconds=0.02)
    async with running("os.close(1); os.read(0, 1)", kind, limits) as transport:
        _, error = await read_to_end(transport)
        assert type(error) is ConnectionClosed
        assert f"closed its stdout. The agent is still running (pid {transport.pid})" in str(error)
    assert transport.describe() == "The agent has been stopped."


@either_kind
async def test_a_paused_reader_still_gets_all_that_the_agent_wrote(kind):
    async with running("out(bytes(16000))", kind, DRAINING) as transport:
        await until(lambda: transport.returncode is not None)
        await trio.sleep(DRAINING.drain_seconds * 1.2)
        data, error = await read_to_end(transport)
    assert (len(data), error.returncode) == (16000, 0)


@either_kind
async def test_orphans_that_hold_the_pipes_neither_hide_the_exit_nor_survive(kind):
    async with running(misbehave("dies_with_orphans"), kind, DRAINING) as transport:
        data, error = await read_to_end(transport)
        assert error.returncode == 7
        assert len(alive(data.split())) == 2
    assert alive(data.split()) == []


@either_kind
async def test_a_grandchilds_endless_output_is_not_followed(kind):
    limits = attrs.evolve(PATIENT, drain_seconds=0.02)
    async with running(misbehave("dies_with_a_printer"), kind, limits) as transport:
        assert (await read_to_end(transport))[1].returncode == 0


@either_kind
@needs_early_eof
async def test_writing_to_a_dead_pipe_does_not_raise(kind):
    async with running("os.close(0); report(); sleeps()", kind, HASTY) as transport:
        await read_line(transport)
        for _ in range(3):
            await write(transport, b"x" * 2_000_000)
        assert transport.returncode is None


@either_kind
async def test_what_was_written_just_before_closing_is_read(kind):
    async with running("err(sys.stdin.read())", kind) as transport:
        await write(transport, b"one ")
        await write(transport, b"two")
    assert transport.stderr == "one two"


@either_kind
async def test_no_more_is_taken_than_a_pipe_would_hold(kind):
    async with running("sleeps", kind, HASTY) as transport:
        assert transport.write_nowait(bytes(10_000_000)) < 2_000_000


async def test_a_blocked_writer_wakes_when_the_agent_dies():
    async with running("sleeper(stdin=0); time.sleep(0.05)", limits=DRAINING) as transport:
        await write(transport, b"x" * 5_000_000)
        assert transport.returncode == 0


async def test_endless_stderr_is_drained_into_a_bounded_tail():
    script = r"err('x' * 5_000_000 + 'END'); out('done\n')"
    async with running(script) as transport:
        data, error = await read_to_end(transport)
    assert data == b"done\n"
    assert error.stderr == "x" * (Limits().stderr_bytes - 3) + "END"
    assert len(str(error)) < 2100


async def test_stderr_is_shown_without_secrets_or_terminal_controls():
    script = r"err('{API_KEY} \033[31mbad\033[0m {API_KEY}'.format(**os.environ))"
    limits = attrs.evolve(PATIENT, stderr_bytes=36)
    async with running(script, limits=limits, env={"API_KEY": "sk-0123456789"}) as transport:
        _, error = await read_to_end(transport)
    assert error.stderr == " \x1b[31mbad\x1b[0m ***"
    assert str(error).endswith("stderr:\n  bad ***")


@pytest.mark.parametrize("inherit", [True, False])
async def test_the_environment_and_folder_are_as_asked(inherit, monkeypatch, tmp_path):
    monkeypatch.setenv("OURS", "ours")
    options = {"cwd": tmp_path, "env": {"THEIRS": "theirs"}, "inherit_env": inherit}
    script = "print(*(os.getenv(n, '') for n in ('OURS', 'THEIRS', 'PATH')), os.getcwd(), sep='|')"
    async with running(script, **options) as transport:
        seen = (await read_line(transport)).rstrip().split("|")
    assert seen == ["ours" * inherit, "theirs", os.environ["PATH"], str(tmp_path)]


@either_kind
async def test_nothing_is_left_of_a_stubborn_tree_under_a_launcher(kind):
    launcher = [*misbehave("launch"), *misbehave("stubborn")]
    async with running(launcher, kind, HASTY) as transport:
        pids = [transport.pid, *(await read_line(transport)).split()]
        assert len(alive(pids)) == 6
    assert alive(pids) == []
    assert WINDOWS or not psutil.pid_exists(transport.pid), "it was not reaped"


@pytest.fixture
def deaf(monkeypatch):
    """No signal arrives, as for a process that is busy in the kernel. Lists each one's force."""
    sent = []
    monkeypatch.setattr(
        "acp_client.process.descendants.Descendants.signal", lambda _, force: sent.append(force)
    )
    return sent


@needs_signals
async def test_a_short_grace_does_not_shorten_the_wait_for_a_killed_process(deaf, nursery):
    async def die_slowly(pid):
        await until(lambda: any(deaf))
        await trio.sleep(0.1)
        os.kill(pid, signal.SIGKILL)

    limits = Limits(exit_seconds=0.001, terminate_seconds=0.001, kill_seconds=500)
    async with running(["sleep", "120"], limits=limits) as transport:
        nursery.start_soon(die_slowly, transport.pid)
    assert not psutil.pid_exists(transport.pid)


@needs_signals
async def test_a_process_that_cannot_be_killed_is_named_and_does_not_hang_us(deaf, caplog):
    limits = attrs.evolve(HASTY, kill_seconds=0.01)
    async with running(["sleep", "120"], limits=limits) as transport:
        pass
    os.kill(transport.pid, signal.SIGKILL)
    assert f"left behind: pid {transport.pid}." in caplog.text
    await until(lambda: transport.returncode is not None)


async def test_a_clean_exit_is_swept_too_and_waits_for_nothing():
    async with running(misbehave("leaves_at_end_of_input")) as transport:
        pids = (await read_line(transport)).split()
    assert transport.returncode == 0
    assert alive(pids) == []


@needs_signals
async def test_sigterm_comes_once_and_leaves_time_to_clean_up():
    limits = attrs.evolve(PATIENT, exit_seconds=0.01)
    async with running(misbehave("counts_sigterms"), limits=limits) as transport:
        await read_line(transport)
    assert (transport.returncode, transport.stderr) == (0, "cleaned up after 1\n")


@either_kind
async def test_an_agent_with_much_left_to_say_can_exit_cleanly(kind):
    async with running("cat(); out(bytes(5_000_000))", kind) as transport:
        pass
    assert transport.returncode == 0


@posix_only("the search for descendants")
async def test_a_tree_is_stopped_when_no_thread_can_be_started(monkeypatch):
    async def no_thread(*args, **options):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    async with running(misbehave("leaves_at_end_of_input")) as transport:
        pids = (await read_line(transport)).split()
        monkeypatch.setattr(listing, "in_thread", no_thread)
    assert alive(pids) == []


@posix_only("the search for descendants")
async def test_the_group_is_stopped_when_processes_cannot_be_listed(monkeypatch, caplog):
    async with running(["sh", "-c", "sleep 120 >&- 2>&- & echo $!; cat"]) as transport:
        pid = await read_line(transport)
        monkeypatch.setattr(psutil, "pids", lambda: os.listdir("/no/proc"))
    await until(lambda: not alive([pid]))
    assert "Could not list processes" in caplog.text


async def test_stopping_one_tree_spares_another():
    async with running("cat") as kept:
        async with running("cat") as stopped:
            pass
        await stopped.aclose()
        await write(kept, b"still here\n")
        assert await read_line(kept) == "still here"


@posix_only("descriptors")
async def test_many_agents_stop_at_once_and_leave_no_descriptor():
    pids = []

    async def one():
        async with running(["sh", "-c", "sleep 120 & echo $$ $!; cat"]) as transport:
            pids.extend((await read_line(transport)).split())

    before = psutil.Process().num_fds()
    async with trio.open_nursery() as nursery:
        for _ in range(30):
            nursery.start_soon(one)
    assert len(pids) == 60
    assert alive(pids) == []
    assert psutil.Process().num_fds() <= before


@posix_only("the search for descendants")
async def test_the_agents_of_an_agent_are_found_after_it_has_died():
    inner = """if True:
        import os, trio
        from acp_client.base.limits import Limits
        from acp_client.transport.stdio import StdioTransport
        async def main():
            async with trio.open_nursery() as tasks:
                agent = StdioTransport(["sleep", "120"], inherit_env=False)
                await agent.start(tasks, Limits())
                print(agent.pid, flush=True)
                os._exit(1)
        trio.run(main)
    """
    async with running([sys.executable, "-c", inner]) as transport:
        pids = (await read_to_end(transport))[0].split()
        assert len(alive(pids)) == 1
    assert alive(pids) == []


@pytest.mark.parametrize("stuck", [False, True])
async def test_a_start_that_is_cancelled_leaves_nothing(stuck, monkeypatch):
    spawned, proceed = [], threading.Event()

    def slow_spawn(*args):
        spawned.append(spawn(*args))
        proceed.wait()
        return spawned[0]

    async def start():
        limits = attrs.evolve(PATIENT, exit_status_seconds=0.01) if stuck else PATIENT
        async with running("sleeps", limits=limits):
            pytest.fail("The start was not cancelled.")

    monkeypatch.setattr(f"acp_client.process.{'windows' if WINDOWS else 'posix'}.spawn", slow_spawn)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(start)
        await until(lambda: spawned)
        nursery.cancel_scope.cancel()
        if not stuck:
            proceed.set()
    proceed.set()
    await until(lambda: not psutil.pid_exists(spawned[0].pid) and spawned[0].stdout.closed)


@needs_signals
def test_ctrl_c_during_the_grace_kills_at_once():
    host = """if True:
        import os, signal, sys, trio
        from acp_client.base.limits import Limits
        from acp_client.transport.stdio import StdioTransport
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            async with trio.open_nursery() as tasks:
                script = f"cat; kill -INT {os.getpid()}; exec sleep 120"
                agent = StdioTransport(["sh", "-c", script])
                await agent.start(tasks, Limits(exit_seconds=500))
                print(agent.pid, "psutil" in sys.modules, flush=True)
                await agent.aclose()
        trio.run(main)
    """
    done = subprocess.run([sys.executable, "-c", host], capture_output=True, text=True)
    pid, psutil_was_imported = done.stdout.split()
    assert "KeyboardInterrupt" in done.stderr
    assert psutil_was_imported == "False"
    trio.run(until, lambda: not alive([pid]))


@pytest.mark.parametrize(
    ("program", "content", "mode", "expected"),
    [
        ("other", b"", 0o755, "'other': it was not found on the PATH ({folder})"),
        ("./other", b"", 0o755, "there is no such file in '{folder}'"),
        ("agent --key hunter2", b"", 0o755, "make each argument an item of the list"),
        ("agent", b"#!/bin/sh\n", 0o644, "'{folder}/agent' is not executable"),
        ("agent", b"#!/no/node\n", 0o755, "interpreter of '{folder}/agent' (/no/node) cannot"),
        ("agent", b"#!/bin/sh\r\n", 0o755, "ends in CRLF"),
        ("agent", b"echo\n", 0o755, "needs a #! line"),
        ("./", b"", 0o755, "is a folder"),
    ],
)
@needs_modes
async def test_each_failure_to_start_is_explained(
    program, content, mode, expected, tmp_path, nursery
):
    (tmp_path / "agent").write_bytes(content)
    (tmp_path / "agent").chmod(mode)
    transport = StdioTransport([program, "hunter2"], cwd=tmp_path, env={"PATH": str(tmp_path)})
    with pytest.raises(AgentNotStarted) as caught:
        await transport.start(nursery, PATIENT)
    await transport.aclose()
    assert expected.format(folder=tmp_path) in str(caught.value)
    assert "hunter2" not in str(caught.value)


async def test_a_missing_folder_is_not_blamed_on_the_command(tmp_path, nursery):
    with pytest.raises(AgentNotStarted, match=r"working directory .*gone' does not exist"):
        await StdioTransport(["cat"], cwd=tmp_path / "gone").start(nursery, PATIENT)
