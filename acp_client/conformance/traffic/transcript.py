"""The traffic of one connection, indexed as it is added. No I/O, and no judgement.

Adding a line takes constant time, and any line can be added. Probes wait on the same index that
rules read afterwards.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from sys import intern
from typing import Any, Literal

from ...protocol.raw import Raw, dig, is_on, obj, objects, show, string
from .events import HISTORY_KINDS, Event, Exchange, Replay, Span, Turn, parse

Medium = Literal["stdio", "memory", "websocket", "http", "recording"]

_PLAIN = {"jsonrpc", "method", "params"}
_MOST_OPEN = 100  # turns of one session that a single message can affect
_FEATURES = {
    "load": ("loadSession", "session"),
    "resume": ("sessionCapabilities.resume", "session"),
    "list": ("sessionCapabilities.list", "session"),
    "close": ("sessionCapabilities.close", "session"),
    "delete": ("sessionCapabilities.delete", "session.delete"),
    "title": ("sessionCapabilities.title", "session.title"),
    "archive": ("sessionCapabilities.archive", "session.archive"),
    "fork": ("sessionCapabilities.fork", "session.fork"),
    "options": ("sessionCapabilities.options", "session.options"),
    "session status": ("sessionCapabilities.status", "session.status"),
    "providers": ("providers", "providers"),
    "skills": ("", "session.prompt.skill"),
    "SSE MCP": ("mcpCapabilities.sse", "session.mcp.sse"),
    "directories": ("sessionCapabilities.additionalDirectories", "session.additionalDirectories"),
    "system prompt": ("sessionCapabilities.systemPrompt", "session.systemPrompt"),
    "system prompt override": (
        "sessionCapabilities.systemPrompt.mode.override",
        "session.systemPrompt.mode.override",
    ),
    "image": ("promptCapabilities.image", "session.prompt.image"),
    "audio": ("promptCapabilities.audio", "session.prompt.audio"),
    "embedded context": ("promptCapabilities.embeddedContext", "session.prompt.embeddedContext"),
    "HTTP MCP": ("mcpCapabilities.http", "session.mcp.http"),
    "stdio MCP": ("", "session.mcp.stdio"),
    "sessions": ("", "session"),
    "auth status": ("auth.status", "auth.status"),
    "logout": ("auth.logout", ""),
}
"""Where v1 and v2 advertise each feature. An empty path means that there is no gate."""
GATED_METHODS = {
    **{f"session/{name}": name for name in ("load", "resume", "list", "close", "delete")},
    **{f"session/{name}": name for name in ("archive", "fork", "options")},
    "session/new": "sessions",
    "session/unarchive": "archive",
    "session/set_title": "title",
    "session/status": "session status",
    "providers/list": "providers",
    "auth/status": "auth status",
    "auth/logout": "logout",
    "logout": "logout",
}
"""The feature that each optional method of an agent needs."""
STOPPERS = ("session/cancel", "session/close", "session/delete", "session/archive")


class Transcript:
    def __init__(self, name: str, medium: Medium, version: int = 1) -> None:
        self.name = name
        self.medium = medium
        self.version = version
        """That of the `initialize` result's body, once there is one."""
        self.handshake: Exchange | None = None
        self.facts: dict[str, list[tuple[Event, str | Literal[False] | None]]] = {}
        """What a probe found off the wire, by rule: in files, processes or an MCP server."""
        self.secrets: set[str] = set()
        self.events: list[Event] = []
        self.received: list[Event] = []
        self.flawed: list[Event] = []
        """Lines from the agent that are not a strictly valid JSON-RPC object."""
        self.malformed_sent: list[Event] = []
        self.strays: list[Event] = []
        """Responses from the agent that match no open request."""
        self.sent: list[Exchange] = []
        self.asked: list[Exchange] = []
        self.turns: list[Turn] = []
        self.replays: list[Replay] = []
        self.turns_of: dict[str, list[Turn]] = defaultdict(list)
        self.sessions: dict[str, Exchange] = {}
        """The request that first set each session up."""
        self.children: dict[str, Event] = {}
        """The first announcement of each child session."""
        self._by_name: dict[tuple[bool, str], list[Event]] = defaultdict(list)
        self._by_kind: dict[str, list[Event]] = defaultdict(list)
        self._exchanges: dict[tuple[bool, str], list[Exchange]] = defaultdict(list)
        self._pending: dict[tuple[bool, str], deque[Exchange]] = defaultdict(deque)
        self._spans: dict[Exchange, Span] = {}
        self._open: dict[str, dict[Turn, None]] = defaultdict(dict)
        self._focus: dict[str, Span] = {}
        self._keys: dict[tuple[str, str], Exchange] = {}

    @property
    def greeting(self) -> Raw:
        """The `initialize` result."""
        return self.handshake.result if self.handshake else {}

    def offers(self, feature: str) -> bool:
        if feature == "sign-in" or (feature == "logout" and self.version == 2):
            return bool(self.greeting.get("authMethods"))
        root = "agentCapabilities" if self.version == 1 else "capabilities"
        path = _FEATURES[feature][self.version - 1]
        return not path or is_on(dig(self.greeting, f"{root}.{path}"))

    def sign_in_methods(self) -> list[Raw]:
        """Those that the agent carries out itself."""
        methods = objects(self.greeting.get("authMethods"))
        return [method for method in methods if method.get("type") != "terminal"]

    def client_offers(self, path: str) -> bool:
        root = "clientCapabilities" if self.version == 1 else "capabilities"
        return self.handshake is not None and is_on(dig(self.handshake.params, f"{root}.{path}"))

    def calls(self, *methods: str) -> list[Exchange]:
        """The client's requests."""
        return self._merged(False, methods)

    def requests(self, *methods: str) -> list[Exchange]:
        """The agent's requests."""
        return self._merged(True, methods)

    def probed(self, purpose: str) -> list[Exchange]:
        return [call for call in self.sent if call.purpose == purpose and call.is_settled]

    def named(self, method: str, inbound: bool = True) -> list[Event]:
        """Requests and notifications alike."""
        return self._by_name.get((inbound, method), [])

    def methods(self) -> list[str]:
        """All that the agent called."""
        return [method for inbound, method in self._by_name if inbound]

    def updates(self, *kinds: str) -> list[Event]:
        found = [event for kind in kinds for event in self._by_kind.get(kind, ())]
        return sorted(found, key=lambda event: event.index) if len(kinds) > 1 else found

    def live(self, *kinds: str) -> Iterator[Event]:
        return (event for event in self.updates(*kinds) if not event.replayed)

    def add(self, t: float, inbound: bool, line: bytes) -> Event:
        message, strict = parse(line)
        event = Event(len(self.events), t, inbound, line)
        self.events.append(event)
        if type(message) is dict:
            event.kept = message
            if type(message.get("method")) is str:
                self._add_call(event, message)
            elif "method" not in message and (
                "id" in message or ("jsonrpc" in message and message.keys() & {"result", "error"})
            ):
                self._add_response(event, message)
        if inbound and event.form != "junk":
            self.received.append(event)
        if event.form == "junk" or not strict:
            (self.flawed if inbound else self.malformed_sent).append(event)
        return event

    def hang_up(self) -> None:
        """Note that the agent's input has ended. It owes its open turns no particular ending."""
        self._open.clear()
        self._focus.clear()
        self._spans.clear()

    def _merged(self, inbound: bool, methods: tuple[str, ...]) -> list[Exchange]:
        found = [each for method in methods for each in self._exchanges.get((inbound, method), ())]
        return sorted(found, key=lambda exchange: exchange.request.index)

    def _add_call(self, event: Event, message: Raw) -> None:
        params = obj(message.get("params"))
        event.method = intern(message["method"])
        event.session = intern(string(params.get("sessionId")))
        event.form = "request" if "id" in message else "notification"
        self._by_name[event.inbound, event.method].append(event)
        if event.inbound and event.method == "session/update":
            event.is_plain = message.keys() == _PLAIN and message["jsonrpc"] == "2.0"
            self._add_update(event, obj(params.get("update")))
        if event.form == "request":
            exchange = Exchange(event)
            (self.asked if event.inbound else self.sent).append(exchange)
            self._exchanges[event.inbound, event.method].append(exchange)
            self._pending[event.inbound, id_key(message["id"])].append(exchange)
            if not event.inbound:
                self._begin_span(exchange)
            elif turns := self._open.get(event.session):
                next(iter(turns)).requests.append(exchange)
        if not event.inbound:
            self._note_cancel(event, params)

    def _begin_span(self, call: Exchange) -> None:
        session = call.request.session
        if call.method == "session/prompt":
            if key := string(call.params.get("idempotencyKey")):
                first = self._keys.get((session, key))
                if first and (first.ok or not first.response):  # a refusal leaves its key free
                    return
                self._keys[session, key] = call
            turn = self._spans[call] = Turn(call, queued=bool(self._open[session]))
            turn.follows_directly = isinstance(self._focus.get(session), Turn)
            self.turns.append(turn)
            self.turns_of[session].append(turn)
            self._open[session][turn] = None
            if turn.queued:
                self.turns_of[session][-2].interrupted = True
            else:
                self._focus[session] = turn
        elif call.method in ("session/load", "session/resume"):
            asked = call.method == "session/load" or call.params.get("replayFrom") is not None
            replay = Replay(call, asked=asked, earlier=len(self.turns_of[session]))
            self._spans[call] = self._focus[session] = replay
            self.replays.append(replay)
            self.sessions.setdefault(session, call)

    def _note_cancel(self, event: Event, params: Raw) -> None:
        stopped: list[Span | None] = []
        if event.method in STOPPERS:
            stopped += islice(self._open.get(event.session, ()), _MOST_OPEN)
        elif event.method == "$/cancel_request":
            stopped += map(
                self._spans.get, self._pending.get((False, id_key(params.get("requestId"))), ())
            )
        for turn in stopped:
            if isinstance(turn, Turn) and turn.cancel is None:
                turn.cancel = event

    def _add_update(self, event: Event, update: Raw) -> None:
        kind = event.kind = intern(string(update.get("sessionUpdate")))
        event.message_id = intern(string(update.get("messageId")))
        self._by_kind[kind].append(event)
        self._infer_version(kind == "state_update")
        # A child's history is replayed within that of its root.
        announced = self.children.get(event.session)
        span = self._focus.get(announced.session if announced else event.session)
        if isinstance(span, Replay):
            event.replayed = span.end is None or (span.asked and kind in HISTORY_KINDS)
        if span and not announced:
            (span.updates if span.end is None else span.late).append(event)
        if kind.endswith("_chunk"):
            event.kept = None
        elif kind == "subagent_update":
            child = string(update.get("sessionId"))
            if child not in self.sessions:
                self.children.setdefault(child, event)
        elif kind == "state_update" and self.version == 2 and not event.replayed:
            self._add_state(event, update)

    def _add_state(self, event: Event, update: Raw) -> None:
        state, reason = update.get("state"), string(update.get("stopReason"))
        for turn in list(islice(self._open.get(event.session, ()), _MOST_OPEN)):
            if turn.queued and not turn.call.ok:
                break  # still held, so this state is that of earlier work
            if state in ("running", "requires_action"):
                turn.active = True
            elif state == "idle" and (turn.active or (reason and turn.call.ok)):
                self._end(turn, event, reason)

    def _add_response(self, event: Event, message: Raw) -> None:
        event.form = "response"
        key = (not event.inbound, id_key(message.get("id")))
        if not (waiting := self._pending.get(key)):
            if event.inbound:
                self.strays.append(event)
            return
        call = waiting.popleft()
        if not waiting:
            del self._pending[key]
        call.response = event
        event.method, event.session = call.method, call.request.session
        if not event.inbound:
            return
        if call.method == "initialize" and call.ok:
            self.handshake, self.version = call, body_version(call.result)
        elif session := string(call.result.get("sessionId")):
            self.sessions.setdefault(session, call)
        self._infer_version(call.method == "session/prompt" and "messageId" in call.result)
        span = self._spans.get(call)
        if isinstance(span, Replay):
            span.end = event
        elif isinstance(span, Turn) and span.end is None and (self.version == 1 or not call.ok):
            self._end(span, event, string(call.result.get("stopReason")))

    def _infer_version(self, only_v2_has_this: bool) -> None:
        """A log may begin after the greeting."""
        if only_v2_has_this and not self.handshake:
            self.version = 2

    def _end(self, turn: Turn, event: Event, reason: str) -> None:
        turn.end, turn.stop_reason = event, reason
        others = self._open[turn.session]
        del others[turn]
        if others:
            self._focus[turn.session] = next(iter(others))


def body_version(greeting: Raw) -> int:
    """The version whose shape an `initialize` result has, whatever number it gives."""
    number = greeting.get("protocolVersion")
    looks_old = "info" not in greeting and greeting.keys() & {"agentCapabilities", "agentInfo"}
    return 2 if type(number) is int and number >= 2 and not looks_old else 1


def id_key(request_id: Any) -> str:
    """Match 1, 1.0 and "1", so that a changed type is one fault and not also a lost response."""
    if type(request_id) is float and request_id.is_integer():
        request_id = int(request_id)
    return show(request_id) if isinstance(request_id, dict | list) else str(request_id)
