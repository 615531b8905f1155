"""What a probe drives an agent with: one connection, its transcript and its scratch folder.

Every wait ends. One that is given up says why in the transcript, where the rules will find it, and
ends the probe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import attrs
import orjson
import trio

from ...api.connection import Connection
from ...base.limits import KIB, MIB, Limits
from ...base.timeouts import Setting, Timeouts
from ...base.version import __version__
from ...errors import AcpError, ConnectionClosed
from ...protocol.raw import Raw, string
from ...rpc.framing import encode
from ...transport.agent_process import AgentProcess
from ..rules.base import Fault
from ..traffic.events import CONNECTION_ENDED, Event, Exchange, Turn
from ..traffic.transcript import Transcript
from .settings import CheckOptions, Prompts
from .stage import Stage
from .tamper import Tampered

INPUT_FILE = "hello.txt"
NO_SUCH = "acp-client-check-no-such-thing"
PING = "_acp_client/ping"
INFO = {"name": "acp-client-check", "version": __version__}

MOST_LINES = 100_000
_MOST_BYTES = 128 * MIB
_ELICITATION: Raw = {"elicitation": {"form": {}, "url": {}}}
EVERYTHING: dict[int, Raw] = {
    1: {
        "fs": {"readTextFile": True, "writeTextFile": True},
        "terminal": True,
        "auth": {"terminal": True},
        "session": {
            **{name: {} for name in ("compaction", "notices", "promptSuggestions", "cursors")},
            "configOptions": {"boolean": {}},
        },
        "plan": {},
        "subagents": {},
        **_ELICITATION,
    },
    2: {
        "auth": {"terminal": {}},
        "session": {"promptSuggestions": {}, "commands": {"skill": {}}},
        **_ELICITATION,
    },
}


class Abandoned(Exception):
    """The probe cannot go on."""


@contextmanager
def _echoing() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Abandoned(f"A value from the agent cannot be sent back to it: {error}") from None


@attrs.frozen
class Setup:
    """What all the probes of a run share."""

    options: CheckOptions
    version: int
    timeouts: Timeouts
    quick: Setting
    """The silence allowed for what takes an agent no work."""
    limits: Limits


class Driver:
    def __init__(
        self, setup: Setup, connection: Connection, transcript: Transcript, folder: Path
    ) -> None:
        assert isinstance(connection.transport, Tampered)
        self.setup = setup
        self.version = setup.version
        self.prompts = setup.options.get("prompts") or Prompts()
        self.limits = setup.limits
        self.connection = connection
        self.wire = connection.transport
        inner = self.wire.inner
        self.process = inner if isinstance(inner, AgentProcess) else None
        self.t = transcript
        self.folder = folder
        self.stage = Stage(connection, self.wire, transcript, folder, setup.options)
        self.owed = True
        """Cleared by a probe before it sends what an agent need not survive."""
        self.created: list[str] = []
        self.flooded = ""
        """Says so, if the agent sent more than a transcript keeps."""
        self._bytes = 0
        self._patience: dict[Exchange, Setting] = {}
        self._heard_at = 0.0
        self._changed = trio.lowlevel.ParkingLot()
        self._started_at = trio.current_time()
        connection.add_tap(self._tap)
        self.wire.cleanups.append(self._closed)
        transcript.secrets.update(self.wire.secrets)

    def _tap(self, direction: str, line: bytes) -> None:
        self._bytes += len(line)
        if len(self.t.events) < MOST_LINES and self._bytes <= _MOST_BYTES:
            event = self.t.add(self._now(), direction == "in", line)
            if event.form == "response" or (event.inbound and event.form != "junk"):
                self._heard_at = event.t
            self._changed.unpark_all()
        elif not self.flooded:
            self.flooded = f"The traffic passed {MOST_LINES:,} lines or {_MOST_BYTES // MIB} MiB."
            self.wire.break_off(self.flooded)

    def _now(self) -> float:
        return trio.current_time() - self._started_at

    async def _closed(self) -> None:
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
        await trio.sleep(self.limits.replay_settle_seconds)

    async def notify(self, method: str, params: Raw) -> None:
        with _echoing():
            await self.connection.notify(method, params)

    async def send(
        self, method: str, params: Any, purpose: str = "step", silence: Setting | None = None
    ) -> Exchange:
        """`purpose` is the id of the rule that the request is for, if there is one."""

        async def request() -> None:
            # The transcript has the answer. The timer is ours, since a v2 turn outlasts that.
            with suppress(AcpError):
                await self.connection.request(
                    method, params, timeout_ms=math.inf, deadline_ms=math.inf
                )

        self._check_open()
        with _echoing():
            encode(params, self.limits.max_message_bytes - KIB)
        count = len(self.t.sent)
        self.wire.tasks.start_soon(request)
        await self.until(lambda: len(self.t.sent) > count, math.inf)
        return self._label(count, purpose, silence or self.setup.timeouts.silence)

    async def send_as(self, request_id: object, purpose: str, end: bytes = b"\n") -> Exchange:
        """Send a ping with an id, or a line end, of the probe's choosing."""
        self._check_open()
        ping = {"jsonrpc": "2.0", "id": request_id, "method": PING, "params": {}}
        count = len(self.t.sent)
        await self.connection.send_raw(orjson.dumps(ping) + end)
        return self._label(count, purpose, self.setup.quick)

    def _label(self, position: int, purpose: str, silence: Setting) -> Exchange:
        if len(self.t.sent) <= position:
            raise Abandoned(str(self.connection.error))
        exchange = self.t.sent[position]
        exchange.purpose, exchange.owed = purpose, self.owed
        self._patience[exchange] = silence
        return exchange

    def _check_open(self) -> None:
        if self.connection.error is not None:
            raise Abandoned(str(self.connection.error))

    async def _outlasts(self, call: Exchange, is_done: Callable[[], object]) -> bool:
        """Wait for `is_done`, and say whether the agent fell silent or left before that."""
        limit = self._patience[call].seconds
        while not is_done():
            left = max(call.request.t, self._heard_at) + limit - self._now()
            if self.connection.error or (left <= 0 and not self.stage.is_serving):
                return True
            await self.until(is_done, left if left > 0 else limit)
        return False

    async def wait(self, call: Exchange, is_done: Callable[[], object] | None = None) -> Exchange:
        """Wait for a response, or for `is_done`, for as long as the agent is not silent."""
        if await self._outlasts(call, is_done or (lambda: call.response)):
            limit = self._patience[call]
            self.give_up(call, f"nothing came for {limit.seconds:g} s ({limit})")
        return call

    def give_up(self, call: Exchange, why: str) -> NoReturn:
        closed = self.connection.error
        call.given_up = CONNECTION_ENDED if closed else why
        what = "The turn did not end" if call.response else f"{call.method} got no response"
        raise Abandoned(f"{what}: {call.given_up}.\n{closed or self.wire.describe()}".strip())

    async def call(self, method: str, params: Any, purpose: str = "step") -> Exchange:
        return await self.wait(await self.send(method, params, purpose))

    async def ping(self, purpose: str = "step", **params: Any) -> Exchange:
        """Send a custom request. Any response shows that the agent has read this far."""
        return await self.wait(await self.send(PING, params, purpose, self.setup.quick))

    async def outlives(self, purpose: str, *inputs: bytes | tuple[str, Raw]) -> None:
        """Send odd lines or notifications, then a ping, which the agent may not live to get."""
        self._check_open()
        count = len(self.t.sent)
        try:
            for each in inputs:
                raw = self.connection.send_raw
                await (raw(each) if isinstance(each, bytes) else self.notify(*each))
            await self.ping(purpose)
        except (Abandoned, ConnectionClosed):
            if len(self.t.sent) == count:
                self.note(purpose, "The connection ended after this.")
            raise

    def greeting(self, capabilities: Raw | None = None) -> Raw:
        """Serve the capabilities, and return the `initialize` params that advertise them."""
        offered = EVERYTHING[self.version] if capabilities is None else capabilities
        self.stage.offer(offered, self.process.environment if self.process else None)
        if self.version == 1:
            return {"protocolVersion": 1, "clientInfo": INFO, "clientCapabilities": offered}
        return {"protocolVersion": 2, "info": INFO, "capabilities": offered}

    async def hello(self, params: Raw, purpose: str) -> Exchange:
        startup = self.setup.timeouts.startup
        return await self.wait(await self.send("initialize", params, purpose, startup))

    async def initialize(
        self, params: Raw | None = None, purpose: str = "initialize.succeeds"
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

    def setup_params(self, folder: Path | None = None, **extra: Any) -> Raw:
        """An extra that is None takes its field out."""
        params = {"cwd": str(folder or self.folder), "mcpServers": [], **extra}
        return {key: value for key, value in params.items() if value is not None}

    async def try_session(
        self, purpose: str, folder: Path | None = None, method: str = "session/new", **extra: Any
    ) -> str:
        """Return the id of a new session, or an empty string if it was refused."""
        call = await self.call(method, self.setup_params(folder, **extra), purpose)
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

    def prompt_params(self, session: str, text: str, *blocks: Raw, **extra: Any) -> Raw:
        text = text.replace("{dir}", str(self.stage.folders.get(session, self.folder)))
        return {"sessionId": session, "prompt": [{"type": "text", "text": text}, *blocks], **extra}

    async def begin(
        self, session: str, text: str, purpose: str = "step", *blocks: Raw, **extra: Any
    ) -> Turn:
        params = self.prompt_params(session, text, *blocks, **extra)
        await self.send("session/prompt", params, purpose, self.setup.timeouts.tool)
        return self.t.turns[-1]

    async def finish(self, turn: Turn) -> Turn:
        await self.wait(turn.call, lambda: turn.end and turn.call.response)
        return turn

    async def turn(
        self, session: str, text: str, purpose: str = "step", *blocks: Raw, **extra: Any
    ) -> Turn:
        return await self.finish(await self.begin(session, text, purpose, *blocks, **extra))

    async def during(self, turn: Turn, is_ready: Callable[[], object], seconds: float) -> bool:
        """Wait for a moment in a turn, and say whether the turn is still running."""
        with trio.move_on_after(seconds):
            if await self._outlasts(turn.call, lambda: turn.end or is_ready()):
                return False
        return not (turn.end or self.connection.error)
