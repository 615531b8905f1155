"""The flags that name an agent and set its timers, and the `Target` that they come to."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection
from typing import Any, cast

import attrs
import click

from ...agents.builtin import runs_elsewhere
from ...api.options import ClientOptions
from ...base.paths import is_url
from ...base.timeouts import parse_ms
from ..base.ending import BadInput, flag_for
from ..base.own_files import check_output

_TIMERS = {
    "timeout_ms": "Give up after this much silence from the agent.  [default: 900000]",
    "startup_timeout_ms": "The silence allowed while the agent starts.",
    "tool_timeout_ms": "The silence allowed while a tool call is open.",
    "deadline_ms": "The total time allowed for a turn, however busy the agent is.",
}
_OPTIONS = (*_TIMERS, "activity", "config", "cwd", "env", "headers", "protocol_version", "record")


@attrs.frozen
class Target:
    """The agent that the user named, and the options that their flags set."""

    agent: str | list[str] = attrs.field(repr=False)
    options: ClientOptions = attrs.field(repr=False)
    has_fallbacks: bool = False
    folder: str = "."
    """Where its sessions work, unless they say otherwise."""
    shares_files: bool = True
    """Whether its paths are this machine's."""
    names_folder: bool = False
    """Whether `folder` was given by --cwd."""
    sign_in: str | None = None

    @property
    def shown(self) -> str:
        """The agent's name, URL or command line, without what looks like a credential."""
        from ...agents.entry import AgentEntry

        if isinstance(self.agent, str):
            return AgentEntry("", url=self.agent).shown
        return AgentEntry("", tuple(self.agent)).shown


class Milliseconds(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "milliseconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> float:
        try:
            return parse_ms(param.opts[0] if param else "The value", str(value))
        except ValueError as error:
            raise click.UsageError(str(error), ctx) from None


def _pairs(separator: str) -> Callable[[click.Context, click.Parameter, Any], object]:
    def read(ctx: click.Context, param: click.Parameter, items: Any) -> dict[str, str] | None:
        pairs = [item.partition(separator) for item in items]
        if not all(name.strip() and found for name, found, _ in pairs):
            # The item is not repeated, since it may be a key.
            raise click.BadParameter(f"write it as NAME{separator}VALUE.")
        strip = str.strip if separator == ":" else str
        return {name.strip(): strip(value) for name, _, value in pairs} or None

    return read


def config_flags() -> list[click.Option]:
    return [
        click.Option(["--config"], metavar="FILE", help="The config file, in place of your own."),
        click.Option(
            ["--registry"],
            metavar="FILE|URL",
            help="Look up names in this agent registry too. Its packages run through npx or uvx, "
            "which download them. Its binaries need `acp-client install`.",
        ),
    ]


def remote_paths_flag() -> click.Option:
    return click.Option(
        ["--remote-paths/--local-paths"],
        default=None,
        help="Whether the agent's folders are on another machine or in a container.  [default: "
        "for a URL, docker, ssh and the like]",
    )


def agent_flags(*, several: bool = False, without: Collection[str] = ()) -> list[click.Option]:
    flags = [
        click.Option(
            ["--agent", "-a"],
            metavar="NAME|URL",
            multiple=several,
            help="The agent, unless its command follows --. `acp-client agents` lists the names."
            + " Repeat it to compare agents." * several,
        ),
        *(
            click.Option([flag_for(k)], type=Milliseconds(), metavar="MS|off", help=text)
            for k, text in _TIMERS.items()
        ),
        click.Option(
            ["--activity"],
            type=click.Choice(["connection", "session"]),
            help="Whose messages rearm a timer.  [default: connection]",
        ),
        *config_flags(),
        click.Option(["--cwd"], metavar="FOLDER", help="The folder that the agent works in."),
        click.Option(
            ["--env"],
            multiple=True,
            metavar="NAME=VALUE",
            callback=_pairs("="),
            help="Set a variable for the agent. Repeatable.",
        ),
        click.Option(
            ["--header", "headers"],
            multiple=True,
            metavar="NAME:VALUE",
            callback=_pairs(":"),
            help="Send a header to a remote agent. Repeatable.",
        ),
        click.Option(
            ["--protocol-version"],
            type=click.Choice([1, 2]),
            help="The version to ask for.  [default: 1]",
        ),
        click.Option(
            ["--record"],
            type=click.Path(dir_okay=False, writable=True),
            help="Save the traffic, for `acp-client replay`. An earlier file is kept under a "
            "numbered name.",
        ),
        click.Option(
            ["--sign-in"],
            metavar="METHOD",
            help="Sign in first. `acp-client info` lists the methods.",
        ),
    ]
    return [flag for flag in flags if flag.name not in without]


def read_target(given: dict[str, Any]) -> Target:
    """Check the values of `agent_flags` and the words that followed `--`."""
    options = {name: given[name] for name in _OPTIONS if given.get(name) is not None}
    named, argv = given["agent"], given["argv"]
    if bool(argv) == bool(named):
        raise click.UsageError(
            "Name one agent: end with its command, as in `-- opencode acp`, or pass --agent NAME."
        )
    if len(argv) == 1 and _is_command_line(argv[0]):
        raise click.UsageError("Write the agent's command without quotes, as in `-- opencode acp`.")
    check_output("--record", given.get("record"), {})
    options["timer_sources"] = {name: f"set by {flag_for(name)}" for name in (*_TIMERS, "activity")}
    fallbacks, command, folder = False, argv, given["cwd"]
    if (is_remote := given.get("remote_paths")) is not None:
        options["remote_paths"] = is_remote
    if named and not is_url(named):
        from ...agents.config import load_config

        config = options["config"] = load_config(given["config"], registry=given["registry"])
        entry = config.entry(named)
        fallbacks, command, folder = bool(entry.fallbacks), entry.command, folder or entry.cwd
        is_remote = options.get("remote_paths", entry.remote_paths)
    if is_remote is None:
        is_remote = not command or runs_elsewhere(command)
    if command and "cwd" in options and not os.path.isdir(options["cwd"]):
        if not is_remote:
            raise BadInput(f"--cwd {options['cwd']} is not a folder.")
        del options["cwd"]  # it is for the sessions, and the process cannot start in it
    if command and "headers" in options:
        raise click.UsageError("--header is for an agent at a URL. For a local one, use --env.")
    return Target(
        named or argv,
        cast(ClientOptions, options),
        fallbacks,
        folder or ".",
        not is_remote,
        bool(given["cwd"]),
        given.get("sign_in"),
    )


def _is_command_line(word: str) -> bool:
    program, space, _ = word.partition(" ")
    return bool(space and shutil.which(program) and not shutil.which(word))
