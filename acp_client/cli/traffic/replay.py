"""`acp-client replay`: this process becomes the agent of a recording, on stdin and stdout."""

import math
import sys

import click

from ...testing import ReplayAgent
from ..base.ending import checking_input
from ..base.output import is_terminal, say
from ..flags.subcommand import Command


@click.command("replay", cls=Command)
@click.argument("recording", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--speed",
    type=float,
    default=math.inf,
    help="1 keeps the recorded pace, and 2 doubles it.  [default: no waiting]",
)
def command(recording: str, speed: float) -> None:
    """Act as the agent of RECORDING, for any client.

    \b
      acp-client prompt "hello" --record run.jsonl -- opencode acp
      acp-client prompt "hello" -- acp-client replay run.jsonl
    """
    with checking_input():
        agent = ReplayAgent(recording, speed=speed)
    if is_terminal(sys.stdin):
        say("This is now an agent, and waits for a client on stdin. See --help. Ctrl-C ends it.")
    agent.serve_stdio()
