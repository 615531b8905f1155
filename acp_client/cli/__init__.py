"""The `acp-client` command. A subcommand's module is imported only when that subcommand runs."""

from __future__ import annotations

import importlib
from typing import Any

import click

from ..base.version import __version__

_SUBCOMMANDS = {
    "prompt": ("turns", "Send one prompt, and stream the answer."),
    "chat": ("turns", "Talk with an agent."),
    "batch": ("batch", "Run a file of prompts, and save each result."),
    "sessions": ("catalog", "List an agent's saved sessions."),
    "agents": ("catalog", "List the agents that have names."),
    "install": ("catalog", "Download an agent that a registry has as a binary."),
    "info": ("catalog", "Show an agent's capabilities, and the timers in force."),
    "demo": ("turns", "Watch the timers work on a scripted agent. It needs no account."),
    "tap": ("traffic", "Stand between any editor and its agent, and record."),
    "show": ("traffic", "Draw a recording as a timeline."),
    "diff": ("traffic", "Say what differs between two recordings, or two reports."),
    "replay": ("traffic", "Act as the agent of a recording."),
    "check": ("traffic", "Test an agent against the protocol."),
}


class _LazyGroup(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        # On Windows click would expand $VAR, %VAR%, ~ and wildcards, in a prompt too.
        settings["windows_expand_args"] = False
        return super().main(*args, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        module = importlib.import_module(f".{_SUBCOMMANDS[cmd_name][0]}.{cmd_name}", __name__)
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _SUBCOMMANDS and not ctx.resilient_parsing:
            from ..base.text import did_you_mean

            names = _SUBCOMMANDS
            advice = did_you_mean(args[0], names) or f"Choose from: {', '.join(names)}."
            ctx.fail(f"There is no command {args[0][:60]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, job) for name, (_, job) in _SUBCOMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # click would make it 1


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="acp-client")
def main() -> None:
    """Drive any agent that speaks the Agent Client Protocol.

    \b
      acp-client demo
      acp-client prompt "hello" -- opencode acp
      acp-client chat --agent claude
    """
