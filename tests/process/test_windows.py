import sys

import pytest

from acp_client import AgentNotStarted, Limits, StdioTransport
from acp_client.host.local_terminals import LocalTerminals
from acp_client.host.terminal import Terminal
from acp_client.process.command import shell_argv
from fixtures.processes import read_to_end, running, until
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
