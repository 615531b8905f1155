"""The rules for a client: each fails on its defect, and none on a correct client or on ours."""

import json

import pytest
import trio
from click.testing import CliRunner

from acp_client import allow_all, content, open_client
from acp_client.cli import main
from acp_client.conformance import CLIENT_RULES, Prompts, check_transcript, find_failures
from acp_client.conformance.judge import judge, transcripts_of
from fixtures.reference_agent.edits import drop, fail, on, put
from fixtures.reference_agent.memory import InMemory
from fixtures.reference_client.defects import DEFECTS
from fixtures.reference_client.traffic import records


def save(path, recorded):
    lines = [{"t": r.t, "dir": r.direction, "text": r.raw.decode()} for r in recorded]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def failed(recorded):
    return [failure.rule for failure in find_failures(recorded, "client")]


def test_every_rule_has_a_defect_and_every_defect_a_rule():
    assert sorted(DEFECTS) == sorted(rule.id for rule in CLIENT_RULES)


@pytest.mark.parametrize("version", [1, 2])
def test_a_correct_client_passes_every_rule(version):
    report = judge(transcripts_of(records(version)), version, "recording", side="client")
    assert [result.id for result in report.rules if result.verdict != "pass"] == []
    assert report.subject == "editor 1"


@pytest.mark.parametrize(
    ("rule", "version"), [(rule.id, version) for rule in CLIENT_RULES for version in rule.levels]
)
def test_a_rule_fails_on_its_defect(rule, version):
    assert rule in failed(records(version, *DEFECTS[rule]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_recording_that_is_cut_anywhere_raises_no_more_than_a_note(version):
    whole = records(version)
    for cut in range(len(whole)):
        assert set(failed(whole[:cut])) <= {"client.nothing-left-open"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_log_that_begins_after_the_greeting_raises_no_alarm(version):
    assert failed(records(version)[6:]) == []


@pytest.mark.parametrize("move", [drop, fail(-32800)])
def test_a_cancel_needs_the_cancelled_outcome(move):
    assert "client.permission-cancelled" in failed(records(1, on("held=", move)))


def test_a_failure_gives_its_place_its_field_and_its_page():
    recorded = records(1) + records(1, *DEFECTS["client.absolute-paths"])
    (failure,) = find_failures(recorded, "client")
    assert b"npx" in recorded[failure.index].raw
    assert (failure.side, failure.field) == ("client", "params.mcpServers[0].command")
    assert failure.url == "https://agentclientprotocol.com/protocol/v1/draft/overview"


def test_each_side_is_blamed_only_for_its_own_faults():
    edits = on("new", put("cwd", ".")), on("first=", put("stopReason", "done"))
    sides = {
        side: {failure.rule for failure in find_failures(records(1, *edits), side)}
        for side in ("agent", "client", "both")
    }
    assert sides["client"] == {"client.absolute-paths"}
    assert "prompt.result-shape" in sides["agent"] - sides["client"]
    assert sides["both"] == sides["agent"] | sides["client"]
    with pytest.raises(ValueError, match="agent, client, both"):
        find_failures([], "editor")


def test_the_command_judges_a_folder_that_holds_both_versions(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    save(folder / "a.jsonl", records(1, *DEFECTS["client.mode-is-listed"]))
    save(folder / "b.jsonl", records(2, *DEFECTS["client.option-is-listed"]))
    args = ["check", "--transcript", str(folder), "--side", "client"]
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 1
    assert "MUST client.mode-is-listed" in result.stdout and "a.jsonl, line 13" in result.stdout
    assert "MUST client.option-is-listed" in result.stdout and "b.jsonl, line 11" in result.stdout
    known = str(tmp_path / "known.txt")
    assert CliRunner().invoke(main, [*args, "--write-baseline", known]).exit_code == 0
    assert CliRunner().invoke(main, [*args, "--baseline", known]).exit_code == 0


def test_a_recording_without_the_client_is_not_a_pass(tmp_path):
    path = save(tmp_path / "half.jsonl", [r for r in records(1) if r.direction == "in"])
    assert "no message from the client" in check_transcript(path, side="client").blockers[0]


@pytest.mark.parametrize("version", [1, 2])
async def test_our_own_client_fails_no_rule(version, tmp_path):
    path, prompts = tmp_path / "ours.jsonl", Prompts()
    (tmp_path / "hello.txt").write_text("Hello\n")
    asked = trio.Event()

    async def permit(*args):
        if (tmp_path / "out.txt").exists():
            asked.set()
            await trio.sleep_forever()
        return allow_all(*args)

    options = {"protocol_version": version, "record": path, "files": True, "terminals": True}
    async with open_client(InMemory(), permissions=permit, **options) as client:
        session = await client.new_session(cwd=tmp_path)
        await session.set_config_option("model", "large")
        for text in (prompts.tools.format(dir=tmp_path), prompts.ask, prompts.delegate):
            await session.prompt([text, content.image(b"x", "image/png")])
        await session.close()
        await client.load_session(session.id, cwd=tmp_path)
        waiting = await client.new_session(cwd=tmp_path)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(waiting.prompt, prompts.tools.format(dir=tmp_path))
            await asked.wait()
            await waiting.cancel()
    report = check_transcript(path, side="client", level="note")
    assert [result.explain() for result in report.failures] == []
    exercised = ["option-was-offered", "content-gate", *["permission-cancelled"] * (version == 1)]
    assert {report[f"client.{name}"].verdict for name in exercised} == {"pass"}
