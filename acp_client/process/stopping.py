"""The one way to stop a tree of processes: ask, then SIGTERM, then SIGKILL, each for a while."""

import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from ..base.limits import Limits
from ..base.threads import poll


class Stoppable(Protocol):
    """A command and all that it has started."""

    async def refresh(self) -> None:
        """Look for processes that were not known yet."""

    def signal(self, *, force: bool) -> None:
        """Tell each known process to end, or kill it."""

    def has_ended(self) -> bool:
        """Say whether each known process has ended."""

    def survivors(self) -> list[int]:
        """Return the pids of those that have not."""


async def stop(
    tree: Stoppable, limits: Limits, ask_to_exit: Callable[[], Awaitable[object]] | None
) -> None:
    """End `tree` in bounded time. `ask_to_exit` closes the command's input and awaits its exit."""
    try:
        await tree.refresh()  # while its descendants can still be traced to the command
        if ask_to_exit:
            with trio.move_on_after(limits.exit_seconds):
                await ask_to_exit()
            await tree.refresh()
        if not await _sweep(tree, limits.terminate_seconds, force=False):
            await tree.refresh()
            await _sweep(tree, limits.kill_seconds, force=True)
            if pids := tree.survivors():
                logging.getLogger("acp_client").warning(
                    "Still running %g s after SIGKILL, and left behind: pid %s.",
                    limits.kill_seconds,
                    ", ".join(map(str, pids)),
                )
    finally:
        # For a second Ctrl-C, and for a child that was born during the last listing.
        tree.signal(force=True)


async def _sweep(tree: Stoppable, seconds: float, *, force: bool) -> bool:
    """Signal the tree, and say whether it ended in time."""
    deadline = trio.current_time() + seconds
    while not tree.has_ended():
        tree.signal(force=force)
        with trio.move_on_at(deadline) as timer:
            await poll(tree.has_ended)
        if timer.cancelled_caught or trio.current_time() >= deadline:
            return False
        await tree.refresh()  # they may have started others meanwhile
    return True
