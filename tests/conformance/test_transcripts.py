"""Judging traffic that was recorded, or that is damaged in any way."""

import copy
import json
import random
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from acp_client import open_client
from acp_client.conformance import check_transcript
from acp_client.conformance.judge import judge
from acp_client.conformance.probes import PROBES
from acp_client.conformance.rules.base import validated
from acp_client.conformance.traffic.transcript import Transcript
from acp_client.protocol import wire
from fixtures.reference_agent.checks import check_in_memory
from fixtures.reference_agent.defects import DEFECTS
from fixtures.reference_agent.edits import encoded, on
from fixtures.reference_agent.memory import InMemory

TRACES = Path(__file__).parents[2] / "fixtures" / "traces"
ODD = [None, True, 0, -1, 1.5, "", "x", "http://[", "\ud800", [], [[]], [{}], {}, {"type": {}}]


async def record(path, *edits):
    async with open_client(InMemory(edits), record=path) as client:
        await (await client.new_session(cwd=path.parent)).prompt("Hello")


async def test_a_recording_is_judged_by_the_rules_that_need_no_probe(tmp_path):
    await record(path := tmp_path / "good.jsonl")
    report = check_transcript(path)
    assert report.conformant and not report.failures and report.partial
    assert report["message.agent-shape"].verdict == report["prompt.text"].verdict == "pass"
    assert report["rpc.zero-id"].verdict == "not_exercised"
    await record(path, *DEFECTS["usage.shape"].edits)
    assert [result.id for result in check_transcript(path).failures] == ["usage.shape"]


async def test_a_recording_cut_anywhere_raises_no_alarm(tmp_path):
    await record(path := tmp_path / "whole.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    for count in range(len(lines)):
        path.write_bytes(b"".join(lines[:count]))
        report = check_transcript(path)
        assert not report.failures
        assert report.conformant == (count > 2)


async def test_a_restarted_agent_starts_with_a_clean_slate(tmp_path):
    await record(path := tmp_path / "twice.jsonl")
    path.write_bytes(path.read_bytes() * 2)
    report = check_transcript(path)
    assert not report.failures and report["session.id-unique"].observations == 2


def test_real_agents_fail_only_the_must_rules_that_they_break():
    failed = {
        (path.stem, result.id)
        for path in TRACES.glob("*.jsonl")
        for result in check_transcript(path).rules
        if result.fatal
    }
    assert failed == {("fast-agent-v2-hybrid", "initialize.body-matches-version")}


@pytest.fixture(scope="module", params=[1, 2])
def traffic(request):
    """The version, and the messages of one connection for each of the busiest probes."""
    connections = {}

    def keep(inbound):
        def move(agent, message):
            parsed = copy.deepcopy(message) if inbound else json.loads(message)
            connections.setdefault(agent, []).append((inbound, parsed))

        return move

    wanted = {"tools", "subagents", "elicitation", "settings", "catalogue", "history", "items"}
    wanted |= {"archive", "fork", "options", "keys"}
    probes = [probe.name for probe in PROBES if probe.name in wanted]
    edits = on("*", keep(True)), on("<line", keep(False))
    check_in_memory(*edits, probes=probes, protocol_version=request.param)
    return request.param, list(connections.values())


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged(messages, chance, seed):
    dice, transcript = random.Random(seed), Transcript("damaged", "recording")
    for index, (inbound, message) in enumerate(copy.deepcopy(messages)):
        if index > 1 and dice.random() < chance:
            holder, key = dice.choice(list(places(message)))
            holder[key] = dice.choice(ODD)
            if dice.random() < 0.2:
                del holder[key]
        transcript.add(index / 10, inbound, json.dumps(message).encode())
    return transcript


def test_no_damage_crashes_a_rule_or_a_report(traffic, seeds=range(3)):
    version, connections = traffic
    for seed in seeds:
        transcripts = [damaged(each, 0.4, seed) for each in connections]
        report = judge(transcripts, version, "recording", side="both")
        assert not report.conformant
        assert report.to_html().encode() and report.to_junit().encode()


def test_what_the_whole_schema_refuses_is_refused_despite_the_short_cuts(traffic):
    version, connections = traffic
    root = Draft202012Validator(wire.schema(version, True))
    name = wire.definition(version, "session/update", "params")
    oracle = root.evolve(schema={"$ref": f"#/$defs/{name}"})
    verdicts = set()
    for messages in connections:
        transcript = damaged(messages, 0.7, 0)
        problems = validated(transcript).problems
        for event in transcript.named("session/update")[:25]:
            ours = not any(problem.kind == "invalid" for problem in problems.get(event, ()))
            assert ours == oracle.is_valid(event.message.get("params")), event.line
            verdicts.add(ours)
    assert verdicts == {True, False}


def test_a_value_nested_as_deep_as_the_parser_allows_fails_only_its_own_rule():
    deep = encoded(lambda line: line.replace(b'"Help"', b"[" * 1010 + b"]" * 1010))
    report = check_in_memory(on("available_commands_update", deep), probes=["handshake"])
    assert [result.id for result in report.failures] == ["command.shape"]


@pytest.mark.parametrize(
    "line", [b"[" * 100_000, b'{"a":' * 900 + b"1" + b"}" * 900, b"\xff\0", b"NaN"]
)
def test_any_line_can_be_judged(line):
    transcript = Transcript("odd", "recording")
    transcript.add(0, True, line)
    assert judge([transcript], 1, "recording").failures
