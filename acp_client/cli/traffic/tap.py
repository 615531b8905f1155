"""`acp-client tap`: stands between an editor and its agent, and records."""

import logging
import os
import sys
from pathlib import Path
from typing import NoReturn

import click

from ...base.text import excerpt
from ...process.command import check_runnable, resolve_for_windows
from ...process.failure import explain_failure
from ...traffic import tap
from ...traffic.destination import open_recording

_CANNOT_RUN = 127  # as from a shell


# Not our own Command class, which loads trio: an editor waits for this to start.
@click.command("tap", context_settings={"allow_interspersed_args": False})
@click.option(
    "--record",
    required=True,
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="An earlier FILE is kept under a numbered name. A folder gets a file for each run.",
)
@click.argument("argv", nargs=-1, required=True, metavar="-- AGENT_COMMAND...")
def command(record: Path, argv: tuple[str, ...]) -> None:
    """Run an agent for any editor, and record what passes between them.

    Give the editor this command in place of the agent's. Bytes, signals and the exit status pass
    unchanged. Secrets are masked in the file.

    \b
      acp-client tap --record ~/run.jsonl -- opencode acp
      acp-client show ~/run.jsonl
    """
    logging.basicConfig(format="acp-client tap: %(message)s")
    try:
        if sys.platform == "win32":
            resolve_for_windows(argv, None, os.environ)
        else:
            check_runnable(argv[0], None, os.environ)
    except (OSError, ValueError) as error:
        _cannot_run(argv, error)
    try:
        recorder = open_recording(record, argv)
    except OSError as error:
        problem = f"{excerpt(str(record), 1000)} cannot be written: {error.strerror}."
        raise click.BadParameter(problem, param_hint="--record") from None
    try:
        tap.run(argv, recorder)
    except (OSError, ValueError) as error:
        _cannot_run(argv, error)


def _cannot_run(argv: tuple[str, ...], error: Exception) -> NoReturn:
    click.echo(f"Error: {explain_failure(error, argv[0], None, os.environ)}", err=True)
    sys.exit(_CANNOT_RUN)
