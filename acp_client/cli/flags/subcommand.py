"""The click classes that each subcommand is made from."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import click

from ...errors import AcpError
from ..base.ending import report
from ..base.output import OUTPUT, OutputFailed, WarningHandler


class Command(click.Command):
    """A subcommand that shows the library's warnings and errors as plain messages."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        OUTPUT.reset()
        try:
            return super().parse_args(ctx, args)
        except AcpError as error:  # from a flag that reads a file
            ctx.exit(report(error))

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("acp_client"), WarningHandler(logging.WARNING)
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except (AcpError, OSError, OutputFailed) as error:
            ctx.exit(report(error))
        finally:
            logger.removeHandler(handler)


class AgentCommand(Command):
    """A subcommand whose function gets the words after `--` as `argv`.

    `shared` are the flags that it has in common with others. They are listed after its own.
    """

    def __init__(self, *args: Any, shared: Iterable[click.Option], **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.params += shared

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Left to click, the first word of the agent's command would fill an optional argument.
        end = args.index("--") if "--" in args else len(args)
        ctx.params["argv"] = args[end + 1 :]
        ctx.allow_extra_args = True
        if super().parse_args(ctx, args[:end]) and not ctx.resilient_parsing:
            # They are not repeated, since an agent's command may hold a key.
            ctx.fail(
                "There are too many arguments. Quote one that has spaces or a wildcard, and put "
                "-- before the agent's command."
            )
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- AGENT_COMMAND...]"]
