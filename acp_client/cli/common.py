"""What the subcommands share: the flags that name an agent, and how a run ends.

However a run ends (an error, a signal, a closed pipe), its blocks are left in order, so that
nothing is left running, and the user sees a message and an exit status, but no traceback.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, cast

import attrs
import click
import trio

from ..errors import AcpError, AuthRequired, ConfigError, RequestTimeout
from ..options import ClientOptions, ConnectionOptions
from ..text import excerpt
from ..timeouts import parse_ms
from .output import OutputFailed, WarningHandler, say

DONE = 0
FAILED = 1
USAGE = 2
TIMED_OUT = 124
INTERRUPTED = 130
PIPE_CLOSED = 141

_TIMERS = {
    "timeout_ms": "Give up after this much silence from the agent.  [default: 900000]",
    "startup_timeout_ms": "The silence allowed while the agent starts.",
    "tool_timeout_ms": "The silence allowed while a tool call is open.",
    "deadline_ms": "The total time allowed for a turn, however busy the agent is.",
}
_ARGV = "acp_client.argv"

_Main = Callable[[], Awaitable[int]]
_Interrupt = Callable[[], Awaitable[bool]]


class BadInput(AcpError):
    """What the user gave cannot be used. Unlike click's own error, it shows no usage line."""


@contextmanager
def checking_input() -> Iterator[None]:
    """Within the block, a `ValueError` is the library refusing something that the user gave."""
    try:
        yield
    except ValueError as error:
        raise BadInput(str(error)) from None


def check_folder_of(path: str) -> None:
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise BadInput(f"{path} cannot be written: its folder does not exist.")


@attrs.frozen
class Target:
    """The agent that the user named, and the options that their flags set."""

    agent: str | list[str] = attrs.field(repr=False)
    options: ClientOptions = attrs.field(repr=False)
    has_fallbacks: bool = False

    @property
    def connection_options(self) -> ConnectionOptions:
        """Those of the options that `open_connection` takes."""
        known = ConnectionOptions.__annotations__
        return cast(ConnectionOptions, {k: v for k, v in self.options.items() if k in known})


class Milliseconds(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "milliseconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> float:
        try:
            return parse_ms(param.opts[0] if param else "The value", str(value))
        except ValueError as error:
            raise click.UsageError(str(error), ctx) from None


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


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
            help="Look up names in this agent registry too. Its agents run through npx or uvx, "
            "which download them.",
        ),
    ]


def _agent_flags() -> list[click.Option]:
    folder = click.Path(exists=True, file_okay=False)
    return [
        click.Option(
            ["--agent", "-a"],
            metavar="NAME|URL",
            help="The agent, unless its command follows --. `acp-client agents` lists the names.",
        ),
        *(
            click.Option([_flag(k)], type=Milliseconds(), metavar="MS|off", help=text)
            for k, text in _TIMERS.items()
        ),
        click.Option(
            ["--activity"],
            type=click.Choice(["connection", "session"]),
            help="Whose messages rearm a timer.  [default: connection]",
        ),
        *config_flags(),
        click.Option(["--cwd"], type=folder, help="The folder that the agent works in."),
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
            help="Save the traffic, for `acp-client replay`.",
        ),
    ]


class Command(click.Command):
    """A subcommand that shows the library's warnings and errors as plain messages."""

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
        shared = [flag for flag in _agent_flags() if flag.name not in without]
        self.params += shared
        function = self.callback
        assert function is not None

        def with_target(**values: Any) -> Any:
            given = {str(flag.name): values.pop(str(flag.name)) for flag in shared}
            return function(target=_target(given), **values)

        self.callback = with_target

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Left to click, the first word of the agent's command would fill an optional argument.
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGV] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- AGENT_COMMAND...]"]


def agent_argv() -> list[str]:
    """Return what followed `--`."""
    return list(click.get_current_context().meta[_ARGV])


def _target(given: dict[str, Any]) -> Target:
    argv = agent_argv()
    options = {name: value for name, value in given.items() if value is not None}
    named = options.pop("agent", None)
    if bool(argv) == bool(named):
        raise click.UsageError(
            "Name one agent: end with its command, as in `-- opencode acp`, or pass --agent NAME."
        )
    if "record" in options:
        check_folder_of(os.path.expanduser(options["record"]))
    options["timer_sources"] = {name: f"set by {_flag(name)}" for name in (*_TIMERS, "activity")}
    registry, fallbacks, is_local = options.pop("registry", None), False, bool(argv)
    if named:
        from ..agents.config import load_config
        from ..agents.entry import is_url

        if not is_url(named):
            config = options["config"] = load_config(options.get("config"), registry=registry)
            entry = config.entry(named)
            fallbacks, is_local = bool(entry.fallbacks), entry.url is None
    if is_local and "headers" in options:
        raise click.UsageError("--header is for an agent at a URL. For a local one, use --env.")
    return Target(named or argv, cast(ClientOptions, options), fallbacks)


def describe(error: BaseException) -> str:
    """Return an error's message, with advice that suits the command line."""
    if not isinstance(error, AuthRequired):
        return str(error)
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
        if isinstance(error.__cause__, BrokenPipeError):
            return PIPE_CLOSED
        say(f"Error: The output could not be written: {error.__cause__}")
        return FAILED
    say(f"Error: {describe(error)}")
    return status_of(error)


def status_of(error: BaseException) -> int:
    if isinstance(error, RequestTimeout):
        return TIMED_OUT
    return USAGE if isinstance(error, BadInput | ConfigError) else FAILED


def run(main: _Main, interrupt: _Interrupt | None = None) -> NoReturn:
    """Run `main`, and exit with the status that it returns.

    A signal cancels it, and the status is then 128 plus the signal's number. `interrupt` hears of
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
        status = trio.run(_supervise, main, interrupt, heeded)
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, AcpError | OSError | OutputFailed | click.ClickException):
            raise
        raise error from error.__cause__
    finally:
        for number in heeded:
            signal.signal(number, former[number])
    sys.exit(status)


async def _supervise(
    main: _Main, interrupt: _Interrupt | None, heeded: list[signal.Signals]
) -> int:
    status = FAILED

    async def work() -> None:
        nonlocal status
        status = await main()
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(*heeded) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(work)
            async for number in signals:
                if not (number == signal.SIGINT and interrupt and await interrupt()):
                    status = 128 + number
                    nursery.cancel_scope.cancel()
    return status
