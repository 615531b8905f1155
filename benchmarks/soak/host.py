"""A host that is killed in the middle of a turn. The guardian must then stop all that it began."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import psutil

from ..cache import ROOT
from ..interfaces import INTERFACES, done, entered
from .episode import AGENT, OPTIONS
from .orders import Order

_BOUND_SECONDS = 20


def faults_in_killing_a_host(interface: str, label: str) -> Iterator[str]:
    argv = [sys.executable, "-m", __name__, interface, label, f"{label}-host"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=ROOT) as host:
        assert host.stdout
        is_ready = host.stdout.readline()
        started = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    if not is_ready or len(started) < 3:
        yield f"the host had no guardian, agent and helper, but {started}"
    deadline = time.monotonic() + _BOUND_SECONDS
    while (left := list(filter(_is_alive, started))) and time.monotonic() < deadline:
        time.sleep(0.1)
    if left:
        yield f"the host was killed, and left {left}"


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def _work(interface: str, label: str) -> None:
    options = OPTIONS | {"timeout_ms": 60_000, "startup_timeout_ms": 60_000}
    opening = INTERFACES[interface]().module.open_client([*AGENT, label], **options)
    async with entered(opening) as client:
        session = await done(client.new_session())
        await done(session.prompt(Order("first", fault="orphan").spelt()))
        print("Ready", flush=True)
        await done(session.prompt(Order("last", fault="runaway").spelt()))


if __name__ == "__main__":
    INTERFACES[sys.argv[1]]().run(partial(_work, *sys.argv[1:3]))
