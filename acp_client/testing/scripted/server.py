"""Serves each of the client's messages in a task of its own. The tasks start in wire order."""

from __future__ import annotations

import json
from typing import Any

import trio

from ...errors import INVALID_REQUEST, PARSE_ERROR
from . import methods
from .job import Job
from .peer import Peer
from .perform import perform, serve_normally
from .store import Log, Received


class Server:
    def __init__(self, peer: Peer, log: Log) -> None:
        self._peer = peer
        self._log = log
        self._jobs: list[Job] = []

    async def run(self) -> int:
        return await self._peer.wire.run(self._receive)

    async def _receive(self, line: bytes) -> None:
        peer = self._peer
        try:
            message: Any = json.loads(line)
        except (ValueError, RecursionError):
            return peer.wire.refuse(None, PARSE_ERROR, "Parse error")
        if not isinstance(message, dict):
            return peer.wire.refuse(None, INVALID_REQUEST, "Invalid request")
        method = message.get("method")
        if method is None and ("result" in message or "error" in message):
            self._log.add(Received(peer.version, peer.take_answer(message), message))
        elif isinstance(method, str) and message.get("jsonrpc") == "2.0":
            job = Job(peer, self._jobs, message)
            is_v2 = method == "initialize" and job.params.get("protocolVersion") == 2
            self._log.add(Received(2 if is_v2 else peer.version, method, message))
            peer.unclaimed[method] += 1
            await peer.wire.tasks.start(self._serve, job)
        else:
            self._log.add(Received(peer.version, None, message))
            peer.wire.refuse(message.get("id"), INVALID_REQUEST, "Invalid request")
        peer.changed.unpark_all()

    async def _serve(self, job: Job, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        self._jobs.append(job)
        steps = job.peer.script.methods.get(job.method, ())
        with job.scope:
            methods.prepare(job, is_scripted=bool(steps))
            await perform(job, steps)
            await serve_normally(job)
        if job.scope.cancelled_caught:
            job.end_cancelled()
        self._jobs.remove(job)
        job.peer.changed.unpark_all()
