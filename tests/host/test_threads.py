import subprocess
import sys
import threading

import trio

from acp_client.base.limits import Limits
from acp_client.host.context import Host
from fixtures.processes import until


async def test_stuck_threads_starve_neither_the_host_nor_other_file_work():
    host, mount, stuck = Host(None, Limits(file_threads=2)), threading.Event(), []
    try:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(host.on_thread, lambda: (stuck.append(1), mount.wait()))
            await until(lambda: len(stuck) == 2)
            assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
            nursery.cancel_scope.cancel()
        assert await host.on_thread(max, 1, 2) == 2
        assert len(stuck) == 2
    finally:
        mount.set()


def test_the_host_can_exit_with_a_thread_stuck():
    host = """if True:
        import threading, trio
        from acp_client.host.context import Host
        from acp_client.base.limits import Limits
        async def main():
            with trio.CancelScope() as scope:
                def hang():
                    trio.from_thread.run_sync(scope.cancel)
                    threading.Event().wait()
                await Host(None, Limits()).on_thread(hang)
        trio.run(main)
    """
    assert subprocess.run([sys.executable, "-c", host], timeout=60).returncode == 0
