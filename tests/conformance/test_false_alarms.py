"""What the specification allows, and so fails no must-rule or not the rule that it resembles."""

import json

import pytest

from acp_client.conformance import check, find_failures
from acp_client.recording import Record
from fixtures.reference_agent.checks import BRIEF, COMMAND, check_in_memory
from fixtures.reference_agent.defects import MORE, STATE
from fixtures.reference_agent.edits import after, cut, fail, late, on, put
from fixtures.reference_client.traffic import records


@pytest.mark.parametrize("version", [1, 2])
def test_an_agent_may_forget_a_session_that_it_closes(version):
    def forget(agent, message):
        agent.on_session_delete({"sessionId": next(iter(agent.sessions))})

    edits = on("session/close=", forget, times=[1]), on("session/delete=", fail(-32002))
    report = check_in_memory(*edits, probes=["catalogue"], protocol_version=version)
    assert report.conformant and report["delete.succeeds"].verdict == "not_exercised"
    assert report["delete.repeatable"].verdict == "fail"
    assert report["delete.unlisted"].verdict == "pass"


def test_a_v1_agent_may_refuse_to_delete_an_open_session():
    edits = (
        on("initialize=", cut("agentCapabilities.sessionCapabilities.close")),
        on("session/delete=", fail(-32602)),
    )
    assert check_in_memory(*edits, probes=["catalogue"]).conformant


def test_a_session_that_could_not_be_resumed_is_not_closed_again():
    edits = on("session/resume=", fail()), on("session/close=", fail(-32002), times=[2])
    report = check_in_memory(*edits, probes=["history"])
    assert report["close.succeeds"].verdict == "pass"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("habit", ["cancels-on-hang-up", "fails-on-hang-up"])
def test_a_turn_may_end_in_any_way_once_the_input_has_closed(habit, version, tmp_path):
    options = {"protocol_version": version, "limits": BRIEF, "record": tmp_path}
    report = check([*COMMAND, habit], probes=["hang-up"], **options)
    assert b"cancel" in (tmp_path / "hang-up.jsonl").read_bytes().lower().splitlines()[-1]
    assert report.conformant and not report.failures


def test_a_recording_that_ends_with_a_cancelled_turn_may_be_a_hang_up():
    whole = records(1, on("first=", put("stopReason", "cancelled")))
    whole = [r for r in whole if r.direction == "out" or "method" not in r.message]
    end = next(n for n, record in enumerate(whole) if b'"cancelled"' in record.raw) + 1
    for recorded, fails in ((whole[:end], False), (whole, True)):
        rules = {failure.rule for failure in find_failures(recorded, "agent")}
        assert ("prompt.cancelled-only-on-request" in rules) == fails


def test_new_work_after_a_cancel_is_not_late_output():
    running = {"sessionUpdate": STATE, "state": "running", "background": []}
    edit = on(STATE, after(running, MORE), having="cancelled")
    report = check_in_memory(edit, probes=["cancel"], protocol_version=2)
    assert report["cancel.no-late-output"].verdict == "pass"


def test_running_work_may_take_an_item_off_the_background_list():
    waits = after({"sessionUpdate": STATE, "state": "running", "background": []})
    edit = on(STATE, waits, having="terminalId")
    report = check_in_memory(edit, probes=["items"], protocol_version=2)
    assert report["background.ended-before-removal"].verdict != "fail"


def test_an_agent_that_is_slow_to_honour_a_cancel_request_is_still_judged():
    edit = on("refuse:request-cancelled", fail(), late(1))
    report = check_in_memory(edit, probes=["interrupt"])
    assert report["rpc.cancelled-request-code"].verdict == "fail"


def test_a_v2_greeting_may_carry_the_v1_fields_too():
    info = {"name": "editor", "version": "1"}
    params = {"protocolVersion": 2, "info": info, "clientInfo": info, "clientCapabilities": {}}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    assert find_failures([Record(0, "out", hello, json.dumps(hello).encode())]) == []
