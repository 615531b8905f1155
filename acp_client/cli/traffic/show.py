"""`acp-client show`: a recording as a timeline."""

import shutil
import sys
from pathlib import Path

import click

from ...base.collector import no_collection
from ...base.text import excerpt
from ...conformance import find_failures
from ...errors import ConfigError
from ...recording import find_recordings, make_way, open_privately, read_recording
from ...traffic import console, page, timeline
from ..base.ending import BadInput, checking_input
from ..base.output import has_colour, write
from ..base.own_files import PAGE_START, check_output
from ..flags.subcommand import Command


@click.command("show", cls=Command)
@click.argument("recording", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--html",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write a page to FILE, or else to stdout.",
)
@click.option("--full", is_flag=True, help="Cut no text short in the terminal.")
@click.option("--no-check", is_flag=True, help="Do not judge the traffic by the protocol's rules.")
@click.option(
    "--silence-ms",
    type=click.IntRange(min=1),
    default=int(timeline.SILENCE_SECONDS * 1000),
    show_default=True,
    help="The shortest wait that is drawn as a silence.",
)
def command(recording: Path, html: str | None, full: bool, no_check: bool, silence_ms: int) -> None:
    """Draw RECORDING as a timeline: turns, tool calls, questions, silences and rule failures.

    It may also be an editor's log of JSON-RPC messages, or a folder of either.

    \b
      acp-client show run.jsonl
      acp-client show run.jsonl --html run.html
    """
    remark = "The rules were not checked." * no_check
    timelines = []
    with checking_input(), no_collection():  # all is kept, and its passes would double the time
        for path in find_recordings(recording):
            check_output("--html", html, {"the recording": path})
            records = list(read_recording(path))
            if not records and path == recording:
                raise BadInput(f"{excerpt(str(path), 1000)} holds no message.")
            try:
                failures = [] if remark else find_failures(records)
            except ConfigError as error:
                failures, remark = [], f"The rules were not checked. {error}"
            failures = [failure for failure in failures if failure.level != "note"]
            timelines.append(timeline.build(str(path), records, failures, silence_ms / 1000))
    if html is None:
        width = shutil.get_terminal_size((160, 0)).columns
        colour = has_colour(sys.stdout)
        drawn = (
            "\n".join(console.draw(t, width, full=full, colour=colour, remark=remark))
            for t in timelines
        )
        write(sys.stdout, "\n\n".join(drawn) + "\n")
    elif html == "-":
        text = "".join(page.draw(timelines, str(recording), remark))
        write(sys.stdout, text.encode("ascii", "xmlcharrefreplace").decode())
    else:
        with open(make_way(html, PAGE_START), "w", encoding="utf-8", opener=open_privately) as file:
            file.writelines(page.draw(timelines, str(recording), remark))
