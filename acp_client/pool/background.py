"""Tasks that run beside the user's, so that no cancel scope of ours surrounds the user's block."""

import contextvars
import logging
from collections.abc import Awaitable, Callable

import trio

logger = logging.getLogger("acp_client")


class Background:
    """Like a nursery that any task may close. Its tasks run in the context that it was made in."""

    def __init__(self) -> None:
        self.closed = False
        self._context = contextvars.copy_context()
        self._scopes: set[trio.CancelScope] = set()
        self._emptied = trio.lowlevel.ParkingLot()

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        if not self.closed:
            self._scopes.add(scope := trio.CancelScope())
            trio.lowlevel.spawn_system_task(self._run, scope, work, context=self._context.copy())

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """Cancel every task, and wait for them even if this is cancelled."""
        self.closed = True
        for scope in self._scopes:
            scope.cancel()
        with trio.CancelScope(shield=True):
            if self._scopes:
                await self._emptied.park()

    async def _run(self, scope: trio.CancelScope, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with scope:
                await work()
        except Exception:
            logger.exception("A task of the pool failed.")
        finally:
            self._scopes.remove(scope)
            if not self._scopes:
                self._emptied.unpark_all()
