"""`acp-client demo`: the timers at work on the bundled scripted agent, in a real subprocess."""

from __future__ import annotations

import sys

import click
import psutil
import trio

from ...api.connect import open_client
from ...errors import RequestTimeout
from ...testing import CallTool, Plan, Say, ScriptedAgent, Sleep, Stall, Step
from ..base.ending import DONE, FAILED, run
from ..flags.subcommand import Command
from ..terminal.screen import Screen
from ..terminal.view import View

_TIMEOUT_MS = 1500
_PAUSE = Sleep(0.15)
_PLAN = ["Find the failing test", "Fix it"]
_FIX = ("def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n")


def _typed(text: str) -> list[Step]:
    return [step for word in text.split() for step in (_PAUSE, Say(f"{word} "))]


def _agent() -> ScriptedAgent:
    busy = [
        Plan(_PLAN),
        *_typed("I will run the tests first."),
        CallTool("Run the tests", [_PAUSE, _PAUSE], kind="execute"),
        *_typed("One fails: add() subtracts."),
        CallTool("Edit maths.py", [_PAUSE], kind="edit", path="maths.py", diff=_FIX),
        *_typed("That is fixed, and all the tests pass."),
        Plan(_PLAN, done=2),
    ]
    return ScriptedAgent(turns=[busy, [*_typed("Starting the deploy..."), Stall()]])


@click.command("demo", cls=Command)
def command() -> None:
    """Watch a busy turn outlive its timeout, and a silent one be caught.

    The agent is a script that comes with this package. It needs no account and no network, and it
    changes no file.
    """
    run(_main)


async def _main() -> int:
    screen = Screen(notes=sys.stdout)
    view = View(screen, progress=True)

    async def tell(text: str, **style: object) -> None:
        screen.note(text, end="\n", **style)
        await screen.flush()

    async with open_client(_agent().argv(), startup_timeout_ms=60_000) as client:
        session = await client.new_session(timeout_ms=_TIMEOUT_MS)
        process = psutil.Process(client.pid)
        await tell(
            f"This agent is scripted, not a model. It runs as a real subprocess (pid "
            f"{client.pid}).\nThe session has timeout_ms={_TIMEOUT_MS}, which bounds silence, "
            "not duration."
        )
        await tell("\n1. A busy turn. Every message rearms the timer.\n", bold=True)
        began = trio.current_time()
        await view.follow(session, "Fix the failing test")
        took = trio.current_time() - began
        await tell(
            f"\nIt took {took:.1f} s, {took * 1000 / _TIMEOUT_MS:.1f} times its timeout, and "
            "was not cut off.",
            fg="green",
        )
        await tell("\n2. A turn that goes silent.\n", bold=True)
        try:
            await view.follow(session, "Deploy it")
        except RequestTimeout as error:
            await tell(f"\nRequestTimeout: {error}", fg="yellow")
            await tell(f"\nIt was caught, and its text kept: {error.partial.text!r}", fg="green")
    if process.is_running():
        await tell("The agent is still running.", fg="red")
        return FAILED
    await tell("The agent has been stopped, and nothing is left running.", fg="green")
    await tell('\nNow try a real one: acp-client prompt "hello" -- opencode acp')
    return DONE
