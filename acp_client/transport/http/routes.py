"""Which session each message over HTTP belongs to, and so which streams are needed. No I/O.

A session is listed for as long as something may still be sent for it or come for it.
"""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable

import attrs
import orjson

from ...errors import INTERNAL_ERROR
from ...protocol.dialect import BUSY
from ...protocol.raw import Raw, dumps, obj, session_id_of

may_matter = re.compile(rb'"(?:id"|s(?:ubagent|tate)_update")').search
"""Whether `Routes.received` may need to see any of some messages. Most need no parsing here."""

PROMPT = "session/prompt"

_LOAD = "session/load"
_OPENERS = (_LOAD, "session/resume")
_CLOSERS = ("session/close", "session/delete")
_RESTING_CHILDREN = 32  # each holds a socket


@attrs.define(eq=False)
class Post:
    body: bytes
    lane: Lane
    method: object = None
    is_request: bool = False
    id: object = None
    session_id: str | None = None
    is_sent: bool = False
    is_result_held: bool = False


@attrs.define(eq=False)
class Lane:
    """One session, or the connection itself. Its messages are posted one at a time, in order."""

    session_id: str | None
    queue: deque[Post] = attrs.Factory(deque)
    pending: dict[str, Post] = attrs.Factory(dict)
    is_open: bool = False
    is_in_turn: bool = False
    turn_fault: str | None = None
    """Why the turn must fail, whatever the agent says when it ends."""
    parent: Lane | None = None


class Routes:
    def __init__(
        self,
        opened: Callable[[Lane], object],
        dropped: Callable[[Lane], None],
        loaded: Callable[[Lane, bytes], None],
    ) -> None:
        """`loaded` is given a load's result, and passes it to `received` again after the replay."""
        self.connection = Lane(None, is_open=True)
        self._sessions: dict[str, Lane] = {}
        self._pending: dict[str, Post] = {}
        self._asked: dict[str, str] = {}  # the agent's requests, and their sessions
        self._resting: dict[Lane, None] = {}
        self._opened = opened
        self._dropped = dropped
        self._loaded = loaded

    def route(self, body: bytes) -> Post:
        """Queue an outgoing message in its lane."""
        message = parse(body)
        method, params = message.get("method"), obj(message.get("params"))
        session_id = session_id_of(params)
        if method is None:
            session_id = self._asked.pop(repr(message.get("id")), None)
        lane = self.connection if session_id is None else self._lane(session_id)
        if method == "$/cancel_request" and (
            target := self._pending.get(_key(params.get("requestId")))
        ):
            lane = target.lane
        is_request = method is not None and "id" in message
        post = Post(body, lane, method, is_request, message.get("id"), session_id)
        if is_request:
            self._pending[_key(post.id)] = lane.pending[_key(post.id)] = post
        lane.queue.append(post)
        return post

    def received(self, line: bytes) -> list[bytes]:
        """Learn from an incoming message, and return what to deliver for it."""
        message = parse(line)
        params = obj(message.get("params"))
        session_id = session_id_of(params)
        before: list[bytes] = []
        if "method" not in message:
            if post := self._pending.get(_key(message.get("id"))):
                if post.method == _LOAD and "result" in message and not post.is_result_held:
                    post.is_result_held = True
                    self._loaded(post.lane, line)
                    return []
                if _ends_turn(post, message):
                    before = self.fail_turn(post.lane)
                self._answered(post, message)
        elif session_id is not None and "id" in message:
            self._asked[repr(message["id"])] = session_id
        elif session_id in self._sessions:
            lane, update = self._sessions[session_id], obj(params.get("update"))
            if update.get("sessionUpdate") == "subagent_update":
                self._child_updated(lane, update)
            elif update.get("sessionUpdate") == "state_update" and update.get("state") == "idle":
                before = self.fail_turn(lane)
                lane.is_in_turn = False
                self.tidy(lane)
            elif update.get("sessionUpdate") == "state_update" and update.get("state") in BUSY:
                lane.is_in_turn |= lane.is_open and lane.parent is None
        return [*before, line]

    def fail(self, post: Post, why: str) -> list[bytes]:
        """Return an error response in the agent's place, unless it has answered."""
        if post.lane.pending.get(_key(post.id)) is not post:
            return []
        self._answered(post, {"error": why})
        return [error_response(post, why)]

    def fail_turn(self, lane: Lane) -> list[bytes]:
        """Return what ends the lane's turn with its `turn_fault`, if it has one."""
        why, lane.turn_fault = lane.turn_fault, None
        if why is None or not lane.is_in_turn:
            return []
        lane.is_in_turn = False
        for post in lane.pending.values():
            if post.is_sent and post.method == PROMPT:
                return self.fail(post, why)
        # A v2 turn outlasts its request, and only an idle that follows work ends it at once.
        error = {"code": INTERNAL_ERROR, "message": why}
        return [
            _state_update(lane, state="running"),
            _state_update(lane, state="idle", stopReason="error", error=error),
        ]

    def tidy(self, lane: Lane) -> None:
        """Drop a session that is not open, once nothing is on its way."""
        if lane.is_open or lane.is_in_turn or lane.queue or lane.pending or lane.session_id is None:
            return
        if self._sessions.get(lane.session_id) is lane:
            del self._sessions[lane.session_id]
            self._resting.pop(lane, None)
            self._dropped(lane)

    def _lane(self, session_id: str) -> Lane:
        return self._sessions.setdefault(session_id, Lane(session_id))

    def _open(self, session_id: str) -> Lane:
        lane = self._lane(session_id)
        lane.is_open = True
        self._opened(lane)
        return lane

    def _close(self, lane: Lane) -> None:
        family = [lane]
        for member in family:
            family += [other for other in self._sessions.values() if other.parent is member]
            member.is_open, member.is_in_turn, member.parent = False, False, None
            self.tidy(member)

    def _answered(self, post: Post, response: Raw) -> None:
        lane, result = post.lane, obj(response.get("result"))
        self._pending.pop(_key(post.id), None)
        lane.pending.pop(_key(post.id), None)
        if _ends_turn(post, response):
            lane.is_in_turn, lane.turn_fault = False, None
        if response.get("error") is None:
            if post.method in _CLOSERS and lane is not self.connection:
                self._close(lane)
            elif (session_id := session_id_of(result)) is not None:
                self._open(session_id)
            elif post.method in _OPENERS:
                lane.is_open = True
        self.tidy(lane)

    def _child_updated(self, parent: Lane, update: Raw) -> None:
        if (child_id := session_id_of(update)) is None:
            return
        known = self._sessions.get(child_id)
        if known is not None and known.is_open and known.parent is not parent:
            return
        child = self._open(child_id)
        child.parent = parent
        if state := obj(update.get("state")).get("state"):
            self._resting.pop(child, None)
            if state not in BUSY:
                self._resting[child] = None
        if len(self._resting) > _RESTING_CHILDREN:
            oldest = next(iter(self._resting))
            del self._resting[oldest]
            self._close(oldest)


def parse(line: bytes) -> Raw:
    """Return the object in `line`, or an empty one. What is wrong with it is said further up."""
    try:
        return obj(orjson.loads(line))
    except orjson.JSONDecodeError:
        try:
            return obj(json.loads(line.decode("utf-8-sig", "replace")))
        except (ValueError, RecursionError):
            return {}


def error_response(post: Post, why: str) -> bytes:
    error = {"code": INTERNAL_ERROR, "message": why}
    return dumps({"jsonrpc": "2.0", "id": post.id, "error": error})


def notification(lane: Lane, method: str, **params: object) -> bytes:
    params = {"sessionId": lane.session_id, **params}
    return dumps({"jsonrpc": "2.0", "method": method, "params": params})


def _state_update(lane: Lane, **fields: object) -> bytes:
    return notification(lane, "session/update", update={"sessionUpdate": "state_update", **fields})


def _ends_turn(post: Post, response: Raw) -> bool:
    result = obj(response.get("result"))
    return post.method == PROMPT and ("stopReason" in result or "messageId" not in result)


def _key(request_id: object) -> str:
    """Some agents answer 2 as "2" or 2.0."""
    return str(request_id).removesuffix(".0")
