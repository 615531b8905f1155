"""`acp-client check`: test an agent, or judge a recording."""

from __future__ import annotations

import io
import logging
import shutil
import sys
from typing import Any, cast

import click
from rich.console import Console

from ... import conformance
from ...conformance import CheckOptions, ProbeResult, Prompts, Report
from ...conformance.probes import PROBES
from ...conformance.reports.console import show
from ...conformance.rules import LEVELS
from ...conformance.runner import DEADLINE_MS, SILENCE_MS
from ...recording import make_way
from ..base.ending import DONE, FAILED, BadInput, checking_input, run
from ..base.output import is_terminal, say, write
from ..base.own_files import PAGE_START, check_output
from ..flags.subcommand import AgentCommand
from ..flags.target import Target, agent_flags, read_target

_PROMPTS = {
    "text": "gets a short answer",
    "busy": "keeps the agent streaming for a few seconds",
    "tools": "reads hello.txt, writes {dir}/out.txt and runs a command",
    "wait": "starts a tool call that lasts a few seconds",
    "ask": "leads to an elicitation",
    "delegate": "starts a subagent",
}
_OWN_HELP = {
    "timeout_ms": f"Give up on a request after this much silence.  [default: {SILENCE_MS}]",
    "tool_timeout_ms": "The silence allowed during a turn, if longer.",
    "deadline_ms": f"The total time allowed for each probe.  [default: {DEADLINE_MS}]",
    "cwd": "The folder that the agent starts in. Its sessions get scratch folders.",
    "sign_in": "Sign in by this method in each probe.",
}
_REPORTS = {
    "json": '{\n "format": "acp-client-conformance"',
    "junit": '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n  <testsuite name="ACP v',
    "html": PAGE_START,
}
"""How each begins, by which an earlier one is known."""
_NEED_NO_AGENT = ("transcript", "side", "level", *_REPORTS, "baseline", "write_baseline", "verbose")
_ALLOWANCES = ("allow_tools", "allow_standing", "allow_logout")
_OPTIONS = ("level", "probes", "jobs", "record", "sign_in", *_ALLOWANCES)
_DEFAULT = click.core.ParameterSource.DEFAULT
_OUTPUT = click.Path(dir_okay=False, writable=True, allow_dash=True)
_INPUT = click.Path(exists=True, dir_okay=False)


def _shared_flags() -> list[click.Option]:
    flags = agent_flags(without=["record", "activity"])
    for flag in flags:
        flag.help = _OWN_HELP.get(str(flag.name), flag.help)
    prompts = (
        click.Option([f"--{name}-prompt"], metavar="TEXT", help=f"A prompt that {effect}.")
        for name, effect in _PROMPTS.items()
    )
    return [*prompts, *flags]


@click.command("check", cls=AgentCommand, shared=_shared_flags())
@click.option(
    "--transcript",
    type=click.Path(exists=True),
    help="Judge this recording, log or folder of them, and start no agent.",
)
@click.option(
    "--side",
    type=click.Choice(["agent", "client", "both"]),
    default="agent",
    show_default=True,
    help="Whose half of the transcript is judged.",
)
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    default="must",
    show_default=True,
    help="The mildest level of rule whose failure fails the run.",
)
@click.option("--json", type=_OUTPUT, help="Write the report as JSON. - is stdout.")
@click.option("--junit", type=_OUTPUT, help="Write the report as JUnit XML.")
@click.option("--html", type=_OUTPUT, help="Write the report as one HTML page.")
@click.option("--baseline", type=_INPUT, help="Known failures, which do not fail the run.")
@click.option(
    "--write-baseline", type=click.Path(dir_okay=False), help="Save the failures as a baseline."
)
@click.option(
    "--probe",
    "probes",
    multiple=True,
    metavar="NAME",
    type=click.Choice([probe.name for probe in PROBES]),
    help=f"Run only these probes. Repeatable: {', '.join(probe.name for probe in PROBES)}.",
)
@click.option(
    "--record", type=click.Path(file_okay=False), help="Save each probe's traffic in this folder."
)
@click.option("--jobs", "-j", type=click.IntRange(1), help="How many probes run at once.")
@click.option(
    "--allow-tools", is_flag=True, help="Approve any tool call once, and run any command."
)
@click.option(
    "--allow-standing", is_flag=True, help='Choose "always" where there is no one-time option.'
)
@click.option("--allow-logout", is_flag=True, help="Test logging out, last of all.")
@click.option("--verbose", "-v", is_flag=True, help="List every rule, and show the traffic.")
def command(**values: Any) -> None:
    """Test an agent against the protocol. The exit status is 0 if it conforms, and 1 if not.

    A real agent gets about 50 short prompts, in scratch folders.

    \b
      acp-client check -- my-agent --acp
      acp-client check --html report.html --baseline known.txt -- my-agent --acp
      acp-client check --transcript session.jsonl --side client
    """
    target = _read_target(values)
    if values["write_baseline"] == "-":
        raise BadInput("--write-baseline needs the name of a file.")
    if [values[name] for name in _REPORTS].count("-") > 1:
        raise BadInput("Only one report can go to stdout. Give the others a file each.")
    taken = {"the recording": values["transcript"]}
    check_output("--write-baseline", values["write_baseline"], taken)
    taken |= {"the baseline": values["baseline"], "the new baseline": values["write_baseline"]}
    for name in _REPORTS:
        check_output(f"--{name}", values[name], taken)
        taken[f"the file of --{name}"] = values[name]
    known = conformance.read_baseline(values["baseline"]) if values["baseline"] else frozenset()
    if target is None:
        with checking_input():
            report = conformance.check_transcript(
                values["transcript"], level=values["level"], side=values["side"]
            )
        sys.exit(_publish(report.with_baseline(known), values))
    options = _options(target, values)

    async def main() -> int:
        # The probes provoke the connection's warnings on purpose, and the rules say it better.
        logger = logging.getLogger("acp_client")
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            report = await conformance.check_async(target.agent, **options)
        finally:
            logger.setLevel(level)
        return _publish(report.with_baseline(known), values)

    run(main)


def _read_target(values: dict[str, Any]) -> Target | None:
    """There is no agent where a recording is judged."""
    if values["transcript"] is None:
        if values["side"] != "agent":
            raise click.UsageError(
                "A client is judged from its traffic. Record it with `acp-client tap`,"
                " and give the file to --transcript."
            )
        return read_target(values | {"record": None})  # which is a folder here
    if values["agent"] or values["argv"]:
        raise click.UsageError("Give --transcript or an agent, not both.")
    context = click.get_current_context()
    for param in context.command.params:
        is_given = context.get_parameter_source(str(param.name)) is not _DEFAULT
        if is_given and param.name not in _NEED_NO_AGENT:
            raise click.UsageError(f"{param.opts[0]} has no effect with --transcript.")
    return None


def _options(target: Target, values: dict[str, Any]) -> CheckOptions:
    texts = {name: values[f"{name}_prompt"] for name in _PROMPTS}
    with checking_input():
        prompts = Prompts(**{name: text for name, text in texts.items() if text is not None})
    given = {name: values[name] for name in _OPTIONS if values[name]}
    return cast(
        CheckOptions, {**target.options, **given, "prompts": prompts, "progress": _progress}
    )


def _progress(probe: ProbeResult, done: int, total: int) -> None:
    line = f"[{done}/{total}] {probe.name} {probe.outcome} in {probe.seconds:.1f} s"
    if is_terminal(sys.stderr):
        write(sys.stderr, f"\x1b[K{line if done < total else ''}\r")
    else:
        say(line)


def _publish(report: Report, values: dict[str, Any]) -> int:
    forms = {"json": report.to_json, "junit": report.to_junit, "html": report.to_html}
    for name, render in forms.items():
        if values[name] == "-":
            write(sys.stdout, render())
        elif values[name]:
            make_way(values[name], _REPORTS[name]).write_text(render(), "utf-8")
    if values["write_baseline"] and report.blockers:
        say("No baseline was written, since the agent could not be judged.")
    elif values["write_baseline"]:
        conformance.write_baseline(values["write_baseline"], report)
        report = report.with_baseline([result.id for result in report.failures])
    stream = sys.stderr if "-" in (values[name] for name in forms) else sys.stdout
    text = io.StringIO()
    width = shutil.get_terminal_size((120, 24)).columns
    console = Console(file=text, force_terminal=is_terminal(stream), width=width, highlight=False)
    show(report, console, verbose=values["verbose"])
    write(stream, "\x1b[K" * is_terminal(stream) + text.getvalue())
    return DONE if report.conformant else FAILED
