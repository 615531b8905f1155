"""An editor cannot tell that `tap` is there."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from acp_client.recording import read_recording
from fixtures.command_line import COMMAND, invoke, wait_until
from fixtures.processes import alive, misbehave
from fixtures.systems import WINDOWS, needs_signals, posix_only, windows_only


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@contextlib.contextmanager
def tapped(path, script, *args, **settings):
    agent = misbehave(script) if isinstance(script, str) else script
    argv = [*COMMAND, "tap", "--record", path, "--", *agent, *args]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, bufsize=0, **pipes | settings) as process:
        try:
            yield process
        finally:
            process.kill()


def sh(script):
    return ["sh", "-c", script]


def lines(path, direction):
    return [record.raw for record in read_recording(path) if record.direction == direction]


def test_any_bytes_stderr_and_the_exit_status_pass_and_are_recorded(path):
    data = b'{"a":1}\r\n\n' + random.Random(0).randbytes(300_000) + b"no newline"
    with tapped(path, r"cat(); err('trouble\n'); sys.exit(7)") as tap:
        assert (*tap.communicate(data), tap.returncode) == (data, b"trouble\n", 7)
    assert lines(path, "in") == lines(path, "out") == data.split(b"\n")
    assert WINDOWS or path.stat().st_mode & 0o777 == 0o600


@posix_only("a socket as stdin")
def test_half_a_line_is_not_held_back_even_on_a_socket_that_does_not_block(path):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, tapped(path, "cat", stdin=theirs, stdout=theirs):
        ours.settimeout(30)
        for piece in (b'{"half', b'":1}\n'):
            ours.send(piece)
            assert ours.recv(100) == piece


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
@needs_signals
def test_a_signal_reaches_the_agent_and_nothing_is_left(path, name):
    with tapped(path, "report(); cat()") as tap:
        assert int(tap.stdout.readline()) == tap.pid
        assert psutil.Process(tap.pid).children() == []
        tap.send_signal(signal.Signals[name])
        assert tap.wait() == -signal.Signals[name]
        # The relay shares stderr, so its end is the relay's, although stdin is still open.
        assert tap.stderr.read() == b""


@windows_only
def test_an_editor_that_kills_the_tap_kills_the_agent(path):
    with tapped(path, "report(); sleeps()") as tap:
        agent = tap.stdout.readline()
    wait_until(lambda: not alive([agent]))


@needs_signals
def test_the_last_words_after_a_signal_to_the_group_arrive(path):
    script = "trap 'echo bye; exit 3' TERM; echo ready; read line"
    with tapped(path, sh(script), start_new_session=True) as tap:
        tap.stdout.readline()
        os.killpg(tap.pid, signal.SIGTERM)
        assert (tap.stdout.read(), tap.wait()) == (b"bye\n", 3)
    assert lines(path, "in") == [b"ready", b"bye"]


@needs_signals
def test_an_editor_that_does_not_read_holds_the_agent_up_and_one_that_leaves_ends_it(path):
    with tapped(path, ["yes", "y" * 999]) as tap:
        tap.stdout.read(1)
        wait_until(lambda: psutil.Process(tap.pid).status() == psutil.STATUS_SLEEPING)
        tap.stdout.close()
        assert tap.wait() == -signal.SIGPIPE
    assert path.stat().st_size < 400_000


def test_an_agent_that_closes_stdout_is_seen_to_and_reads_on(path):
    with tapped(path, "os.close(1); err(os.read(0, 99))") as tap:
        assert tap.stdout.read() == b""
        tap.stdin.write(b"still here\n")
        assert tap.stderr.read() == b"still here\n"


@needs_signals
def test_output_to_a_file_is_whole_at_exit_and_signals_still_pass(path, tmp_path):
    script = "trap 'seq 20000; trap - TERM; kill $$' TERM; echo ready; read line"
    with open(out := tmp_path / "out", "wb") as file, tapped(path, sh(script), stdout=file) as tap:
        wait_until(out.read_bytes)
        tap.terminate()
        assert tap.wait() == -signal.SIGTERM
        assert out.read_bytes().endswith(b"\n20000\n")


@posix_only("resource limits")
def test_a_disk_that_fills_up_ends_the_recording_and_not_the_session(path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    data = b'{"some":"message"}\n' * 20_000
    with tapped(path, "cat", preexec_fn=limit) as tap:
        output, errors = tap.communicate(data)
    assert (output, tap.returncode, errors.count(b"The recording stops here")) == (data, 0, 1)
    assert set(lines(path, "out")) == {b'{"some":"message"}'}


@pytest.mark.parametrize("name", ["--token=", "GH_TOKEN=", "Authorization: Bearer "])
def test_secrets_are_masked_in_the_file_alone_and_an_earlier_file_is_kept(path, name):
    path.write_text("earlier")
    data = b'{"env":[{"name":"A","value":"from-the-editor"}]}\nfrom-the-editor from-env from-argv\n'
    env = os.environ | {"API_KEY": "from-env"}
    with tapped(path, "cat", f"{name}from-argv", env=env) as tap:
        assert tap.communicate(data)[0] == data
    assert "from-" not in path.read_text() and lines(path, "in")[1] == b"*** *** ***"
    assert path.with_name("run.001.jsonl").read_text() == "earlier"


def test_agents_that_start_together_get_a_file_each(tmp_path):
    with tapped(tmp_path, "out('a')") as first, tapped(tmp_path, "out('b')") as second:
        first.communicate(), second.communicate()
    assert sorted(lines(file, "in") for file in tmp_path.iterdir()) == [[b"a"], [b"b"]]


def test_a_missing_agent_or_folder_is_named_and_nothing_is_written(path):
    result = invoke("tap", "--record", path, "--", "no-such-agent")
    assert result.exit_code == 127 and "not found on the PATH" in result.stderr
    result = invoke("tap", "--record", path / "below.jsonl", "--", sys.executable)
    assert result.exit_code == 2 and "cannot be written" in result.stderr
    assert not path.exists()
