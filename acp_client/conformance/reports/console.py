"""A report on a terminal. What an agent wrote is only ever plain text, never markup."""

from itertools import groupby

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...base.text import counted
from .results import VERDICTS, Results, RuleResult

_TONES = {"pass": "bold green", "warning": "bold yellow", "fail": "bold red"}
_VERDICTS = {"pass": "green", "fail": "yellow", "not_applicable": "dim", "not_exercised": "dim"}
_SHOWN_CHARACTERS = 240


def show(report: Results, console: Console, *, verbose: bool = False) -> None:
    title = f"{report.subject}, ACP v{report.protocol_version}, {report.transport}"
    console.print(Text(title, "bold"), end="\n\n")
    if verbose or not report.blockers:
        console.print(_every_rule(report) if verbose else _areas(report))
        console.print()
    for result in report.failures:
        _failure(result, console, verbose)
    stopped = [probe for probe in report.probes if probe.outcome == "abandoned"]
    for probe in stopped:
        whole = verbose or (report.blockers and probe is stopped[0])
        detail = probe.detail if whole else probe.detail.partition("\n")[0]
        said = Text.assemble((f"The {probe.name} probe stopped early. ", "yellow"), detail)
        console.print(said, soft_wrap=True, end="\n\n" if probe is stopped[-1] else "\n")
    for probe in report.probes:
        if probe.outcome == "skipped" and probe.detail:
            console.print(Text(f"The {probe.name} probe was skipped. {probe.detail}", "yellow"))
    if fixed := [r.id for r in report.rules if r.known and r.verdict == "pass"]:
        console.print(Text(f"In the baseline, but passing now: {', '.join(fixed)}\n", "green"))
    counts = ", ".join(f"{report.counts[v]} {v.replace('_', ' ')}" for v in VERDICTS)
    console.print(Text(f"{len(report.rules)} rules in {report.seconds:.1f} s: {counts}"))
    console.print(Text(str(report.measures), "dim"))
    mild = [result.level for result in report.failures if not (result.required or result.known)]
    if mild and not report.blockers:
        hint = f"Not counted: {counted(len(mild), 'milder failure')}. See --level {mild[0]}."
        console.print(Text(hint, "dim"))
    console.print(Text(report.headline, _TONES[report.tone]))
    for blocker in report.blockers:
        console.print(Text(blocker, "red"), soft_wrap=True)


def _style(result: RuleResult) -> str:
    return "bold red" if result.fatal else _VERDICTS[result.verdict]


def _areas(report: Results) -> Text:
    marks = {"pass": ".", "fail": "F", "not_applicable": "-", "not_exercised": "?"}
    text = Text()
    for area, results in groupby(report.rules, lambda result: result.id.partition(".")[0]):
        text.append(f"{area:12}")
        for result in results:
            text.append(marks[result.verdict], _style(result))
        text.append("\n")
    return text.append("(. pass, F fail, - not applicable, ? not exercised)", "dim")


def _every_rule(report: Results) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    for no_wrap in (True, True, False):
        table.add_column(no_wrap=no_wrap)
    for result in report.rules:
        verdict = Text(result.verdict.replace("_", " "), _style(result))
        table.add_row(verdict, Text(result.id), Text(f"{result.level}: {result.summary}"))
    return table


def _failure(result: RuleResult, console: Console, verbose: bool) -> None:
    level = ("KNOWN", "dim") if result.known else (result.level.upper(), _style(result))
    head = Text.assemble(level, " ", (result.id, "bold"), f"  {result.summary}")
    console.print(head, soft_wrap=True)
    first = result.evidence[0]
    lines = [Text(part) for part in first.message.splitlines()]
    for line in first.excerpt:
        if verbose or (line.subject and not result.known):
            before, field, after = (line if verbose else line.within(_SHOWN_CHARACTERS)).pieces
            start = f"{'>' if line.subject else ' '} {line.t:.3f} {line.sender}: {before}"
            lines.append(Text.assemble((start, "dim"), (field, "bold underline"), (after, "dim")))
    lines.append(Text(f"Advice: {result.advice}"))
    lines.append(Text(f"{result.tally} First at: {first.place}.", "dim"))
    lines.append(Text(result.url, "dim"))
    for each in lines:
        console.print(Text("  ") + each, soft_wrap=True)
    console.print()
