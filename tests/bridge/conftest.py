import gc
import sys
import threading
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def lean():
    return [sys.executable, "-S", str(Path(__file__).with_name("lean_agent.py"))]


@pytest.fixture(autouse=True)
def nothing_is_left():
    def held():
        process = psutil.Process()
        descriptors = 0 if sys.platform == "win32" else process.num_fds()
        return descriptors, set(process.children(recursive=True))

    descriptors, children = held()
    yield
    assert "acp_client" not in [thread.name for thread in threading.enumerate()]
    for thread in threading.enumerate():
        if thread.name == "acp_client handler":
            thread.join()
    if held()[0] > descriptors:
        gc.collect()
    assert held()[0] <= descriptors and held()[1] <= children
