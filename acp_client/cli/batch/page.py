"""A batch's results as one HTML page. It has no script, loads nothing, and escapes all text."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator
from itertools import groupby

from ...base.page import head
from ...base.text import as_text, excerpt, printable
from .tally import Record, Tally, shown_count, shown_money, shown_time
from .trials import Trial

_LONGEST_TEXT = 20_000
_SHORT_PROMPT = 20  # it fits on its row
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777f8a; --good: #1a8a45; --bad: #d1242f }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1, p { margin: 0 } h2 { margin: 2rem 0 .5rem } h3 { margin: 0; font-size: 1rem }
h4 { margin: .7rem 0 .1rem; font-size: .8rem; color: var(--dim) }
pre { font: 12.5px/1.45 ui-monospace, monospace; white-space: pre-wrap; margin: 0 }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100%; margin-top: 1.5rem }
th, td { padding: .35rem .6rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line); font-variant-numeric: tabular-nums }
tr > :nth-child(1), tr > :nth-child(4) { text-align: left; white-space: normal; min-width: 7rem }
details { border-top: 1px solid var(--line) } summary { cursor: pointer; padding: .35rem 0 }
summary, .head { display: flex; gap: 1rem } .head { font-weight: 600; padding: .35rem 0 }
summary > *, .head > * { flex: 0 0 min(8rem, 20%) } summary:hover { background: #8881 }
summary > :first-child, .head > :first-child { flex: 1; min-width: 0 }
summary > :first-child, .head > * { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
summary b::before { content: "\\25b8  " } [open] summary b::before { content: "\\25be  " }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr));
  gap: 1rem; margin: .7rem 0 1rem }
section { border: 1px solid var(--line); border-radius: 6px; padding: .7rem .9rem }
.good { color: var(--good) } .bad { color: var(--bad) } .dim { color: var(--dim) }
"""

Read = Callable[[Tally], Record]


def render(
    title: str, totals: list[list[str]], rows: list[tuple[Trial, Tally]], read: Read
) -> Iterator[str]:
    """Yield the page in pieces. `rows` has each line's trials together."""
    heading, *agents = totals
    body = "".join(f"<tr>{_each('td', row)}</tr>" for row in agents)
    yield (
        f"{head(title, _STYLE)}<h1>{_text(title)}</h1>"
        f'<div class="wide"><table><tr>{_each("th", heading)}</tr>'
        f"{body}</table></div>"
        f'<h2>Prompts</h2><div class="head">{_each("span", ["", *(a[0] for a in agents)])}</div>\n'
    )
    for _, group in groupby(rows, lambda row: row[0].job.line):
        sides = list(group)
        job = sides[0][0].job
        yield (
            f"<details><summary><span><b>{_text(job.id)}</b> "
            f'<span class="dim">{_text(excerpt(job.prompt))}</span></span>'
            f"{''.join(_outcome(tally) for _, tally in sides)}</summary>"
            f'<pre>{_text(job.prompt) * (len(job.prompt) > _SHORT_PROMPT)}</pre><div class="sides">'
            f"{''.join(_side(trial, tally, read) for trial, tally in sides)}</div></details>\n"
        )
    yield "</html>\n"


def _side(trial: Trial, tally: Tally, read: Read) -> str:
    record = read(tally) if tally.attempts else {}
    facts = [
        as_text(record.get("model") or "-"),
        shown_time(tally.duration_ms),
        f"{shown_count(tally.tokens)} tokens",
        shown_money(tally.cost),
    ]
    changed = [f"{each['kind']} {each['path']}" for each in record.get("changes") or ()]
    check = record.get("check") or {}
    ending = f"It exited with {check['exit_code']}." if check.get("exit_code") else ""
    parts = {
        "Problem": _text((record.get("error") or {}).get("message") or ""),
        "Answer": _text(record.get("text") or ""),
        "Check": _text(f"{check.get('output', '').strip()}\n{ending}").strip(),
        "Changes": _diff(record.get("diff") or "") or _text("\n".join(changed)),
    }
    known = ", ".join(fact for fact in facts if not fact.startswith("-"))
    return (
        f"<section><h3>{_text(trial.agent)}: {_outcome(tally)}</h3>"
        f'<p class="dim">{_text(known)}</p>'
        + "".join(f"<h4>{name}</h4><pre>{text}</pre>" for name, text in parts.items() if text)
        + "</section>"
    )


def _outcome(tally: Tally) -> str:
    style = "good" if tally.succeeded else "bad" if tally.was_sent else "dim"
    return f'<span class="{style}">{_text(tally.outcome.replace("_", " "))}</span>'


def _diff(diff: str) -> str:
    diff = re.sub(r"(?m)^literal \d+\n(.+\n)+\n", "", diff)  # a binary patch's data
    styles = {"+": "good", "-": "bad", " ": ""}
    return "".join(
        f'<span class="{"dim" if line[:4] in ("+++ ", "--- ") else styles.get(line[0], "dim")}">'
        f"{line}</span>"
        for line in _text(diff).splitlines(keepends=True)
    )


def _each(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{_text(text)}</{tag}>" for text in texts)


def _text(value: object) -> str:
    text = as_text(value)
    rest = len(text) - _LONGEST_TEXT
    note = f"\n... The results file has {rest:,} more characters." * (rest > 0)
    return html.escape(printable(text[:_LONGEST_TEXT]) + note)
