"""What tracking and reverting raise."""

from collections.abc import Mapping
from pathlib import Path

from ..base.text import excerpt
from ..errors import AcpError

_SHOWN = 10


class TrackingError(AcpError):
    """Changes cannot be tracked or undone: a root is too large, git is missing, a disk is full."""


class RevertConflict(AcpError):
    """A revert would have lost someone's work, so nothing was written.

    `reasons` says why for each of `paths`. The other files can be reverted by name.
    """

    def __init__(self, reasons: Mapping[Path, str]) -> None:
        self.reasons = dict(sorted(reasons.items()))
        self.paths = list(self.reasons)
        lines = [f"  {excerpt(str(path), 500)} {reasons[path]}" for path in self.paths[:_SHOWN]]
        if len(reasons) > _SHOWN:
            lines.append(f"  and {len(reasons) - _SHOWN} more")
        super().__init__("\n".join(["Nothing was reverted, because:", *lines]))
