"""What only a whole program can show: Ctrl-C, exit and fork."""

import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")

HEAD = "import asyncio, os, sys, threading\nfrom acp_client import *\nAGENT = sys.argv[1:]\n"
INTERRUPTED = {
    "opening": "sync.connect(AGENT, env={'MUTE': '1'})",
    "prompt": "sync.run(AGENT, 'stall')",
    "pool": "with sync.open_pool(AGENT) as pool, pool.map(['stall']) as outcomes: list(outcomes)",
    "asyncio": """
        async def main():
            async with aio.open_client(AGENT) as client:
                await (await client.new_session()).prompt("stall")
        asyncio.run(main())
    """,
}


def start(code, agent):
    return subprocess.Popen(
        [sys.executable, "-c", HEAD + textwrap.dedent(code), *agent],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell leaves Ctrl-C ignored in a background job.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def output(program):
    out, errors = program.communicate()
    assert (program.returncode, errors) == (0, "")
    return out.split()


@pytest.mark.parametrize("during", INTERRUPTED)
def test_ctrl_c_passes_through_and_leaves_nothing(lean, tmp_path, during):
    body = textwrap.indent(textwrap.dedent(INTERRUPTED[during]), "    ")
    code = (
        f"try:\n{body}\nexcept KeyboardInterrupt:\n    import psutil\n"
        "    names = [thread.name for thread in threading.enumerate()]\n"
        "    print('acp_client' in ' '.join(names), psutil.Process().children())"
    )
    log = tmp_path / "log"
    program = start(code, [*lean, log])
    while not log.exists() and program.poll() is None:
        time.sleep(0.01)
    program.send_signal(signal.SIGINT)
    assert output(program) == ["False", "[]"]


def test_a_program_that_forgets_to_close_exits_and_stops_even_frozen_agents(lean):
    code = """
        import signal
        limits = Limits(exit_seconds=0.05, terminate_seconds=0.05)
        pool = sync.connect_pool(AGENT, limits=limits)
        for client in (sync.connect(AGENT, limits=limits), *pool.clients):
            client.new_session().stream("stall").__enter__()
            os.kill(client.pid, signal.SIGSTOP)
            print(client.pid)
    """
    pids = output(start(code, lean))
    assert [psutil.pid_exists(int(pid)) for pid in pids] == [False, False]


def test_a_forked_child_opens_its_own_agent_and_leaves_its_parents_alone(lean):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with sync.open_client(AGENT) as client:
            session = client.new_session()
            if os.fork() == 0:
                try:
                    session.prompt("stolen")
                except ConnectionClosed:
                    print("refused")
                print(sync.run(AGENT, "child").text)
                sys.exit()
            os.wait()
            print(session.prompt("parent").text)
    """
    assert output(start(code, lean)) == ["refused", "child", "parent"]
