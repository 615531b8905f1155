"""What the agent will say, encoded, beside what a client that misses nothing must report."""

import marshal
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import orjson

from .server import serving

Raw = dict[str, Any]

_AGENT = Path(__file__).with_name("agent.py")
_INFO = {"name": "benchmark", "version": "1"}
_CAPABILITIES = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
_OPTIONS = [
    {"optionId": "once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "always", "name": "Always allow", "kind": "allow_always"},
    {"optionId": "no", "name": "Reject", "kind": "reject_once"},
]


@attrs.frozen
class Work:
    """A job for the programs in `clients`, and the report that shows it done."""

    job: Raw
    count: int
    checksum: int
    server: Callable[[], AbstractContextManager[str]] | None = None
    """Runs a remote agent, whose URL takes the place of the job's `agent`."""

    @classmethod
    def finding(cls, job: Raw, texts: list[str]) -> "Work":
        return cls(job, len(texts), zlib.crc32("".join(texts).encode()))


def chunk(text: str, kind: str = "agent_message_chunk") -> Raw:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def telling_text(update: Raw) -> str:
    """Return from the wire form what `Tally.see` takes from the typed one."""
    match update:
        case {"content": {"text": str(text)}} | {"content": [{"newText": str(text)}, *_]}:
            return text
        case {"toolCallId": str(text)} | {"entries": [*_, {"content": str(text)}]}:
            return text
    return str(update["sessionUpdate"])


class Script:
    """Built round by round. A round is one turn of every session."""

    def __init__(self, sessions: int = 1, version: int = 1, mcp_over_acp: bool = False) -> None:
        self._mcp_over_acp = mcp_over_acp
        self._version = version
        self._sessions = sessions
        self._rounds: list[tuple[list[tuple[str, bytes, bytes]], bytes]] = []
        self._steps: list[tuple[str, bytes, bytes]] = []
        self._unwritten: list[bytes] = []
        self._spoken: set[int] = set()
        self._count = 0
        self._checksums: dict[int, int] = defaultdict(int)

    def update(self, update: Raw, session: int = 0) -> None:
        self._add(session, {"method": "session/update"}, {"update": update})
        self._count += 1
        if update["sessionUpdate"] == "agent_message_chunk":
            self._spoken.add(session)
        text = telling_text(update).encode()
        self._checksums[session] = zlib.crc32(text, self._checksums[session])

    def state(self, state: str, **fields: str) -> None:
        """Report a v2 state, which steers the turn and is not tallied."""
        update = {"sessionUpdate": "state_update", "state": state, **fields}
        self._add(0, {"method": "session/update"}, {"update": update})

    def request(self, method: str, params: Raw, expect: str) -> None:
        """Ask the client something, and go on only if `expect` is in its answer."""
        self._add(0, {"id": len(self._steps), "method": method}, params)
        self._steps.append(("", self._take(), expect.encode()))

    def ask(self, **call: object) -> None:
        """Ask for permission, and go on only if it is given once."""
        params = {"toolCall": call, "options": _OPTIONS}
        self.request("session/request_permission", params, expect='"once"')

    def call_tool(self, name: str, arguments: Raw, expect: str) -> None:
        call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        number = len(self._steps) + 1
        if self._mcp_over_acp:
            self.request("mcp/message", {"serverId": "$ID", "requestId": number, **call}, expect)
        else:
            line = orjson.dumps({"jsonrpc": "2.0", "id": number, **call}) + b"\n"
            self._steps.append(("tools", line, expect.encode()))

    def edit(self, path: Path) -> None:
        self._steps.append((str(path), b"", b""))

    def flush(self) -> None:
        """End a write here. Otherwise all that precedes a request or response is one write."""
        self._steps.append(("", self._take(), b""))

    def end_round(self) -> None:
        """A turn with no text stays open a while for late text, which is not what we time."""
        for session in range(self._sessions):
            if session not in self._spoken:
                self.update(chunk("Done."), session)
        self._spoken.clear()
        self._rounds.append((self._steps, self._take()))
        self._steps = []

    def save(self, folder: Path, **job: object) -> Work:
        if self._steps or self._unwritten:
            self.end_round()
        path = folder / "script"
        results = map(orjson.dumps, self._initialize_and_prompt_results())
        path.write_bytes(marshal.dumps((self._sessions, *results, self._rounds)))
        defaults = {
            "agent": [sys.executable, "-I", "-S", str(_AGENT), str(path)],
            "cwd": str(folder),
            "task": "stream",
            "version": self._version,
            "sessions": self._sessions,
            "turns": len(self._rounds),
        }
        return Work(defaults | job, self._count, sum(self._checksums.values()))

    def save_as_remote(self, folder: Path, scheme: str) -> Work:
        work = self.save(folder)
        [(_, updates)] = self._rounds
        return attrs.evolve(work, server=partial(serving, scheme, updates))

    def _initialize_and_prompt_results(self) -> tuple[Raw, Raw]:
        if self._version == 2:
            hello = {"protocolVersion": 2, "info": _INFO, "capabilities": {"session": {}}}
            return hello, {"messageId": "0"}
        offered = _CAPABILITIES | ({"mcpCapabilities": {"acp": True}} if self._mcp_over_acp else {})
        return {"protocolVersion": 1, "agentCapabilities": offered}, {"stopReason": "end_turn"}

    def _add(self, session: int, head: Raw, params: Raw) -> None:
        params = {"sessionId": f"session-{session:05d}", **params}
        message = {"jsonrpc": "2.0", **head, "params": params}
        self._unwritten.append(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))

    def _take(self) -> bytes:
        data = b"".join(self._unwritten)
        self._unwritten.clear()
        return data
