"""`acp-client batch`: a file of prompts on a pool. None is sent twice unless the user says so."""

from __future__ import annotations

import os
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio

from ... import models
from ...base.text import excerpt
from ...errors import AcpError, AuthRequired, ConnectionClosed, NotSupported, RequestTimeout
from ...pool import Pool, PooledSession, open_pool
from ..base.ending import DONE, FAILED, TIMED_OUT, BadInput, checking_input, run
from ..base.output import OutputFailed, say
from ..base.records import error_record, result_record
from ..flags import access
from ..flags.subcommand import AgentCommand
from ..flags.target import Target
from ..terminal.screen import Screen
from .jobs import Job, read_jobs
from .ledger import Ledger, Record, journal_of, open_ledger

if TYPE_CHECKING:
    from ...client import Client

_BAR_WIDTH = 24


@click.command("batch", cls=AgentCommand)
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
@access.access_flags("deny", ask=False)
@access.model_flag
@access.sign_in_flag
def command(
    target: Target,
    prompts: str,
    output: str | None,
    concurrency: int,
    retry: bool,
    permissions: str | None,
    files: bool,
    terminals: bool,
    model: str | None,
    sign_in: str | None,
) -> None:
    """Run each line of PROMPTS in a session of its own, and save each result as it finishes.

    \b
    A line is JSON, such as {"id": "a", "prompt": "Hello"}.
    To resume, run the same command again.
    """
    results = _results_path(prompts, output)
    with click.open_file(prompts, "rb") as file:
        name = "Stdin" if prompts == "-" else prompts
        jobs = read_jobs(file, name, os.fspath(target.options.get("cwd") or "."))
    with open_ledger(results) as ledger:
        waiting = _unfinished(jobs, ledger, retry, results)

        async def main() -> int:
            screen = Screen()
            served = access.served(screen, permissions, files, terminals)
            options = access.with_sign_in(target, served)
            async with AsyncExitStack() as stack:
                stack.push_async_callback(screen.flush_last)
                if waiting:
                    with checking_input():
                        opening = open_pool(target.agent, size=concurrency, **options)
                        pool = await stack.enter_async_context(opening)
                    await _Batch(pool, ledger, screen, waiting, model, sign_in).run()
            return _sum_up(jobs, ledger, results)

        run(main)


def _results_path(prompts: str, output: str | None) -> Path:
    if output == "-" or (output is None and prompts == "-"):
        raise click.UsageError("Name a file with --output: a batch is resumed from its results.")
    path = Path(output) if output else Path(prompts).with_suffix(".results.jsonl")
    for written in (path, journal_of(path)) if path.name and prompts != "-" else ():
        if written.exists() and written.samefile(prompts):
            raise BadInput(f"{written} is the input. Name another file with --output.")
    return path


def _unfinished(jobs: list[Job], ledger: Ledger, retry: bool, results: Path) -> list[Job]:
    sent = {key: status for key, status in ledger.statuses.items() if status != "not_sent"}
    ids = {str(job.id) for job in jobs}
    orphans = {digest: name for name, digest in sent if name not in ids}
    new = [job for job in jobs if job.key not in sent]
    for job in new:
        if job.digest in orphans:
            raise BadInput(
                f"Line {job.line} was run already, with the id {excerpt(orphans[job.digest])!r}. "
                "Give it that id again or, to run it anew, name another file with --output."
            )
    if len(new) < len(jobs):
        say(f"{len(jobs) - len(new):,} of {len(jobs):,} prompts have a result in {results}.")
    sent_ids = {name for name, _ in sent}
    if edited := sum(str(job.id) in sent_ids for job in new):
        say(f"Changed since they were run, and so run as new: {edited:,}.")
    return [job for job in jobs if sent.get(job.key) != "done"] if retry else new


def _sum_up(jobs: list[Job], ledger: Ledger, results: Path) -> int:
    counts = Counter(ledger.statuses[job.key] for job in jobs)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    say(f"{summary}. The results are in {results}.")
    if counts.keys() - {"done", "not_sent"}:
        say("Those that are not done may have had effects. --retry sends them again.")
    others = counts.keys() - {"done"}
    return DONE if not others else TIMED_OUT if others == {"timeout"} else FAILED


class _Batch:
    def __init__(
        self,
        pool: Pool,
        ledger: Ledger,
        screen: Screen,
        jobs: list[Job],
        model: str | None,
        sign_in: str | None,
    ) -> None:
        self._pool = pool
        self._ledger = ledger
        self._screen = screen
        self._waiting: Iterator[Job] = iter(jobs)
        self._total = len(jobs)
        self._model = model
        self._sign_in = sign_in
        self._signing_in = trio.Lock()
        self._signed_in: weakref.WeakSet[Client] = weakref.WeakSet()
        self._finished = self._not_done = 0
        self._began = trio.current_time()
        self._fatal: AcpError | None = None

    async def run(self) -> None:
        """Run every job. After an error that all would meet, only the running ones finish."""
        await self._draw_bar()
        try:
            async with trio.open_nursery() as nursery:
                for _ in range(self._pool.size):
                    nursery.start_soon(self._work)
        finally:
            if self._finished < self._total:
                self._screen.note("The batch was stopped. Run the same command again to resume it.")
        if self._fatal is not None:
            raise self._fatal

    async def _work(self) -> None:
        while self._fatal is None and (job := next(self._waiting, None)):
            try:
                session = await self._set_up(job)
            except (AcpError, ValueError, OSError) as error:
                failure = error if isinstance(error, AcpError) else BadInput(str(error))
                bad_flag = (
                    isinstance(error, ValueError | NotSupported) and self._model and not job.model
                )
                if (
                    bad_flag
                    or failure is self._fatal
                    or isinstance(error, AuthRequired | ConnectionClosed)
                ):
                    self._fatal = failure
                else:
                    await self._save(job, "not_sent", None, error_record(failure))
                continue
            await trio.lowlevel.checkpoint_if_cancelled()
            await _on_disk(self._ledger.sending, job, session.id)
            await self._save(job, *await self._prompt(session, job))
            await session.close()

    async def _set_up(self, job: Job) -> PooledSession:
        if self._sign_in is None:
            return await self._new_session(job)
        async with self._pool.lease() as client:
            async with self._signing_in:
                await self._authenticate(client)
            return await self._new_session(job)

    async def _authenticate(self, client: Client) -> None:
        if self._sign_in is None or client in self._signed_in:
            return
        try:
            await client.authenticate(self._sign_in)
        except AcpError as error:
            self._fatal = error
            raise
        self._signed_in.add(client)
        for method in client.auth_methods:
            if isinstance(method, models.AuthMethodTerminal) and method.id == self._sign_in:
                self._sign_in = None  # it is stored, for all of the agent's processes

    async def _new_session(self, job: Job) -> PooledSession:
        return await self._pool.new_session(job.cwd, model=job.model or self._model, **job.timers)

    async def _prompt(self, session: PooledSession, job: Job) -> tuple[str, str, Record]:
        try:
            result = await session.prompt(job.prompt)
        except AuthRequired as error:
            self._fatal = error
            return "failed", session.id, error_record(error)
        except AcpError as error:
            status = "timeout" if isinstance(error, RequestTimeout) else "failed"
            return status, session.id, error_record(error)
        status = "done" if result.stop_reason == "end_turn" else "stopped"
        return status, session.id, {"error": None, **result_record(result)}

    async def _save(self, job: Job, status: str, session_id: str | None, outcome: Record) -> None:
        await _on_disk(self._ledger.save, job, status, session_id, outcome)
        self._finished += 1
        self._not_done += status != "done"
        text = f"[{self._finished}/{self._total}] {excerpt(str(job.id))}: {status}"
        if status != "done":
            cause = outcome["error"]["message"] if outcome["error"] else outcome["stop_reason"]
            first = re.split(r"\n(?! )", cause, maxsplit=1)[0]  # with the lines that it quotes
            self._screen.note(f"{text}: {excerpt(first)}", fg="red")
        elif not self._screen.is_live:
            self._screen.note(text)
        await self._draw_bar()

    async def _draw_bar(self) -> None:
        finished, total = self._finished, self._total
        bar = ("#" * (_BAR_WIDTH * finished // total)).ljust(_BAR_WIDTH, "-")
        text = f"[{bar}] {finished}/{total}" + f", {self._not_done} not done" * bool(self._not_done)
        if finished:
            left = (trio.current_time() - self._began) * (total - finished) / finished
            text += (
                f", about {left:.0f} s left" if left < 100 else f", about {left / 60:.0f} min left"
            )
        self._screen.status(text)
        with suppress(OutputFailed):  # the results do not depend on anyone watching
            await self._screen.flush()


async def _on_disk(write: Callable[..., None], *args: object) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(write, *args)
