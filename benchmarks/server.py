"""The benchmark's agent behind a WebSocket or Streamable HTTP, for one client and one session.

Updates are framed beforehand, one frame or event each as real servers send them, and are then
written in one go.
"""

import base64
import contextlib
import hashlib
import queue
import struct
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson

from .agent import response

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_TEXT, _CLOSE, _PING, _PONG = 0x81, 0x88, 0x89, 0x8A
_RESULTS = {
    "initialize": b'{"protocolVersion":1}',
    "session/new": b'{"sessionId":"session-00000"}',
    "session/prompt": b'{"stopReason":"end_turn"}',
}


def _frame(payload: bytes, kind: int = _TEXT) -> bytes:
    if len(payload) < 126:
        return bytes((kind, len(payload))) + payload
    return struct.pack("!BBH", kind, 126, len(payload)) + payload


def _event(payload: bytes) -> bytes:
    event = b"data: %b\n\n" % payload
    return b"%x\r\n%b\r\n" % (len(event), event)


def _answer(body: bytes) -> tuple[str, bytes]:
    request = orjson.loads(body)
    method = request["method"]
    return method, response(orjson.dumps(request["id"]), _RESULTS[method]).rstrip()


class _Server(ThreadingHTTPServer):
    def __init__(self, updates: bytes) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.updates = updates
        self.connection_stream: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.session_stream: queue.SimpleQueue[bytes] = queue.SimpleQueue()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        method, answer = _answer(self.rfile.read(int(self.headers["Content-Length"])))
        if method == "initialize":
            self._begin(200, {"Content-Type": "application/json", "Content-Length": len(answer)})
            self.wfile.write(answer)
            return
        self._begin(202, {"Content-Length": 0})
        if method == "session/new":
            self.server.connection_stream.put(_event(answer))
        else:
            self.server.session_stream.put(self.server.updates)
            self.server.session_stream.put(_event(answer))

    def do_DELETE(self) -> None:
        self._begin(202, {"Content-Length": 0})

    def do_GET(self) -> None:
        self.close_connection = True
        if key := self.headers["Sec-WebSocket-Key"]:
            return self._talk_websocket(key)
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        is_session = "Acp-Session-Id" in self.headers
        stream = self.server.session_stream if is_session else self.server.connection_stream
        while data := stream.get():
            self.wfile.write(data)

    def _talk_websocket(self, key: str) -> None:
        accept = base64.b64encode(hashlib.sha1(f"{key}{_WEBSOCKET_GUID}".encode()).digest())
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
        self._begin(101, {**upgrade, "Sec-WebSocket-Accept": accept.decode()})
        while head := self.rfile.read(2):
            kind, size = head[0], head[1] & 0x7F
            if size == 126:
                size = int.from_bytes(self.rfile.read(2))
            mask = self.rfile.read(4)
            payload = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
            if kind == _CLOSE:
                self.wfile.write(_frame(payload, _CLOSE))
                return
            if kind == _PING:
                self.wfile.write(_frame(payload, _PONG))
                continue
            method, answer = _answer(payload)
            if method == "session/prompt":
                self.wfile.write(self.server.updates)
            self.wfile.write(_frame(answer))

    def _begin(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in {"Acp-Connection-Id": "benchmark", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


@contextlib.contextmanager
def serving(scheme: str, updates: bytes) -> Iterator[str]:
    """Yield the URL of an agent that answers a prompt with the lines of `updates`."""
    wrap = _frame if scheme == "ws" else _event
    with _Server(b"".join(map(wrap, updates.splitlines()))) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_port}/acp"
        finally:
            server.shutdown()
            server.connection_stream.put(b"")
            server.session_stream.put(b"")
