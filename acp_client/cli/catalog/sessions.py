"""`acp-client sessions`: the sessions that an agent has saved."""

from __future__ import annotations

import sys
from typing import Any

import click

from ..base.ending import complete
from ..base.output import json_lines, say, write
from ..base.table import print_table
from ..flags import opening
from ..flags.subcommand import AgentCommand
from ..flags.target import agent_flags, read_target

_KEYS = ("session_id", "updated_at", "cwd", "title")
_SHARED = agent_flags(without=["tool_timeout_ms", "activity"])


@click.command("sessions", cls=AgentCommand, shared=_SHARED)
@click.option("--json", "as_json", is_flag=True, help="Write each session as a line of JSON.")
def command(as_json: bool, **given: Any) -> None:
    """List an agent's saved sessions or, with --cwd, those of one folder."""
    target = read_target(given)

    async def main() -> list[dict[str, Any]]:
        async with opening.signed_in(target) as client:
            listed = client.list_sessions(given["cwd"] or None)
            return [{key: getattr(session, key) for key in _KEYS} async for session in listed]

    records = complete(main)
    if as_json:
        write(sys.stdout, json_lines(*records))
    elif records:
        rows = [[value or "-" for value in record.values()] for record in records]
        print_table([("SESSION", "UPDATED", "FOLDER", "TITLE"), *rows])
    else:
        say("The agent has no saved sessions.")
