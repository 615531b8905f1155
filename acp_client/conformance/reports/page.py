"""A report as one HTML page. It has no script and loads nothing, and all of its text is escaped."""

from collections import Counter
from collections.abc import Iterable
from html import escape
from itertools import groupby

from ...base.page import head
from ..rules import SITE
from .results import VERDICTS, Evidence, Results, RuleResult

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777f8a; --pass: #1a8a45; --fail: #d1242f;
  --warning: #b26b00; --client: #2f74d0; --agent: #8a52d6 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { margin: 0 } h2 { margin-top: 2rem } h3 { margin: 0; font-size: 1rem } p { margin: .3rem 0 }
code, pre { font: 12.5px/1.45 ui-monospace, monospace; white-space: pre-wrap; margin: 0 }
h3 code { font-size: 1rem } a { color: inherit } summary { cursor: pointer; padding: .2rem 0 }
table { border-collapse: collapse; width: 100%; margin: .4rem 0 }
td { border-top: 1px solid var(--line); padding: .2rem .5rem; vertical-align: top }
td.tight { white-space: nowrap; width: 1% } td.id { width: 19rem } td.verdict { width: 7rem }
section { border: 1px solid var(--line); border-left: 4px solid; border-radius: 6px;
  padding: .8rem 1rem; margin: 1rem 0; border-left-color: var(--dim) }
section.is-fail { border-left-color: var(--fail) }
section.is-warning { border-left-color: var(--warning) }
.counts { display: flex; flex-wrap: wrap; gap: 2rem; margin: 1rem 0 }
.counts b { display: block; font-size: 1.7rem; line-height: 1.1 }
.pass { color: var(--pass) } .fail { color: var(--fail) } .warning { color: var(--warning) }
.dim, .known, .not_applicable, .not_exercised { color: var(--dim) }
.client { color: var(--client) } .agent { color: var(--agent) } tr.subject { background: #8882 }
mark { background: #ffd33d; color: #000; border-radius: 2px }
details p { margin-left: 1rem }
svg { width: 100%; max-width: 56rem; font-size: 12px; fill: currentColor }
svg line { stroke: var(--line) }
"""
_HEADINGS = {
    "fail": "Failures",
    "warning": "Warnings, which do not change the verdict",
    "known": "Known failures, from the baseline",
}
_LANES = {"client": 14, "agent": 38}


def render(report: Results) -> str:
    title = f"{report.subject}, ACP v{report.protocol_version}"
    counts = "".join(
        f'<div class="{look}"><b>{count}</b>{_words(look)}</div>'
        for look, count in _tally(report.rules).items()
    )
    parts = [
        head(f"Conformance of {title}", _STYLE),
        f'<h1 class="{report.tone}">{report.headline}</h1>',
        f"<p>{escape(title)}, {escape(report.transport)}</p>",
        f'<p class="dim">{report.measures}</p>',
        f'<div class="counts">{counts}</div>',
        *(f'<section class="is-fail">{escape(text)}</section>' for text in report.blockers),
    ]
    for look, heading in _HEADINGS.items():
        if results := [result for result in report.failures if _look(result) == look]:
            parts += [f"<h2>{heading}</h2>", *map(_failure, results)]
    parts.append("<h2>All rules</h2>")
    for area, members in groupby(report.rules, lambda result: result.id.partition(".")[0]):
        parts.append(_area(area, list(members)))
    if report.probes:
        rows = "".join(
            f'<tr><td class="tight">{escape(p.name)}<td class="tight">{p.outcome}'
            f'<td class="tight dim">{p.seconds:.1f} s<td><pre>{escape(p.detail)}</pre>'
            for p in report.probes
        )
        parts.append(f"<h2>Probes</h2><table>{rows}</table>")
    return "\n".join([*parts, "</html>\n"])


def _look(result: RuleResult) -> str:
    """Only a failure that counts is red."""
    if result.verdict != "fail" or result.fatal:
        return result.verdict
    return "known" if result.known else "warning"


def _tally(results: Iterable[RuleResult]) -> dict[str, int]:
    counts = Counter(map(_look, results))
    return {look: counts[look] for look in (*_HEADINGS, *VERDICTS) if counts[look]}


def _words(verdict: str) -> str:
    return verdict.replace("_", " ")


def _prose(text: str) -> str:
    """Render a rule's own text, in which backticks mark code."""
    pieces = escape(text).split("`")
    return "".join(f"<code>{piece}</code>" if n % 2 else piece for n, piece in enumerate(pieces))


def _failure(result: RuleResult) -> str:
    look, name = _look(result), escape(result.id)
    shown = "".join(
        f"<details{' open' * (each is result.evidence[0])}>"
        f"<summary>{escape(each.message)}</summary>"
        + f"<p><b>Field:</b> <code>{escape(each.field)}</code></p>"
        * bool(each.field)
        + f"<p><b>Advice:</b> {_prose(each.advice or result.advice)}</p>"
        f'<p class="dim">{escape(each.probe)}, line {each.line}</p>'
        f"{_timeline(each, look)}{_excerpt(each)}</details>"
        for each in result.evidence
    )
    return (
        f'<section class="is-{look}" id="{name}"><h3><span class="{look}">{result.level}</span>'
        f" <code>{name}</code></h3><p>{_prose(result.summary)}</p>"
        f'<p class="dim">{result.tally} Specification: {_link(result)}</p>{shown}</section>'
    )


def _link(result: RuleResult) -> str:
    # A report that was read from a file may hold any address.
    if not result.url.startswith(SITE):
        return escape(result.page)
    return f'<a href="{escape(result.url)}" rel="noreferrer">{escape(result.page)}</a>'


def _timeline(evidence: Evidence, look: str) -> str:
    start, end = evidence.excerpt[0].t, evidence.excerpt[-1].t
    if end == start:
        return ""
    marks = [
        f'<text x="0" y="{y + 4}" class="{name}">{name}</text>'
        f'<line x1="60" x2="880" y1="{y}" y2="{y}"/>'
        for name, y in _LANES.items()
    ]
    for line in sorted(evidence.excerpt, key=lambda line: line.subject):
        x = 60 + 820 * (line.t - start) / (end - start)
        style = f'r="7" class="{look}"' if line.subject else f'r="4" class="{line.sender}"'
        marks.append(
            f'<circle cx="{x:.1f}" cy="{_LANES[line.sender]}" {style}>'
            f"<title>{line.t:.3f} s: {escape(line.label)}</title></circle>"
        )
    marks.append(f'<text x="60" y="62" class="dim">{start:.3f} s</text>')
    marks.append(f'<text x="880" y="62" class="dim" text-anchor="end">{end:.3f} s</text>')
    return f'<svg viewBox="0 0 896 68" role="img" aria-label="Timeline">{"".join(marks)}</svg>'


def _excerpt(evidence: Evidence) -> str:
    rows = "".join(
        f'<tr class="{"subject" * line.subject}"><td class="tight dim">{line.number}'
        f'<td class="tight dim">{line.t:.3f}<td class="tight {line.sender}">{line.sender}'
        + "<td><pre>{}<mark>{}</mark>{}</pre>".format(*map(escape, line.pieces))
        for line in evidence.excerpt
    )
    return f"<table>{rows}</table>"


def _area(name: str, results: list[RuleResult]) -> str:
    tally = ", ".join(
        f'<span class="{look}">{count} {_words(look)}</span>'
        for look, count in _tally(results).items()
    )
    rows = "".join(
        f'<tr><td class="verdict {_look(r)}">{_words(_look(r))}<td class="id"><code>'
        + ('<a href="#{0}">{0}</a>' if r.verdict == "fail" else "{0}").format(escape(r.id))
        + f'</code><td class="verdict dim">{r.level}'
        f'<td>{_prose(r.summary)} <span class="dim">{escape(r.reason)}</span>'
        f'<td class="tight dim">{_link(r)}'
        for r in results
    )
    heading = f"<summary><b>{escape(name)}</b>: {tally}</summary>"
    return f"<details>{heading}<table>{rows}</table></details>"
