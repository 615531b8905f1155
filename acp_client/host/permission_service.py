"""Serves `session/request_permission`, and keeps the session's state in step with the question."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import models
from ..engine.agent import Agent
from ..errors import INVALID_PARAMS, RpcError
from ..protocol.convert import DecodeError, decode
from ..rpc.handler import Handler
from ..state.session_state import SessionState
from .context import Host
from .permissions import CANCELLED, PermissionRequest, Policy, allow_all, decide, runnable


class PermissionService:
    is_approved: Callable[[PermissionRequest], bool] | None = None
    """Picks out the requests that need no policy."""

    def __init__(self, policy: Policy, agent: Agent, host: Host) -> None:
        self._policy = runnable(policy, host)
        self._sessions = agent.sessions
        self._counterpart = agent.counterpart
        self._host = host

    def handlers(self) -> dict[str, Handler]:
        return {"session/request_permission": Handler(self._serve, math.inf, CANCELLED)}

    def _serve(self, params: Any) -> Any:
        if self._sessions.is_cancelled(params):
            return CANCELLED
        get = params.get if isinstance(params, dict) else {}.get
        session_id, offered = get("sessionId"), get("options")
        if not (isinstance(session_id, str) and isinstance(offered, list)):
            raise RpcError(INVALID_PARAMS, "A permission request needs sessionId and options")
        try:
            subject = self._counterpart.dialect.permission_subject(params)
            options = [decode(models.PermissionOption, option) for option in offered]
        except DecodeError as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
        session = self._sessions.find(params)
        state = session.state if session else SessionState(self._host.limits)
        question = state.ask_permission(subject)
        call, title, description = question.tool_call, get("title"), get("description")
        assert call is not None
        request = PermissionRequest(
            session_id,
            title if isinstance(title, str) else call.title,
            call,
            options,
            session.workspace.cwd if session else None,
            session.workspace.roots if session else (),
            description if isinstance(description, str) else None,
            meta if isinstance(meta := get("_meta"), dict) else None,
            self._host,
        )
        is_approved = self.is_approved is not None and self.is_approved(request)
        policy = allow_all if is_approved else self._policy
        return decide(policy, request, partial(state.close_question, question))
