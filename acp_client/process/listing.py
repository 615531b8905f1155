"""Lists the processes that this one may have started, directly or not.

A listing is taken on a thread, and serves everyone who asked before it began. So stopping many
trees at once costs a few listings, not a few for each.
"""

from __future__ import annotations

import functools
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import attrs
import trio

from ..base.threads import in_thread

if TYPE_CHECKING:
    import psutil

MARKER = "ACP_CLIENT_TREES"
"""The variable that names each tree that a process belongs to, outermost first."""


@attrs.frozen(eq=False)
class ListedProcess:
    """A process as it was when listed. A later one with the same pid is never taken for it."""

    process: psutil.Process
    parent: int
    session: int | None
    markers: list[str]

    def is_alive(self) -> bool:
        import psutil

        try:
            return self.process.is_running() and not _has_ended(self.process)
        except (psutil.Error, OSError):
            return False

    def stop(self, *, force: bool) -> None:
        import psutil

        with suppress(psutil.Error, OSError):
            self.process.kill() if force else self.process.terminate()


@attrs.define
class _Listings:
    lock: trio.Lock = attrs.Factory(trio.Lock)
    begun: int = 0
    finished: int = 0
    processes: list[ListedProcess] = attrs.Factory(list)


_shared = trio.lowlevel.RunVar[_Listings]("acp_client.listing")


async def list_processes(*, any_age: bool = False) -> list[ListedProcess]:
    """Return a listing that was begun after this call, of processes younger than ours.

    With `any_age`, which all callers in a process must agree on, it has older ones too.
    """
    try:
        shared = _shared.get()
    except LookupError:
        _shared.set(shared := _Listings())
    stale = shared.begun
    async with shared.lock:
        if shared.finished <= stale:
            shared.begun += 1
            try:
                shared.processes = await in_thread(lambda: _listing(any_age))
            except RuntimeError:  # no thread can be started once the interpreter is exiting
                shared.processes = _listing(any_age)
            shared.finished = shared.begun
        return shared.processes


def _has_ended(process: psutil.Process) -> bool:
    # A process whose first thread has exited looks like a zombie while its other threads run.
    return process.status() == "zombie" and process.num_threads() <= 1


def _listing(any_age: bool) -> list[ListedProcess]:
    try:
        return list(_processes(any_age))
    except Exception:
        logging.getLogger("acp_client").exception(
            "Could not list processes, so only the command's own group will be stopped."
        )
        return []


def _processes(any_age: bool) -> Iterator[ListedProcess]:
    import psutil

    our_start = 0 if any_age else psutil.Process().create_time() - 1

    @functools.cache
    def is_older(pid: int) -> bool:
        try:
            return psutil.Process(pid).create_time() < our_start
        except psutil.Error:
            return False

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if sys.platform == "win32":
                session = None
                if is_older(pid):
                    continue
            else:
                # Each tree begins a session, and no process can join an older one. This rules
                # out nearly all of a machine's processes for one system call each.
                session = os.getsid(pid)
                if session in (0, os.getsid(0)) or is_older(session):
                    continue
            process = psutil.Process(pid)
            markers = []
            # macOS may give nothing, or an error of any kind. The session is then all there is.
            with suppress(Exception):
                markers = process.environ().get(MARKER, "").split()
            with process.oneshot():
                if not _has_ended(process):
                    yield ListedProcess(process, process.ppid(), session, markers)
