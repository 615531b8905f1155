"""A report on a terminal. What an agent wrote is only ever plain text, never markup."""

from itertools import groupby

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .results import VERDICTS, Results, RuleResult, counted

_LEVELS = {"must": "bold red", "should": "yellow", "note": "cyan"}
_VERDICTS = {"pass": "green", "fail": "red", "not_applicable": "dim", "not_exercised": "dim"}
_SHOWN_CHARACTERS = 240


def show(report: Results, console: Console, *, verbose: bool = False) -> None:
    title = f"{report.agent}, ACP v{report.protocol_version}, {report.transport}"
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
    console.print(Text(report.headline, "bold green" if report.conformant else "bold red"))
    for blocker in report.blockers:
        console.print(Text(blocker, "red"), soft_wrap=True)


def _areas(report: Results) -> Text:
    marks = {"pass": ".", "fail": "F", "not_applicable": "-", "not_exercised": "?"}
    text = Text()
    for area, results in groupby(report.rules, lambda result: result.id.partition(".")[0]):
        text.append(f"{area:12}")
        for result in results:
            style = _LEVELS[result.level] if result.verdict == "fail" else _VERDICTS[result.verdict]
            text.append(marks[result.verdict], style)
        text.append("\n")
    return text.append("(. pass, F fail, - not applicable, ? not exercised)", "dim")


def _every_rule(report: Results) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    for no_wrap in (True, True, False):
        table.add_column(no_wrap=no_wrap)
    for result in report.rules:
        verdict = Text(result.verdict.replace("_", " "), _VERDICTS[result.verdict])
        table.add_row(verdict, Text(result.id), Text(f"{result.level}: {result.summary}"))
    return table


def _failure(result: RuleResult, console: Console, verbose: bool) -> None:
    level = ("KNOWN", "dim") if result.known else (result.level.upper(), _LEVELS[result.level])
    head = Text.assemble(level, " ", (result.id, "bold"), f"  {result.summary}")
    console.print(head, soft_wrap=True)
    first = result.evidence[0]
    lines = [Text(part) for part in first.message.splitlines()]
    for line in first.excerpt:
        if verbose or (line.subject and result.fatal):
            cut = not verbose and len(line.text) > _SHOWN_CHARACTERS
            text = line.text[:_SHOWN_CHARACTERS] + "..." if cut else line.text
            mark = ">" if line.subject else " "
            lines.append(Text(f"{mark} {line.t:.3f} {line.sender}: {text}", "dim"))
    lines.append(Text(f"Advice: {result.advice}"))
    where = f"{result.tally} First at: {first.place}. Specification page: {result.page}."
    lines.append(Text(where, "dim"))
    for each in lines:
        console.print(Text("  ") + each, soft_wrap=True)
    console.print()
