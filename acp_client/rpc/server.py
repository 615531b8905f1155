"""Serves the peer's requests and notifications.

Every request is answered exactly once, whatever its handler does. The answer, and the release of
the hold, never wait for a handler that ignores its cancellation.
"""

from __future__ import annotations

import contextlib
import logging
import signal
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Any

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from ..base.text import excerpt
from ..errors import INTERNAL_ERROR, METHOD_NOT_FOUND, REQUEST_CANCELLED, RpcError
from .clock import Alarm
from .handler import Handler

if TYPE_CHECKING:
    from .connection import Connection

logger = logging.getLogger("acp_client")


def is_awaitable(value: object) -> bool:
    return hasattr(value, "__await__")


def pass_interrupt_on() -> None:
    """Hand a Ctrl-C that landed in a background task to the main task, where it belongs."""
    signal.raise_signal(signal.SIGINT)


@disable_ki_protection
def _call(function: Callable[[Any], Any], params: Any) -> Any:
    """Run a handler so that Ctrl-C can end it, should it block on `input()`."""
    return function(params)


class _Job:
    """A request whose handler is running in a task."""

    def __init__(self, request_id: Any, method: str, handler: Handler, key: Hashable) -> None:
        self.id = request_id
        self.method = method
        self.handler = handler
        self.key = key
        self.scope = trio.CancelScope()
        self.held: list[Hashable] = []
        self.watchdog: Alarm


class Server:
    def __init__(self, connection: Connection) -> None:
        self.handlers: dict[str, Handler] = {}
        self.key_of = connection.key_of
        """Gives the key whose timers a request holds, or None for all."""
        self._connection = connection
        self._timer = connection.timer
        self._jobs: dict[_Job, None] = {}
        self._notifications: deque[tuple[str, Handler, Any, int]] = deque()
        self._notification_bytes = 0
        self._notifying = trio.CancelScope()
        self._tasks = 0
        self._idle = trio.lowlevel.ParkingLot()

    def serve(self, request_id: Any, method: str, params: Any) -> None:
        try:
            handler = self.handlers.get(method)
            if handler is None:
                logger.info("The agent asked for %s, which has no handler.", excerpt(method))
                raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method})
            if len(self._jobs) >= self._connection.limits.max_agent_requests:
                raise RpcError(INTERNAL_ERROR, "Too many open requests (max_agent_requests)")
            result = _call(handler.function, params)
            if is_awaitable(result):
                self._start(_Job(request_id, method, handler, self.key_of(params)), result)
            else:
                self._connection.send({"jsonrpc": "2.0", "id": request_id, "result": result})
        except BaseException as error:
            self.refuse(request_id, self._as_rpc_error(method, error))

    def refuse(self, request_id: Any, error: RpcError) -> None:
        body = {"code": error.code, "message": error.message}
        if error.data is not None:
            body["data"] = error.data
        try:
            self._connection.send({"jsonrpc": "2.0", "id": request_id, "error": body})
        except (TypeError, ValueError):
            logger.exception("An error response could not be encoded.")
            body = {"code": INTERNAL_ERROR, "message": "Internal error"}
            with contextlib.suppress(TypeError, ValueError):  # the id itself is at fault
                self._connection.send({"jsonrpc": "2.0", "id": request_id, "error": body})

    def cancel_request(self, params: Any, size: int) -> None:
        if isinstance(params, dict):
            wanted = params.get("requestId")
            self._cancel([j for j in self._jobs if j.id == wanted and type(j.id) is type(wanted)])

    def cancel_key(self, key: Hashable) -> None:
        """Cancel and answer what is being served for `key` and its children."""
        self._cancel([job for job in self._jobs if key in self._timer.clock.lineage(job.key)])

    def cancel_all(self) -> None:
        self._cancel(list(self._jobs))
        self._notifications.clear()
        self._notifying.cancel()

    async def wait_idle(self) -> None:
        if self._tasks:
            await self._idle.park()

    def notify(self, method: str, params: Any, size: int) -> None:
        """Run a notification's handler after those of all earlier notifications."""
        handler = self.handlers[method]
        if self._notification_bytes > self._connection.limits.max_backlog_bytes:
            logger.error("%s is dropped: its handler is too far behind.", excerpt(method))
        elif self._notification_bytes:
            self._notifications.append((method, handler, params, size))
            self._notification_bytes += size
        else:
            try:
                result = _call(handler.function, params)
            except BaseException as error:
                self._as_rpc_error(method, error)
            else:
                if is_awaitable(result):
                    started = Handler(lambda _: result, handler.watchdog_seconds)
                    self._notifications.append((method, started, None, size))
                    self._notification_bytes = size
                    self._spawn(self._work_through_notifications)

    async def _work_through_notifications(self) -> None:
        while self._notifications:
            method, handler, params, size = self._notifications.popleft()
            try:
                with trio.move_on_after(handler.watchdog_seconds) as self._notifying:
                    if is_awaitable(result := _call(handler.function, params)):
                        await result
                if self._notifying.cancelled_caught:
                    logger.warning("The handler of %s was cancelled.", excerpt(method))
            except BaseException as error:
                self._as_rpc_error(method, error)
            self._notification_bytes -= size

    def _start(self, job: _Job, result: Awaitable[Any]) -> None:
        job.held = self._timer.clock.hold(job.key)
        job.watchdog = Alarm(lambda: self._give_up(job), deadline=job.handler.watchdog_seconds)
        self._timer.start(job.watchdog)
        self._jobs[job] = None
        self._spawn(self._run, job, result)

    def _spawn(self, work: Callable[..., Awaitable[None]], *args: object) -> None:
        self._tasks += 1
        self._connection.tasks.start_soon(self._counted, work, args)

    @enable_ki_protection
    async def _counted(
        self, work: Callable[..., Awaitable[None]], args: tuple[object, ...]
    ) -> None:
        # Only a handler's own scope cancels it, so that whatever escapes is its error.
        with trio.CancelScope(shield=True):
            await work(*args)
        self._tasks -= 1
        if not self._tasks:
            self._idle.unpark_all()

    async def _run(self, job: _Job, result: Any) -> None:
        failure = None
        try:
            with job.scope:
                result = await result
            if job in self._jobs:
                self._connection.send({"jsonrpc": "2.0", "id": job.id, "result": result})
        except BaseException as error:
            failure = self._as_rpc_error(job.method, error)
        if self._end(job) and failure is not None:
            self.refuse(job.id, failure)

    def _give_up(self, job: _Job) -> None:
        message = f"{excerpt(job.method)} did not finish within {job.watchdog.deadline:g} s"
        logger.warning("The handler of %s, and was cancelled.", message)
        self._abandon(job, RpcError(REQUEST_CANCELLED, message))

    def _cancel(self, jobs: list[_Job]) -> None:
        for job in jobs:
            self._abandon(job, RpcError(REQUEST_CANCELLED, "Request cancelled"))

    def _abandon(self, job: _Job, error: RpcError) -> None:
        if self._end(job):
            job.scope.cancel()
            if job.handler.abandoned is None:
                self.refuse(job.id, error)
            else:
                answer = {"jsonrpc": "2.0", "id": job.id, "result": job.handler.abandoned}
                self._connection.send(answer)

    def _end(self, job: _Job) -> bool:
        """Release the job's hold, and say whether it was still open."""
        if job not in self._jobs:
            return False
        del self._jobs[job]
        self._timer.stop(job.watchdog)
        self._timer.clock.release(job.held, trio.current_time())
        return True

    def _as_rpc_error(self, method: str, error: BaseException) -> RpcError:
        if isinstance(error, RpcError):
            return error
        if isinstance(error, KeyboardInterrupt):
            pass_interrupt_on()
            return RpcError(REQUEST_CANCELLED, "Request cancelled")
        logger.error("The handler of %s failed.", excerpt(method), exc_info=error)
        # The exception's own text stays here: it may hold what the agent should not see.
        return RpcError(INTERNAL_ERROR, f"Internal error: the client raised {type(error).__name__}")
