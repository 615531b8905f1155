"""Editors' logs and folders read as recordings do."""

import contextlib
import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from acp_client.recording import RecordingError, find_recordings, read_recording

TRACES = Path(__file__).parents[2] / "fixtures" / "traces"
SAMPLE = list(read_recording(TRACES / "claude-tools.jsonl"))


def stamp(record):
    return (datetime(2026, 1, 1, 23, 59, 59) + timedelta(seconds=record.t)).isoformat()


def arrow(record):
    return "-->" if record.direction == "out" else "<--"


FORMS = {
    "iso": lambda r: f"{stamp(r)}Z {arrow(r)} {json.dumps(r.message)}",
    "clock": lambda r: f"[{stamp(r)[11:].replace('.', ',')}] INFO {json.dumps(r.message)} (ok)",
    "object": lambda r: json.dumps({"at": stamp(r), "way": arrow(r), "payload": r.message}),
    "string": lambda r: json.dumps({"at": stamp(r), "msg": f"{arrow(r)} {json.dumps(r.message)}"}),
}


def read(tmp_path, lines):
    path = tmp_path / "editor.log"
    path.write_text("\n".join(lines), "utf-8")
    return list(read_recording(path))


def traffic(records):
    return [(record.direction, record.message) for record in records]


def test_plain_lines_get_the_senders_that_real_traffic_had(tmp_path):
    for trace in TRACES.glob("*.jsonl"):
        records = [r for r in read_recording(trace) if r.message]
        if "errors" not in trace.name:  # there the client sends made-up methods
            found = read(tmp_path, [json.dumps(record.message) for record in records])
            assert traffic(found) == traffic(records), trace.name


@pytest.mark.parametrize("form", FORMS)
def test_times_and_labels_around_the_messages_are_understood(tmp_path, form):
    found = read(tmp_path, ["Starting the agent", *map(FORMS[form], SAMPLE), '{"level": "info"}'])
    assert traffic(found) == traffic(SAMPLE)
    assert [r.t for r in found] == pytest.approx([r.t - SAMPLE[0].t for r in SAMPLE], abs=1e-5)


def test_a_label_tells_who_sent_what_the_protocol_does_not_name(tmp_path):
    extra = '{"jsonrpc": "2.0", "method": "_vendor/ping"}'
    found = read(tmp_path, [*map(FORMS["iso"], SAMPLE), f"--> {extra}", f"<-- {extra}"])
    assert [record.direction for record in found[-2:]] == ["out", "in"]


@pytest.mark.parametrize("indent", [None, 2])
def test_what_zed_copies_is_read(tmp_path, indent):
    def item(direction, kind, body):
        return {"_direction": direction, "_type": kind, "id": 1, "method": "session/new"} | body

    error = {"code": -32000, "message": "Sign in"}
    items = [
        item("outgoing", "request", {"params": {"cwd": "/"}}),
        item("incoming", "response", {"params": error}),
    ]
    assert traffic(read(tmp_path, [json.dumps(items, indent=indent)])) == [
        ("out", {"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": {"cwd": "/"}}),
        ("in", {"jsonrpc": "2.0", "id": 1, "error": error}),
    ]


def test_a_message_that_the_editor_cut_short_is_named(tmp_path, caplog):
    lines = [json.dumps(record.message) for record in SAMPLE[:3]]
    assert len(read(tmp_path, [lines[0], lines[1][:40] + "...", lines[2]])) == 2
    assert "Line 2 of" in caplog.text


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sampled_from(list(FORMS)), st.integers(0, 1500), st.text('{}[]":,\\\n0a', max_size=4))
def test_a_damaged_log_is_read_or_refused(tmp_path_factory, form, place, junk):
    text = "\n".join(map(FORMS[form], SAMPLE[:3]))
    with contextlib.suppress(RecordingError):
        found = read(tmp_path_factory.getbasetemp(), [text[:place] + junk + text[place + 2 :]])
        assert [json.loads(record.raw) for record in found] == [r.message for r in found]


def test_a_folder_gives_its_recordings_and_logs_and_nothing_else(tmp_path):
    with pytest.raises(RecordingError, match="has no recording"):
        find_recordings(tmp_path)
    files = {
        "a.jsonl": '{"format":"acp-client-recording","version":1}\n',
        "b/editor.LOG": json.dumps(SAMPLE[0].message),
        "c.jsonl": (TRACES / "claude-text.jsonl").read_text("utf-8"),
        "package.json": "{}",
        "page.html": json.dumps(SAMPLE[0].message),
        "._a.jsonl": json.dumps(SAMPLE[0].message),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    assert find_recordings(tmp_path) == [tmp_path / name for name in list(files)[:3]]
    assert find_recordings(tmp_path / "page.html") == [tmp_path / "page.html"]
