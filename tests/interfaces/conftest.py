import gc
import sys
import threading
from pathlib import Path

import psutil
import pytest

from acp_client.runtime.thread_runtime import thread_runtime
from fixtures.threads import our_threads


@pytest.fixture
def lean():
    return [sys.executable, "-S", str(Path(__file__).with_name("lean_agent.py"))]


@pytest.fixture(autouse=True)
def nothing_is_left():
    def held():
        process = psutil.Process()
        descriptors = 0 if sys.platform == "win32" else process.num_fds()
        return descriptors, set(process.children(recursive=True))

    thread_runtime()  # its bell stays open
    descriptors, children = held()
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("acp_client"):
            thread.join(10)  # one may still be on its way out of a handler
    assert not our_threads()
    if held()[0] > descriptors:
        gc.collect()
    assert held()[0] <= descriptors and held()[1] <= children
