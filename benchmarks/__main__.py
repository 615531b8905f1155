"""Time acp_client beside the official Python and TypeScript SDKs.

The peers are installed into .cache/ on first use, which needs pip and npm. Node.js 24 or later must
be on PATH, or in the folder NODE_BIN. Every run is a fresh process, and must report the count and
checksum of what the agent sent.

Figures such as (12.0x, 4.0x) say how many times as long the two SDKs took. A cost is the time per
item, as a multiple of the row's baseline: the smaller size, or the same work without the feature.
The exit status is 1 if a run failed. A missed goal is only marked.
"""

import argparse
import pstats
import sys
import textwrap
from pathlib import Path

from . import report
from .cache import CACHE, node
from .chart import chart
from .measure import Result, WrongResult, clients_of, measure, precompile, profile
from .rows import ROWS, Row

_BY_NAME = {row.name: row for row in ROWS}
_PROFILED_FUNCTIONS = 35


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=textwrap.fill(f"rows: {' '.join(_BY_NAME)}", 99, break_on_hyphens=False),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, rows, clients = parser.add_argument, list(_BY_NAME), list(report.NAMES)
    add("--only", nargs="+", choices=rows, default=rows, metavar="ROW", help="and their baselines")
    add("--clients", nargs="+", choices=clients, default=clients)
    add("--runs", type=int, default=3, help="of each client on each row (default: 3)")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--cpu", action="store_true", help="compare CPU time, which a busy machine disturbs less")
    add("--profile", choices=rows, metavar="ROW", help="profile the first of --clients instead")
    add("--markdown", type=Path, metavar="FILE", help="write the table there")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart there")
    arguments = parser.parse_args()
    if arguments.runs < 1 or not arguments.scale > 0:
        parser.error("--runs and --scale must be above zero")
    return arguments


def _show_profile(row: Row, chosen: list[str], scale: float) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"{row.name}.prof"
    profile(row, clients_of(row, chosen)[0], scale, path)
    pstats.Stats(str(path)).strip_dirs().sort_stats("tottime").print_stats(_PROFILED_FUNCTIONS)


def _run(arguments: argparse.Namespace) -> int:
    asked = [_BY_NAME[name] for name in arguments.only]
    baselines = {row.baseline.name for row in asked if row.baseline}
    results: dict[str, Result] = {}
    table: list[report.Line] = []
    failures = 0
    with_node = any("typescript" in clients_of(row, arguments.clients) for row in asked)
    caption = report.setting(arguments.runs, arguments.cpu, node()[1] if with_node else None)
    for row in ROWS:
        clients = clients_of(row, arguments.clients)
        if row not in asked:
            clients = [client for client in clients if client in row.ours and row.name in baselines]
        if not clients:
            continue
        try:
            result = measure(row, clients, arguments.runs, arguments.scale, arguments.cpu)
        except WrongResult as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            failures += 1
            continue
        results[row.name] = result
        for line in report.lines(result, results):
            if not table or line.headings != table[-1].headings:
                print(f"\n{report.aligned(line.headings)}")
            table.append(line)
            print(report.aligned(line.cells), flush=True)
    print("", *caption, f"Figures short of a goal: {sum(line.misses for line in table)}.", sep="\n")
    if failures:
        print(f"Rows that failed: {failures}. No file was written.", file=sys.stderr)
        return 1
    if arguments.markdown:
        arguments.markdown.write_text(report.markdown(table, " ".join(caption)), "utf-8")
    if arguments.chart:
        arguments.chart.write_text(chart(list(results.values()), caption), "utf-8")
    return 0


if __name__ == "__main__":
    given = _arguments()
    precompile()
    if given.profile:
        _show_profile(_BY_NAME[given.profile], given.clients, given.scale)
    else:
        sys.exit(_run(given))
