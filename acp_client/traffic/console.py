"""Draws a timeline for a terminal: a line for each step, with rule failures under it."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ..base.text import counted, excerpt, printable
from .timeline import Timeline

_COLOURS = {
    "prompt": "cyan",
    "end": "cyan",
    "tool": "blue",
    "question": "magenta",
    "silence": "yellow",
}
_SHORTEST_TEXT = 30
_INDENT = " " * 17


def draw(timeline: Timeline, width: int, *, full: bool, colour: bool, remark: str) -> Iterator[str]:
    """Yield lines. With `full`, no text is cut short. `remark` says why no rule was checked."""

    def paint(text: str, name: str | None, bold: bool = False) -> str:
        return click.style(text, fg=name, bold=bold or None) if colour and (name or bold) else text

    yield paint(excerpt(timeline.name, 1000), None, bold=True)
    yield timeline.summary()
    yield f"\n{'message':>7} {'seconds':>8}"
    has_times, turns = bool(timeline.seconds), 0
    for step in timeline.steps:
        name = excerpt(step.name, 60)
        if step.kind == "prompt":
            turns += 1
            name = f"turn {turns}"
            yield ""
        number = step.lines[0] + 1 if step.lines else ""
        head = f"{number:>7} {f'{step.start:.3f}' if has_times else '':>8} "
        if len(timeline.sessions) > 1:
            head += (
                f"{f's{timeline.sessions[step.session]}' if step.session is not None else '':<4}"
            )
        head += f"{step.sender:<7}"
        outcome = step.outcome and f"-> {excerpt(step.outcome, 10**6 if full else 200)}"
        took = step.took and f"({step.took})"
        room = max(width - len(head + outcome + took) - max(len(name), 12) - 4, _SHORTEST_TEXT)
        text = (
            printable(step.text).replace("\n", f"\n{_INDENT}| ")
            if full
            else excerpt(step.text, room - 3)
        )
        parts = (
            paint(f"{name:<12}", _COLOURS.get(step.kind), step.kind == "prompt"),
            text,
            outcome and paint(outcome, "red" if step.went_wrong else None),
            took,
        )
        yield (head + " ".join(filter(None, parts))).rstrip()
        for failure in step.failures:
            where = f"message {failure.index + 1}" + (f", {failure.field}" if failure.field else "")
            line = f"!! {failure.rule} ({failure.side} {failure.level}; {where}): {failure.message}"
            yield _INDENT + paint(
                excerpt(line, 2000), "red" if failure.level == "must" else "yellow"
            )
    if failures := timeline.failures:
        yield f"\n{counted(len(failures), 'rule failure')}, marked with !! above:"
        for failure in {failure.rule: failure for failure in failures}.values():
            yield excerpt(
                f"{failure.rule}: {failure.advice or failure.summary} {failure.url}", 2000
            )
    else:
        yield f"\n{remark or 'No rule fails.'}"
