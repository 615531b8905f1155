"""What the services of one client share."""

from functools import cached_property

import attrs

from ..base.limits import Limits
from ..base.runtime import Runtime
from .file_threads import FileThreads


@attrs.frozen(slots=False)
class Host:
    runtime: Runtime
    limits: Limits

    @cached_property
    def threads(self) -> FileThreads:
        """For use on trio."""
        return FileThreads(self.limits)
