"""One connection of a scripted agent: who is asking what, and what the agent is waiting for.

Each message is served in a task of its own, and the tasks start in wire order.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

import trio

from ..errors import INVALID_REQUEST, RpcError
from ..protocol.features import PATHS, Feature, is_advertised
from ..rpc.call import CANCEL_REQUEST
from . import methods, spelling
from .job import Job
from .perform import perform
from .script import Script
from .store import Log, Received, SavedSession, Store
from .wire import Raw, Wire, loads

_PARSE_ERROR = -32700


class Peer:
    def __init__(
        self, wire: Wire, script: Script, store: Store, log: Log, *, is_process: bool = False
    ) -> None:
        self.is_process = is_process
        """Otherwise its clock may be a mock one, which would not wait for real I/O."""
        self.wire = wire
        self.script = script
        self.store = store
        self.version = 1
        self.advertised: Raw | None = None
        self.client_capabilities: object = None
        self.signed_in = not script.auth
        self.sessions: dict[str, SavedSession] = {}
        self.jobs: list[Job] = []
        self.unclaimed: Counter[str] = Counter()
        """Messages by method that no `WaitFor` has taken yet."""
        self.changed = trio.lowlevel.ParkingLot()
        self._log = log
        self._ids = itertools.count()
        self._asked: dict[str, tuple[str, list[Raw]]] = {}

    async def run(self) -> int:
        return await self.wire.run(self._receive)

    def supports(self, feature: Feature) -> bool:
        return is_advertised(self.advertised, PATHS[feature][self.version - 1])

    def is_offered(self, capability: str, *, in_v2: bool | None = None) -> bool:
        """Say whether the client has a capability. `in_v2` is the answer where v2 has no gate."""
        if self.version == 2 and in_v2 is not None:
            return in_v2
        return is_advertised(self.client_capabilities, capability)

    def report(self, session_id: object, update: Raw) -> None:
        plan_ids = update["sessionUpdate"] == "plan" and self.is_offered("plan", in_v2=True)
        self.send_update(session_id, spelling.update(update, self.version, plan_ids))

    def send_update(self, session_id: object, update: object) -> None:
        self.wire.send(method="session/update", params={"sessionId": session_id, "update": update})

    def post(self, method: str, params: object, request_id: object = None) -> object:
        """Send a request without waiting, and return its id."""
        request_id = next(self._ids) if request_id is None else request_id
        self._asked[repr(request_id)] = method, []
        self.wire.send(
            id=request_id, method=method, **({} if params is None else {"params": params})
        )
        return request_id

    async def ask(self, method: str, params: object, request_id: object = None) -> Raw:
        """Send a request, and return the whole response."""
        request_id = self.post(method, params, request_id)
        _, responses = self._asked[repr(request_id)]
        try:
            while not responses:
                await self.changed.park()
        except trio.Cancelled:
            if self.version == 2 and not responses:
                self.wire.send(method=CANCEL_REQUEST, params={"requestId": request_id})
            raise
        return responses[0]

    def prompts_of(self, session_id: object) -> list[Job]:
        """Return the session's prompts that have not ended, in order."""
        return [
            job
            for job in self.jobs
            if job.method == "session/prompt"
            and job.params.get("sessionId") == session_id
            and (job.owes_answer or job.in_turn)
        ]

    async def serve_normally(self, job: Job) -> None:
        try:
            await methods.serve(job)
        except RpcError as error:
            job.fail(error.code, error.message, error.data)

    async def _receive(self, line: bytes) -> None:
        try:
            message: Any = loads(line)
        except (ValueError, RecursionError):
            return self.wire.refuse(None, _PARSE_ERROR, "Parse error")
        if not isinstance(message, dict):
            return self.wire.refuse(None, INVALID_REQUEST, "Invalid request")
        method = message.get("method")
        if method is None and ("result" in message or "error" in message):
            method, responses = self._asked.pop(repr(message.get("id")), (None, []))
            self._log.add(Received(self.version, method, message))
            responses.append(message)
        elif isinstance(method, str) and message.get("jsonrpc") == "2.0":
            job = Job(self, message)
            is_v2 = method == "initialize" and job.params.get("protocolVersion") == 2
            self._log.add(Received(2 if is_v2 else self.version, method, message))
            self.unclaimed[method] += 1
            await self.wire.tasks.start(self._serve, job)
        else:
            self._log.add(Received(self.version, None, message))
            self.wire.refuse(message.get("id"), INVALID_REQUEST, "Invalid request")
        self.changed.unpark_all()

    async def _serve(self, job: Job, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        self.jobs.append(job)
        steps = self.script.methods.get(job.method, ())
        with job.scope:
            methods.prepare(job, is_scripted=bool(steps))
            await perform(job, steps)
            await self.serve_normally(job)
        if job.scope.cancelled_caught:
            job.end_cancelled()
        self.jobs.remove(job)
        self.changed.unpark_all()
