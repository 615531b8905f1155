"""One message from the client while a scripted agent serves it, and the ways to end it."""

from __future__ import annotations

import os
import re
from typing import Any

import trio

from ...errors import REQUEST_CANCELLED
from ...protocol.raw import Raw, obj
from ..wire import error_body
from .peer import Peer
from .store import SavedSession

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class Job:
    def __init__(self, peer: Peer, jobs: list[Job], message: Raw) -> None:
        params = message.get("params")
        self.peer = peer
        self.jobs = jobs
        """All that the connection is serving, this one too."""
        self.id = message.get("id")
        self.method: str = message["method"]
        self.params = obj(params)
        self.session: SavedSession | None = None
        self.owes_answer = "id" in message
        self.in_turn = False
        self.was_served = False
        """Whether the agent's normal handling has begun, or was replaced."""
        self.ignores_cancel = False
        self.scope = trio.CancelScope()
        self.open_tool_calls: list[str] = []
        self.values: Raw = {"id": self.id, "params": params, "pid": os.getpid()}
        if "sessionId" in self.params:
            self.values["session"] = self.params["sessionId"]
        self._last_chunk = ("", "")
        self._ids = SavedSession("", "")

    def attach(self, session: SavedSession) -> SavedSession:
        self.session = self._ids = session
        self.values |= {"session": session.id, "cwd": session.cwd}
        return session

    def prompts_of(self, session_id: object) -> list[Job]:
        """Return the session's prompts that have not ended, in order."""
        return [
            job
            for job in self.jobs
            if job.method == "session/prompt"
            and job.params.get("sessionId") == session_id
            and (job.owes_answer or job.in_turn)
        ]

    def new_id(self, kind: str) -> str:
        return self._ids.new_id(kind)

    def fill(self, value: Any) -> Any:
        """Replace the placeholders. In raw JSON, one that is a whole string keeps its type."""
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.fill(item) for item in value]
        if not isinstance(value, str):
            return value
        whole = _PLACEHOLDER.fullmatch(value)
        return self.values.get(whole[1], value) if whole else self.text(value)

    def text(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: str(self.values.get(found[1], found[0])), template)

    def chunk(self, kind: str, text: str, *, keep: bool = True) -> None:
        if self._last_chunk[0] != kind:
            self._last_chunk = kind, self.new_id("message")
        content = {"type": "text", "text": text}
        update = {"sessionUpdate": kind, "messageId": self._last_chunk[1], "content": content}
        self.report(update, keep=keep)

    def report(self, update: Raw, *, keep: bool = True) -> None:
        """Send an update that is given in its v1 spelling, and keep it for replay."""
        if update["sessionUpdate"] == "tool_call":
            self._last_chunk = ("", "")
        if keep and self.session is not None:
            self.session.history.append(update)
        self.peer.report(self.values.get("session"), update)

    def report_state(self, state: str, **fields: object) -> None:
        if self.peer.version == 2:
            self.report({"sessionUpdate": "state_update", "state": state, **fields}, keep=False)

    def answer(self, result: object) -> None:
        self.was_served = True
        if self.owes_answer:
            self.owes_answer = False
            self.peer.wire.send(id=self.id, result=result)

    def fail(self, code: int, message: str, data: object = None) -> None:
        self.was_served = True
        if self.owes_answer:
            self.owes_answer = False
            self.leave_turn()
            self.peer.wire.refuse(self.id, code, message, data)
        else:
            self.stop("error", error=error_body(code, message, data))

    def stop(self, reason: str, **fields: object) -> None:
        if self.leave_turn():
            self.report_state("idle", stopReason=reason, **fields)
            self.answer({"stopReason": reason})

    def leave_turn(self) -> bool:
        """Free the session for its next prompt, and say whether this job had it."""
        if not self.in_turn:
            return False
        assert self.session is not None
        self.in_turn = False
        self.peer.store.save(self.session)
        self.peer.changed.unpark_all()
        return True

    def cancel(self) -> None:
        if not self.ignores_cancel and (self.owes_answer or self.in_turn):
            self.scope.cancel()

    def end_cancelled(self) -> None:
        # v1 has no such status: there the client marks them.
        for call_id in self.open_tool_calls if self.peer.version == 2 else ():
            update = {"toolCallId": call_id, "status": "cancelled"}
            self.report({"sessionUpdate": "tool_call_update", **update}, keep=False)
        self.stop("cancelled")
        if self.method == "session/prompt" and self.peer.version == 1:
            self.answer({"stopReason": "cancelled"})
        self.fail(REQUEST_CANCELLED, "Request cancelled")
