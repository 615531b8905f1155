import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import fixtures.processes
from fixtures.processes import alive, running, until
from fixtures.systems import posix_only

on_posix = posix_only("signals, forks and the guardian")


class Host:
    def __init__(self, *arguments, **variables):
        script = Path(fixtures.processes.__file__).with_name("doomed_host.py")
        self.process = subprocess.Popen(
            [sys.executable, script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
            start_new_session=True,
        )
        self.reported = self.process.stdout.readline().split()
        self.family = self.children()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def order(self, words):
        print(words, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    async def outlived_by_nothing(self):
        assert len(self.family) >= 3
        await until(lambda: not alive(child.pid for child in self.family))


@pytest.fixture
def start_host():
    hosts = []
    yield lambda *arguments, **variables: hosts.append(Host(*arguments, **variables)) or hosts[-1]
    for host in hosts:
        with suppress(psutil.Error):
            host.family += host.children()
        for child in host.family:
            with suppress(psutil.Error):
                child.kill()
        with host.process:
            host.process.kill()


@pytest.mark.parametrize(
    "arguments",
    [
        ["stubborn"],
        pytest.param(["leaves_at_end_of_input", "embedded"], marks=on_posix),
        pytest.param(["stubborn", "sandbox"], marks=on_posix),
    ],
    ids=" ".join,
)
async def test_nothing_outlives_a_killed_host(start_host, arguments):
    host = start_host(*arguments)
    host.process.kill()
    await host.outlived_by_nothing()


@on_posix
async def test_after_sigterm_to_the_hosts_group_the_agent_gets_its_grace(start_host, tmp_path):
    host = start_host("takes_its_time", NOTE=str(tmp_path / "note"), GRACE="500")
    os.killpg(host.process.pid, signal.SIGTERM)
    await host.outlived_by_nothing()
    assert (tmp_path / "note").exists()


@on_posix
async def test_a_host_without_a_python_still_has_its_commands_stopped(start_host):
    host = start_host("takes_its_time", "frozen", NOTE=os.devnull)
    host.process.kill()
    await host.outlived_by_nothing()


@on_posix
async def test_a_forked_worker_neither_ends_the_trees_nor_keeps_them(start_host):
    host = start_host("leaves_at_end_of_input", GRACE="500")
    assert host.order("fork and unwind") == 0
    assert alive(host.reported) == host.reported
    worker = psutil.Process(host.order("fork"))
    try:
        assert host.order("close") == 0  # the agent saw its input end
        host.process.kill()
        await host.outlived_by_nothing()
        assert alive([worker.pid])
    finally:
        worker.kill()


@on_posix
async def test_one_guardian_serves_all_trees_is_replaced_and_ends_with_the_last():
    def guardians():
        children = [c for c in psutil.Process().children() if alive([c.pid])]
        return [child for child in children if "acp-client-guardian" in child.cmdline()]

    async with running(["cat"]):
        (first,) = await until(guardians)
        async with running(["cat"]):
            assert guardians() == [first]
        first.kill()
        await until(lambda: not guardians())
        async with running(["cat"]):
            (second,) = await until(guardians)
    assert not second.is_running()
