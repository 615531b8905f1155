"""A report as one HTML page. It has no script and loads nothing, and all of its text is escaped."""

from html import escape
from itertools import groupby

from .results import VERDICTS, Evidence, Results, RuleResult

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777f8a; --pass: #1a8a45; --fail: #d1242f;
  --should: #b26b00; --client: #2f74d0; --agent: #8a52d6 }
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
section.is-must { border-left-color: var(--fail) }
section.is-should { border-left-color: var(--should) }
.counts { display: flex; flex-wrap: wrap; gap: 2rem; margin: 1rem 0 }
.counts b { display: block; font-size: 1.7rem; line-height: 1.1 }
.pass { color: var(--pass) } .fail, .must { color: var(--fail) } .should { color: var(--should) }
.dim, .note, .not_applicable, .not_exercised { color: var(--dim) }
.client { color: var(--client) } .agent { color: var(--agent) } tr.subject { background: #d1242f1c }
svg { width: 100%; max-width: 56rem; font-size: 12px; fill: currentColor }
svg line { stroke: var(--line) }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LANES = {"client": 14, "agent": 38}


def render(report: Results) -> str:
    title = escape(f"{report.agent}, ACP v{report.protocol_version}")
    counts = "".join(
        f'<div class="{v}"><b>{report.counts[v]}</b>{_words(v)}</div>' for v in VERDICTS
    )
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Conformance of {title}</title><style>{_STYLE}</style>",
        f'<h1 class="{"pass" if report.conformant else "fail"}">{report.headline}</h1>',
        f'<p>{title}, {report.transport}</p><p class="dim">{report.measures}</p>',
        f'<div class="counts">{counts}</div>',
        *(f'<section class="is-must">{escape(text)}</section>' for text in report.blockers),
    ]
    if report.failures:
        parts += ["<h2>Failures</h2>", *map(_failure, report.failures)]
    parts.append("<h2>All rules</h2>")
    for area, results in groupby(report.rules, lambda result: result.id.partition(".")[0]):
        parts.append(_area(area, list(results)))
    if report.probes:
        rows = "".join(
            f'<tr><td class="tight">{p.name}<td class="tight">{p.outcome}'
            f'<td class="tight dim">{p.seconds:.1f} s<td><pre>{escape(p.detail)}</pre>'
            for p in report.probes
        )
        parts.append(f"<h2>Probes</h2><table>{rows}</table>")
    return "\n".join([*parts, "</html>\n"])


def _words(verdict: str) -> str:
    return verdict.replace("_", " ")


def _prose(text: str) -> str:
    """Render a rule's own text, in which backticks mark code."""
    pieces = escape(text).split("`")
    return "".join(f"<code>{piece}</code>" if n % 2 else piece for n, piece in enumerate(pieces))


def _failure(result: RuleResult) -> str:
    level = "note" if result.known else result.level
    shown = "".join(
        f"<details{' open' * (each is result.evidence[0])}><summary>{escape(each.message)}"
        f' <span class="dim">{escape(each.place)}</span></summary>'
        f"{_timeline(each)}{_excerpt(each)}</details>"
        for each in result.evidence
    )
    return (
        f'<section class="is-{level}" id="{result.id}"><h3><span class="{level}">'
        f"{result.level}{', known' * result.known}</span> <code>{result.id}</code></h3>"
        f"<p>{_prose(result.summary)} <b>Advice:</b> {_prose(result.advice)}</p>"
        f'<p class="dim">{result.tally}'
        f" Specification page: {result.page}.</p>{shown}</section>"
    )


def _timeline(evidence: Evidence) -> str:
    start, end = evidence.excerpt[0].t, evidence.excerpt[-1].t
    marks = [
        f'<text x="0" y="{y + 4}" class="{name}">{name}</text>'
        f'<line x1="60" x2="880" y1="{y}" y2="{y}"/>'
        for name, y in _LANES.items()
    ]
    for line in sorted(evidence.excerpt, key=lambda line: line.subject):
        x = 60 + 820 * (line.t - start) / (end - start or 1)
        look = 'r="7" class="fail"' if line.subject else f'r="4" class="{line.sender}"'
        marks.append(
            f'<circle cx="{x:.1f}" cy="{_LANES[line.sender]}" {look}>'
            f"<title>{line.t:.3f} s: {escape(line.label)}</title></circle>"
        )
    marks.append(f'<text x="60" y="62" class="dim">{start:.3f} s</text>')
    marks.append(f'<text x="880" y="62" class="dim" text-anchor="end">{end:.3f} s</text>')
    return f'<svg viewBox="0 0 896 68" role="img" aria-label="Timeline">{"".join(marks)}</svg>'


def _excerpt(evidence: Evidence) -> str:
    rows = "".join(
        f'<tr class="{"subject" * line.subject}"><td class="tight dim">{line.number}'
        f'<td class="tight dim">{line.t:.3f}<td class="tight {line.sender}">{line.sender}'
        f"<td><pre>{escape(line.text)}</pre>"
        for line in evidence.excerpt
    )
    return f"<table>{rows}</table>"


def _area(name: str, results: list[RuleResult]) -> str:
    verdicts = [result.verdict for result in results]
    tally = ", ".join(
        f'<span class="{v}">{verdicts.count(v)} {_words(v)}</span>'
        for v in VERDICTS
        if v in verdicts
    )
    rows = "".join(
        f'<tr><td class="verdict {r.verdict}">{_words(r.verdict)}<td class="id"><code>'
        + (f'<a href="#{r.id}">{r.id}</a>' if r.verdict == "fail" else r.id)
        + f'</code><td class="verdict dim">{r.level}'
        f'<td>{_prose(r.summary)} <span class="dim">{escape(r.reason)}</span>'
        for r in results
    )
    return f"<details><summary><b>{name}</b>: {tally}</summary><table>{rows}</table></details>"
