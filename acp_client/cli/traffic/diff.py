"""`acp-client diff`: what differs between two recordings, or two reports."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from ...base.collector import no_collection
from ...base.text import counted, excerpt
from ...recording import find_recordings, is_report, read_recording
from ...traffic import compare, timeline
from ...traffic.compare import Difference
from ..base.ending import BadInput, checking_input
from ..base.output import has_colour, write
from ..flags.subcommand import Command

_COLOURS = {"-": "red", "+": "green", "~": "yellow"}


@click.command("diff", cls=Command)
@click.argument("first", type=click.Path(exists=True, path_type=Path))
@click.argument("second", type=click.Path(exists=True, path_type=Path))
def command(first: Path, second: Path) -> None:
    """Say what differs between two recordings, logs, folders of them, or reports of `check --json`.

    - is only in FIRST, + is only in SECOND, and ~ has changed. Times, ids and the cutting of text
    into chunks do not count. The exit status is 0 if nothing differs, and 1 if something does.
    """
    with checking_input(), no_collection():  # all is kept, and its passes would double the time
        differences = list(_of_paths(first, second))
    colour = has_colour(sys.stdout)
    lines = []
    for each in differences:
        line = f"{each.sign} {excerpt(each.subject, 1000)}"
        lines.append(click.style(line, fg=_COLOURS[each.sign]) if colour else line)
        lines += [f"    {excerpt(detail, 1000)}" for detail in each.details]
    total = counted(len(differences), "difference") if differences else "No differences"
    write(sys.stdout, "\n".join([*lines, f"{total}.\n"]))
    sys.exit(1 if differences else 0)


def _of_paths(first: Path, second: Path) -> Iterator[Difference]:
    kinds = [_kind(first), _kind(second)]
    if kinds[0] != kinds[1]:
        raise BadInput(f"{first} is {kinds[0]}, and {second} is {kinds[1]}. Give two of a kind.")
    if first.is_dir():
        old, new = ({p.relative_to(f) for p in find_recordings(f)} for f in (first, second))
        for name in sorted(old | new):
            if name in old and name in new:
                for each in _of_paths(first / name, second / name):
                    yield Difference(each.sign, f"{name}: {each.subject}", each.details)
            else:
                yield Difference("-" if name in old else "+", str(name))
    elif is_report(first):
        from ...conformance import read_report

        yield from compare.of_reports(read_report(first), read_report(second))
    else:
        pair = (
            timeline.build(str(p), read_recording(p), silence_seconds=math.inf)
            for p in (first, second)
        )
        yield from compare.of_timelines(*pair)


def _kind(path: Path) -> str:
    return "a folder" if path.is_dir() else "a report" if is_report(path) else "not a report"
