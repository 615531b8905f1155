"""The scripted agent as a test holds it: one script, any number of connections, one log."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ...base.paths import StrPath
from ...base.threads import poll
from ...protocol.features import Feature
from ...recording import make_way
from ...transport.base import Transport
from ..hosting import InMemoryAgent
from ..script.script import DEFAULT_CONFIG, DEFAULT_TURN, Config, Script, Steps
from ..wire import Wire
from .peer import Peer
from .server import Server
from .store import Log, Received, Store

logger = logging.getLogger("acp_client")


class ScriptedAgent:
    """An agent that does what its script says, and otherwise follows the protocol, v1 or v2.

    A prompt runs the first of `prompts` whose key is in its text. Otherwise it runs `steps`, or the
    session's next of `turns`, whose last one repeats. `methods` has steps to run before a method is
    handled. `without` names features not to advertise, `config` gives each option's choices or its
    boolean default, `auth` demands a sign-in, and `sessions` is a folder to keep sessions in.
    """

    def __init__(
        self,
        steps: Steps | None = None,
        *,
        turns: Sequence[Steps] | None = None,
        prompts: Mapping[str, Steps] | None = None,
        methods: Mapping[str, Steps] | None = None,
        without: Sequence[Feature] = (),
        versions: Sequence[int] = (1, 2),
        config: Config = DEFAULT_CONFIG,
        auth: bool = False,
        name: str = "scripted-agent",
        sessions: StrPath | None = None,
    ) -> None:
        if steps is not None and turns is not None:
            raise TypeError("Give steps for every turn, or turns with a list for each, not both.")
        self._script = Script(
            turns=[DEFAULT_TURN if steps is None else steps] if turns is None else turns,
            prompts=prompts or {},
            methods=methods or {},
            without=without,
            versions=versions,
            config=config,
            auth=auth,
            name=name,
            sessions=None if sessions is None else os.path.abspath(sessions),
        )
        self._store = Store(self._script.sessions)
        self._logs = [Log()]
        self._argv: list[str] = []

    def transport(self) -> Transport:
        """Return a new connection's worth of this agent, running in memory."""
        return InMemoryAgent(self._run)

    def argv(self) -> list[str]:
        """Return a command that runs this agent. Its files last until this process exits."""
        if not self._argv:
            folder = Path(tempfile.mkdtemp(prefix="scripted-agent-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            script, log = folder / "script.json", folder / "received.jsonl"
            attrs.evolve(self._script, sessions=self._script.sessions or str(folder)).save(script)
            self._logs.append(Log(log))
            self._argv = [sys.executable, "-m", "acp_client.testing", str(script), str(log)]
        return list(self._argv)

    async def serve(self, transport: Transport) -> None:
        """Start `transport`, be the agent at its end until either side stops, and close it."""
        await self._run(Wire(transport, lambda text: logger.debug("Agent stderr: %r", text)))

    def save(self, path: StrPath) -> None:
        """Write the script as JSON, for `python -m acp_client.testing PATH`."""
        self._script.save(make_way(path, '{\n "turns": ['))

    @property
    def received(self) -> list[Received]:
        """Every message that the agent has read so far, on any connection."""
        return [entry for log in self._logs for entry in log.read()]

    @property
    def methods(self) -> list[str]:
        """The methods of the client's requests and notifications, in order."""
        return [str(entry.method) for entry in self.received if "method" in entry.message]

    def params(self, method: str) -> list[Any]:
        """Return the params of each request or notification of this method from the client."""
        return [m.get("params") for m in self._messages(method) if "method" in m]

    def answers(self, method: str) -> list[Any]:
        """Return the `result`, or the `error`, of each answer to the agent's `method` requests."""
        return [
            m.get("error", m.get("result")) for m in self._messages(method) if "method" not in m
        ]

    async def wait_for(self, method: str, count: int = 1) -> None:
        """Wait until the agent has read `count` messages of this method, or answers to it."""
        await poll(lambda: len(self._messages(method)) >= count)

    def _messages(self, method: str) -> list[dict[str, Any]]:
        return [entry.message for entry in self.received if entry.method == method]

    async def _run(self, wire: Wire) -> int:
        return await Server(Peer(wire, self._script, self._store), self._logs[0]).run()
