"""Acts as the agent of a recording.

The recorded agent's lines are sent in order. Where the recorded client spoke, the replay waits for
the live one to do the same: a request or notification is matched by its method and session, and an
answer by its id. Nothing else in them is compared. A switch of mode before a session's first prompt
may be in the recording alone, or come from the live client alone.
"""

from __future__ import annotations

import itertools
import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterator

import trio

from ...base.paths import StrPath
from ...base.text import excerpt
from ...errors import INTERNAL_ERROR
from ...protocol.raw import Raw, dumps, session_id_of
from ...recording import Record, RecordingError, read_recording
from ...rpc.call import CANCEL_REQUEST
from ...transport.base import Transport
from ..hosting import InMemoryAgent, run_on_stdio
from ..wire import Wire, error_body
from .modes import Modes

logger = logging.getLogger("acp_client")


class ReplayAgent:
    """`speed` is 1 for the recorded pace, 2 for twice that, and `math.inf` for no waiting."""

    def __init__(self, path: StrPath, *, speed: float = math.inf) -> None:
        if not speed > 0:
            raise ValueError(f"speed must be above zero, not {speed!r}.")
        # Read through once, so that a damaged file is refused before any of it is played.
        if not sum(1 for _ in read_recording(path)):
            raise RecordingError(f"{excerpt(str(path))} has no messages to replay.")
        self._path = os.path.abspath(os.path.expanduser(path))
        self._speed = speed

    def transport(self) -> Transport:
        """Return a new connection's worth of this agent, running in memory."""
        return InMemoryAgent(self._run)

    def argv(self) -> list[str]:
        """Return a command that runs this agent."""
        return [sys.executable, "-m", "acp_client", "replay", f"--speed={self._speed}", self._path]

    async def serve(self, transport: Transport) -> None:
        """Start `transport`, be the agent at its end until the client leaves, and close it."""
        await self._run(Wire(transport, lambda text: logger.info("%s", text.strip())))

    def serve_stdio(self) -> None:
        """Be the agent on this process's stdin and stdout, until stdin ends."""
        run_on_stdio(self._run)

    async def _run(self, wire: Wire) -> int:
        return await _Replay(wire, read_recording(self._path), self._speed).run()


def _is_request(message: Raw) -> bool:
    return "method" in message and "id" in message


def _name(message: Raw) -> str:
    """Say what a message is. Two that have the same name stand for each other."""
    if "method" not in message:
        return f"an answer to request {message.get('id')!r}"
    session_id = session_id_of(message.get("params"))
    return str(message["method"]) + ("" if session_id is None else f" for session {session_id}")


def _tool_server(message: Raw) -> bytes | None:
    """Return the name of the server that `tools=` has added, which differs from run to run."""
    match message:
        case {"params": {"mcpServers": [*_, {"name": str(name)}]}}:
            return name.encode() if re.fullmatch("py[0-9a-f]{6}", name) else None
    return None


class _Replay:
    def __init__(self, wire: Wire, records: Iterator[Record], speed: float) -> None:
        self._wire = wire
        self._records = records
        self._speed = speed
        self._early: list[Raw] = []
        """What the client has sent and the recording has not reached."""
        self._unanswered: dict[str, Raw | None] = {}
        """Each live request by the `repr` of its recorded id, or None if the client left it out."""
        self._modes = Modes()
        self._tool_servers: dict[bytes, bytes] = {}
        """The live name for each recorded one."""
        self._working: set[str | None] = set()
        """The sessions that have reported work, as v2 does, and no end of it."""
        self._arrived = trio.lowlevel.ParkingLot()
        self._playing = False

    async def run(self) -> int:
        return await self._wire.run(self._receive)

    async def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return
        if isinstance(message, dict):
            self._early.append(message)
            self._arrived.unpark_all()
        if not self._playing:
            self._playing = True
            self._wire.tasks.start_soon(self._play)

    async def _play(self) -> None:
        then = 0.0
        for direction, records in itertools.groupby(self._records, lambda r: r.direction):
            expected = []
            for record in records:
                if direction == "in":
                    await trio.sleep(max(record.t - then, 0) / self._speed)
                    self._send(record)
                    await self._wire.drain()
                elif isinstance(record.message, dict):
                    expected.append(record.message)
                then = record.t
            await self._expect(expected)
        error = error_body(INTERNAL_ERROR, "The recording ends before this is answered")
        for live in filter(None, self._unanswered.values()):
            self._wire.send(id=live.get("id"), error=error)
        for session_id in self._working:
            idle = {"sessionUpdate": "state_update", "state": "idle", "stopReason": "error"}
            params = {"sessionId": session_id, "update": {**idle, "error": error}}
            self._wire.send(method="session/update", params=params)
        while True:
            self._refuse_early("has ended")
            await self._arrived.park()

    def _send(self, record: Record) -> None:
        line = record.raw + b"\n"
        match record.message:
            case {
                "params": {"update": {"sessionUpdate": "state_update", "state": state}} as params
            }:
                if state == "idle":
                    self._working.discard(session_id_of(params))
                else:
                    self._working.add(session_id_of(params))
            case {"id": key, **rest} if "method" not in rest and repr(key) in self._unanswered:
                if (live := self._unanswered.pop(repr(key))) is None:
                    return
                self._modes.note(live, rest.get("result"))
                if live.get("id") != key:
                    line = dumps({**rest, "id": live.get("id")}) + b"\n"
        for recorded, name in self._tool_servers.items():
            line = line.replace(recorded, name)
        self._wire.write(line)

    async def _expect(self, expected: list[Raw]) -> None:
        """Wait for these messages, in any order."""
        # Giving a request up depends on the recorded client's timers, not on what it was told.
        expected = [message for message in expected if message.get("method") != CANCEL_REQUEST]
        while expected := [message for message in expected if not self._take(message)]:
            # While the client owes an answer, whatever else it sends may merely be early.
            if all("method" in message for message in expected):
                self._refuse_early(f"has {_name(expected[0])} next")
            if not _is_request(expected[0]):
                self._wire.stderr(excerpt(f"The replay waits for {_name(expected[0])}.") + "\n")
            await self._arrived.park()

    def _take(self, recorded: Raw) -> bool:
        name, mode = _name(recorded), self._modes.switch(recorded)
        for index, live in enumerate(self._early):
            if _name(live) == name and self._modes.switch(live) == mode:
                del self._early[index]
                if (then := _tool_server(recorded)) and (now := _tool_server(live)):
                    self._tool_servers[then] = now
                if _is_request(recorded):
                    self._unanswered[repr(recorded["id"])] = live
                    self._modes.note(live)
                return True
        others = (m for m in self._early if _is_request(m) and self._modes.switch(m) is None)
        if mode is not None and any(others):
            self._unanswered[repr(recorded["id"])] = None
            return True
        return False

    def _refuse_early(self, state: str) -> None:
        for live in filter(_is_request, self._early):
            if self._modes.switch(live) is not None:
                self._wire.send(id=live["id"], result=self._modes.grant(live))
            else:
                text = f"The client sent {_name(live)}, but the recording {state}"
                self._wire.refuse(live["id"], INTERNAL_ERROR, text)
        self._early.clear()
