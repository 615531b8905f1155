"""What a probe drives an agent with: one connection, its transcript and its scratch folder.

Every wait ends. One that is given up says why in the transcript, where the rules will find it, and
ends the probe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import attrs
import orjson
import trio

from ..base.limits import MIB
from ..base.timeouts import Timeouts
from ..base.version import __version__
from ..errors import AcpError, ConnectionClosed
from ..rpc.call import Call
from ..rpc.clock import Reason
from ..rpc.connection import Connection, Direction
from ..transport.agent_process import AgentProcess
from .events import Event, Exchange, Turn
from .raw import Json, string
from .rules.base import Fault
from .settings import CheckOptions, Prompts
from .stage import Stage
from .tamper import Tampered
from .transcript import Transcript

INPUT_FILE = "hello.txt"
NO_SUCH = "acp-client-check-no-such-thing"
PING = "_acp_client/ping"
INFO = {"name": "acp-client-check", "version": __version__}

MOST_LINES = 100_000
_MOST_BYTES = 128 * MIB
_ELICITATION: Json = {"elicitation": {"form": {}, "url": {}}}
EVERYTHING: dict[int, Json] = {
    1: {
        "fs": {"readTextFile": True, "writeTextFile": True},
        "terminal": True,
        "auth": {"terminal": True},
        "session": {"compaction": {}, "notices": {}, "configOptions": {"boolean": {}}},
        "plan": {},
        "subagents": {},
        **_ELICITATION,
    },
    2: {"auth": {"terminal": {}}, **_ELICITATION},
}


class Abandoned(Exception):
    """The probe cannot go on."""


@contextmanager
def _echoing() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise Abandoned(f"A value from the agent cannot be sent back to it: {error}") from None


@attrs.frozen
class Setup:
    """What all the probes of a run share."""

    options: CheckOptions
    version: int
    timeouts: Timeouts
    quick: Timeouts
    """For what takes an agent no work."""


class _Awaited(Call):
    """Holds a request's timer, which in a v2 turn outlasts the response."""

    wake: Callable[[], object]
    expired = ""

    def answered(self, result: Any) -> None:
        pass  # the transcript has it

    def failed(self, error: AcpError) -> None:
        pass

    def expire(self, reason: Reason) -> None:
        self.expired = f"nothing came for {self.silence:g} s ({self.timeouts.silence})"
        self.wake()


class Driver:
    def __init__(
        self, setup: Setup, connection: Connection, transcript: Transcript, folder: Path
    ) -> None:
        assert isinstance(connection.transport, Tampered)
        self.setup = setup
        self.version = setup.version
        self.prompts = setup.options.get("prompts") or Prompts()
        self.connection = connection
        self.wire = connection.transport
        inner = self.wire.inner
        self.process = inner if isinstance(inner, AgentProcess) else None
        self.t = transcript
        self.folder = folder
        self.stage = Stage(connection, transcript, folder, setup.options)
        self.owed = True
        """Cleared by a probe before it sends what an agent need not survive."""
        self.created: list[str] = []
        self.flooded = ""
        """Says so, if the agent sent more than a transcript keeps."""
        self._bytes = 0
        self._timers: dict[Exchange, _Awaited] = {}
        self._changed = trio.lowlevel.ParkingLot()
        self._started_at = trio.current_time()
        connection.add_tap(self._tap)
        connection.on_close.append(self._wake)
        transcript.secrets.update(self.wire.secrets)

    def _tap(self, direction: Direction, line: bytes) -> None:
        self._bytes += len(line)
        if len(self.t.events) < MOST_LINES and self._bytes <= _MOST_BYTES:
            self.t.add(trio.current_time() - self._started_at, direction == "in", line)
            self._wake()
        elif not self.flooded:
            self.flooded = f"The traffic passed {MOST_LINES:,} lines or {_MOST_BYTES // MIB} MiB."
            self.connection.close(ConnectionClosed(self.flooded))

    def _wake(self) -> None:
        self._changed.unpark_all()

    def note(self, rule: str, fault: Fault, event: Event | None = None) -> None:
        """Give a rule a finding from off the wire."""
        self.t.facts.setdefault(rule, []).append((event or self.t.events[-1], fault))

    async def until(self, is_done: Callable[[], object], seconds: float) -> bool:
        """Wait for the transcript to show something, or for the connection to end."""
        with trio.move_on_after(seconds):
            while not is_done() and self.connection.error is None:
                await self._changed.park()
        return bool(is_done())

    async def settle(self) -> None:
        """Leave time for what should not come."""
        await trio.sleep(self.connection.limits.replay_settle_seconds)

    def notify(self, method: str, params: Json) -> None:
        with _echoing():
            self.connection.post(method, params)

    def send(
        self, method: str, params: Any, purpose: str = "step", timeouts: Timeouts | None = None
    ) -> Exchange:
        """`purpose` is the id of the rule that the request is for, if there is one."""
        self._check_open()
        usual = Timeouts(self.setup.timeouts.silence)  # the deadline is for the whole probe
        call = _Awaited(self.connection, method, timeouts or usual, None)
        call.wake = self._wake
        with _echoing():
            self.connection.begin(call, params)
        exchange = self._label(purpose)
        self._timers[exchange] = call
        return exchange

    async def send_as(self, request_id: object, purpose: str, end: bytes = b"\n") -> Exchange:
        """Send a ping with an id, or a line end, of the probe's choosing."""
        self._check_open()
        ping = {"jsonrpc": "2.0", "id": request_id, "method": PING, "params": {}}
        await self.connection.send_raw(orjson.dumps(ping) + end)
        return self._label(purpose)

    def _label(self, purpose: str) -> Exchange:
        self._check_open()
        exchange = self.t.sent[-1]
        exchange.purpose, exchange.owed = purpose, self.owed
        return exchange

    def _check_open(self) -> None:
        if self.connection.error is not None:
            raise Abandoned(str(self.connection.error))

    async def wait(self, call: Exchange, is_done: Callable[[], object] | None = None) -> Exchange:
        """Wait for a response, or for `is_done`, under the request's timer."""
        done, timer = is_done or (lambda: call.response), self._timers.pop(call, None)
        if timer is None:
            limit = self.setup.quick.silence
            await self.until(done, limit.seconds)
            why = f"nothing came within {limit.seconds:g} s ({limit})"
        else:
            await self.until(lambda: done() or timer.expired, math.inf)
            self.connection.finish(timer)
            why = timer.expired
        if not done():
            self.give_up(call, why)
        return call

    def give_up(self, call: Exchange, why: str) -> NoReturn:
        closed = self.connection.error
        call.given_up = "the connection ended" if closed else why
        what = "The turn did not end" if call.response else f"{call.method} got no response"
        raise Abandoned(f"{what}: {call.given_up}.\n{closed or self.connection.describe()}".strip())

    async def call(self, method: str, params: Any, purpose: str = "step") -> Exchange:
        return await self.wait(self.send(method, params, purpose))

    async def ping(self, purpose: str = "step", **params: Any) -> Exchange:
        """Send a custom request. Any response shows that the agent has read this far."""
        return await self.wait(self.send(PING, params, purpose, self.setup.quick))

    def greeting(self, capabilities: Json | None = None) -> Json:
        """Serve the capabilities, and return the `initialize` params that advertise them."""
        offered = EVERYTHING[self.version] if capabilities is None else capabilities
        self.stage.offer(offered, self.process.environment if self.process else None)
        if self.version == 1:
            return {"protocolVersion": 1, "clientInfo": INFO, "clientCapabilities": offered}
        return {"protocolVersion": 2, "info": INFO, "capabilities": offered}

    async def hello(self, params: Json, purpose: str) -> Exchange:
        startup = Timeouts(self.setup.timeouts.startup)
        return await self.wait(self.send("initialize", params, purpose, startup))

    async def initialize(
        self, params: Json | None = None, purpose: str = "initialize.succeeds"
    ) -> None:
        """Initialize, and sign in if the user asked for that."""
        call = await self.hello(params or self.greeting(), purpose)
        if not call.ok:
            raise Abandoned(call.outcome)
        if self.t.version != self.version:
            raise Abandoned(f"The agent speaks v{self.t.version}, not v{self.version}.")
        if method := self.setup.options.get("sign_in"):
            offered = [string(m.get("id", m.get("methodId"))) for m in self.t.sign_in_methods()]
            if method not in offered:
                listed = ", ".join(offered) or "none"
                raise Abandoned(f"The agent has no sign-in method {method!r}. It has: {listed}.")
            await self.sign_in(method, "auth.sign-in")

    async def sign_in(self, method: str, purpose: str) -> None:
        name = "authenticate" if self.version == 1 else "auth/login"
        await self.call(name, {"methodId": method}, purpose)

    def setup_params(self, folder: Path | None = None, **extra: Any) -> Json:
        return {"cwd": str(folder or self.folder), "mcpServers": [], **extra}

    async def try_session(self, purpose: str, folder: Path | None = None, **extra: Any) -> str:
        """Return the id of a new session, or an empty string if it was refused."""
        call = await self.call("session/new", self.setup_params(folder, **extra), purpose)
        if session := string(call.result.get("sessionId")):
            self.created.append(session)
            self.stage.folders[session] = folder or self.folder
        return session

    async def new_session(self, folder: Path | None = None, **extra: Any) -> str:
        if not self.t.offers("sessions"):
            raise Abandoned("The agent does not advertise sessions.")
        purpose = "session.second" if self.created else "session.new"
        if session := await self.try_session(purpose, folder, **extra):
            return session
        call = self.t.sent[-1]
        raise Abandoned("session/new gave no sessionId." if call.ok else call.outcome)

    async def start(self) -> str:
        await self.initialize()
        return await self.new_session()

    def workspace(self, name: str = "") -> Path:
        """Make a folder with the file that the tools prompt reads."""
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        (folder / INPUT_FILE).write_text("Hello from the conformance check.\n", "utf-8")
        return folder

    def prompt_params(self, session: str, text: str, *blocks: Json, **extra: Any) -> Json:
        text = text.replace("{dir}", str(self.stage.folders.get(session, self.folder)))
        return {"sessionId": session, "prompt": [{"type": "text", "text": text}, *blocks], **extra}

    def begin(
        self, session: str, text: str, purpose: str = "step", *blocks: Json, **extra: Any
    ) -> Turn:
        params = self.prompt_params(session, text, *blocks, **extra)
        self.send("session/prompt", params, purpose, Timeouts(self.setup.timeouts.tool))
        return self.t.turns[-1]

    async def finish(self, turn: Turn) -> Turn:
        await self.wait(turn.call, lambda: turn.end and turn.call.response)
        return turn

    async def turn(
        self, session: str, text: str, purpose: str = "step", *blocks: Json, **extra: Any
    ) -> Turn:
        return await self.finish(self.begin(session, text, purpose, *blocks, **extra))

    async def during(self, turn: Turn, is_ready: Callable[[], object], seconds: float) -> bool:
        """Wait for a moment in a turn, and say whether the turn is still running."""
        timer = self._timers[turn.call]
        await self.until(lambda: turn.end or timer.expired or is_ready(), seconds)
        return not (turn.end or timer.expired or self.connection.error)
