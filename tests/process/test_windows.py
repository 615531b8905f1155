import subprocess
import sys

import pytest

from acp_client import AgentNotStarted, Limits, StdioTransport
from acp_client.host.local_terminals import LocalTerminals
from acp_client.host.terminal import Terminal
from acp_client.process.command import shell_argv
from acp_client.testing import Say, ScriptedAgent, Stall
from fixtures.command_line import wait_until
from fixtures.processes import alive, read_to_end, running, until
from fixtures.systems import windows_only

pytestmark = windows_only


@pytest.mark.parametrize(
    ("name", "program", "expected"),
    [
        ("agent.py", "agent.py", 'Name its interpreter first, as in ["python", ...]'),
        ("agent.ps1", "agent.ps1", '["powershell", "-File", ...]'),
        ("agent.exe", "agent", "is damaged, or was built for another system"),
    ],
)
async def test_a_failure_to_start_is_explained(name, program, expected, tmp_path, nursery):
    (tmp_path / name).write_text("print(1)")
    with pytest.raises(AgentNotStarted) as caught:
        await StdioTransport([program], env={"PATH": str(tmp_path)}).start(nursery, Limits())
    assert expected in str(caught.value)
    assert f"'{tmp_path / name}'" in str(caught.value)


async def test_a_crash_code_is_shown_as_windows_documents_it():
    async with running([sys.executable, "-c", "import os; os._exit(-0x3FFFFFFB)"]) as agent:
        assert "exited with code 0xC0000005." in str((await read_to_end(agent))[1])


@pytest.mark.parametrize(
    "argv",
    [
        shell_argv("echo café"),
        [sys.executable, "-c", "print('café')"],
        [sys.executable, "-c", "import os; os.write(1, 'café'.encode('oem'))"],
    ],
    ids=["cmd", "python", "code page"],
)
async def test_a_terminals_accents_arrive_whole(argv, tmp_path, nursery):
    terminals = LocalTerminals(nursery, Limits(drain_seconds=500), None)
    terminal = Terminal("session", argv, tmp_path, {}, 1000)
    await terminals.start(terminal)
    await until(lambda: not terminal.output().running)
    await terminals.stop(terminal)
    assert terminal.output().text.strip() == "café"


# Windows, too, calls the handler of Ctrl-C on a thread of its own.
PROGRAM = """
import asyncio, signal, sys, threading, trio, acp_client
from acp_client import aio, sync

def show(client):
    print(client.pid, flush=True)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()

async def main(interface):
    async with interface.open_client(sys.argv[1:]) as client:
        async with (await client.new_session()).stream("go") as turn:
            async for update in turn:
                show(client)

def blocking():
    with sync.open_client(sys.argv[1:]) as client, client.new_session().stream("go") as turn:
        for update in turn:
            show(client)
"""


def run_program(code, agent):
    argv = [sys.executable, "-c", PROGRAM + code, *agent.argv()]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.parametrize(
    "call", ["trio.run(main, acp_client)", "asyncio.run(main(aio))", "blocking()"]
)
def test_ctrl_c_cancels_the_turn_and_stops_the_agent(call):
    agent = ScriptedAgent([Say("working"), Stall()])
    done = run_program(f"try: {call}\nexcept KeyboardInterrupt: sys.exit(130)", agent)
    assert (done.returncode, done.stderr, alive([done.stdout])) == (130, "", [])
    assert agent.methods[-1] == "session/cancel"


def test_a_program_that_forgets_to_close_exits_quietly_and_stops_its_agent():
    code = "client = sync.connect(sys.argv[1:]); print(client.pid)\n"
    code += "next(client.new_session().stream('go').__enter__())"
    done = run_program(code, ScriptedAgent([Say("working"), Stall()]))
    assert (done.returncode, done.stderr) == (0, "")
    wait_until(lambda: not alive([done.stdout]))
