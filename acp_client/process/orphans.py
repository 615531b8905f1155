"""What the guardian runs once its host has died: the usual stop, for each tree that was left."""

import os
import socket
import sys
from functools import partial

import trio

assert sys.platform != "win32"
# ruff: noqa: E402 - mypy must not read the next imports for another system

from ..base.limits import Limits
from ..base.threads import poll
from .descendants import Descendants
from .guardian import release_pipes
from .stopping import stop


def main(file: int, holder: int) -> None:
    """Stop the trees that `file` lists. Their pipes wait on the socket `holder`."""
    lines = os.pread(file, os.fstat(file).st_size, 0).decode().splitlines()
    trio.run(_stop_all, [line.split() for line in lines if line.strip()], holder)


async def _stop_all(wards: list[list[str]], holder: int) -> None:
    trees = []
    async with trio.open_nursery() as tasks:
        for marker, pid, is_wrapper, *_ in wards:
            trees.append(Descendants(int(pid) or None, marker, is_wrapper=is_wrapper == "1"))
            tasks.start_soon(trees[-1].refresh)
    with socket.socket(fileno=holder) as pipes:
        release_pipes(pipes)
    async with trio.open_nursery() as tasks:
        for tree, (*_, asked, terminated, killed) in zip(trees, wards, strict=True):
            limits = Limits(
                exit_seconds=float(asked) or 1,
                terminate_seconds=float(terminated) or 0.001,
                kill_seconds=float(killed) or 0.001,
            )
            exited = partial(poll, tree.command_has_ended) if float(asked) else None
            tasks.start_soon(stop, tree, limits, exited)
