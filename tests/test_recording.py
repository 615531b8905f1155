"""Recordings keep the bytes, hide the secrets, and open however they were saved."""

import base64
import json
import os
import stat
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
import trio
import trio.testing
from hypothesis import example, given, settings, strategies as st

from acp_client import AgentExited, RpcError, content, open_client
from acp_client.base.text import mask
from acp_client.recording import Record, Recorder, RecordingError, read_recording
from acp_client.testing import Crash, Fail, Say, ScriptedAgent, SendBytes, Sleep
from fixtures.systems import linux_only, needs_modes

SAMPLE = Path(__file__).parents[1] / "fixtures" / "recording-format-1.jsonl"
SECRET = "s3cr3t-value"


def record(path, *lines, **options):
    recorder = Recorder(path, **options)
    for direction, line in lines:
        data = line if isinstance(line, bytes) else json.dumps(line).encode()
        recorder.write(direction, [data + b"\n"])
    recorder.close()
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


@pytest.mark.parametrize(
    "odd", [*AWKWARD, b'{"a":[{}', b"{},{}", b"{}"], ids=lambda line: line[:20]
)
def test_the_lines_of_one_read_share_a_time_and_come_back_one_by_one(tmp_path, odd):
    lines = [b'{"a":1}', odd, b"{}]}", b'{"b":2}']
    recorder = Recorder(tmp_path / "r.jsonl", now=iter([5, 6, 7]).__next__)
    recorder.write("in", [line + b"\n" for line in lines[:2]])
    recorder.write("in", lines[2:])
    recorder.close()
    records = [(each.t, each.raw) for each in read_recording(tmp_path / "r.jsonl")]
    assert records == list(zip([1, 1, 2, 2], lines, strict=True))


@needs_modes
@pytest.mark.parametrize("append", [False, True])
def test_only_the_owner_can_read_it_even_if_others_could_before(tmp_path, append):
    path = tmp_path / "old.jsonl"
    path.write_bytes(SAMPLE.read_bytes())
    path.chmod(0o666)
    records = record(path, ("in", b"new"), append=append)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert len(records) == (5 if append else 1)
    assert [each.t for each in records] == sorted(each.t for each in records)


@linux_only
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
        ("out", {"params": {"mcpServers": [{"command": "a", "args": ["--api-key", SECRET]}]}}),
        ("out", {"mcpServers": [{"command": "a", "args": [f"Authorization: Bearer {SECRET}"]}]}),
        ("out", {"mcpServers": [{"url": f"https://{SECRET}@a/?key={SECRET}", "headers": []}]}),
        ("out", {"method": "providers/set", "params": {"headers": {"X": f"Bearer {SECRET}"}}}),
        ("out", {"method": "authenticate", "params": {"_meta": {"api-key": SECRET}}}),
        ("in", {"result": {"authMethods": [{"env": {"ANY": SECRET}}]}}),
        ("in", {"result": {"authMethods": [{"env": PAIR}]}}),
        ("in", {"params": {"accounts": [{"label": f"Plan of {SECRET}", "email": SECRET}]}}),
        ("in", {"params": {"env": [{"name": "API_TOKEN", "value": SECRET}]}}),
        ("in", b'ready> {"accounts":[{"name":"%s"}],"a":"\xff"}' % SECRET.encode()),
    ],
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


AWKWARD_SECRETS = [
    "quo\"te\\slash/it's",
    "-----KEY-----\nfirst+line/of+it\r\nsecond+line==\n",
    "clé-secrète-\U0001f511",
    "密码密码",
    "\\\\back\\\\\\slashes\\n",
    "tab\tand\x7fcontrol",
]
SPELLINGS = {
    "plain": str,
    "json": lambda text: json.dumps(text)[1:-1],
    "json-utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json-twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "php": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "dotnet": lambda text: json.dumps(text)[1:-1].replace("+", "\\u002B"),
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "url": quote,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_masked_in_each_spelling(spelling):
    for secret in AWKWARD_SECRETS:
        assert mask(f"<{SPELLINGS[spelling](secret.strip())}>", [secret]) == "<***>"


def test_each_line_of_a_secret_is_masked_and_other_text_stays():
    log = "1: first+line/of+it\n2: second+line==\n3: first line of it, 100%\\"
    assert mask(log, AWKWARD_SECRETS) == "1: ***\n2: ***\n3: first line of it, 100%\\"


async def test_awkward_secrets_stay_out_of_errors_logs_and_recordings(tmp_path, caplog):
    said = " ".join(spell(s) for s in AWKWARD_SECRETS for spell in (str, json.dumps))
    noise = SendBytes(said.encode() + b"\n")
    turns = [[noise, Say(said), Fail(said, data={"keys": AWKWARD_SECRETS})], [Crash(1, said)]]
    env = {f"KEY_{number}": secret for number, secret in enumerate(AWKWARD_SECRETS)}
    path, shown = tmp_path / "r.jsonl", ""
    async with open_client(ScriptedAgent(turns=turns).argv(), record=path, env=env) as client:
        session = await client.new_session()
        for error in (RpcError, AgentExited):
            with pytest.raises(error) as caught:
                await session.prompt("go")
            shown += str(caught.value)
    for text in (shown, caplog.text, path.read_text("utf-8")):
        assert "***" in text
        assert not [w for w in ("slash", "line/", "second+", "secr", "密", "5bc6") if w in text]


def chunk(text, session="a"):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return json.dumps({"params": {"sessionId": session, "update": update}}).encode() + b"\n"


@pytest.mark.parametrize(("size", "others"), [(1, 1), (3, 0), (7, 1), (7, 0)])
@pytest.mark.parametrize("batch", [1, 5, 10_000])
def test_a_secret_that_is_streamed_in_pieces_is_blotted_out(tmp_path, size, batch, others):
    secret, filler = 'clé"s3cr3t-value', "many\nwords " * 400
    text = f"one {secret} two {secret}{secret}"
    pieces = [filler, *[text[i : i + size] for i in range(0, len(text), size)], filler] * 2
    lines = [line for piece in pieces for line in [chunk(piece), *[chunk("other", "b")] * others]]
    recorder = Recorder(tmp_path / "r", mask=lambda text: mask(text, [secret]), append=True)
    for start in range(0, len(lines), batch):
        recorder.write("in", lines[start : start + batch])
    recorder.close()
    updates = [r.message["params"]["update"] for r in read_recording(tmp_path / "r")]
    texts = [update["content"]["text"] for update in updates]
    assert "".join(texts[:: 1 + others]).replace("*", "") == f"{filler}one  two {filler}" * 2
    assert texts.count("other") == len(pieces) * others


texts = st.lists(
    st.sampled_from([b"a", b"\\", b'"', b"n", b"\xc3", b"\xa9", b"}", b"\r"]), max_size=3
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(texts.map(b"".join), min_size=1, max_size=3))
@example([b"\\", b"n"])
@example([b"\xc3", b"\xa9"])
def test_a_broken_chunk_in_a_run_of_good_ones_comes_back_as_it_was(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "run.jsonl"
    lines = [chunk("@").replace(b"@", piece) for piece in (b"good", *pieces, b"good")]
    recorder = Recorder(path)
    recorder.write("in", lines)
    recorder.close()
    assert [record.raw + b"\n" for record in read_recording(path)] == lines


def test_a_secret_in_a_terminals_encoded_output_is_masked(tmp_path):
    def output(text):
        data = base64.b64encode(text.encode()).decode()
        return {"sessionUpdate": "terminal_output_chunk", "terminalId": "t", "data": data}

    line = ("in", output(f"KEY={SECRET}\n"))
    [only] = record(tmp_path / "r.jsonl", line, mask=lambda text: mask(text, [SECRET]))
    assert only.message == output("KEY=***\n")


def test_the_first_of_a_clients_many_secrets_is_still_masked(tmp_path):
    lines = [("out", {"env": {"A": f"secret-{n:04}"}}) for n in range(300)]
    assert record(tmp_path / "r.jsonl", *lines, ("in", b"secret-0000"))[-1].raw == b"***"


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


@pytest.mark.parametrize("ending", [b"\r\n \r\n", b"\r", b"\n```\n"])
def test_a_bom_other_line_ends_and_a_fence_change_nothing(tmp_path, ending):
    path = tmp_path / "saved.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", ending))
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
