"""The click classes that each subcommand is made from."""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import Any

import click

from ...errors import AcpError
from ..base.ending import report
from ..base.output import OUTPUT, OutputFailed, WarningHandler
from .target import agent_flags, read_target

_ARGV = "acp_client.argv"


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
    """A subcommand whose function gets the agent and the shared flags as one `target`.

    Use it as `@click.command(cls=AgentCommand)`. `without` names options that it has no use for.
    """

    def __init__(self, *args: Any, without: Collection[str] = (), **settings: Any) -> None:
        super().__init__(*args, **settings)
        shared = [flag for flag in self.shared_flags() if flag.name not in without]
        self.params += shared
        function = self.callback
        assert function is not None

        def with_shared(**values: Any) -> Any:
            given = {str(flag.name): values.pop(str(flag.name)) for flag in shared}
            argv = click.get_current_context().meta[_ARGV]
            return function(**self.read_shared(given, argv), **values)

        self.callback = with_shared

    def shared_flags(self) -> list[click.Option]:
        return agent_flags()

    def read_shared(self, given: dict[str, Any], argv: list[str]) -> dict[str, Any]:
        """Return the arguments that the function gets in place of `shared_flags`."""
        return {"target": read_target(given, argv)}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Left to click, the first word of the agent's command would fill an optional argument.
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGV] = args[end + 1 :]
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
