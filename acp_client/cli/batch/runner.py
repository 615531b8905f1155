"""Runs trials on their agents' pools, and saves each result. None is sent twice."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import attrs
import trio

from ... import models
from ...changes.errors import TrackingError
from ...errors import AcpError, AuthRequired, ConnectionClosed, NotSupported, RequestTimeout
from ...protocol.convert import encode
from ..base.ending import BadInput
from ..base.records import error_record, result_record
from ..base.verdict import judge, remarks
from ..turns.attachments import block_for
from .jobs import attached

if TYPE_CHECKING:
    from ...api.client import Client
    from ...pool import Pool, PooledSession
    from ...process.sandbox import Sandbox
    from ...protocol.prompt import Prompt
    from ...state.result import TurnResult
    from .budget import Budget
    from .checks import Check
    from .ledger import Ledger
    from .places import Copies, Place, SharedFolders
    from .progress import Progress
    from .tally import Record
    from .trials import Trial


class Contender:
    """One agent of the batch: its pool, each process of which is signed in once."""

    def __init__(self, pool: Pool, sandbox: Sandbox | None, sign_in: str | None) -> None:
        self.sandbox = sandbox
        self.sign_in_failed = False
        self._pool = pool
        self._sign_in = sign_in
        self._signing_in = trio.Lock()
        self._signed_in: weakref.WeakSet[Client] = weakref.WeakSet()

    async def new_session(self, trial: Trial, folder: str) -> PooledSession:
        async with AsyncExitStack() as stack:
            if self._sign_in is not None:
                client = await stack.enter_async_context(self._pool.lease())
                async with self._signing_in:
                    await self._authenticate(client)
            options = trial.settings.options | trial.job.timers
            return await self._pool.new_session(folder, model=trial.settings.model, **options)

    def client_of(self, session: PooledSession) -> Client | None:
        for client in self._pool.clients:
            if (live := client.sessions.get(session.id)) and live.state is session.state:
                return client
        return None

    async def _authenticate(self, client: Client) -> None:
        if self._sign_in is None or client in self._signed_in:
            return
        try:
            await client.authenticate(self._sign_in)
        except AcpError:
            self.sign_in_failed = True
            raise
        self._signed_in.add(client)
        for method in client.auth_methods:
            if isinstance(method, models.AuthMethodTerminal) and method.id == self._sign_in:
                self._sign_in = None  # it is stored, for all of the agent's processes


@attrs.define
class Runner:
    _contenders: dict[str, Contender]
    _ledger: Ledger
    _places: SharedFolders | Copies
    _progress: Progress
    _check: Check | None
    _budget: Budget | None
    _schema: dict[str, object] | None
    _fatal: AcpError | None = attrs.field(default=None, init=False)

    async def run(self, trials: list[Trial], concurrency: int) -> None:
        """After an error that all would meet, or the budget's end, only the running ones finish."""
        waiting = iter(trials)

        async def work() -> None:
            while self._may_send() and (trial := next(waiting, None)):
                await self._run_one(trial)

        try:
            async with trio.open_nursery() as nursery:
                for _ in range(concurrency):
                    nursery.start_soon(work)
        finally:
            self._progress.end()
        if self._fatal is not None:
            raise self._fatal

    def _may_send(self) -> bool:
        return self._fatal is None and not (self._budget and self._budget.objection())

    async def _run_one(self, trial: Trial) -> None:
        contender = self._contenders[trial.agent]
        async with AsyncExitStack() as stack:
            try:
                entering = self._places.enter(trial.folder, contender.sandbox)
                place = await stack.enter_async_context(entering)
                session = await contender.new_session(trial, place.folder)
                stack.push_async_callback(session.close)
                client = contender.client_of(session)
                prompt = _prompt_of(trial, place, client)
                await place.begin()
            except (AcpError, ValueError, OSError) as error:
                return await self._not_sent(trial, error)
            if self._may_send():  # setting up took time
                await trio.lowlevel.checkpoint_if_cancelled()
                known = _identity(trial, session, client)
                await self._save(trial, *await self._try(trial, place, session, prompt, known))

    async def _not_sent(self, trial: Trial, error: Exception) -> None:
        failure = error if isinstance(error, AcpError) else BadInput(str(error))
        is_own_fault = any(attrs.astuple(trial.job.settings)) or trial.job.attach
        if (
            (isinstance(error, ValueError | NotSupported) and not is_own_fault)
            or (isinstance(error, TrackingError) and not trial.job.cwd)
            or isinstance(error, AuthRequired | ConnectionClosed)
            or self._contenders[trial.agent].sign_in_failed
        ):
            self._fatal = failure
        else:
            await self._save(trial, "not_sent", error_record(failure))

    async def _try(
        self, trial: Trial, place: Place, session: PooledSession, prompt: Prompt, known: Record
    ) -> tuple[str, Record]:
        await _on_disk(self._ledger.running, trial, known)
        began = trio.current_time()
        status, result, outcome = await self._take_turn(session, prompt)
        outcome = known | outcome
        outcome["duration_ms"] = round((trio.current_time() - began) * 1000)
        outcome["tokens"] = result.usage and result.usage.total_tokens
        with trio.CancelScope(shield=True):  # a turn that has ended is not lost to Ctrl-C
            outcome |= await place.changes(result)
        # The session had no other turn, and its cost may have been reported after this one's end.
        outcome["cost"] = (cost := session.state.cost or result.cost) and encode(cost)
        if self._check is None:
            return status, outcome
        if status == "failed" or result.stop_reason is None:
            return status, outcome | {"passed": False}
        await _on_disk(self._ledger.running, trial, outcome)
        job = trial.job
        told = {"id": job.id, "agent": trial.agent, "prompt": job.prompt, "extra": job.extra}
        try:
            told |= {"status": status, **outcome}
            return status, outcome | await self._check.run(place.folder, told, place.sandbox)
        except AcpError as error:  # the agent may have removed the folder
            check = {"exit_code": None, "output": str(error)}
            return status, outcome | {"passed": False, "check": check}

    async def _take_turn(
        self, session: PooledSession, prompt: Prompt
    ) -> tuple[str, TurnResult, Record]:
        try:
            result = await session.prompt(prompt, output=self._schema)
        except AcpError as error:
            if isinstance(error, AuthRequired):
                self._fatal = error
            status = "timeout" if isinstance(error, RequestTimeout) else "failed"
            return (
                "unasked" if error.partial.unasked else status,
                error.partial,
                error_record(error),
            )
        status = judge(result).status
        problem = {"type": status.title(), "message": "\n".join(remarks(result))}
        # A stop reason says it all, and is no error.
        is_plain = status in ("done", "stopped")
        return status, result, {"error": None if is_plain else problem, **result_record(result)}

    async def _save(self, trial: Trial, status: str, outcome: Record) -> None:
        await _on_disk(self._ledger.save, trial, status, outcome)
        if self._budget:
            self._budget.count(trial, self._ledger.tallies[trial.key])
        self._progress.add(trial, outcome, status)


def _prompt_of(trial: Trial, place: Place, client: Client | None) -> Prompt:
    if not trial.job.attach:
        return trial.job.prompt
    if client is None:
        raise OSError("The agent went before its attachments were read.")
    paths = (place.own_copy(path, trial.folder) for path in attached(trial.job, trial.folder))
    return [trial.job.prompt, *(block_for(path, client) for path in paths)]


def _identity(trial: Trial, session: PooledSession, client: Client | None) -> Record:
    """Say who answers. It may be a fallback, or a model that the agent chose."""
    info = client.agent_info if client else None
    return {
        "session_id": session.id,
        "agent_info": info and {"name": info.name, "version": info.version},
        "model": session.state.model or trial.settings.model,
        "mode": session.state.mode,
    }


async def _on_disk(write: Callable[..., None], *args: object) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(write, *args)
