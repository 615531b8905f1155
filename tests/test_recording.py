"""Recordings keep the bytes, hide the secrets, and open however they were saved."""

import json
import os
import stat
import sys
from pathlib import Path

import pytest
import trio
import trio.testing
from hypothesis import example, given, settings, strategies as st

from acp_client import content, open_client
from acp_client.base.text import mask
from acp_client.recording import Record, Recorder, RecordingError, read_recording
from acp_client.testing import Say, ScriptedAgent, Sleep

SAMPLE = Path(__file__).parents[1] / "fixtures" / "recording-format-1.jsonl"
SECRET = "s3cr3t-value"
posix = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX modes and devices.")


def record(path, *lines, **options):
    async def write():
        recorder = Recorder(path, **options)
        for direction, line in lines:
            recorder.tap(direction, line if isinstance(line, bytes) else json.dumps(line).encode())
        await recorder.aclose()

    trio.run(write)
    return list(read_recording(path))


def test_format_1_always_opens():
    records = list(read_recording(SAMPLE))
    assert records[1:3] == [
        Record(0.25, "in", None, b"Starting up"),
        Record(0.2501, "in", None, b"caf\xe9"),
    ]
    assert (records[0].direction, records[0].message["method"]) == ("out", "initialize")
    assert records[3].message["id"] == 1 and records[3].raw.endswith(b"}\r")


async def test_a_client_records_both_directions_with_their_times(tmp_path, autojump_clock):
    path = tmp_path / "turn.jsonl"
    async with open_client(ScriptedAgent([Sleep(3), Say("hi")]).transport(), record=path) as client:
        await (await client.new_session()).prompt("go")
        await trio.testing.wait_all_tasks_blocked()
        on_disk_while_open = list(read_recording(path))
    assert on_disk_while_open == list(read_recording(path))
    assert [(record.t, record.direction) for record in on_disk_while_open[-3:]] == [
        (0, "out"),
        (3, "in"),
        (3, "in"),
    ]
    header, *_ = map(json.loads, path.read_bytes().splitlines())
    assert header == {"format": "acp-client-recording", "version": 1}


AWKWARD = [
    b"",
    b'{ "b" : 1.0, "a":\t12345678901234567890123 }',
    b'{"a":1}\r',
    b'\xef\xbb\xbf{"a":1}',
    b'{"a":"\\ud83d"}',
    b'{"a":"\xff"}',
    b'{"a":1},"dir":"out","x":{}',
    b'{"a":\n1}',
    b"null",
    *[b'{"a":' + b"[" * depth + b'"\\n"' + b"]" * depth + b"}" for depth in (300, 1023, 5000)],
]
json_lines = st.dictionaries(st.text("abc"), st.text() | st.integers()).map(
    lambda d: json.dumps(d).encode()
)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.tuples(st.sampled_from(["in", "out"]), st.binary() | json_lines)))
@example([(direction, line) for line in AWKWARD for direction in ("in", "out")])
def test_every_line_comes_back_byte_for_byte(tmp_path_factory, lines):
    records = record(tmp_path_factory.getbasetemp() / "lines.jsonl", *lines)
    assert [(each.direction, each.raw) for each in records] == lines


@posix
@pytest.mark.parametrize("append", [False, True])
def test_only_the_owner_can_read_it_even_if_others_could_before(tmp_path, append):
    path = tmp_path / "old.jsonl"
    path.write_bytes(SAMPLE.read_bytes())
    path.chmod(0o666)
    records = record(path, ("in", b"new"), append=append)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert len(records) == (5 if append else 1)
    assert [each.t for each in records] == sorted(each.t for each in records)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It needs a device that is full.")
async def test_a_full_disk_ends_the_recording_and_not_the_turn(caplog):
    mode = os.stat("/dev/full").st_mode
    async with open_client(ScriptedAgent([Say("hi")]).transport(), record="/dev/full") as client:
        assert (await (await client.new_session()).prompt("go")).text == "hi"
    assert caplog.text.count("The recording stops here") == 1
    assert os.stat("/dev/full").st_mode == mode


async def test_a_path_that_cannot_be_written_is_refused_before_the_agent_starts(tmp_path):
    agent = ScriptedAgent()
    with pytest.raises(FileNotFoundError, match="missing"):
        async with open_client(agent.transport(), record=tmp_path / "missing" / "turn.jsonl"):
            pass
    assert not agent.received


PAIR = [{"name": "ANY", "value": SECRET}]


@pytest.mark.parametrize(
    ("direction", "message"),
    [
        ("out", {"params": {"mcpServers": [{"env": PAIR}]}}),
        ("out", {"params": {"mcpServers": [{"headers": PAIR}]}}),
        ("out", {"method": "providers/set", "params": {"headers": {"X": f"Bearer {SECRET}"}}}),
        ("out", {"method": "authenticate", "params": {"_meta": {"api-key": SECRET}}}),
        ("in", {"result": {"authMethods": [{"env": {"ANY": SECRET}}]}}),
        ("in", {"result": {"authMethods": [{"env": PAIR}]}}),
        ("in", {"params": {"accounts": [{"label": f"Plan of {SECRET}", "email": SECRET}]}}),
        ("in", {"params": {"env": [{"name": "API_TOKEN", "value": SECRET}]}}),
        ("in", b'ready> {"accounts":[{"name":"%s"}],"a":"\xff"}' % SECRET.encode()),
    ],
    ids=["env", "headers", "provider", "meta", "auth", "auth-v2", "account", "terminal", "noisy"],
)
def test_a_credential_is_masked_where_it_stands_and_where_it_is_echoed(
    tmp_path, direction, message
):
    echoes = [("in", {"text": f"got {SECRET}!"}), ("in", b"\xff " + SECRET.encode())]
    first, *rest = record(tmp_path / "r.jsonl", (direction, message), *echoes)
    assert SECRET.encode() not in first.raw and b"***" in first.raw
    assert [each.raw for each in rest] == [b'{"text":"got ***!"}', b"\xff ***"]


@pytest.mark.parametrize("secret", ['quo"te\\slash', "two\nlines here", "clé-secrète", "12345678"])
@pytest.mark.parametrize("tail", ["", "\ud83d"], ids=["strict", "half-a-character"])
def test_a_known_secret_is_masked_however_json_spells_it(tmp_path, secret, tail):
    message = {"text": f"<{secret}>", f"key {secret}": tail, "size": 7}
    [only] = record(tmp_path / "r.jsonl", ("in", message), mask=lambda text: mask(text, [secret]))
    assert json.loads(only.raw) == {"text": "<***>", "key ***": tail, "size": 7}


def test_what_is_no_credential_stays(tmp_path):
    lines = [
        ("in", {"method": "terminal/create", "params": {"env": [{"name": "CI", "value": "1"}]}}),
        ("out", {"params": {"idempotencyKey": "first-try", "prompt": "my key is lost"}}),
        ("out", {"result": {"terminalId": "terminal-1", "maxTokens": 5}}),
    ]
    assert [(r.direction, r.message) for r in record(tmp_path / "r.jsonl", *lines)] == lines


async def test_a_client_masks_its_mcp_secrets_and_its_agents_environment(tmp_path):
    path, agent = tmp_path / "r.jsonl", ScriptedAgent([Say("{{prompt}}")])
    server = content.mcp_stdio("tools", [sys.executable], env={"SHORT": "pin", "LONG": SECRET})
    async with open_client(agent.argv(), record=path, env={"API_KEY": "from-the-env"}) as client:
        session = await client.new_session(mcp_servers=[server])
        assert SECRET in (await session.prompt(f"{SECRET} from-the-env")).text
    assert not [word for word in (SECRET, '"pin"', "from-the-env") if word in path.read_text()]


def test_a_file_cut_short_anywhere_opens(tmp_path):
    data, path, whole = SAMPLE.read_bytes(), tmp_path / "cut.jsonl", list(read_recording(SAMPLE))
    for size in range(len(data)):
        path.write_bytes(data[:size] + b"\0" * (size % 3))
        complete = max(data[: size + (size % 3 == 0)].count(b"\n") - 1, 0)
        assert list(read_recording(path)) == whole[:complete]


def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path):
    path = tmp_path / "saved.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n \r\n"))
    assert list(read_recording(path)) == list(read_recording(SAMPLE))


def test_a_file_without_a_header_opens(tmp_path):
    path = tmp_path / "trace.jsonl"
    path.write_text('{"t": 1, "dir": "in", "message": {"id": 1}}\n')
    assert list(read_recording(path)) == [Record(1, "in", {"id": 1}, b'{"id":1}')]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b'"version":1', b'"version":2'), "format 2.*Upgrade"),
        (lambda data: data.replace(b'Starting up"}', b"Sta"), "Line 3 of .*bad.jsonl is damaged"),
        (lambda data: data.replace(b'"dir":"in"', b'"dir":"up"'), "Line 3"),
        (lambda data: data.replace(b"0.250000", b'"soon"'), "Line 3"),
        (lambda data: data.replace(b"Y2Fm", b"!"), "Line 4"),
        (lambda data: data.decode().encode("utf-16"), "UTF-8"),
        (lambda data: b"Dear diary\n", "not a recording"),
        (lambda data: b"[1, 2]\n", "not a recording"),
        (lambda data: b'{"jsonrpc": "2.0"}\n', "not a recording"),
    ],
)
def test_a_damaged_or_foreign_file_gets_a_clear_error(tmp_path, change, message):
    path = tmp_path / "bad.jsonl"
    path.write_bytes(change(SAMPLE.read_bytes()))
    with pytest.raises(RecordingError, match=message):
        list(read_recording(path))
