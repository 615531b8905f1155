"""Time acp_client beside the official Python and TypeScript SDKs.

The peers are installed into .cache/ on first use, which needs pip, npm and Node.js 20.15 or later.
Every run is a fresh process, and must report the count and checksum of what the agent sent.

A figure such as 10.0x says how many times as long a peer took. A cost is the time per item, as a
multiple of the row's baseline: the same work at a tenth of the size, or plainly through trio.
The exit status is 1 if a run failed. A missed goal is only marked.
"""

import argparse
import pstats
import sys
import textwrap
from pathlib import Path

from . import report
from .cache import CACHE
from .chart import chart
from .measure import Result, WrongResult, measure, precompile, profile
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
    add("--profile", choices=rows, metavar="ROW", help="profile our side of one row instead")
    add("--markdown", type=Path, metavar="FILE", help="write the table there")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart there")
    arguments = parser.parse_args()
    if arguments.runs < 1 or not arguments.scale > 0:
        parser.error("--runs and --scale must be above zero")
    return arguments


def _show_profile(row: Row, scale: float) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"{row.name}.prof"
    profile(row, scale, path)
    pstats.Stats(str(path)).strip_dirs().sort_stats("tottime").print_stats(_PROFILED_FUNCTIONS)


def _run(arguments: argparse.Namespace) -> int:
    asked = [_BY_NAME[name] for name in arguments.only]
    baselines = {row.baseline.name for row in asked if row.baseline}
    results: dict[str, Result] = {}
    table: list[report.Line] = []
    failures = 0
    print(report.aligned(report.HEADINGS))
    for row in ROWS:
        if row in asked:
            clients = arguments.clients
        elif row.name in baselines:
            clients = {"ours"} & {*arguments.clients}
        else:
            continue
        if not {"ours", *row.peers} & {*clients}:
            continue
        try:
            result = measure(row, clients, arguments.runs, arguments.scale, arguments.cpu)
        except WrongResult as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            failures += 1
            continue
        results[row.name] = result
        for line in report.lines(result, results):
            table.append(line)
            print(report.aligned(line.cells), flush=True)
    caption = report.setting(arguments.runs, arguments.cpu, "typescript" in arguments.clients)
    print("", *caption, f"Rows short of a goal: {sum(line.missed for line in table)}.", sep="\n")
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
        _show_profile(_BY_NAME[given.profile], given.scale)
    else:
        sys.exit(_run(given))
