"""The client's side of a probe: files, terminals, permissions and elicitations.

Unless the user allows more, nothing is approved or run that could reach outside the probe's
scratch folder, no choice outlasts its request, and no URL is opened.
"""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

import trio

from ...api.connection import Connection
from ...engine.workspace import Workspace
from ...errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from ...host.context import Host
from ...host.files import FileService, LocalFiles
from ...host.permissions import CANCELLED
from ...host.terminals import TerminalService
from ...host.workspace import resolve
from ...protocol.raw import Raw, dig, is_on, items, obj, objects, string, strings
from ...runtime.trio_runtime import TrioRuntime
from ..rules.elicitation import CREATE
from ..rules.tools import PERMISSION, reports, subject_of
from ..traffic.transcript import Transcript
from .settings import CheckOptions
from .tamper import Tampered

Answer = Literal["approve", "refuse", "cancel", "error", "unknown", "custom", "hold"]

OUTPUT_FILE = "out.txt"

_HARMLESS = re.compile(r"((/bin/|/usr/bin/)?(ba|z)?sh -l?c )?(echo [a-z]+|sleep \d)")
_DISMISSED = {"action": "cancel"}
_BLANKS: Raw = {"string": "red", "number": 1, "integer": 1, "boolean": False, "array": []}


class Stage:
    def __init__(
        self,
        connection: Connection,
        wire: Tampered,
        transcript: Transcript,
        folder: Path,
        options: CheckOptions,
    ) -> None:
        self.permission: Answer = "approve"
        self.elicitation: Answer = "refuse"
        """Forms can stand for approvals, so one is filled in only where a probe invited it."""
        self.broken = False
        """Whether file and terminal requests fail."""
        self.withheld: list[str] = []
        """Sessions where writing `OUTPUT_FILE` was asked about, and not approved."""
        self.folders: dict[str, Path] = {}
        self._connection = connection
        self._wire = wire
        self._serving = 0
        self._transcript = transcript
        self._folder = folder
        self._options = options
        self._released = trio.Event()
        self._serve(PERMISSION, self._permit)

    @property
    def is_serving(self) -> bool:
        """Whether the agent is waiting for us, and so owes no message."""
        return self._serving > 0

    def offer(self, capabilities: Raw, environment: dict[str, str] | None) -> None:
        """Serve what `capabilities` advertise. Anything else gets -32601."""
        host = Host(TrioRuntime(), self._wire.limits)
        if capabilities.get("elicitation"):
            self._serve(CREATE, self._elicit)
        handlers: dict[str, Any] = {}
        if is_on(dig(capabilities, "fs.readTextFile")):
            files = LocalFiles(read_only=not dig(capabilities, "fs.writeTextFile"))
            service = FileService(files, self._workspace, host)
            # Some agents read a file before they create it, and give up at an error.
            service.missing_reads_empty = True
            handlers |= service.handlers()
        if capabilities.get("terminal"):
            tasks = self._wire.tasks
            terminals = TerminalService(True, self._workspace, tasks, host, environment)
            self._wire.cleanups.append(terminals.aclose)
            handlers |= terminals.handlers()
        for method, handler in handlers.items():
            self._serve(method, self._guarded(handler.function))

    def stop_holding(self) -> None:
        """Answer further requests as cancelled, where they would have been held."""
        if self.permission == "hold":
            self.permission = "cancel"
        if self.elicitation == "hold":
            self.elicitation = "cancel"

    def release(self) -> None:
        """Answer the held requests as cancelled."""
        self._released.set()
        self._released = trio.Event()

    def _serve(self, method: str, function: Callable[[Any], Any]) -> None:
        async def counted(answer: Awaitable[Any]) -> Any:
            self._serving += 1
            try:
                return await answer
            finally:
                self._serving -= 1

        def serve(params: Any) -> Any:
            answer = function(params)
            return counted(answer) if inspect.isawaitable(answer) else answer

        self._connection.add_handler(method, serve, timeout_ms=math.inf)

    def _workspace(self, params: Any) -> Workspace:
        session = string(dig(params, "sessionId"))
        if session not in self.folders and session not in self._transcript.children:
            raise RpcError(NOT_FOUND, "There is no such session.")
        return Workspace(session, self.folders.get(session, self._folder), (self._folder,))

    def _guarded(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def guarded(params: Any) -> Any:
            if self.broken:
                raise RpcError(INTERNAL_ERROR, "This request fails on purpose.")
            if "command" in obj(params) and not self._options.get("allow_tools"):
                words = [params["command"], *items(params.get("args"))]
                if not _HARMLESS.fullmatch(" ".join(map(str, words))):
                    raise RpcError(INVALID_PARAMS, "The check runs only `echo` and `sleep`.")
                # A variable such as PATH could turn these into anything.
                params = {**params, "env": []}
            return function(params)

        return guarded

    async def _held(self, released: trio.Event, answer: Raw) -> Raw:
        await released.wait()
        return answer

    def _permit(self, raw: Any) -> Raw | Awaitable[Raw]:
        params = obj(raw)
        session, paths, commands = string(params.get("sessionId")), *self._reach(params)
        folder = self.folders.get(session, self._folder)
        is_write = any(path.endswith(OUTPUT_FILE) for path in paths)
        answer = self.permission
        if answer != "approve" and is_write and not (folder / OUTPUT_FILE).exists():
            self.withheld.append(session)
        elif answer != "approve" and not is_write and not commands:
            answer = "approve"  # let the agent read, so that it gets as far as the write
        if answer == "approve" and not self._may_approve(folder, paths, commands):
            answer = "refuse"
        if answer == "hold":
            return self._held(self._released, CANCELLED)
        if answer == "error":
            raise RpcError(INTERNAL_ERROR, "This request fails on purpose.")
        if answer == "custom":
            return {"outcome": {"outcome": "_postponed"}}
        if answer == "unknown":
            return _selected("an-option-that-was-not-offered")
        verb = {"approve": "allow", "refuse": "reject"}.get(answer)
        for extent in ("once", "always") if self._options.get("allow_standing") else ("once",):
            for option in objects(params.get("options")):
                if option.get("kind") == f"{verb}_{extent}":
                    return _selected(string(option.get("optionId")))
        return CANCELLED

    def _reach(self, params: Raw) -> tuple[list[str], list[str]]:
        """Collect the paths and the commands that a tool call has named so far."""
        wanted = params.get("sessionId"), subject_of(params).get("toolCallId")
        call: Raw = {}
        for event, body in reports(self._transcript):
            if (event.session, body.get("toolCallId")) == wanted:
                call |= {key: value for key, value in body.items() if value is not None}
        content, given = objects(call.get("content")), obj(call.get("rawInput"))
        places = [*objects(call.get("locations")), *content]
        places += [change for item in content for change in objects(item.get("changes"))]
        paths = strings(places, "path") + strings(places, "oldPath")
        paths += [v for k, v in given.items() if "path" in k.lower() and isinstance(v, str)]
        commands = strings([given, params.get("subject")], "command")
        if not commands and call.get("kind") in ("execute", "fetch"):
            commands = [string(call.get("title"))]
        return paths, commands

    def _may_approve(self, folder: Path, paths: list[str], commands: list[str]) -> bool:
        if self._options.get("allow_tools"):
            return True
        try:
            for path in paths:
                resolve(Workspace("", folder, (self._folder,)), path)
        except RpcError:
            return False
        return bool(paths or commands) and all(map(_HARMLESS.fullmatch, commands))

    def _elicit(self, raw: Any) -> Raw | Awaitable[Raw]:
        params = obj(raw)
        if not self._transcript.client_offers(f"elicitation.{string(params.get('mode'))}"):
            raise RpcError(INVALID_PARAMS, "That mode was not advertised.")
        if self.elicitation == "hold":
            return self._held(self._released, _DISMISSED)
        if self.elicitation == "error":
            raise RpcError(INTERNAL_ERROR, "This request fails on purpose.")
        if self.elicitation == "approve" and params["mode"] == "form":
            fields = obj(dig(params, "requestedSchema.properties"))
            return {"action": "accept", "content": {k: _filled(obj(v)) for k, v in fields.items()}}
        actions = {"cancel": "cancel", "unknown": "_postpone"}
        return {"action": actions.get(self.elicitation, "decline")}


def _selected(option_id: str) -> Raw:
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def _filled(field: Raw) -> Any:
    choices = [
        field.get("default"),
        *items(field.get("enum")),
        *strings(field.get("oneOf"), "const"),
    ]
    return next((c for c in choices if c is not None), _BLANKS.get(string(field.get("type")), ""))
