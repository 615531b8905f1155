"""`acp-client install`: fetches a registry's agent that ships as a binary. Nothing else does."""

from __future__ import annotations

import sys

import click

from ...agents import install
from ...agents.config import Config, load_config
from ...agents.registry import Binary
from ...base.limits import MIB
from ...base.text import excerpt, shown_url
from ..base.ending import BadInput
from ..base.output import is_terminal, say, write
from ..flags.subcommand import Command
from ..flags.target import config_flags


@click.command("install", cls=Command, params=[*config_flags()])
@click.argument("name")
@click.option("--remove", is_flag=True, help="Delete the installed agent instead.")
def command(name: str, remove: bool, config: str | None, registry: str | None) -> None:
    """Download the agent NAME from a registry, so that --agent NAME runs it.

    Run it again to get the registry's present version.
    """
    if remove:
        install.remove(name)
        return say(f"Removed {name}.")
    binary = _find(load_config(config, registry=registry), name)
    say(f"Downloading {name} {binary.version} from {excerpt(shown_url(binary.url), 1000)}")
    program = install.install(name, binary, _show_progress)
    checked = "Its SHA-256 is the registry's."
    say(checked if binary.sha256 else "The registry has no checksum for it, so none was checked.")
    say(f'Installed {program}\nTry it: acp-client prompt "hello" --agent {name}')


def _find(config: Config, name: str) -> Binary:
    if config.registry is None:
        raise BadInput(f"Name a registry, with --registry FILE|URL or in {config.path}.")
    listed = config.listed
    if name in listed.binaries:
        return listed.binaries[name]
    if name in listed.entries:
        runner = listed.entries[name].shown
        raise BadInput(
            f"{name} has no binary for this machine, and needs none: it runs as {runner}"
        )
    if name in listed.unusable:
        raise BadInput(f"The registry's {name}: {listed.unusable[name]}")
    offered = excerpt(", ".join(listed.binaries), 1000) or "none"
    raise BadInput(
        f"The registry has no {excerpt(name)!r}. Its binaries for this machine: {offered}."
    )


def _show_progress(size: int, total: int | None) -> None:
    if is_terminal(sys.stderr):
        write(sys.stderr, f"{size // MIB}{f' of {total // MIB}' if total else ''} MiB\r")
