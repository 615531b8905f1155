"""Where each target starts: real agents' traffic, and an example of each message in the schemas."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from acp_client.protocol import wire
from acp_client.recording import FORMAT, VERSION
from fixtures import schema_examples

from ..cache import ROOT

Raw = dict[str, Any]
Examples: Any = schema_examples.Examples  # fixtures have no annotations

_EXAMPLES = 60
_CONFIG = b"""timeout_ms = 300_000
registry = "registry.json"
[agents.local]
command = ["./agent", "--api-key", "secret", "--url=https://user:word@example.invalid/?k=v"]
env = { NAME = "value", API_KEY = "long-enough-to-mask" }
cwd = "~/work"
inherit_env = false
deadline_ms = 1.5e3
activity = "session"
fallbacks = ["opencode"]
[agents.remote]
url = "wss://example.invalid/acp"
headers = { Authorization = "Bearer long-enough-to-mask" }
tool_timeout_ms = "off"
"""
_DISTRIBUTIONS = [
    {"npx": {"package": "@scope/agent@1.2.3", "args": ["--acp"], "env": {"NAME": "value"}}},
    {"uvx": {"package": "agent[extra]==1.2.3"}},
    {"binary": {"linux-x86_64": {"archive": "https://example.invalid/a.tgz", "cmd": "./agent"}}},
]


def _lines(values: Iterable[object]) -> bytes:
    return b"".join(orjson.dumps(value) + b"\n" for value in values)


def _traces() -> Iterator[list[Raw]]:
    for path in sorted((ROOT / "fixtures" / "traces").glob("*.jsonl")):
        yield [orjson.loads(line) for line in path.read_bytes().splitlines()]


def _in_one_session(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: "s" if k == "sessionId" else _in_one_session(v) for k, v in value.items()}
    return value


def _invented(version: int) -> Iterator[list[Raw]]:
    examples, definitions = Examples(version), wire.schema(version)["$defs"]
    to_client = [name for name, body in definitions.items() if body.get("x-side") == "client"]
    calls = [name for name in to_client if not name.endswith("Response")]
    update = wire.definition(version, "session/update", "params")

    def answer(method: str, **fields: object) -> Raw:
        name = wire.definition(version, method, "result")
        return {"id": 0, "result": examples.of(name) | fields}

    def call(name: str | None) -> Raw:
        id = {"id": "agent"} if str(name).endswith("Request") else {}
        return {**id, "method": definitions[name]["x-method"], "params": examples.of(name)}

    for index in range(_EXAMPLES):
        yield [
            answer("initialize", protocolVersion=version),
            answer("session/new"),
            call(update),
            call(calls[index % len(calls)]),
            call(update),
            answer("session/prompt"),
            call(update),
            answer("session/prompt"),
            answer("session/list"),
        ]


def _conversations() -> Iterator[list[Raw]]:
    for trace in _traces():
        said = [entry["message"] for entry in trace if entry["dir"] == "in" and "message" in entry]
        yield [message if "method" in message else {**message, "id": 0} for message in said]
    yield from _invented(1)
    yield from _invented(2)


def agent_output() -> Iterator[bytes]:
    """A response with the id 0 answers whatever the client asked last."""
    for messages in _conversations():
        yield _lines({"jsonrpc": "2.0", **_in_one_session(message)} for message in messages)


def messages() -> Iterator[bytes]:
    for output in agent_output():
        yield from output.splitlines(keepends=True)


def texts() -> Iterator[bytes]:
    return (line for line in messages() if b'"session/update"' in line and b'"text":' in line)


def payloads() -> Iterator[bytes]:
    """Each is the name of a model, and a value for it."""
    for version in (1, 2):
        examples = Examples(version)
        for name in [*examples.defs, *["SessionUpdate"] * _EXAMPLES]:
            yield _lines([[name, examples.of(name)]])
    for trace in _traces():
        for entry in trace:
            if update := entry.get("message", {}).get("params", {}).get("update"):
                yield _lines([["SessionUpdate", update]])


def recordings() -> Iterator[bytes]:
    noise = [{"t": 1, "dir": "in", "text": "Hello"}, {"t": 2, "dir": "in", "base64": "/w=="}]
    for trace in (*_traces(), noise):
        yield _lines([{"format": FORMAT, "version": VERSION}, *trace])


def configs() -> Iterator[bytes]:
    yield _CONFIG


def rules() -> Iterator[bytes]:
    yield b'[[rules]]\naction = "deny"\npaths = [".env", "*.{pem,key}", "~/.ssh/**", "!a[0-9]"]\n'
    yield b'[[rules]]\naction = "allow"\nkinds = ["execute"]\ncommands = ["pytest *"]\n'
    yield b'[[rules]]\naction = "ask"\ntools = "mcp__github__*"\n'


def answers() -> Iterator[bytes]:
    verdict = b'{"approve": true, "reasons": ["It works"]}\n'
    yield from (verdict, b"As in [1]:\n\n```json\n%b```" % verdict, b"[1.5, null]\n", b"42\n")


def registries() -> Iterator[bytes]:
    agents = [{"id": f"agent-{n}", "distribution": way} for n, way in enumerate(_DISTRIBUTIONS)]
    yield _lines([{"version": "1.0.0", "agents": agents}])
