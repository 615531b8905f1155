"""`acp-client agents`: every name that `--agent` takes. Nothing is started."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator

import attrs
import click

from ...agents.builtin import COMMANDS
from ...agents.config import Config, load_config
from ...agents.installed import installed_names
from ...errors import ConfigError
from ..base.output import json_lines, say, write
from ..base.table import print_table
from ..flags.subcommand import Command
from ..flags.target import config_flags


@attrs.frozen
class _Row:
    name: str
    source: str
    status: str
    command: str


@click.command("agents", cls=Command, params=[*config_flags()])
@click.option("--json", "as_json", is_flag=True, help="Write each agent as a line of JSON.")
def command(config: str | None, registry: str | None, as_json: bool) -> None:
    """List the agents of the config file, the built-in ones, and those of a registry."""
    loaded = load_config(config, registry=registry)
    rows = list(_rows(loaded))
    if as_json:
        write(sys.stdout, json_lines(*map(attrs.asdict, rows)))
    else:
        print_table([("NAME", "FROM", "STATUS", "COMMAND"), *map(attrs.astuple, rows)])
        say(f"Config file: {loaded.path}{'' if loaded.path.exists() else ' (not there yet)'}")


def _rows(config: Config) -> Iterator[_Row]:
    listed, fetched = config.listed, installed_names()
    for name in dict.fromkeys(
        [*config.entries, *config.broken, *COMMANDS, *fetched, *listed.entries, *listed.unusable]
    ):
        is_configured = name in config.entries or name in config.broken
        is_built_in = name in COMMANDS and name not in fetched
        source = "config" if is_configured else "built-in" if is_built_in else "registry"
        try:
            entry = config.entry(name)
        except ConfigError as error:
            cause = config.broken.get(name) or listed.unusable.get(name) or str(error)
            can_install = name in listed.binaries and name not in config.broken
            yield _Row(name, source, "not installed" if can_install else "unusable", cause)
            continue
        if entry.command is None:
            status = "remote"
        elif not shutil.which(entry.command[0], path=entry.env.get("PATH")):
            status = "not installed"
        elif name in listed.entries and entry.command == listed.entries[name].command:
            status, source = "downloads", source.replace("built-in", "registry")
        else:
            status = "installed"
        yield _Row(name, source, status, entry.shown)
