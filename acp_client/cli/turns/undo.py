"""A chat's `/diff` and `/undo`: the turns whose changes can still be taken back."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import attrs

from ...base.text import excerpt
from ...changes.errors import RevertConflict
from ...errors import AcpError
from ..base.ending import BadInput
from ..flags.target import Target
from ..terminal.screen import Screen
from .changes import agents_own, names, show

if TYPE_CHECKING:
    from ...api.session import Session
    from ...protocol.prompt import Prompt
    from ...state.changes import Changes, FileChange
    from ...state.result import TurnResult

_MOST_TOLD = 100


@attrs.define(eq=False)
class _Turn:
    changes: Changes
    standing: list[FileChange]
    """Those that have not been undone."""


class UndoStack:
    def __init__(self, screen: Screen, target: Target) -> None:
        self._screen = screen
        self._target = target
        self._turns: list[_Turn] = []
        self._untold: list[str] = []

    def add(self, result: TurnResult) -> None:
        if files := agents_own(result.changes, self._target, self._screen):
            assert result.changes is not None
            self._turns.append(_Turn(result.changes, files))
            self._screen.note(f"Changed: {names(files)}. See /diff and /undo.", dim=True)

    def with_news(self, line: str) -> Prompt:
        """Tell the agent what was undone, or it would build on work that is gone."""
        if not self._untold or line.startswith("/"):  # a command has to stand alone
            return line
        paths, self._untold = list(dict.fromkeys(self._untold)), []
        listed = paths[:_MOST_TOLD] + ["and others"] * (len(paths) > _MOST_TOLD)
        return ["\n".join(["I undid your latest changes to these files:", *listed, "\n"]), line]

    async def diff(self, session: Session, choice: str) -> None:
        if choice == "all":
            changes = await session.changes()
            await show(self._screen, agents_own(changes, self._target, self._screen))
        elif choice:
            raise BadInput("Write /diff for the latest changes, or /diff all for the whole chat's.")
        else:
            await show(self._screen, self._turns[-1].standing if self._turns else [])

    async def undo(self, session: Session, choice: str) -> None:
        flag, _, name = choice.partition(" ")
        if flag not in ("--rest", "--shared"):
            flag, name = "", choice
        if not (self._turns or name):
            return self._screen.note("There is nothing to undo.")
        turn, files = self._choose(session, name.strip())
        kept: list[FileChange] = []
        try:
            await turn.changes.revert(files, shared=flag == "--shared")
        except RevertConflict as conflict:
            if flag != "--rest":
                advice = "\n/undo --rest keeps what is listed, and undoes the turn's other files."
                raise AcpError(str(conflict) + advice * (not name)) from None
            kept = [each for each in files if each.path in conflict.reasons]
            files = [each for each in files if each.path not in conflict.reasons]
            await turn.changes.revert(files)
        settled = {each.path for each in files + kept}
        turn.standing = [each for each in turn.standing if each.path not in settled]
        if not turn.standing:
            self._turns.remove(turn)
        self._untold += [str(each.path) for each in files]
        for heading, listed in (("Undone", files), ("Kept", kept)):
            if listed:
                self._screen.note(f"{heading}: {names(listed)}.")

    def _choose(self, session: Session, name: str) -> tuple[_Turn, list[FileChange]]:
        """Return the latest turn and its files or, given a name, the latest change to that file."""
        path = os.path.normpath(session.cwd / name)
        for turn in reversed(self._turns):
            if files := [each for each in turn.standing if not name or str(each.path) == path]:
                return turn, files
        raise BadInput(f"There is no change to {excerpt(name)} to undo.")
