"""Lays out an answer on stdout, notes on stderr and, in a terminal, a status line beneath both.

Every piece of text is made printable here, so no caller can let a control sequence through.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from typing import Any, TextIO

import click
import trio

from ...base.text import printable
from ...state.result import parting
from ..base.output import ERASE_BELOW, OUTPUT, TextFilter, has_colour, is_terminal

# Make room beneath the cursor, draw there without wrapping, and put the cursor back.
_BENEATH = "\x1bD\x1bM\x1b7\n\r\x1b[?7l{}\x1b[?7h\x1b8"
_CONTROLS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def spelt_out(text: str) -> str:
    """Write controls as escapes. To drop them from a diff would hide a change."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _meet(one: TextIO, other: TextIO) -> bool:
    try:
        return os.path.sameopenfile(one.fileno(), other.fileno())
    except (OSError, ValueError, AttributeError):
        return False


def _coloured(line: str) -> str:
    if line.startswith("diff "):
        return click.style(line, bold=True)
    return click.style(line, fg=DIFF_COLOURS[line[0]]) if line[:1] in DIFF_COLOURS else line


class Screen:
    def __init__(self, notes: TextIO | None = None, answers: TextIO | None = None) -> None:
        self._answers = answers or sys.stdout
        self._notes = notes or sys.stderr
        self.is_live = is_terminal(self._notes)
        self.turn = trio.StrictFIFOLock()
        """Held while drawing, and while a person is being asked."""
        self._filter = TextFilter()
        self._coloured = has_colour(self._notes)
        self._shared = _meet(self._answers, self._notes)
        self._line = ""  # the answer's unfinished line: all of it in a terminal, else its end
        self._end = ""  # the answer's last characters
        self._is_parted = False
        self._status = ""

    def answer(self, text: str) -> None:
        if text := self._filter.feed(text):
            gap = parting(self._end) if self._is_parted and self._end else ""
            self._is_parted = False
            self._put_answer(gap + text)

    def part_answer(self) -> None:
        """Put a blank line before whatever more there is of the answer."""
        self._is_parted = True

    def end_answer(self) -> None:
        self._put_answer(self._filter.finish())
        if self._line:
            self._put_answer("\n")
        self._end = ""

    def data(self, lines: str) -> None:
        """Put lines from `json_lines` on stdout."""
        self.status("")
        OUTPUT.add(sys.stdout, lines)

    def diff(self, text: str) -> None:
        """Put a diff on stdout."""
        text = spelt_out(text)
        if is_terminal(sys.stdout):
            lines = text.replace("\r", "\\r").split("\n")
            text = "\n".join(map(_coloured, lines) if has_colour(sys.stdout) else lines)
        self.data(text)

    def note(self, text: str, *, end: str = "\n", **style: Any) -> None:
        self.status("")
        if self._line and self._shared:
            self._put_answer("\n")
        OUTPUT.add(self._notes, self._styled(text, style) + end)

    def status(self, text: str) -> None:
        """Show one line that the next output replaces."""
        if text == self._status or not self.is_live:
            return
        if self._status:
            OUTPUT.add(self._notes, ERASE_BELOW)
        elif self._line and self._shared and self._fills_row():
            # Moving a cursor that waits to wrap would cost the row its last character.
            OUTPUT.add(self._notes, " \b")
        self._status = text
        if text:
            OUTPUT.add(self._notes, _BENEATH.format(self._styled(text, {"dim": True})))

    async def flush(self) -> None:
        await OUTPUT.flush()

    def _put_answer(self, text: str) -> None:
        if text:
            self.status("")
            OUTPUT.add(self._answers, text)
            self._end = (self._end + text[-2:])[-2:]
            _, newline, rest = text.rpartition("\n")
            whole = self.is_live and self._shared
            self._line = (rest if newline else self._line + rest) if whole else rest[-1:]

    def _styled(self, text: str, style: dict[str, Any]) -> str:
        text = printable(text)
        return click.style(text, **style) if style and self._coloured else text

    def _fills_row(self) -> bool:
        from rich.cells import cell_len

        return cell_len(self._line.expandtabs()) % shutil.get_terminal_size().columns == 0
