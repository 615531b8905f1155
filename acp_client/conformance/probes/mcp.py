"""Probes of MCP servers, with a stub that runs as a program and on the loopback address."""

import json
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

from ...base.threads import poll
from ...protocol.raw import Raw, show
from ..harness.driver import Driver
from ..traffic.events import Event
from ..traffic.fields import holding
from . import mcp_stub

_HEADER = "X-Acp-Check-Key"
_ARGS = ["two words", "$HOME"]
_CONNECT_SECONDS = 5
_LARGEST_BODY = 1 << 20


@contextmanager
def _http_server(keys: list[str | None]) -> Iterator[str]:
    """Yield a URL, and add to `keys` the header that each request brings."""

    class Handler(BaseHTTPRequestHandler):
        timeout = _CONNECT_SECONDS

        def do_POST(self) -> None:
            keys.append(self.headers.get(_HEADER))
            with suppress(OSError, ValueError):
                size = min(int(self.headers.get("Content-Length", 0)), _LARGEST_BODY)
                body = mcp_stub.answer(json.loads(self.rfile.read(size))) or b""
                self.send_response(200 if body else 202)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def do_GET(self) -> None:
            self.send_error(405)

        def log_message(self, *args: object, **named: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, *args: object, **named: object) -> None:
            pass  # it would print a traceback whenever the agent hangs up

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


async def mcp(d: Driver) -> None:
    await d.initialize()
    if not d.t.offers("sessions"):
        return
    secret, log = secrets.token_hex(12), d.folder / "mcp.json"
    d.t.secrets.add(secret)
    keys: list[str | None] = []
    stdio: Raw = {"type": "stdio"} if d.version == 2 else {}
    stdio |= {
        "name": "check-stdio",
        "command": sys.executable,
        "args": ["-I", "-S", mcp_stub.__file__, str(log), *_ARGS],
        "env": [{"name": mcp_stub.VARIABLE, "value": secret}],
    }
    offered: list[tuple[str, Event, Callable[[], bool]]] = []
    with _http_server(keys) as url:
        headers = [{"name": _HEADER, "value": secret}]
        http = {"type": "http", "name": "check-http", "url": url, "headers": headers}
        for kind, server, is_reached in (
            ("stdio", stdio, log.exists),
            ("http", http, lambda: bool(keys)),
        ):
            if not d.t.offers("HTTP MCP" if kind == "http" else "stdio MCP"):
                continue
            if session := await d.try_session(f"mcp.{kind}-accepted", mcpServers=[server]):
                offered.append((kind, d.t.sent[-1].request, is_reached))
                if not is_reached():  # an agent may connect only when it needs the tools
                    await d.turn(session, d.prompts.text)
        with trio.move_on_after(min(_CONNECT_SECONDS, d.setup.quick.seconds)):
            await poll(lambda: all(is_reached() for _, _, is_reached in offered))
    for kind, setup, is_reached in offered:
        d.note(f"mcp.{kind}-connected", not is_reached() and "The server got no message.", setup)
    setups = {kind: setup for kind, setup, _ in offered}
    if keys:
        d.note(
            "mcp.http-headers",
            set(keys) != {secret} and f"A request lacked {_HEADER}.",
            setups.get("http"),
        )
    if log.exists():
        seen = json.loads(log.read_bytes())
        got = ", ".join(map(show, seen["args"]))
        d.note("mcp.literal-args", seen["args"] != _ARGS and f"It got {got}.", setups.get("stdio"))
        d.note(
            "mcp.environment",
            seen["secret"] != secret and f"It lacked {mcp_stub.VARIABLE}.",
            setups.get("stdio"),
        )
    if d.version == 2:
        await d.try_session("mcp.unknown-transport", mcpServers=[{"type": "_pigeon", "name": "x"}])
        if d.t.offers("stdio MCP"):
            await d.try_session("mcp.duplicate-names", mcpServers=[stdio, stdio])
    if d.created:
        await d.settle()
        leak = next((event for event in d.t.received if secret.encode() in event.line), None)
        d.note(
            "mcp.secrets-off-the-wire",
            leak is not None
            and holding(leak.message, lambda text: secret in text, "The planted secret came back."),
            leak,
        )
        if d.process:
            d.note("mcp.secrets-out-of-logs", secret in d.process.stderr and "Stderr has it.")
