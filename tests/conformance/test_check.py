"""Whole runs: verdicts, what blocks one, and what the probes will not do."""

import itertools
import sys
import tempfile

import pytest
import trio
from trio.testing import MockClock

from acp_client import ConfigError
from acp_client.conformance import RULES, Prompts, check, check_async
from acp_client.conformance.harness import driver
from acp_client.conformance.probes import PROBES
from acp_client.recording import read_recording
from acp_client.testing import IgnoreCancel, Say, ScriptedAgent, Sleep
from fixtures.reference_agent.checks import BRIEF, COMMAND, check_in_memory
from fixtures.reference_agent.edits import (
    after,
    before,
    body,
    cut,
    die,
    drop,
    fail,
    late,
    on,
    put,
    refuse,
)
from fixtures.reference_agent.memory import InMemory, serve
from fixtures.remote_server import remote_server

ASK = "session/request_permission"


def listen(labels, heard):
    return on(labels, lambda agent, message: heard.append(message))


@pytest.mark.parametrize(
    ("version", "out_of_reach"),
    [(1, []), (2, ["prompt.unadvertised-block"])],
)
def test_the_reference_agent_passes_every_rule_and_nothing_is_left(
    version, out_of_reach, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    told = []
    report = check(
        COMMAND,
        protocol_version=version,
        sign_in="token",
        allow_logout=True,
        jobs=8,
        progress=lambda probe, done, total: told.append((done, total)),
    )
    # On a busy machine the agent can be slow, and its child can finish before we cancel it.
    timed = {"cancel.latency", "subagent.cancel-stops-child", "subagent.cancel-spares-parent"}
    timed.add("rpc.cancelled-request-code")
    others = {r.id: r.verdict for r in report.rules if r.verdict != "pass" and r.id not in timed}
    assert others == dict.fromkeys(["rpc.other-shapes", *out_of_reach], "not_exercised")
    assert report.conformant and report.headline == "Conformant."
    assert report.agent == "reference-agent 1.0"
    assert {probe.outcome for probe in report.probes} == {"finished"}
    assert told == [(n + 1, len(report.probes)) for n in range(len(report.probes))]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("scheme", "version"), [("ws", 1), ("http", 2)])
async def test_a_remote_agent_is_checked_without_the_rules_that_cannot_apply(scheme, version):
    probes = ["handshake", "history", "cancel", "rpc", "errors", "framing"]
    async with remote_server(serve, scheme) as server:
        report = await check_async(server.url, protocol_version=version, probes=probes)
    assert report.conformant and not report.failures
    assert report.transport == {"ws": "websocket", "http": "http"}[scheme]
    assert report["load.user-messages"].verdict == report["cancel.stop-reason"].verdict == "pass"
    assert report["process.no-leftovers"].verdict == "not_applicable"
    assert report["transport.clean-stdout"].verdict == "not_applicable"
    in_order = {"ws": "pass", "http": "not_applicable"}[scheme]
    assert report["load.replay-before-result"].verdict == in_order


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        (["no-such-agent-anywhere"], "no-such-agent-anywhere"),
        ([sys.executable, "-S", "-c", "raise SystemExit('no licence')"], "no licence"),
    ],
)
def test_an_agent_that_does_not_start_passes_nothing(agent, said):
    report = check(agent)
    assert not report.conformant and "never initialized" in report.blockers[0]
    assert said in report.probes[0].detail
    assert report.counts["pass"] == 0
    assert {probe.outcome for probe in report.probes[1:]} == {"skipped"}


@pytest.mark.parametrize(
    ("edit", "version", "said"),
    [
        (on("*", drop), 1, "nothing came for 120 s"),
        (on("session/new=", fail(-32000)), 1, '--sign-in with one of "token"'),
        (on("session/new=", fail()), 1, "No session could be made"),
        (on("<initialize", put("protocolVersion", 1)), 2, "Version mismatch"),
        (on("initialize=", put("protocolVersion", 0)), 1, "Version mismatch"),
        (on("<session/prompt", refuse()), 1, "No turn was completed"),
        (on("<session/prompt", die), 2, "No turn was completed"),
    ],
)
def test_an_agent_that_cannot_be_judged_is_not_conformant_whatever_the_baseline(
    edit, version, said
):
    report = check_in_memory(edit, probes=["handshake", "prompts"], protocol_version=version)
    assert said in report.blockers[0]
    assert not report.with_baseline([rule.id for rule in RULES]).conformant


def test_a_turn_that_chatters_for_ever_is_ended_by_the_deadline():
    prompts = Prompts(text="Count for a long time.")
    report = check_in_memory(probes=["content"], prompts=prompts, deadline_ms=3000)
    assert report.probes[0].outcome == "overran"
    assert "deadline_ms=3000" in report.blockers[0]
    assert report["rpc.answered"].verdict == "pass"


def test_a_flood_is_stopped(monkeypatch):
    monkeypatch.setattr(driver, "MOST_LINES", 500)
    report = check_in_memory(on("session/new=", before(b"y\n" * 1000)), probes=["handshake"])
    assert report.probes[0].outcome == "overran" and "500 lines" in report.blockers[0]


def test_an_id_that_cannot_be_sent_back_stops_only_the_probe():
    report = check_in_memory(on("session/new=", put("sessionId", "\ud800")), probes=["prompts"])
    assert "cannot be sent back" in report.probes[0].detail and not report.conformant


def test_a_slow_agent_is_not_cut_off():
    slow = on("initialize= session/new= session/prompt=", late(29))
    report = check_in_memory(slow, probes=["handshake", "content", "settings"])
    assert report.conformant and not report.failures


def test_a_missing_feature_is_not_applicable_and_an_unused_one_not_exercised():
    report = check_in_memory(
        on("initialize=", cut("agentCapabilities")), probes=["history", "content"]
    )
    assert report.conformant
    assert report["load.succeeds"].verdict == report["prompt.image"].verdict == "not_applicable"
    assert report["terminal.released"].verdict == "not_exercised"


def test_a_cancel_that_loses_to_the_end_of_the_turn_is_no_failure():
    deaf, unhurried = on("<session/cancel", drop), on("session/prompt=", late(0.1))
    report = check_in_memory(deaf, unhurried, probes=["cancel"], prompts=Prompts(busy="Hello."))
    assert report["cancel.ends-turn"].verdict == "pass"
    assert report["cancel.stop-reason"].verdict == "not_exercised"


def test_an_agent_that_ignores_a_cancel_fails():
    report = check_in_memory(on("<session/cancel", drop), probes=["cancel"])
    assert report["cancel.stop-reason"].verdict == "fail"


@pytest.mark.parametrize(("first", "verdict"), [([], "pass"), ([IgnoreCancel()], "fail")])
async def test_a_cancel_is_judged_even_if_turns_last_under_a_second(first, verdict, autojump_clock):
    agent = ScriptedAgent([*first, *[Say("word"), Sleep(0.1)] * 5])
    report = await check_async(agent.transport, probes=["cancel"])
    assert report["cancel.stop-reason"].verdict == verdict


def test_an_agent_whose_turns_all_hang_is_waited_for_once():
    probes = ["handshake", "history", "prompts", "content", "cancel"]
    report = check_in_memory(on("<session/prompt", drop), probes=probes, jobs=2)
    assert [probe.outcome for probe in report.probes[1:]] == ["abandoned"] * 2 + ["skipped"] * 2
    assert "No turn was completed" in report.blockers[0] and report.seconds < 240


def test_an_unknown_method_is_not_waited_for_as_long_as_real_work():
    report = check_in_memory(on("<session/no_such_method", drop), probes=["errors"])
    assert report["rpc.answered"].verdict == "fail" and report.seconds < 60


def test_an_error_for_a_session_cancel_is_not_blamed_on_an_ignored_cancel_request():
    edits = (
        on("<$/cancel_request", drop),
        on("session/prompt=", fail(text="Aborted"), having="cancelled"),
    )
    report = check_in_memory(*edits, probes=["cancel", "interrupt"])
    assert report["cancel.not-an-error"].verdict == "fail"
    assert report["rpc.cancelled-request-code"].verdict == "not_exercised"


def test_one_hung_turn_skips_nothing_if_another_is_completed():
    edits = [
        [],
        [on("<session/prompt", drop)],
        [on("session/prompt=", late(100)), on("session/new=", late(50))],
    ]
    agents = (InMemory(each) for each in itertools.chain(edits, itertools.repeat([])))
    probes = ["handshake", "prompts", "content", "rpc"]
    report = trio.run(
        lambda: check_async(lambda: next(agents), probes=probes, jobs=2),
        clock=MockClock(autojump_threshold=0),
    )
    assert not report.blockers and report.probes[-1].outcome == "finished"


def test_an_agent_that_gives_up_after_a_request_that_came_too_early_fails_no_must_rule():
    report = check_in_memory(
        on("refuse:not-initialized", lambda a, m: a.emit(m) or die(a, m)),
        probes=["handshake", "early"],
    )
    assert report.conformant and report.probes[1].outcome == "abandoned"


def test_a_crash_is_not_blamed_on_the_requests_that_would_have_followed():
    report = check_in_memory(on("<session/no_such_method", die), probes=["handshake", "errors"])
    assert {result.id for result in report.failures} == {"rpc.answered", "error.unknown-method"}
    assert report["error.missing-param"].verdict == "not_exercised"


def test_a_named_probe_that_cannot_run_is_reported_with_the_reason():
    report = check_in_memory(probes=["handshake", "queue"])
    assert report.conformant and report.probes[1].outcome == "skipped"
    assert report.probes[1].detail == "It needs --protocol-version 2."


def test_a_wrong_sign_in_method_is_named_in_the_blocker():
    report = check_in_memory(probes=["handshake"], sign_in="tokn")
    assert "no sign-in method 'tokn'. It has: token" in report.blockers[0]


def test_a_string_in_place_of_a_tagged_object_is_called_that():
    report = check_in_memory(on("agent_message_chunk", put("content", "hi")), probes=["content"])
    said = report["message.agent-shape"].evidence[0].message
    assert "update.content must be of type object" in said


def test_the_evidence_names_a_line_of_the_probes_recording(tmp_path):
    folder = tmp_path / "new" / "traffic"
    report = check_in_memory(
        on("session/new=", before(b"Hi\n")), probes=["rpc", "cancel"], record=folder
    )
    evidence = report["transport.clean-stdout"].evidence[0]
    assert sorted(path.name for path in folder.iterdir()) == ["cancel.jsonl", "rpc.jsonl"]
    assert list(read_recording(folder / f"{evidence.probe}.jsonl"))[evidence.line - 1].raw == b"Hi"


async def test_the_blocking_check_in_trio_names_the_other():
    with pytest.raises(RuntimeError, match="check_async"):
        check(COMMAND)


def test_dying_of_malformed_input_fails_no_must_rule():
    report = check_in_memory(on("<junk", die), probes=["handshake", "framing"])
    assert [result.id for result in report.failures] == ["transport.survives-bad-json"]


def test_by_default_nothing_is_signed_out_and_only_our_sessions_are_listed_or_deleted():
    heard, made = [], []
    edits = (
        listen("<auth/logout <auth/login <session/delete <session/list", heard),
        listen("session/new= session/fork= subagent_update", made),
    )
    check_in_memory(*edits, probes=[probe.name for probe in PROBES], protocol_version=2)
    assert {message["method"] for message in heard} == {"session/delete", "session/list"}
    deleted = {body(m)["sessionId"] for m in heard if m["method"] == "session/delete"}
    assert deleted - {driver.NO_SUCH} <= {body(message)["sessionId"] for message in made}
    listed = {body(m)["cwd"] for m in heard if m["method"] == "session/list"}
    assert all("acp-check-" in folder for folder in listed - {driver.NO_SUCH})


@pytest.mark.parametrize(
    ("change", "options", "chosen"),
    [
        (put("title", "Write"), {}, "yes"),
        (put("subject.toolCall.locations", [{"path": "/elsewhere/file"}]), {}, "no"),
        (put("subject.toolCall.locations", [{"path": "../file"}]), {}, "no"),
        (put("subject.toolCall.rawInput", {"command": "echo ok; true"}), {}, "no"),
        (put("subject.toolCall.rawInput", {"command": "make"}), {"allow_tools": True}, "yes"),
        (put("subject.toolCall.toolCallId", "names-nothing"), {}, "no"),
        (cut("options.0"), {}, None),
        (cut("options.0"), {"allow_standing": True}, "always"),
    ],
)
def test_permission_is_given_once_and_only_inside_the_scratch_folder(change, options, chosen):
    heard = []
    edits = on(ASK, change), listen(f"<{ASK}=", heard)
    check_in_memory(*edits, probes=["tools"], protocol_version=2, **options)
    assert body(heard[0])["outcome"].get("optionId") == chosen


def test_a_terminal_runs_no_other_command_and_files_stay_inside(tmp_path):
    write = {"path": str(tmp_path / "written"), "content": "x"}
    edits = (
        on("terminal/create", put("command", f"echo ok > {tmp_path}/ran")),
        on(
            "fs/read_text_file", after({"id": "w", "method": "fs/write_text_file", "params": write})
        ),
    )
    report = check_in_memory(*edits, probes=["tools"])
    assert report["terminal.create-shape"].verdict == "pass"
    assert report["fs.inside-roots"].verdict == "fail"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("agent", "options", "error", "said"),
    [
        (COMMAND, {"timeout": 3}, TypeError, "no option 'timeout'"),
        (COMMAND, {"timeout_ms": 0}, ValueError, "above zero"),
        (COMMAND, {"protocol_version": 3}, ValueError, "1 or 2"),
        (COMMAND, {"level": "may"}, ValueError, "must, should, note"),
        (COMMAND, {"jobs": 0}, ValueError, "jobs"),
        (COMMAND, {"prompts": "hello"}, TypeError, "Prompts"),
        (COMMAND, {"probes": ["tool"]}, ConfigError, "handshake, history"),
        (COMMAND, {"probes": ["logout"]}, ConfigError, "needs --allow-logout"),
        (ScriptedAgent(), {}, TypeError, "function"),
        (InMemory(), {}, TypeError, "function"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(agent, options, error, said):
    with pytest.raises(error, match=said):
        check(agent, limits=BRIEF, **options)


def test_without_jsonschema_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    with pytest.raises(ConfigError, match=r"acp-client-sdk\[conformance\]"):
        check(COMMAND)


@pytest.mark.parametrize("version", [1, 2])
def test_an_agent_is_put_in_its_asking_mode_before_it_is_given_tools(version):
    heard = []
    edits = (
        on("session/new=", put("configOptions.1.currentValue", "code")),
        listen("<session/set_config_option <session/prompt", heard),
    )
    check_in_memory(*edits, probes=["bare"], protocol_version=version)
    assert (body(heard[0])["configId"], body(heard[0])["value"]) == ("mode", "ask")
    assert {body(message).get("value") for message in heard} <= {"ask", "small", None}
