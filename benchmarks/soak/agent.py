"""An agent that misbehaves to order. Each prompt is an `Order` as JSON.

Every chunk names its turn and its place in it, and a turn's end says how many were sent. It
imports little, since it is started again after every kill.
"""

import json
import os
import signal
import sys
import threading
import time
from queue import SimpleQueue
from typing import Any

EDITED = "edited.txt"
_SHORTEST_BURST = 16
_OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
_INITIALIZED: dict[int, dict[str, object]] = {
    1: {"agentCapabilities": {"sessionCapabilities": {"resume": {}, "close": {}}}},
    2: {
        "info": {"name": "soak", "version": "1"},
        "capabilities": {"session": {"mcp": {"acp": {}}}},
    },
}
LINE_PREFIX = b"\x1b[2K\r"  # with no newline, so the next message shares its line
_GARBAGE = [
    b"Loaded 3 plugins\n\n\r\n",
    b"\xff\xfe\x00\x80 is not UTF-8\n",
    b'{"level": "info", "id": 3}\n[1, 2]\nnull\n',
    b'{"jsonrpc": "2.0", "id": 987654321, "result": {}}\n',
    b'{"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": \n',
    b'{"jsonrpc": "2.0", "method": "session/update", "params": 7}\n',
    b'{"jsonrpc": "2.0", "id": "junk", "method": "no/such_method"}\n',
    b"x" * 300_000 + b"\n",
    b"[" * 5000 + b"\n",
    LINE_PREFIX,
]


def piece(tag: str, index: int) -> str:
    return f"[{tag}:{index}é]"


def _line(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


def _update(session: str, kind: str, **fields: object) -> bytes:
    update = {"sessionUpdate": kind, **fields}
    return _line(method="session/update", params={"sessionId": session, "update": update})


def _chunk(session: str, message: str, text: str) -> bytes:
    content = {"type": "text", "text": text}
    return _update(session, "agent_message_chunk", messageId=message, content=content)


class Agent:
    def __init__(self, label: str) -> None:
        self._label = label
        self._version = 1
        self._writing = threading.Lock()
        self._cancels: dict[str, threading.Event] = {}
        self._answers: dict[str, SimpleQueue[Any]] = {}
        self._setups: dict[str, Any] = {}
        self._tool_servers: dict[str, Any] = {}
        self._typed: dict[str, Any] = {}

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            id, params = message.get("id"), message.get("params") or {}
            method, session = message.get("method"), params.get("sessionId", "")
            if method in ("session/cancel", "session/close") and session in self._cancels:
                self._cancels.pop(session).set()
            if method == "session/close":
                self._forget(session)
            elif method == "session/resume":
                self._setups[session] = params
            if method is None and id in self._answers:
                self._answers.pop(id).put(message)
            elif method == "session/prompt":
                self._cancels[session] = cancel = threading.Event()
                turn = (id, session, self._order(session, params["prompt"][0]["text"]), cancel)
                threading.Thread(target=self._play, args=turn, daemon=True).start()
            elif method == "initialize":
                self._version = version = params["protocolVersion"]
                self._send(id=id, result={"protocolVersion": version, **_INITIALIZED[version]})
            elif method == "session/new":
                self._setups[session := os.urandom(8).hex()] = params
                self._send(id=id, result={"sessionId": session})
            elif method is not None and id is not None:
                self._send(id=id, result={})

    def _forget(self, session: str) -> None:
        self._setups.pop(session, None)
        self._typed.pop(session, None)
        if server := self._tool_servers.pop(session, None):
            threading.Thread(target=server.wait, daemon=True).start()

    def _order(self, session: str, prompt: str) -> Any:
        """A prompt that is no order sends a typed answer back, which is then put right."""
        if not prompt.startswith("{"):
            return self._typed[session] | {"chunks": 0, "is_retry": True}
        order = self._typed[session] = json.JSONDecoder().raw_decode(prompt)[0]
        return order

    def _play(self, id: int, session: str, order: dict[str, Any], cancel: threading.Event) -> None:
        tag, fault, sent = order["tag"], order["fault"], 0
        if self._version == 2:
            self._send(id=id, result={"messageId": f"prompt-{id}"})
            self._write(_update(session, "state_update", state="running"))
        heard = self._call_tool(session, order) if order["feature"] == "tool" else None
        if order["feature"] == "edit":
            with open(os.path.join(self._setups[session]["cwd"], EDITED), "w") as file:
                file.write(tag)
        # A cancelled turn still sends a chunk, which must not land in the next one.
        is_last = False
        while sent < order["chunks"] and not is_last:
            if sent == order["at"]:
                self._misbehave(fault, session, tag, cancel)
            if not (order["gap"] or sent) and order["at"] >= _SHORTEST_BURST:
                sent = self._burst(session, tag, order["at"])
                continue
            if order["gap"]:
                cancel.wait(order["gap"])
            is_last = cancel.is_set()
            self._write(_chunk(session, tag, piece(tag, sent)))
            sent += 1
        if order["feature"] == "typed":
            is_right = order.get("is_retry") or order["after"] % 2 == 0
            answer = json.dumps({"tag": tag if is_right else 7})
            self._write(_chunk(session, f"answer-{id}", answer))
        meta = {"sent": sent, "heard": heard}
        ending = {"stopReason": "cancelled" if is_last else "end_turn", "_meta": meta}
        if self._version == 2:
            self._write(_update(session, "state_update", state="idle", **ending))
        else:
            self._send(id=id, result=ending)

    def _burst(self, session: str, tag: str, count: int) -> int:
        """Chunks that come in one write take a quicker way through the client."""
        self._write(b"".join(_chunk(session, tag, piece(tag, index)) for index in range(count)))
        return count

    def _call_tool(self, session: str, order: dict[str, Any]) -> object:
        """Over the connection in v2, and through a process of the client's choice in v1."""
        tag, [server] = order["tag"], self._setups.get(session, {}).get("mcpServers", [None])
        arguments = {"text": tag, "seconds": order["tool_seconds"]}
        call = {"method": "tools/call", "params": {"name": "shout", "arguments": arguments}}
        try:
            if self._version == 2:
                params = {"serverId": server["serverId"], "requestId": tag, **call}
                answer = self._request(f"tool-{tag}", "mcp/message", params)["result"]
            else:
                process = self._tool_servers.get(session) or self._start(session, server)
                process.stdin.write(
                    json.dumps({"jsonrpc": "2.0", "id": tag, **call}).encode() + b"\n"
                )
                process.stdin.flush()
                answer = json.loads(process.stdout.readline())
            return answer["result"]["content"][0]["text"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            return repr(error)

    def _start(self, session: str, server: Any) -> Any:
        from subprocess import PIPE, Popen

        env = {variable["name"]: variable["value"] for variable in server["env"]}
        process = Popen([server["command"], *server["args"]], stdin=PIPE, stdout=PIPE, env=env)
        return self._tool_servers.setdefault(session, process)

    def _request(self, id: str, method: str, params: object) -> Any:
        self._answers[id] = answers = SimpleQueue()
        self._send(id=id, method=method, params=params)
        return answers.get()

    def _misbehave(self, fault: str, session: str, tag: str, cancel: threading.Event) -> None:
        if fault == "ask":
            about = {"title": "Run", "toolCall": {"toolCallId": tag}, "options": _OPTIONS}
            self._request(tag, "session/request_permission", {"sessionId": session, **about})
        elif fault == "garbage":
            sys.stderr.write("A warning.\n" * 10_000)
            self._write(_GARBAGE[sum(tag.encode()) % len(_GARBAGE)])
        elif fault == "silent":
            cancel.wait()
        elif fault == "runaway":
            time.sleep(3600)
        elif fault == "crash":
            with self._writing:
                os.write(1, b'{"jsonrpc": "2.0", "method": "session/upd')
                os._exit(3)
        elif fault == "orphan":
            argv = [sys.executable, "-I", "-S", "-c", "import time; time.sleep(600)", self._label]
            os.posix_spawn(argv[0], argv, os.environ, setsid=True, setsigmask=[signal.SIGTERM])

    def _send(self, **fields: object) -> None:
        self._write(_line(**fields))

    def _write(self, data: bytes) -> None:
        with self._writing:
            while data:  # being stopped and continued cuts a write short
                data = data[os.write(1, data) :]


if __name__ == "__main__":
    Agent(sys.argv[1]).serve()
    os._exit(0)
