"""Inputs that once broke a reader, each run through the fuzzer's own check of that reader."""

import json

import pytest

from acp_client.conformance import check_transcript
from acp_client.recording import RecordingError, read_recording
from benchmarks.fuzz.targets import TARGETS

DEEP = "$DEEP"
INITIALIZED = {"id": 0, "result": {"protocolVersion": 1}}
OPENED = {"id": 0, "result": {"sessionId": "s"}}


def lines(*values):
    # orjson reads this depth, but neither it nor `repr` can write it.
    text = "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)
    return text.replace(f'"{DEEP}"', "[" * 1010 + "]" * 1010).encode()


def rpc(fields):
    return {"jsonrpc": "2.0", **fields}


def in_a_turn(message):
    return [INITIALIZED, OPENED, message]


TOO_DEEP = {
    "agent name": [{"id": 0, "result": {"protocolVersion": 1, "agentInfo": {"name": DEEP}}}],
    "model id": [
        INITIALIZED,
        {"id": 0, "result": {"sessionId": "s", "models": {"availableModels": [{"modelId": DEEP}]}}},
    ],
    "request id": in_a_turn({"id": DEEP, "method": "session/request_permission", "params": {}}),
    "response id": in_a_turn({"id": DEEP, "result": {}}),
    "error": in_a_turn({"id": 0, "error": DEEP}),
    "error message": in_a_turn({"id": 0, "error": {"code": 1, "message": DEEP}}),
    "error data": in_a_turn({"id": 0, "error": {"code": 1, "message": "No", "data": DEEP}}),
    "elicitation id": in_a_turn(
        {"method": "elicitation/complete", "params": {"elicitationId": DEEP}}
    ),
}


@pytest.mark.parametrize("place", TOO_DEEP)
def test_a_value_too_deep_to_print_causes_no_internal_error(place):
    TARGETS["client"].run(lines(*map(rpc, TOO_DEEP[place])))


def test_a_request_whose_id_is_too_large_to_send_back_causes_no_internal_error():
    TARGETS["client"].run(lines(*map(rpc, in_a_turn({"id": 10**400, "method": "_unknown"}))))


def test_a_recording_whose_version_is_too_deep_to_print_is_refused(tmp_path):
    path = tmp_path / "recording.jsonl"
    path.write_bytes(lines({"format": "acp-client-recording", "version": DEEP}))
    with pytest.raises(RecordingError):
        list(read_recording(path))


@pytest.mark.parametrize("field", ["params", "id"])
def test_a_log_too_deep_to_write_is_read_or_refused(tmp_path, field):
    (path := tmp_path / "log").write_bytes(lines(rpc({"method": "_deep", field: DEEP})))
    try:
        assert len(list(read_recording(path))) == 1  # a later Python can recurse that far
    except RecordingError as error:
        assert "nested too deeply" in str(error)


def test_a_field_too_deep_to_print_is_judged_like_any_wrong_type(tmp_path):
    path = tmp_path / "recording.jsonl"
    asked = rpc({"id": 1, "method": "initialize", "params": {"protocolVersion": 1}})
    answer = rpc({"id": 1, "result": {"protocolVersion": 1, "agentInfo": DEEP}})
    path.write_bytes(
        lines(
            {"t": 0.1, "dir": "out", "message": asked}, {"t": 0.2, "dir": "in", "message": answer}
        )
    )
    assert any(rule.verdict == "fail" for rule in check_transcript(path).rules)


def test_a_burst_may_hold_nan():
    update = {"method": "session/update", "params": {"sessionId": "s", "update": float("nan")}}
    TARGETS["bursts"].check(lines(rpc(update)))
