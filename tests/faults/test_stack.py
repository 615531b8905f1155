"""The checks that follow every fault test can fail."""

import subprocess
import sys

import pytest
import trio
from jsonschema import ValidationError

from acp_client.testing import ScriptedAgent
from fixtures.stacks import Layers, Stack


@pytest.mark.parametrize("interface", ["trio", "sync"])
def test_a_task_that_is_left_is_noticed(monkeypatch, interface):
    async def leak():
        trio.lowlevel.spawn_system_task(trio.sleep_forever)

    with pytest.raises(AssertionError, match="tasks were left"):
        Stack(Layers(interface, 1, "memory"), monkeypatch).run(leak)


def test_a_process_that_is_left_is_noticed(monkeypatch):
    children = []

    async def leak():
        children.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))

    with pytest.raises(AssertionError, match="processes were left"):
        Stack(Layers("trio", 1, "process"), monkeypatch).run(leak)
    children[0].communicate(b"\n")


def test_a_message_that_breaks_the_schema_is_noticed(monkeypatch):
    stack = Stack(Layers("trio", 1, "memory"), monkeypatch)

    async def send():
        async with stack.open(ScriptedAgent()) as client:
            await client.notify("session/cancel", {"sessionId": 5})

    with pytest.raises(ValidationError):
        stack.run(send)
