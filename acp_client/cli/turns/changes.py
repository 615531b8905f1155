"""Shows the files that a turn changed. Those that the command itself writes are not among them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...base.text import excerpt
from ...base.threads import in_thread
from ...changes.errors import TrackingError
from ..base.output import is_terminal
from ..base.own_files import OwnFiles
from ..flags.target import Target
from ..terminal.screen import Screen, spelt_out

if TYPE_CHECKING:
    from ...state.changes import Changes, FileChange

_NAMED = 8


def agents_own(changes: Changes | None, target: Target, screen: Screen) -> list[FileChange] | None:
    """Return `changes` without our recording, stdout and stderr, or None if they are unknown."""
    if changes is None:
        return None
    ours = OwnFiles([target.options], pooled=target.has_fallbacks)
    try:
        return [each for each in changes if each.path not in ours]
    except TrackingError as error:
        screen.note(f"Warning: {error}", fg="yellow")
        return None


def names(files: Sequence[FileChange]) -> str:
    listed = ", ".join(f"{excerpt(each.name)} ({each.kind})" for each in files[:_NAMED])
    return listed + f" and {len(files) - _NAMED:,} more" * (len(files) > _NAMED)


async def show(screen: Screen, files: Sequence[FileChange] | None) -> None:
    if files:
        from ...changes.unified import diff_of

        spell = None if is_terminal(sys.stdout) else spelt_out  # else it may be applied
        screen.diff(await in_thread(lambda: "".join(diff_of(f, exact_after=spell) for f in files)))
    elif files is not None:
        screen.note("No file has changed.", dim=True)
