"""Runs a tool's function where it holds nothing up, and passes a cancel on to it."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from ..base.runtime import Runtime, resolved
from ..runtime.handler_call import HandlerCall
from ..runtime.thread_runtime import ThreadRuntime


async def run(runtime: Runtime, call: Callable[[], Any], *, is_async: bool) -> Any:
    """An async function runs on the user's loop, and a plain one on a thread."""
    if isinstance(runtime, ThreadRuntime):
        return await _on_a_thread(runtime, lambda: _finished(call()))
    return await resolved(call() if is_async else await _on_a_thread(runtime, call))


async def _on_a_thread(runtime: Runtime, function: Callable[[], Any]) -> Any:
    call, waiter = HandlerCall(function, ()), runtime.waiter()

    def end() -> None:
        call.ended = True
        waiter.wake()

    # These threads are reused, need no trio loop, and do not keep the program from ending.
    trio.lowlevel.start_thread_soon(call.run, lambda _: runtime.post(end), name="acp_client tool")
    try:
        await runtime.wait(waiter, lambda: call.ended)
    except runtime.Cancelled:
        call.cancel()
        raise
    return call.result()


def _finished(result: Any) -> Any:
    """Blocking code has no loop, so an async tool gets one of its own."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    async def main(work: Awaitable[Any]) -> Any:
        loop, task, call = asyncio.get_running_loop(), asyncio.current_task(), HandlerCall.current()
        assert task is not None and call is not None

        def cancel(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(task.cancel)

        call.cancellation().add_done_callback(cancel)
        return await resolved(work)

    return asyncio.run(main(result))
