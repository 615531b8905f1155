"""An agent behind Streamable HTTP: messages go out as POSTs, and come in on event streams.

The connection has one stream and each session another, which is open before anything is posted for
it. Losing the connection's stream ends the connection. A lesser fault fails only the requests that
it concerns, with an error response made in the agent's place.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from functools import partial

import attrs
import httpx
import trio

from ...base.limits import MIB, Limits
from ..endpoint import NETWORK_ERRORS, Pool, chunks_of, read_body
from ..networked import NetworkTransport, blame_size
from .events import EventReader
from .lender import Lender
from .routes import PROMPT, Lane, Post, Routes, error_response, may_matter, notification, parse

logger = logging.getLogger("acp_client")

_CONNECTION_ID = "acp-connection-id"
_SESSION_ID = "acp-session-id"
_EVENT_STREAM = "text/event-stream"
_FITS_A_HEADER = re.compile(r"(?! )[ -~\xa0-\xff]+(?<! )")
_FATAL = (401, 403, 404, 410)
_POSTS_AT_ONCE = 32
_QUEUED_BYTES = 16 * MIB
# A server takes a moment to notice that a stream's last reader has gone, and says 409 until then.
_CONFLICT_PAUSES = (0.02, 0.05, 0.1, 0.3, 0.5)
_STEADY_SECONDS = 1  # a stream that lasted less is not reopened until it is needed


@attrs.define(eq=False)
class _Stream:
    events: EventReader
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    tried: trio.Event = attrs.Factory(trio.Event)
    failure: str | None = None
    ended: trio.Event = attrs.Factory(trio.Event)
    progress: int = 0
    """Grows with each part of a message that comes, and not with keep-alives."""


class HttpTransport(NetworkTransport):
    """Reaches an `http://` or `https://` URL. Pass one to `open_client` in place of the URL."""

    _schemes = ("http", "https")
    _lender: Lender | None = None
    _connection_id: str | None = None

    async def start(self, tasks: trio.Nursery, limits: Limits) -> None:
        await super().start(tasks, limits)
        self._lender = Lender(self._endpoint.pool)
        self._routes = Routes(self._open_stream, self._drop_stream, self._loaded)
        self._streams: dict[Lane, _Stream] = {}
        self._slots = trio.Semaphore(_POSTS_AT_ONCE)
        self._queued_bytes = 0
        self._posted = trio.lowlevel.ParkingLot()
        self._is_ending = False
        self._spawn(self._write)

    async def aclose(self) -> None:
        if self._lender is None:
            return
        if self._connection_id is not None:
            with trio.move_on_after(self._limits.exit_status_seconds):
                while self._outbox:
                    await self._outbox_changed.park()
                while self._queued_bytes and self._ending is None:
                    await self._posted.park()
        self._lose("It was closed on this side.")
        await self._disconnect()
        await self._lender.aclose()

    def describe(self) -> str:
        if self._ending is not None:
            return ""
        if self._connection_id is None:
            return f"{self._endpoint.name} has not accepted the connection yet."
        unsent = f" It has not taken {self._queued_bytes:,} bytes." if self._queued_bytes else ""
        name = self._endpoint.name
        said = f"The stream from {name} looks open, but the network may be down.{unsent}"
        if any(post.method == "session/new" for post in self._routes.connection.pending.values()):
            said += (
                " Or the agent waits on a question that it put on the new session's stream, which"
                " cannot be opened before that session's id is known. A WebSocket has no such gap."
            )
        return said

    async def _write(self) -> None:
        while True:
            for message in await self._next_messages():
                self._enqueue(message)
                # Until there is a connection to name, nothing may pass the message that makes it.
                while self._queued_bytes > (_QUEUED_BYTES if self._connection_id else 0):
                    await self._posted.park()

    def _enqueue(self, message: bytes) -> None:
        lane = self._routes.route(message).lane
        self._queued_bytes += len(message)
        if len(lane.queue) == 1:
            self._spawn(partial(self._post_all, lane))

    async def _post_all(self, lane: Lane) -> None:
        while lane.queue:
            post = lane.queue[0]
            if self._ending is None and (failure := await self._post_when_ready(post)):
                await self._post_failed(post, failure)
            lane.queue.popleft()
            self._queued_bytes -= len(post.body)
            post.body = b""
            self._posted.unpark_all()
        self._routes.tidy(lane)

    async def _post_when_ready(self, post: Post) -> str | None:
        """Return why the message was not accepted, if it was not."""
        if post.session_id is not None and not _FITS_A_HEADER.fullmatch(post.session_id):
            return "Its session's id has a character that an HTTP header cannot carry."
        if post.is_request and post.session_id is not None and self._connection_id:
            stream = self._open_stream(post.lane)
            await stream.tried.wait()
            if stream.failure is not None:
                return f"Its session's stream could not be opened. {stream.failure}"
        try:
            async with self._slots:
                return await self._post(post)
        except NETWORK_ERRORS as error:
            why = self._endpoint.explain(error)
            if self._connection_id is None:
                self._end(self._unreachable(why))
            await self._wait_for_the_wider_fault()
            return why + blame_size(len(post.body))

    async def _post(self, post: Post) -> str | None:
        headers = self._headers(post.session_id)
        headers |= {"content-type": "application/json", "accept": "application/json"}
        post.is_sent = True
        post.lane.is_in_turn |= post.method == PROMPT
        response, body = await self._exchange("POST", headers, post.body)
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE and self._connection_id:
            why = self._refused(response, body) + blame_size(len(post.body), is_sure=True)
            if post.method is None:  # as for a file's text: the agent can do without it
                refusal = error_response(post, f"The answer could not be sent. {why}")
                if (await self._exchange("POST", headers, refusal))[0].is_success:
                    return None
            return why
        if len(body) > self._limits.max_message_bytes:
            self._refuse_large_message()
            return None
        answer = parse(body) if body else {}
        is_answer = answer.get("jsonrpc") == "2.0" and response.status_code not in _FATAL
        if self._connection_id is None and post.method == "initialize":
            await self._connect(response, is_answer and answer.get("error") is None)
            if not is_answer:
                self._end(self._unreachable(self._explain_refusal(response, body)))
        if is_answer:
            await self._receive([body.replace(b"\n", b" ")])
        if response.is_success or (is_answer and not post.is_request):
            return None
        return self._refused(response, body)

    async def _exchange(
        self, method: str, headers: dict[str, str], body: bytes | None = None
    ) -> tuple[httpx.Response, bytes]:
        assert self._lender is not None
        async with self._lender.lend() as pool:
            response = await self._endpoint.request(pool, method, headers, body)
            answer = await read_body(response, self._limits.max_message_bytes)
        self._reads += 1
        return response, answer

    async def _connect(self, response: httpx.Response, is_accepted: bool) -> None:
        self._connection_id = response.headers.get(_CONNECTION_ID) or None
        if not is_accepted:
            # A connection takes one initialize, so another try needs a new one.
            await self._disconnect()
        elif self._connection_id is None:
            self._end(self._unreachable("Its answer to initialize has no Acp-Connection-Id."))
        else:
            stream = self._open_stream(self._routes.connection)
            await stream.tried.wait()
            if stream.failure is not None:
                self._end(self._unreachable(f"Its stream could not be opened. {stream.failure}"))

    async def _disconnect(self) -> None:
        if self._connection_id is not None:
            headers, self._connection_id = self._headers(None), None
            with trio.move_on_after(self._limits.exit_seconds), suppress(*NETWORK_ERRORS):
                await self._exchange("DELETE", headers)

    async def _post_failed(self, post: Post, failure: str) -> None:
        what = self._endpoint.quote(str(post.method or "A response"))
        why = f"{what} could not be posted to {self._endpoint.name}. {failure}"
        if post.is_request:
            await self._deliver_each(self._routes.fail(post, why))
        elif post.method is None and post.lane.is_in_turn and post.lane.turn_fault is None:
            post.lane.turn_fault = why  # the agent would wait for that response for ever
            self._spawn(partial(self._stop_turn, post.lane))
        elif self._ending is None:
            logger.warning("%s", why)

    def _open_stream(self, lane: Lane) -> _Stream:
        if lane not in self._streams:
            stream = self._streams[lane] = _Stream(EventReader(self._limits.max_message_bytes))
            self._spawn(partial(self._follow, lane, stream))
        return self._streams[lane]

    def _drop_stream(self, lane: Lane) -> None:
        if stream := self._streams.pop(lane, None):
            stream.scope.cancel()

    def _loaded(self, lane: Lane, result: bytes) -> None:
        self._spawn(partial(self._deliver_after_replay, self._streams.get(lane), result))

    async def _deliver_after_replay(self, stream: _Stream | None, result: bytes) -> None:
        """A load's result may overtake its replay, which would then pass for the next answer.

        The session waits for a quiet too, but cannot see a large message that is still arriving.
        """
        progress = None
        with trio.move_on_after(self._limits.handler_seconds):
            while stream and (progress != stream.progress or stream.events.is_within_event):
                progress = stream.progress
                await trio.sleep(self._limits.replay_settle_seconds)
                if stream.ended.is_set():
                    return  # part of the replay may be lost, so the load fails
        await self._receive([result])

    async def _follow(self, lane: Lane, stream: _Stream) -> None:
        began = trio.current_time()
        # A connection of its own, for the reasons that `Lender` gives.
        async with self._endpoint.pool() as pool:
            with stream.scope:
                why = await self._read_stream(pool, lane, stream)
        stream.ended.set()
        self._inbox_changed.unpark_all()
        if stream.scope.cancel_called:
            return
        del self._streams[lane]
        if not stream.tried.is_set():
            stream.failure = why
            if lane.session_id is not None:
                await self._wait_for_the_wider_fault()
                if self._ending is None and not lane.queue:
                    logger.warning("A session's stream could not be opened. %s", why)
            stream.tried.set()
        elif lane.session_id is None:
            self._is_ending = True
            await self._drain_sessions()
            self._lose(why)
        else:
            why = f"The session's stream from {self._endpoint.name} was lost. {why}"
            await self._recover(lane, why, trio.current_time() - began >= _STEADY_SECONDS)

    async def _recover(self, lane: Lane, why: str, may_reopen: bool) -> None:
        """Fail whatever may have had a message on a session's lost stream."""
        sent = [post for post in lane.pending.values() if post.is_sent and post.method != PROMPT]
        breaks_turn = lane.is_in_turn and lane.turn_fault is None
        if breaks_turn:
            lane.turn_fault = why
        await self._wait_for_the_wider_fault()
        if self._ending is not None:
            return
        logger.warning("%s", why)
        for post in sent:
            await self._deliver_each(self._routes.fail(post, why))
        if breaks_turn:
            await self._stop_turn(lane)
        elif may_reopen and lane.is_open:
            self._open_stream(lane)

    async def _stop_turn(self, lane: Lane) -> None:
        """Cancel a turn that has a fault. It fails as it ends, so the next gets none of it."""
        if lane.turn_fault is not None and lane.is_in_turn:
            stream = self._open_stream(lane)
            self._enqueue(notification(lane, "session/cancel"))
            with trio.move_on_after(self._limits.cancel_grace_seconds):
                while lane.turn_fault is not None and not stream.ended.is_set():
                    await self._inbox_changed.park()
        await self._deliver_each(self._routes.fail_turn(lane))

    async def _read_stream(self, pool: Pool, lane: Lane, stream: _Stream) -> str:
        """Deliver a stream's messages, and return why it ended."""
        if lane.session_id is not None and not _FITS_A_HEADER.fullmatch(lane.session_id):
            return "The session's id has a character that an HTTP header cannot carry."
        headers = {**self._headers(lane.session_id), "accept": _EVENT_STREAM}
        try:
            for pause in (*_CONFLICT_PAUSES, None):
                response = await self._endpoint.request(pool, "GET", headers)
                if response.status_code != httpx.codes.CONFLICT or pause is None:
                    break
                await response.aclose()
                await trio.sleep(pause)
            kind = response.headers.get("content-type", "").lower()
            if not (response.is_success and kind.startswith(_EVENT_STREAM)):
                body = await read_body(response)
                # Were the whole connection gone, its own stream would end too.
                if lane.session_id is not None and response.status_code != httpx.codes.UNAUTHORIZED:
                    return self._explain_refusal(response, body)
                return self._refused(response, body)
            stream.tried.set()
            events = stream.events
            async for chunk in chunks_of(response):
                self._reads += 1
                if messages := events.feed(chunk):
                    stream.progress += 1
                    await self._receive(messages)
                elif events.is_within_event:
                    stream.progress += 1
                if events.overflowed:
                    self._refuse_large_message()
                    stream.scope.cancel()
        except NETWORK_ERRORS as error:
            if stream.tried.is_set() and isinstance(error, httpx.RemoteProtocolError):
                return "The stream was cut."
            return self._endpoint.explain(error)
        return "The server ended the stream."

    async def _receive(self, messages: list[bytes]) -> None:
        if self._inbox_bytes >= self._inbox_limit:
            # Room comes first, so that messages are delivered in the order they are routed in.
            with trio.CancelScope(shield=True):
                await self._deliver(b"")
        lines = b"\n".join(messages)
        if not may_matter(lines):
            return await self._deliver(lines + b"\n")
        checked: list[bytes] = []
        for line in messages:
            checked += self._routes.received(line) if may_matter(line) else [line]
        await self._deliver_each(checked)

    async def _deliver_each(self, messages: list[bytes]) -> None:
        if messages:
            await self._deliver(b"\n".join(messages) + b"\n")

    async def _wait_for_the_wider_fault(self) -> None:
        """If the whole connection is going, let that be the error that callers see."""
        await trio.sleep(self._limits.drain_seconds)
        while self._is_ending and self._ending is None:
            await self._inbox_changed.park()

    async def _drain_sessions(self) -> None:
        """Let the sessions' streams finish, since an agent's last words may be on them."""
        while streams := [stream for stream in self._streams.values() if not stream.ended.is_set()]:
            progress = sum(stream.progress for stream in streams)
            with trio.move_on_after(self._limits.exit_status_seconds):
                for stream in streams:
                    await stream.ended.wait()
            if progress == sum(stream.progress for stream in streams) and not self._inbox:
                return

    def _explain_refusal(self, response: httpx.Response, body: bytes) -> str:
        why = self._endpoint.explain_status(response, body)
        return f"{why} That is not what an ACP server sends." if response.is_success else why

    def _refused(self, response: httpx.Response, body: bytes) -> str:
        why = self._explain_refusal(response, body)
        if response.status_code in _FATAL:
            self._lose(why)
        return why

    def _headers(self, session_id: str | None) -> dict[str, str]:
        named = {_CONNECTION_ID: self._connection_id, _SESSION_ID: session_id}
        return {name: value for name, value in named.items() if value is not None}
