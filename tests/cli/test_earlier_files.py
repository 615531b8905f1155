"""Nothing that is at the path of an output is lost."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from acp_client import sync
from acp_client.recording import Recorder, find_recordings, read_recording
from acp_client.testing import Say, ScriptedAgent
from fixtures.command_line import invoke
from fixtures.reference_agent.checks import check_in_memory
from fixtures.systems import linux_only, posix_only

RECORDING = Path(__file__).parents[2] / "fixtures" / "recording-format-1.jsonl"


def run(*args):
    result = invoke(*args)
    assert result.exit_code in (0, 1), result.stderr
    return result.stderr


def test_each_earlier_recording_is_kept_and_the_path_has_the_latest(agents):
    agents(a=ScriptedAgent())
    sync.run(ScriptedAgent().transport(), "first", record="run.jsonl")
    for text in ("second", "third"):
        assert "Warning" not in run("prompt", text, "-a", "a", "--record", "run.jsonl")
    said = {"run.001.jsonl": "first", "run.002.jsonl": "second", "run.jsonl": "third"}
    assert sorted(os.listdir()) == list(said)
    for name, text in said.items():
        assert [word for word in said.values() if word in Path(name).read_text()] == [text]


def test_another_file_is_kept_and_the_user_is_told_where(agents):
    agents(a=ScriptedAgent())
    Path("main.py").write_bytes(b"caf\xe9")
    assert "main.001.py" in run("prompt", "go", "-a", "a", "--record", "main.py")
    assert Path("main.001.py").read_bytes() == b"caf\xe9" and list(read_recording("main.py"))


def test_an_empty_file_is_written_in_place(tmp_path):
    with (tmp_path / "made.jsonl").open("w+b") as file:
        Recorder(file.name).close()
        assert b"acp-client-recording" in file.read()
    assert os.listdir(tmp_path) == ["made.jsonl"]


@linux_only
def test_a_link_stays_a_link_and_a_descriptors_file_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as file:
        Recorder(f"/dev/fd/{file.fileno()}").close()
    assert (both := log.read_text()).startswith('earlier\n{"format"')
    (link := tmp_path / "link").symlink_to(log)
    Recorder(link).close()
    assert link.is_symlink() and (tmp_path / "log.001").read_text() == both


def test_a_file_that_cannot_be_moved_stays(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "rename", refuse)
    (path := tmp_path / "run.jsonl").write_text("earlier")
    Recorder(path).close()
    assert path.read_text() == "earlier" and "run.001.jsonl" in caplog.text
    assert (tmp_path / "run.001.jsonl").exists()


@pytest.mark.parametrize(
    "command",
    [
        ["show", RECORDING, "--no-check", "--html"],
        ["batch", "../prompts.jsonl", "-a", "a", "--html"],
        *(
            ["check", "--transcript", "../judged.jsonl", flag]
            for flag in ("--json", "--junit", "--html", "--write-baseline")
        ),
    ],
)
def test_an_output_replaces_only_its_own_kind(agents, command):
    agents(a=(agent := ScriptedAgent([Say("hi")])))
    Path("../prompts.jsonl").write_text('"go"')
    sync.run(agent.transport(), "go", record="../judged.jsonl")
    Path("out").write_bytes(RECORDING.read_bytes())
    assert "out.001" in run(*command, "out") and "out.00" not in run(*command, "out")
    assert sorted(os.listdir()) == ["out", "out.001"]
    assert Path("out.001").read_bytes() == RECORDING.read_bytes() != Path("out").read_bytes()


def test_a_script_replaces_only_a_script(tmp_path):
    (path := tmp_path / "package.json").write_text('{"name": "mine"}')
    ScriptedAgent().save(path)
    ScriptedAgent([Say("later")]).save(path)
    assert sorted(os.listdir(tmp_path)) == ["package.001.json", "package.json"]
    assert "mine" in (tmp_path / "package.001.json").read_text() and "later" in path.read_text()


def test_a_checks_earlier_traffic_is_kept_apart_from_the_new(tmp_path):
    check_in_memory(probes=["rpc"], record=tmp_path)
    first = (tmp_path / "rpc.jsonl").read_bytes()
    check_in_memory(probes=["rpc"], record=tmp_path)
    assert find_recordings(tmp_path) == [tmp_path / "rpc.jsonl"]
    assert [path.read_bytes() for path in find_recordings(tmp_path / ".earlier.001")] == [first]


@posix_only("a lock on a folder")
def test_recordings_that_begin_at_once_each_get_a_file(tmp_path):
    def record(number):
        recorder = Recorder(tmp_path / "many" / "run.jsonl")
        recorder.write("out", [b'{"number":%d}' % number])
        recorder.close()

    (tmp_path / "many").mkdir()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(record, range(100)))
    kept = [[r.message["number"] for r in read_recording(p)] for p in tmp_path.glob("many/*")]
    assert sorted(kept) == [[number] for number in range(100)]
