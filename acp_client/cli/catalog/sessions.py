"""`acp-client sessions`: the sessions that an agent has saved."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from ..base.ending import complete
from ..base.output import json_lines, say, write
from ..base.table import print_table
from ..flags import opening
from ..flags.subcommand import AgentCommand
from ..flags.target import Target

if TYPE_CHECKING:
    from ...models import SessionInfo


@click.command("sessions", cls=AgentCommand, without=("tool_timeout_ms", "activity"))
@click.option("--json", "as_json", is_flag=True, help="Write each session as a line of JSON.")
@opening.sign_in_flag
def command(target: Target, as_json: bool, sign_in: str | None) -> None:
    """List an agent's saved sessions or, with --cwd, those of one folder."""

    only = target.folder if target.names_folder else None

    async def main() -> list[SessionInfo]:
        async with opening.signed_in(target, sign_in) as client:
            return [each async for each in client.list_sessions(only)]

    _show(complete(main), as_json)


def _show(sessions: list[SessionInfo], as_json: bool) -> None:
    keys = ("session_id", "updated_at", "cwd", "title")
    records = [{key: getattr(session, key) for key in keys} for session in sessions]
    if as_json:
        write(sys.stdout, json_lines(*records))
    elif records:
        rows = [[value or "-" for value in record.values()] for record in records]
        print_table([("SESSION", "UPDATED", "FOLDER", "TITLE"), *rows])
    else:
        say("The agent has no saved sessions.")
