"""What the services of one client share."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import attrs
import trio

from ..base.limits import Limits
from ..base.runtime import Runtime
from .file_threads import FileThreads

T = TypeVar("T")
L = TypeVar("L")


@attrs.frozen(slots=False)
class Host:
    runtime: Runtime
    limits: Limits

    @cached_property
    def threads(self) -> FileThreads:
        """For use on trio."""
        return FileThreads(self.limits)

    async def from_disk(self, function: Callable[[], T], *, late: L) -> T | L:
        """Call `function` on a thread, or give `late` if it hangs, as on a dead mount."""

        async def watched() -> T | L:
            with trio.move_on_after(self.limits.handler_seconds):
                return await self.threads.run(function)
            return late

        return await self.runtime.on_trio(watched)
