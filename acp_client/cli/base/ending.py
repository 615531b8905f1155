"""How a run ends: its exit status, its last message, and the signals that end it early.

However it ends (an error, a signal, a closed pipe), its blocks are left in order, so that nothing
is left running, and the user sees a message and an exit status, but no traceback.
"""

from __future__ import annotations

import errno
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar, cast

import click
import trio

from ...base.text import excerpt
from ...errors import AcpError, AuthRequired, ConfigError, RequestTimeout, first_error
from .output import OUTPUT, OutputFailed, say

DONE = 0
FAILED = 1
USAGE = 2
REFUSED = 3
TIMED_OUT = 124
PIPE_CLOSED = 141

_FLAGS_FOR_KEYWORDS = {
    "set remote_paths=False": "pass --local-paths",
    "set remote_paths": "pass --remote-paths",
    "with mode=.": "with --mode.",
    "pass shared=True": "use /undo --shared",
    " To send it anyway, pass unlisted=True.": "",
}

T = TypeVar("T")
_Interrupt = Callable[[], Awaitable[bool]]


class BadInput(AcpError):
    """What the user gave cannot be used. Unlike click's own error, it shows no usage line."""


@contextmanager
def checking_input() -> Iterator[None]:
    """Within the block, a `ValueError` is the library refusing something that the user gave."""
    try:
        yield
    except ValueError as error:
        raise BadInput(_with_flags(str(error))) from None


def _with_flags(message: str) -> str:
    for keyword, flag in _FLAGS_FOR_KEYWORDS.items():
        message = message.replace(keyword, flag)
    return message


def flag_for(option: str) -> str:
    return "--" + option.replace("_", "-")


def describe(error: BaseException) -> str:
    """Return an error's message, with advice that suits the command line."""
    if isinstance(error, RequestTimeout):
        facts, newline, advice = str(error).rpartition("\n")
        return facts + newline + re.sub(r"\b[a-z_]+_ms\b(?!=)", lambda m: flag_for(m[0]), advice)
    if not isinstance(error, AuthRequired):
        return _with_flags(str(error))
    offered = [
        f"\n  --sign-in {excerpt(method.id)}  ({excerpt(getattr(method, 'name', ''))})"
        for method in cast(list[Any], error.methods)
        if hasattr(method, "id")
    ]
    advice = "Sign in with the agent's own command, or give it its key with --env NAME=VALUE."
    if offered:
        advice += f" Or run this again with one of:{''.join(offered)}"
    return f"The agent wants a sign-in: {excerpt(error.message, 2000)}\n{advice}"


def report(error: BaseException) -> int:
    """Tell the user what went wrong, and return the exit status for it."""
    if isinstance(error, OutputFailed):
        is_invalid = getattr(error.__cause__, "errno", None) == errno.EINVAL
        if isinstance(error.__cause__, BrokenPipeError) or (os.name == "nt" and is_invalid):
            return PIPE_CLOSED
        say(f"Error: The output could not be written: {error.__cause__}")
        return TIMED_OUT if isinstance(error.__cause__, TimeoutError) else FAILED
    say(f"Error: {describe(error)}")
    return status_of(error)


def status_of(error: BaseException) -> int:
    if isinstance(error, RequestTimeout):
        return TIMED_OUT
    return USAGE if isinstance(error, BadInput | ConfigError) else FAILED


def run(main: Callable[[], Awaitable[int]], interrupt: _Interrupt | None = None) -> NoReturn:
    """Run `main` as `complete` does, and exit with the status that it returns."""
    sys.exit(complete(main, interrupt))


def complete(main: Callable[[], Awaitable[T]], interrupt: _Interrupt | None = None) -> T:
    """Run `main`, and return its result.

    A signal cancels it, and we then exit with 128 plus the signal's number. `interrupt` hears of
    Ctrl-C first, and returns True if it has dealt with it.
    """
    names = ("SIGINT", "SIGTERM", "SIGBREAK" if os.name == "nt" else "SIGHUP")
    former = {number: signal.getsignal(number) for number in map(signal.Signals.__getitem__, names)}
    # What was ignored, as under nohup, stays so.
    heeded = [n for n in former if former[n] != signal.SIG_IGN] or [signal.SIGTERM]
    try:
        for number in heeded:
            # Trio passes on, to this handler, any signal that came while the agent was stopped.
            signal.signal(number, lambda *_: None)
        OUTPUT.loop_is_running = True
        return trio.run(_supervise, main, interrupt, heeded)
    except BaseExceptionGroup as group:
        error = first_error(group)
        if not isinstance(error, AcpError | OSError | OutputFailed | click.ClickException):
            raise
        raise error from error.__cause__
    finally:
        for number in heeded:
            signal.signal(number, former[number])
        OUTPUT.loop_is_running = False
        OUTPUT.start()  # what was said on the way out, whose failure must not replace the cause
        OUTPUT.finish()


async def _supervise(
    main: Callable[[], Awaitable[T]], interrupt: _Interrupt | None, heeded: list[signal.Signals]
) -> T:
    results: list[T] = []
    status = FAILED

    async def work() -> None:
        results.append(await main())
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(*heeded) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(work)
            async for number in signals:
                if not (number == signal.SIGINT and interrupt and await interrupt()):
                    status = 128 + number
                    OUTPUT.give_up_in(0)
                    nursery.cancel_scope.cancel()
    return results[0] if results else sys.exit(status)
