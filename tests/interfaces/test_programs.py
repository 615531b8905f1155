"""What only a whole program can show: Ctrl-C, exit and fork."""

import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from fixtures.systems import posix_only

pytestmark = posix_only("signals and fork")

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


def test_thousands_of_ctrl_cs_in_a_streak_lose_no_update_and_hang_nothing(lean):
    """Another process sends each, so that it can land between any two instructions."""
    code = """
        import random, select, subprocess, time
        from acp_client.runtime import poll_loop
        SHOOTER = (
            "import os, sys, time\\n"
            "for line in sys.stdin:"
            " time.sleep(float(line)); os.kill(os.getppid(), 2); print(flush=True)"
        )
        poll_loop._STREAK, chance, count, led = 0, random.Random(4), 0, set()
        sys.unraisablehook = lambda _: None  # Python drops one that lands in a finalizer
        gun = subprocess.Popen([sys.executable, "-Sc", SHOOTER], stdin=-1, stdout=-1, bufsize=0)
        with gun, sync.open_client(AGENT) as client:
            session = client.new_session()
            client.add_tap(lambda *_: led.add(threading.get_ident()))
            for number in range(2000):
                updates, turn, text = [], None, str(number)
                try:
                    gun.stdin.write(b"%f\\n" % chance.uniform(0, 3e-4))
                    assert session.prompt(text).text == text
                    turn = session.stream(text).__enter__()
                    updates.extend(turn)
                    assert session.prompt(text).text == text
                    select.select([gun.stdout], [], [])
                    time.sleep(0.2)
                except KeyboardInterrupt:
                    count += 1
                gun.stdout.read(1)
                if turn is not None:
                    assert [update.content.text for update in [*updates, *turn]] == [text]
                assert session.prompt("next").text == "next"
        print(count > 1900, threading.get_ident() in led)
    """
    assert output(start(code, lean)) == ["True", "True"]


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


ENDINGS = {
    "generator": """
        def updates():
            with sync.open_client(AGENT) as client, client.new_session().stream("stall") as turn:
                yield from turn
        next(unfinished := updates())
    """,
    "busy pool": """
        import contextlib, logging
        logging.basicConfig()
        pool, has_worked = sync.connect_pool(AGENT), threading.Event()
        def work():
            while True:
                with contextlib.suppress(AcpError):
                    pool.prompt("hi")
                has_worked.set()
        threading.Thread(target=work, daemon=True).start()
        has_worked.wait()
    """,
    "signal in a read": """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        async def main():
            async with aio.open_client(AGENT) as client:
                client.add_tap(lambda way, _: way == "in" and signal.raise_signal(signal.SIGTERM))
                await client.new_session()
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_quietly(lean, ending):
    assert output(start(ENDINGS[ending], lean)) == []


def test_a_forked_child_cannot_use_its_parents_agent_on_its_parents_loop(lean):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        run = asyncio.new_event_loop().run_until_complete
        session = run(run(aio.connect(AGENT)).new_session())
        if not (child := os.fork()):
            try:
                run(session.prompt("child", deadline_ms=5_000))
            except ConnectionClosed:
                print("refused", flush=True)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        print(run(session.prompt("parent")).text)
    """
    assert output(start(code, lean)) == ["refused", "parent"]


def test_a_child_that_is_forked_during_a_burst_still_collects_garbage(lean):
    code = """
        import gc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        is_reading, has_forked = threading.Event(), threading.Event()
        def tap(direction, line):
            if direction == "in" and len(line) > 40_000:
                is_reading.set()
                has_forked.wait()
        with sync.open_client(AGENT) as client:
            session = client.new_session()
            client.add_tap(tap)
            with session.stream("x" * 50_000):
                is_reading.wait()
                if not (child := os.fork()):
                    print(gc.isenabled(), flush=True)
                    os._exit(0)
                has_forked.set()
                os.waitpid(child, 0)
    """
    assert output(start(code, lean)) == ["True"]
