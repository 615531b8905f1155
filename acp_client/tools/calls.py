"""One call of a tool, from its arguments to its result: checked, held to the rules, and run.

The rules apply here and not to the agent's permission request, since some agents send none.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from .. import models
from ..base.runtime import resolved
from ..engine.session import Session
from ..host.context import Host
from ..host.gate import follow
from ..host.permissions import Outcome, PermissionRequest, Policy, decide, runnable
from ..host.rules import Rules
from ..host.subject import subject_of
from ..protocol.raw import Raw
from ..rpc.handler import Handler
from ..rpc.peer import Peer
from ..state.entries import ToolCallState
from ..typed.shape import Misfit, paths_within
from .function import Tool, failure, success
from .running import run

logger = logging.getLogger("acp_client")

CANCELLED = failure("The call was cancelled.")

_PROGRESS_SECONDS = 10
_ENVELOPE_BYTES = 1000


class Calls:
    def __init__(self, peer: Peer, host: Host, policy: Policy) -> None:
        self._peer = peer
        self._host = host
        self._policy = policy

    async def make(
        self,
        session: Session,
        tool: Tool,
        full_name: str,
        arguments: object,
        progress: Callable[[int], object] | None,
    ) -> Raw:
        """Run it as the session's own work: its clock stands still, and its cancel reaches it."""
        runtime, replies = self._host.runtime, list[Raw]()
        answered = runtime.waiter()

        def reply(message: Raw) -> None:
            replies.append(message.get("result") or failure(message["error"]["message"]))
            answered.wake()

        work = partial(self._result, session, tool, full_name)
        handler = Handler(work, math.inf, CANCELLED)
        cancel = self._peer.incoming.serve_aside(tool.name, handler, arguments, session.id, reply)
        try:
            seconds = 0
            while True:
                # Agents have timers of their own, and some start theirs again on progress.
                until = runtime.now() + _PROGRESS_SECONDS if progress else math.inf
                await runtime.wait(answered, lambda: replies, until)
                if replies or progress is None:
                    return replies[0]
                progress(seconds := seconds + _PROGRESS_SECONDS)
        finally:
            cancel()

    async def _result(self, session: Session, tool: Tool, full_name: str, arguments: Any) -> Raw:
        try:
            bound = tool.bind(arguments)
        except Misfit as misfit:
            return failure(f"The arguments of {tool.name} are wrong:\n{misfit}")
        call = ToolCallState(
            "", tool.name, name=tool.name, raw_input=arguments, first_title=full_name
        )
        if isinstance(self._policy, Rules):
            # Otherwise a path would be known as one only by the name of its parameter.
            given = [bound.args, *(bound.keywords.get(key) for key in arguments)]
            call.locations = [models.ToolCallLocation(path=path) for path in paths_within(given)]
            if not await self._is_allowed(session, call):
                return failure("The user's rules refuse this call.")
        try:
            result = success(await run(self._host.runtime, bound, is_async=tool.is_async))
        except (Exception, SystemExit) as error:
            logger.warning("The tool %s failed.", tool.name, exc_info=error)
            return failure(self._peer.mask(_in_words(error)))
        size = len(orjson.dumps(result))
        if size + _ENVELOPE_BYTES > self._host.limits.max_message_bytes:
            return failure(f"The result has {size:,} bytes, which is over max_message_bytes.")
        return result

    async def _is_allowed(self, session: Session, call: ToolCallState) -> bool:
        host, state, workspace = self._host, session.state, session.workspace
        subject = subject_of(call, workspace.cwd, workspace.roots)
        action, _ = await host.from_disk(
            partial(follow, self._policy, subject), late=("deny", None)
        )
        if action == "deny":
            call.status = "failed"
            state.history.settle_permission(call, allowed=False)
        if action != "ask":
            return action != "deny"

        def settle(outcome: Outcome) -> None:
            state.close_question(question, outcome)

        options = [
            models.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            models.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        question = state.ask("permission", call.title, call)
        request = PermissionRequest(
            session.id, call.title, call, options, workspace.cwd, workspace.roots, None, None, host
        )
        await resolved(decide(runnable(self._policy, host), request, settle))
        return call.permission == "allowed"


def _in_words(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # its own words say only how many it holds
        return "\n".join(map(_in_words, error.exceptions))
    return f"{type(error).__name__}: {error}"
