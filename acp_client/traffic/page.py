"""Draws timelines as one HTML page, which runs no script and loads nothing.

Steps come in blocks that the browser lays out only when they scroll into view, and their lines
stay folded, so a long recording opens quickly and can still be searched.
"""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING

import orjson

from ..base.page import head
from ..base.text import counted, excerpt, printable
from ..recording import Record
from .timeline import Kind, Step, Timeline

if TYPE_CHECKING:
    from ..conformance import Failure

_BLOCK_STEPS = 100
_FOLDED_STEPS = 15_000
_TEXT_CHARACTERS = 2000
_LINE_BYTES = 20_000
_INDENTED_RECORDS = 5000
_LISTED = 200
_LANES: dict[Kind, str] = {
    "prompt": "Turns",
    "tool": "Tool calls",
    "question": "Questions",
    "silence": "Silences",
}
_LANE_PLACES = 500


def draw(timelines: Sequence[Timeline], title: str, remark: str = "") -> Iterator[str]:
    """Yield the page in pieces."""
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    yield f"{head(title, style)}<body>"
    if len(timelines) > 1:
        yield f"<h1>{_escape(title)}</h1><ul>"
        for number, timeline in enumerate(timelines):
            failures = counted(len(timeline.failures), "rule failure")
            link = f'<a href="#r{number}">{_escape(timeline.name)}</a>'
            yield f"<li>{link}: {timeline.summary()}{'' if remark else f'; {failures}'}"
        yield "</ul>"
    for number, timeline in enumerate(timelines):
        yield from _Section(timeline, f"r{number}").draw(remark)
    yield "</body></html>\n"


def _escape(text: str) -> str:
    return html.escape(printable(text), quote=False)


class _Section:
    def __init__(self, timeline: Timeline, anchor: str) -> None:
        self._timeline = timeline
        self._anchor = anchor
        self._seconds = timeline.seconds
        self._turns = {step: n for n, step in enumerate(timeline.of_kind("prompt"), 1)}

    def draw(self, remark: str) -> Iterator[str]:
        timeline = self._timeline
        yield f'<section id="{self._anchor}"><h1>{_escape(timeline.name)}</h1>'
        yield f"<p>{timeline.summary()}. Open a step to see its messages.</p>"
        yield from self._overview()
        yield from [f"<p>{_escape(remark)}</p>"] if remark else self._failures()
        yield "<h2>Timeline</h2>"
        for start in range(0, len(timeline.steps), _BLOCK_STEPS):
            block = timeline.steps[start : start + _BLOCK_STEPS]
            rows = [self._step(number, step) for number, step in enumerate(block, start)]
            if indexes := sorted(i for step in block if self._is_brief(step) for i in step.lines):
                lines = "\n".join([self._line(index, False) for index in indexes])
                rows.append("<details><summary>The messages of the steps above</summary>")
                rows.append(f"<pre>{lines}</pre></details>")
            yield f'<div class="block">{"".join(rows)}</div>\n'
        yield "</section>"

    def _overview(self) -> Iterator[str]:
        """A lane for each kind of step: over time, or over the messages if there are no times."""
        lanes: dict[str, dict[int, str]] = {name: {} for name in (*_LANES.values(), "Failures")}
        total = self._seconds or len(self._timeline.records)
        for number, step in enumerate(self._timeline.steps):
            if step.kind not in _LANES and not step.failures:
                continue
            last = step.closing or step
            start, end = (
                (step.start, last.end) if self._seconds else (step.lines[0], last.lines[-1])
            )
            if step.kind == "prompt" and not step.closing:
                end = total
            marks = [(_LANES[step.kind], step.kind, end)] if step.kind in _LANES else []
            for lane, kind, until in marks + [("Failures", "bad", start)] * bool(step.failures):
                if (place := int(start / total * _LANE_PLACES)) not in lanes[lane]:
                    box = f"left:{start / total:.2%};width:{(until - start) / total:.2%}"
                    tip = html.escape(excerpt(f"{step.name} {step.text[:400]}", 100))
                    link = f'href="#{self._anchor}-{number}" title="{tip}"'
                    lanes[lane][place] = f'<a class="{kind}" style="{box}" {link}></a>'
        yield '<div class="overview">'
        for name, drawn in lanes.items():
            yield f"<span>{name}</span><div>{''.join(drawn.values())}</div>" if drawn else ""
        yield "</div>"

    def _failures(self) -> Iterator[str]:
        by_rule: dict[str, list[tuple[int, Failure]]] = {}
        for number, step in enumerate(self._timeline.steps):
            for failure in step.failures:
                by_rule.setdefault(failure.rule, []).append((number, failure))
        yield "<h2>Rule failures</h2><ul>" if by_rule else "<p>No rule fails.</p>"
        for rule, places in by_rule.items():
            first = places[0][1]
            links = [
                f'<a href="#{self._anchor}-{n}">{f.index + 1}</a>' for n, f in places[:_LISTED]
            ]
            more = f" and {len(places) - _LISTED:,} more" * (len(places) > _LISTED)
            page = first.url and f' <a href="{html.escape(first.url)}">Specification</a>'
            yield (
                f'<li><b class="{first.level}">{rule}</b> ({first.side} {first.level}), at message '
                f"{', '.join(links)}{more}.<br>{_escape(first.advice or first.summary)}{page}"
            )
        yield "</ul>" * bool(by_rule)

    def _is_brief(self, step: Step) -> bool:
        """A browser takes long over each fold, so among very many steps most are plain text."""
        is_plain = not (step.failures or step.went_wrong or step.kind == "silence")
        return is_plain and len(self._timeline.steps) > _FOLDED_STEPS

    def _step(self, number: int, step: Step) -> str:
        timeline = self._timeline
        name = f"turn {self._turns[step]}" if step.kind == "prompt" else excerpt(step.name, 60)
        sender = step.sender
        if len(timeline.sessions) > 1 and step.session is not None:
            sender = f"s{timeline.sessions[step.session]} {sender}"
        # Padded text needs fewer elements than columns do.
        start = f"{f'{step.start:.3f}' if self._seconds else '':>8} {sender:<6}"
        identity = f'id="{self._anchor}-{number}" class="{step.kind}"'
        whole = step.text
        if self._is_brief(step):
            said = (
                f"{name:<16} {excerpt(whole, 500)} {step.outcome and '→'} {excerpt(step.outcome)}"
            )
            return f"<p {identity}>{start}  {_escape(said)}  #{step.lines[0] + 1}</p>"
        limit = _TEXT_CHARACTERS if step.kind in ("text", "prompt") else _TEXT_CHARACTERS // 10
        text = _escape(whole[:limit].strip()) + "…" * (len(whole) > limit)
        if step.outcome:
            wrong = ' class="must"' * step.went_wrong
            text += f" <i{wrong}>→ {_escape(excerpt(step.outcome, 500))}</i>"
        if step.took:
            text += f" <small>{step.took}</small>"
        for failure in step.failures:
            where = f"message {failure.index + 1}" + (f", {failure.field}" if failure.field else "")
            said = _escape(f"{failure.rule} ({where}): {failure.message}")
            text += f'<mark class="{failure.level}">{said}</mark>'
        lines = [self._line(index, step.kind != "text") for index in step.lines]
        if step.kind == "text" and len(whole) > limit:
            lines.insert(0, _escape(whole) + "\n")
        body = "<pre>" + "\n".join(lines) + "</pre>" if lines else ""
        return (
            f"<details {identity}><summary>"
            f"{start}<b>{_escape(name)}</b><p>{text}</p></summary>{body}</details>"
        )

    def _line(self, index: int, is_indented: bool) -> str:
        records = self._timeline.records
        record = records[index]
        raw = _indented(record) if is_indented and len(records) <= _INDENTED_RECORDS else record.raw
        text = raw[:_LINE_BYTES].decode(errors="backslashreplace")
        if printable(text) != text:  # it may be the very fault, so it is spelled out
            text = "".join(c if printable(c) else ascii(c)[1:-1] for c in text)
        if len(raw) > _LINE_BYTES:
            text += f"… ({len(record.raw):,} bytes)"
        sender = "agent" if record.direction == "in" else "client"
        return f"#{index + 1} {record.t:.3f} {sender} {html.escape(text, quote=False)}"


def _indented(record: Record) -> bytes:
    if record.message is None:
        return record.raw
    try:
        return orjson.dumps(record.message, option=orjson.OPT_INDENT_2)
    except TypeError:
        return record.raw
