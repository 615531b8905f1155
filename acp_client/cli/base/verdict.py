"""Whether a turn did its job, and what to tell the user if it did not. No I/O."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from ...base.text import excerpt, last_lines, printable
from .ending import DONE, FAILED, REFUSED

if TYPE_CHECKING:
    from ...state.entries import ToolCallState
    from ...state.result import TurnResult

_LISTED = 20
# A command or an unknown tool may be an agent's way to edit, so it ranks between the two.
_REACH = {"edit": 2, "delete": 2, "move": 2, "read": 0, "search": 0, "fetch": 0, "think": 0}


@attrs.frozen
class Verdict:
    status: str
    """One of "done", "stopped", "failed", "refused" and "unasked"."""
    reason: str = ""

    @property
    def exit_status(self) -> int:
        return {"done": DONE, "refused": REFUSED, "unasked": REFUSED}.get(self.status, FAILED)


def judge(result: TurnResult) -> Verdict:
    if result.unasked:
        return Verdict("unasked")
    if result.refused and result.stop_reason == "cancelled":
        return Verdict("refused", "The refusal ended the turn.")
    if result.stop_reason != "end_turn":
        return Verdict("stopped", f"The turn ended: {excerpt(str(result.stop_reason))}.")
    refused = {call.tool_call_id for call in result.refused}
    done = [
        c for c in result.tool_calls if c.status == "completed" and c.tool_call_id not in refused
    ]
    if _reach(result.refused) > _reach(done):
        return Verdict("refused", "The agent was refused what it needed for the work.")
    if not result.ok:
        said = (lines := last_lines(printable(result.stderr))) and f" Its stderr:{lines}"
        return Verdict("failed", f"The agent ended the turn with nothing to show.{said}")
    return Verdict("done")


def remarks(result: TurnResult, advice: str = "") -> list[str]:
    """Return what a user has to know of a turn, which may be one that an error has ended."""
    lines = []
    if result.unasked:
        lines += [_listed("Changed without asking", result.unasked), "--sandbox prevents that."]
    if result.refused:
        lines += [_listed("Refused", result.refused), *[advice] * bool(advice)]
    if result.stop_reason is not None and (reason := judge(result).reason):
        lines.append(reason)
    return lines


def _reach(calls: Iterable[ToolCallState]) -> int:
    return max((_REACH.get(call.kind, 1) for call in calls), default=-1)


def _listed(heading: str, calls: Sequence[ToolCallState]) -> str:
    lines = [f"{heading}: {_named(call)}" for call in calls[:_LISTED]]
    return "\n".join(lines + [f"... and {len(calls) - _LISTED:,} more"] * (len(calls) > _LISTED))


def _named(call: ToolCallState) -> str:
    title = excerpt(call.title or call.name or call.kind)
    # An agent may name one file both from its folder and in full.
    whole = [path for path in call.paths if os.path.isabs(path)] or call.paths
    paths = ", ".join(path for path in whole if path not in title)
    return f"{title} ({excerpt(paths, 1000)})" if paths else title
