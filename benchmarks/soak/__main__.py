"""Run very many turns through trio, sync and aio, with and without a pool, in v1 and v2.

Agents are killed, frozen, slowed and made to write garbage, and callers cancel at random moments.
Sessions use tools, typed answers, events and tracked changes. Agents are sandboxed and restarted,
and whole hosts are killed.
Every call must end with one outcome within its bound, with its own text and all of it. Memory,
threads, descriptors and processes must end where they began. The exit status is 1 otherwise.
The seed fixes what is drawn, but not how the threads and processes interleave.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import gc
import itertools
import logging
import os
import sys
import threading
import time
import traceback
from collections import Counter

import psutil

from acp_client.runtime.thread_runtime import thread_runtime

from ..interfaces import INTERFACES
from .lane import Lane
from .ledger import Ledger

_MARK = f"acp-soak-{os.getpid()}"
_HUNG_SECONDS = 60
_PROGRESS_SECONDS = 20
# Trio keeps an idle worker thread for 10 s.
_SETTLE_SECONDS = 15
# Caches and the allocator grow a little after any warm-up. A leak grows with the turns.
_ALLOWED_GROWTH = {"allocations": 15_000, "megabytes": 8}
_WARM_UP_SHARE = 0.2
_TURNS_TO_JUDGE_MEMORY = 3000  # with fewer, the warm-up leaves parts of the library unloaded


def _our_processes() -> list[psutil.Process]:
    """Our descendants, and the orphans of our agents, which carry this run's mark."""
    marked = [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [""])[-1].startswith(f"{_MARK}-")
    ]
    return list({*marked, *psutil.Process().children(recursive=True)})


def _resources() -> dict[str, int]:
    me = psutil.Process()
    return {
        "threads": me.num_threads(),
        "descriptors": me.num_fds(),
        "processes": len(_our_processes()),
    }


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


def _resident_megabytes() -> int:
    return psutil.Process().memory_info().rss // 10**6


def _memory() -> dict[str, int]:
    """glibc keeps freed memory for each thread, so it is asked how much is in use."""
    gc.collect()
    megabytes = _resident_megabytes()
    if figures := getattr(ctypes.CDLL(None), "mallinfo2", None):
        figures.restype = _HeapFigures
        heap = figures()
        megabytes = (heap.uordblks + heap.hblkhd) // 10**6
    return {"allocations": sys.getallocatedblocks(), "megabytes": megabytes}


def _compare(ledger: Ledger, before: dict[str, int], after: dict[str, int]) -> None:
    for name in before:
        change = f"{before[name]:,} before, {after[name]:,} after"
        print(f"{name}: {change}")
        if after[name] > before[name] + _ALLOWED_GROWTH.get(name, 0):
            ledger.blame(name, [change])


def _drive(ledger: Ledger, turns: int, over: str, seed: int) -> list[dict[str, int]]:
    """Run every lane to its end or its hang. Return the memory after the warm-up and at the end."""
    kinds = list(itertools.product(INTERFACES, (False, True), (1, 2)))
    memory: list[dict[str, int]] = []
    barrier = threading.Barrier(len(kinds), lambda: memory.append(_memory()))

    def run(lane: Lane, share: int) -> None:
        try:
            lane.run([round(share * _WARM_UP_SHARE), share], barrier.wait)
        except threading.BrokenBarrierError:
            pass
        except BaseException:
            ledger.blame(lane.name, [traceback.format_exc()])
            barrier.abort()

    threads = []
    for index, kind in enumerate(kinds):
        lane = Lane(*kind, over, seed, _MARK, ledger)
        share = len(range(index, turns, len(kinds)))
        threads.append(threading.Thread(target=run, args=(lane, share), daemon=True))
        threads[-1].start()
    began = shown = time.monotonic()
    while alive := [thread for thread in threads if thread.is_alive()]:
        alive[0].join(1)
        if hung := ledger.calls_older_than(_HUNG_SECONDS):
            faulthandler.dump_traceback()
            ledger.blame("No end", map(str, hung))
            break
        if (now := time.monotonic()) - shown > _PROGRESS_SECONDS:
            shown = now
            taken, megabytes = ledger.outcomes.total(), _resident_megabytes()
            print(f"{taken:,} turns after {now - began:.0f} s, {megabytes} MB resident", flush=True)
    return memory


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def soak(turns: int, over: str, seed: int) -> int:
    """Return the number of faults."""
    ledger, began = Ledger(), time.monotonic()
    logging.getLogger("acp_client").addHandler(ledger)
    sys.unraisablehook = lambda lost: ledger.blame("Unraisable", [repr(lost.exc_value)])
    thread_runtime()  # it keeps one pair of sockets for the life of the process
    before = _resources()
    memory = _drive(ledger, turns, over, seed)
    print(f"{ledger.outcomes.total():,} turns in {time.monotonic() - began:.0f} s, seed {seed}")
    print(f"faults ordered: {_listed(ledger.orders)}\noutcomes: {_listed(ledger.outcomes)}")
    print(f"features: {_listed(ledger.features)}")
    if turns < _TURNS_TO_JUDGE_MEMORY:
        print(f"Memory is judged only from {_TURNS_TO_JUDGE_MEMORY:,} turns.")
    elif len(memory) == 2:
        _compare(ledger, *memory)
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (after := _resources()) != before and time.monotonic() < deadline:
        time.sleep(0.5)
    _compare(ledger, before, after)
    print(f"Faults found: {ledger.faults}.", flush=True)
    return ledger.faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--turns", type=int, default=100_000, help="(default: 100000)")
    transports = ("stdio", "ws", "http")
    parser.add_argument("--over", choices=transports, default="stdio", help="(default: stdio)")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    arguments = parser.parse_args()
    if arguments.turns < 1:
        parser.error("--turns must be above zero")
    status = 1
    try:
        status = min(soak(arguments.turns, arguments.over, arguments.seed), 1)
    except BaseException:
        traceback.print_exc()
    for process in _our_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os._exit(status)  # an ordinary exit would wait for a call that has hung
