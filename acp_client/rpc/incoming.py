"""Serves the other side's requests and notifications.

Every request is answered exactly once, whatever its handler does. The answer, and the release of
the hold, never wait for a handler that ignores its cancellation.
"""

from __future__ import annotations

import contextlib
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from ..base.limits import Limits
from ..base.runtime import Handle, resolved
from ..base.text import excerpt
from ..errors import INTERNAL_ERROR, METHOD_NOT_FOUND, REQUEST_CANCELLED, RpcError
from .clock import Alarm
from .handler import Handler
from .timer import Timer
from .wire import Wire

logger = logging.getLogger("acp_client")

_serving: ContextVar[_Job | None] = ContextVar("acp_client request", default=None)

_Send = Callable[[dict[str, Any]], None]


def step_aside() -> None:
    """Say that the present task is no part of the handler that started it."""
    _serving.set(None)


class _Job:
    """A request whose handler is running in a task."""

    task: Handle
    held: list[Hashable]
    watchdog: Alarm | None = None

    def __init__(
        self, request_id: Any, method: str, handler: Handler, key: Hashable, send: _Send
    ) -> None:
        self.send = send
        self.id = request_id
        self.method = method
        self.handler = handler
        self.key = key


class Incoming:
    def __init__(
        self,
        wire: Wire,
        timer: Timer,
        limits: Limits,
        send: _Send,
        key_of: Callable[[Any], Hashable],
        context_for: Callable[[Hashable], Context | None],
    ) -> None:
        self.handlers: dict[str, Handler] = {}
        self.jobs: dict[_Job, None] = {}
        self.answers = 0
        """How many requests were answered inline."""
        self._runtime = wire.runtime
        self._tasks = wire.tasks
        self._expect_input = wire.expect_input
        self._timer = timer
        self._limits = limits
        self._send = send
        self._key_of = key_of
        self._context_for = context_for
        self._notifications: deque[tuple[str, Handler, Any, int]] = deque()
        self._notification_bytes = 0
        self._is_notifying = False

    def serve(self, request_id: Any, method: str, params: Any) -> None:
        key = self._key_of(params)
        if (context := self._context_for(key)) is None:
            self._serve(request_id, method, params, key)
        else:
            context.run(self._serve, request_id, method, params, key)

    def serve_aside(
        self, method: str, handler: Handler, params: Any, key: Hashable, send: _Send
    ) -> Callable[[], None]:
        """Serve a request that came another way, with an async handler, and return its cancel."""
        job = _Job(object(), method, handler, key, send)
        (self._context_for(key) or copy_context()).copy().run(
            self._start, job, handler.function(params)
        )
        return partial(self._cancel, [job])

    def refuse(self, request_id: Any, error: RpcError, send: _Send | None = None) -> None:
        body = {"code": error.code, "message": error.message}
        if error.data is not None:
            body["data"] = error.data
        try:
            (send or self._send)({"jsonrpc": "2.0", "id": request_id, "error": body})
        except (TypeError, ValueError):
            logger.exception("An error response could not be encoded.")
            body = {"code": INTERNAL_ERROR, "message": "Internal error"}
            with contextlib.suppress(TypeError, ValueError):  # the id itself is at fault
                self._send({"jsonrpc": "2.0", "id": request_id, "error": body})

    def cancel_request(self, params: Any, size: int) -> None:
        if isinstance(params, dict):
            wanted = params.get("requestId")
            self._cancel([j for j in self.jobs if j.id == wanted and type(j.id) is type(wanted)])

    def cancel_key(self, key: Hashable) -> None:
        """Cancel and answer what is being served for `key` and its children."""
        self._cancel(self._jobs_of(key))

    def cancel_all(self) -> None:
        self._cancel(list(self.jobs))
        self._notifications.clear()

    def release_key(self, key: Hashable) -> None:
        """Let what is being served for `key` and its children hold no timer any longer."""
        for job in self._jobs_of(key):
            self._timer.clock.release(job.held, self._timer.now())
            job.held = []

    def is_serving_caller(self, key: Hashable) -> bool:
        """Say whether the caller is the handler of an open request for `key` or its children."""
        return _serving.get() in self._jobs_of(key)

    def notify(self, method: str, params: Any, size: int) -> None:
        """Run a notification's handler after those of all earlier notifications."""
        if self._notification_bytes > self._limits.max_backlog_bytes:
            logger.error("%s is dropped: its handler is too far behind.", excerpt(method))
        else:
            self._notifications.append((method, self.handlers[method], params, size))
            self._notification_bytes += size
            self._notify_next()

    def _notify_next(self) -> None:
        while self._notifications and not self._is_notifying:
            method, handler, params, size = self._notifications.popleft()
            self._notification_bytes -= size
            try:
                result = handler.function(params)
            except BaseException as error:
                self._as_rpc_error(method, error)
            else:
                if hasattr(result, "__await__"):
                    self._await_notified(method, handler, result)

    def _await_notified(self, method: str, handler: Handler, result: Awaitable[Any]) -> None:
        async def run() -> None:
            try:
                await resolved(result)
            except BaseException as error:
                self._as_rpc_error(method, error)
            self._timer.stop(watchdog)
            self._is_notifying = False
            self._notify_next()

        def give_up() -> None:
            logger.warning("The handler of %s was cancelled.", excerpt(method))
            task.cancel()

        self._is_notifying, task = True, self._tasks.start(run)
        self._timer.start(watchdog := Alarm(give_up, deadline=handler.watchdog_seconds))

    def _serve(self, request_id: Any, method: str, params: Any, key: Hashable) -> None:
        try:
            handler = self.handlers.get(method)
            if handler is None:
                logger.info("The agent asked for %s, which has no handler.", excerpt(method))
                raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method})
            if len(self.jobs) >= self._limits.max_agent_requests:
                raise RpcError(INTERNAL_ERROR, "Too many open requests (max_agent_requests)")
            result = handler.function(params)
            if hasattr(result, "__await__"):
                self._start(_Job(request_id, method, handler, key, self._send), result)
            else:
                self._send({"jsonrpc": "2.0", "id": request_id, "result": result})
                self.answers += 1
        except BaseException as error:
            self.refuse(request_id, self._as_rpc_error(method, error))

    def _start(self, job: _Job, result: Awaitable[Any]) -> None:
        job.held = self._timer.clock.hold(job.key) if job.handler.holds_timers else []
        if (seconds := job.handler.watchdog_seconds) < math.inf:
            job.watchdog = Alarm(partial(self._give_up, job), deadline=seconds)
            self._timer.start(job.watchdog)
        self.jobs[job] = None
        job.task = self._tasks.start(partial(self._run, job, result))

    async def _run(self, job: _Job, result: Any) -> None:
        _serving.set(job)
        try:
            while hasattr(result, "__await__"):
                result = await result
            if job in self.jobs:
                self._runtime.enter(partial(self._answer, job, result))
        except self._runtime.Cancelled:
            self._cancel([job])
            raise
        except BaseException as error:
            failure = self._as_rpc_error(job.method, error)
            if self._end(job):
                self.refuse(job.id, failure, job.send)

    def _answer(self, job: _Job, result: Any) -> None:
        job.send({"jsonrpc": "2.0", "id": job.id, "result": result})
        self._end(job)
        self._expect_input()  # one who was answered may ask again at once

    def _jobs_of(self, key: Hashable) -> list[_Job]:
        return [job for job in self.jobs if key in self._timer.clock.lineage(job.key)]

    def _give_up(self, job: _Job) -> None:
        message = f"{excerpt(job.method)} did not finish within {job.handler.watchdog_seconds:g} s"
        logger.warning("The handler of %s, and was cancelled.", message)
        self._abandon(job, RpcError(REQUEST_CANCELLED, message))

    def _cancel(self, jobs: list[_Job]) -> None:
        for job in jobs:
            self._abandon(job, RpcError(REQUEST_CANCELLED, "Request cancelled"))

    def _abandon(self, job: _Job, error: RpcError) -> None:
        if self._end(job):
            job.task.cancel()
            if job.handler.abandoned is None:
                self.refuse(job.id, error, job.send)
            else:
                job.send({"jsonrpc": "2.0", "id": job.id, "result": job.handler.abandoned})

    def _end(self, job: _Job) -> bool:
        """Release the job's hold, and say whether it was still open."""
        if job not in self.jobs:
            return False
        del self.jobs[job]
        if job.watchdog is not None:
            self._timer.stop(job.watchdog)
        self._timer.clock.release(job.held, self._timer.now())
        return True

    def _as_rpc_error(self, method: str, error: BaseException) -> RpcError:
        if isinstance(error, RpcError):
            return error
        if isinstance(error, KeyboardInterrupt):
            self._runtime.pass_interrupt_on(error)
        if isinstance(error, KeyboardInterrupt | GeneratorExit | self._runtime.Cancelled):
            return RpcError(REQUEST_CANCELLED, "Request cancelled")
        logger.error("The handler of %s failed.", excerpt(method), exc_info=error)
        # The exception's own text stays here: it may hold what the agent should not see.
        return RpcError(INTERNAL_ERROR, f"Internal error: the client raised {type(error).__name__}")
