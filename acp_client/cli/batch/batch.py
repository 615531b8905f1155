"""`acp-client batch`: a file of prompts on one agent or several. It can be resumed."""

from __future__ import annotations

import math
import os
from contextlib import AsyncExitStack, ExitStack, closing
from pathlib import Path
from typing import Any

import click

from ...base.paths import StrPath, real_path
from ...base.text import excerpt
from ...pool import open_pool
from ...recording import make_way
from ..base.ending import DONE, FAILED, REFUSED, TIMED_OUT, BadInput, checking_input, complete
from ..base.output import say
from ..base.own_files import PAGE_START, OwnFiles, check_output
from ..base.table import print_table
from ..flags import opening
from ..flags.access import grant_flags, read_grants
from ..flags.schema import schema_flag
from ..flags.settings import read_settings, settings_flags
from ..flags.subcommand import AgentCommand
from ..flags.target import Milliseconds, Target, agent_flags, read_target, remote_paths_flag
from ..terminal.screen import Screen
from . import page
from .budget import Budget
from .checks import Check
from .copies import open_copies
from .jobs import read_jobs
from .ledger import Ledger, journal_of, open_ledger
from .places import Copies, SharedFolders
from .progress import Progress
from .runner import Contender, Runner
from .tally import NOT_RUN, shown_outcomes, totals_table
from .trials import Plan, Trial

_SHARED = [
    *grant_flags("deny", ask=False),
    *settings_flags(),
    remote_paths_flag(),
    *agent_flags(several=True),
]


@click.command("batch", cls=AgentCommand, shared=_SHARED)
@click.argument("prompts", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    help="Where results are added.  [default: NAME.results.jsonl, beside PROMPTS]",
)
@click.option(
    "--concurrency",
    "-j",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="How many prompts run at a time, each on an agent of its own.",
)
@click.option(
    "--retry", is_flag=True, help="Send again the prompts that were sent but did not end as done."
)
@click.option("--isolate", is_flag=True, help="Run each prompt in a copy of its folder.")
@click.option(
    "--check",
    metavar="COMMAND",
    help="A line of shell to run after each turn, in its folder. Exit status 0 is a pass.",
)
@click.option(
    "--check-timeout-ms",
    type=Milliseconds(),
    default="900000",
    show_default=True,
    metavar="MS|off",
    help="How long a check may take.",
)
@click.option(
    "--max-cost",
    type=float,
    metavar="AMOUNT",
    help="Send no more once the batch has cost this much, in the agent's currency.",
)
@click.option("--html", type=click.Path(dir_okay=False), help="Write the results as a page.")
@schema_flag
def command(
    prompts: str,
    output: str | None,
    concurrency: int,
    retry: bool,
    isolate: bool,
    check: str | None,
    check_timeout_ms: float,
    max_cost: float | None,
    html: str | None,
    schema: dict[str, object] | None,
    **given: Any,
) -> None:
    """Run each line of PROMPTS in a session of its own, and save each result as it finishes.

    \b
    A line is JSON, such as {"id": "a", "prompt": "Hello"}.
    To resume, run the same command again. To compare agents:
      acp-client batch tasks.jsonl -a claude -a codex --permissions edits \\
        --isolate --check "make test" --html report.html
    """
    targets, settings, grants = _read_targets(given), read_settings(given), read_grants(given)
    plan = Plan(targets, settings, _results_path(prompts, output), isolate, check, schema)
    shares_files = all(target.shares_files for target in targets.values())
    if isolate and not shares_files:
        raise click.UsageError("--isolate needs agents that work on this machine's files.")
    if check is not None and not check.strip():
        raise click.UsageError("--check is empty, so everything would pass.")
    if max_cost is not None and not 0 < max_cost < math.inf:
        raise click.UsageError("--max-cost must be a number above zero.")
    written = _written_files(prompts, plan.results, html)
    with click.open_file(prompts, "rb") as file:
        jobs = read_jobs(file, "Stdin" if prompts == "-" else prompts, list(targets.values()))
    trials = plan.trials(jobs)
    for folder in {trial.folder for trial in trials} if check else ():
        if not os.path.isdir(folder):
            raise BadInput(f"--check cannot run in {excerpt(folder)}, which is not a folder here.")

    async def send(waiting: list[Trial], places: SharedFolders | Copies) -> None:
        async with AsyncExitStack() as stack:
            contenders = {}
            for agent in dict.fromkeys(trial.agent for trial in waiting):
                folders = dict.fromkeys(trial.folder for trial in waiting if trial.agent == agent)
                options = grants.options(targets[agent], list(folders))
                if sandbox := options.get("sandbox"):
                    options["sandbox"] = places.confine(sandbox)
                options = opening.with_sign_in(targets[agent], options)
                with checking_input():
                    opened = open_pool(targets[agent].agent, size=concurrency, **options)
                    pool = await stack.enter_async_context(opened)
                contenders[agent] = Contender(pool, sandbox, targets[agent].sign_in)
            progress = Progress(Screen(), len(waiting), name_agents=len(targets) > 1)
            judge = Check(check, check_timeout_ms) if check else None
            runner = Runner(contenders, ledger, places, progress, judge, budget, schema)
            await runner.run(waiting, concurrency)

    with open_ledger(plan.results) as ledger, ExitStack() as held:
        waiting = _unfinished(plan, trials, ledger, retry)
        budget = Budget(max_cost, trials, ledger.tallies) if max_cost else None
        if waiting and not (budget and budget.objection()):
            places: SharedFolders | Copies
            if isolate and prompts != "-" and any(job.extra for job in jobs):
                written.add(Path(prompts).resolve())  # it may hold the expected answers
            own_files = OwnFiles([each.options for each in targets.values()], written, pooled=True)
            if isolate:
                sources = {Path(folder).resolve() for folder in {trial.folder for trial in waiting}}
                places = Copies(own_files, sources, held.enter_context(open_copies(plan.results)))
            else:
                alone = shares_files and concurrency == 1
                places = held.enter_context(closing(SharedFolders(own_files, alone)))
            complete(lambda: send(waiting, places))
        status = _sum_up(plan, trials, ledger, html, grants.advice())
    if status != DONE and budget and (objection := budget.objection()):
        say(objection)
    raise SystemExit(status)


def _read_targets(given: dict[str, Any]) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for number, name in enumerate(given["agent"] or [None], 1):
        own = {"agent": name}
        if given["record"] and len(given["agent"]) > 1:
            record = Path(given["record"])
            own["record"] = str(record.with_stem(f"{record.stem}-agent{number}"))
        target = read_target(given | own)
        if targets.setdefault(target.shown, target) is not target:
            raise click.UsageError(f"The agent {excerpt(target.shown)} is named twice.")
    return targets


def _results_path(prompts: str, output: str | None) -> Path:
    if output == "-" or (output is None and prompts == "-"):
        raise click.UsageError("Name a file with --output: a batch is resumed from its results.")
    path = Path(output) if output else Path(prompts).with_suffix(".results.jsonl")
    if not path.name:
        raise BadInput(f"{path} is not a regular file, so results cannot be saved in it.")
    return path


def _written_files(prompts: str, results: Path, html: str | None) -> set[Path]:
    """Return the files that the batch writes, none of which may be another, or the input."""
    taken: dict[str, StrPath | None] = {"the input": None if prompts == "-" else prompts}
    for role, path in (("the results", results), ("the journal", journal_of(results))):
        check_output("--output", path, taken)
        taken[role] = path
    check_output("--html", html, taken)
    return {real_path(path) for path in (results, journal_of(results), html) if path}


def _unfinished(plan: Plan, trials: list[Trial], ledger: Ledger, retry: bool) -> list[Trial]:
    adopted = bool((run := plan.version_1_run) and ledger.adopt(trials, run))
    if adopted:
        say("Some results do not name their agent. They are taken to be this one's.")
    sent = {key: tally for key, tally in ledger.tallies.items() if tally.was_sent}
    new = [trial for trial in trials if trial.key not in sent]
    ids = {str(trial.job.id) for trial in trials}
    orphans = {(digest, setup): name for name, digest, setup in sent if name not in ids}
    for trial in new:
        for setup in (trial.setup, None) if adopted else (trial.setup,):
            if (name := orphans.get((trial.job.digest, setup))) is not None:
                raise BadInput(
                    f"Line {trial.job.line} was run already, with the id {excerpt(name)!r}. Give "
                    "it that id again or, to run it anew, name another file with --output."
                )
    if len(new) < len(trials):
        say(f"{len(trials) - len(new):,} of {len(trials):,} have a result in {plan.results}.")
    asked, names = {key[:2] for key in sent}, {key[0] for key in sent}
    if elsewhere := sum(trial.key[:2] in asked for trial in new):
        say(
            f"Run before with another agent, model, folder or check, and so run now: {elsewhere:,}."
        )
    if edited := sum(trial.key[0] in names for trial in new) - elsewhere:
        say(f"Changed since they were run, and so run as new: {edited:,}.")
    if not retry:
        return new
    return [trial for trial in trials if ledger.tallies.get(trial.key, NOT_RUN).can_retry]


def _sum_up(plan: Plan, trials: list[Trial], ledger: Ledger, html: str | None, advice: str) -> int:
    rows = [(trial, ledger.tallies.get(trial.key, NOT_RUN)) for trial in trials]
    by_agent = {agent: [each for t, each in rows if t.agent == agent] for agent in plan.targets}
    totals, tallies = totals_table(by_agent, checked=bool(plan.check)), [t for _, t in rows]
    if html is not None:
        with open(make_way(html, PAGE_START), "w", encoding="utf-8") as file:
            file.writelines(
                page.render(os.path.basename(plan.results), totals, rows, ledger.record)
            )
    heading, *agents = totals
    print_table([[cell.upper() for cell in heading], *([excerpt(a, 57), *r] for a, *r in agents)])
    say(f"{shown_outcomes(tallies)}. The results are in {plan.results}.")
    if count := sum(tally.was_sent and tally.can_retry for tally in tallies):
        say(f"Sent, but not done: {count:,}. They may have had effects. --retry sends them again.")
    others = {tally.outcome for tally in tallies if not tally.succeeded}
    if "refused" in others and advice:
        say(advice)
    if "unasked" in others or others == {"refused"}:
        return REFUSED
    return DONE if not others else TIMED_OUT if others == {"timeout"} else FAILED
