import os
import signal
import subprocess
import sys

import pytest

from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    Flood,
    Plan,
    ReadFile,
    Repeat,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendBytes,
    SendUpdate,
    Sleep,
    Stall,
    Stop,
)
from fixtures.command_line import invoke, records, started, wait_until
from fixtures.processes import alive
from fixtures.systems import needs_signals, posix_only

PATIENT_START = ("--startup-timeout-ms", "off")
HOSTILE = ["a\x1b[3", "1mb\x1b]52;c;", "eA==\x07c\x9b2J\x7f[bold]é\u202e\r"]


@pytest.mark.parametrize(
    ("args", "sent"), [([], ["é\nb"]), (["hi", "--attach", "-"], ["hi", "é\r\nb \r\n\r\n"])]
)
def test_stdin_is_a_prompt_however_it_was_saved_or_an_exact_attachment(args, sent):
    agent = ScriptedAgent()
    invoke("prompt", *args, agent=agent, stdin="\ufeffé\r\nb \r\n\r\n".encode())
    assert [block["text"] for block in agent.params("session/prompt")[0]["prompt"]] == sent


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["hi"], "Name one agent"),
        (["hi", "--agent", "a", "--", "b"], "Name one agent"),
        (["hi", "--agent", "opencod", "--config", os.devnull], "Did you mean opencode"),
        (["hi", "--timeout-ms", "0", "--", "a"], "--timeout-ms must be a number"),
        (["hi", "--env", "secret", "--", "a"], "NAME=VALUE"),
        (["hi", "--attach", "*.nothing", "--", "a"], "matches no file"),
        (["hi", "--attach", "-", "--", "a"], "Stdin is empty"),
        (["--", "a"], "prompt is empty"),
        (["--permissions", "ask", "--", "a"], "reads stdin"),
        (["hi", "--", ""], "command"),
        (["hi", "opencode", "secret"], "put -- before"),
        (["two", "words", "--", "a"], "Quote one that has spaces"),
        (["hi", "--", f"{sys.executable} secret"], "without quotes"),
    ],
)
def test_bad_usage_is_refused_before_an_agent_starts(args, cause):
    result = invoke("prompt", *args, stdin="")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("ending", "cause"),
    [(Stop("refusal"), "refusal"), (Crash(3, "out of memory"), "out of memory")],
)
def test_a_turn_that_ends_otherwise_keeps_its_text_and_exits_1(ending, cause):
    result = invoke("prompt", "hi", agent=ScriptedAgent([Say("so far"), ending]))
    assert (result.exit_code, result.stdout) == (1, "so far\n")
    assert cause in result.stderr


def test_a_timeout_exits_124_names_its_flag_and_ends_the_json():
    agent = ScriptedAgent([Say("so far"), Stall()])
    result = invoke("prompt", "hi", "--json", "--timeout-ms", 3000, *PATIENT_START, agent=agent)
    last = records(result.stdout)[-1]
    assert (result.exit_code, last["type"], last["text"]) == (124, "error", "so far")
    assert (last["error"]["type"], last["error"]["reason"]) == ("RequestTimeout", "silence")
    assert "timeout_ms=3000, set by --timeout-ms" in result.stderr
    assert "Raise --timeout-ms" in result.stderr


def test_control_sequences_reach_neither_stream():
    steps = [step for text in HOSTILE for step in (Say(text), Sleep(0.02))]
    title = "".join(HOSTILE)
    tool = CallTool(title, path="a", diff=(None, title))
    agent = ScriptedAgent([*steps, Plan([title]), tool, AskPermission(title)])
    result = invoke("prompt", "hi", "--progress", agent=agent)
    assert result.stdout_bytes.decode() == "abc[bold]é\n"
    assert result.stderr.count("abc[bold]é") == 4
    assert result.stderr_bytes.decode().replace("\n", "").isprintable()


def test_json_keeps_the_text_exact_but_escaped():
    result = invoke("prompt", "hi", "--json", agent=ScriptedAgent(list(map(Say, HOSTILE))))
    first, *updates, last = records(result.stdout)
    assert result.stdout.isascii() and result.stdout.replace("\n", "").isprintable()
    assert first == {"type": "session", "session_id": "session-1"}
    assert [each["update"]["content"]["text"] for each in updates] == HOSTILE
    assert (last["stop_reason"], last["text"]) == ("end_turn", "".join(HOSTILE))


def test_a_v2_message_that_is_sent_again_whole_is_not_shown_twice():
    def update(kind, content):
        return SendUpdate({"sessionUpdate": kind, "messageId": "m", "content": content})

    agent = ScriptedAgent(
        [
            update("agent_message_chunk", {"type": "text", "text": "one"}),
            update("agent_message", [{"type": "text", "text": "one two"}]),
            update("agent_message", [{"type": "text", "text": "three"}]),
        ]
    )
    result = invoke("prompt", "hi", "--protocol-version", 2, agent=agent)
    assert result.stdout == "one two\nthree\n"
    assert "replaced" in result.stderr


@pytest.mark.parametrize(
    ("flags", "answer"),
    [([], "--"), (["--permissions", "reads"], "r-"), (["--permissions", "allow"], "re")],
)
def test_permissions_are_refused_aloud_unless_a_flag_allows_them(flags, answer):
    asks = [CallTool(k, kind=k, path="a.txt", ask=True) for k in ("read", "edit")]
    agent = ScriptedAgent([*asks, Say("ok")])
    result = invoke("prompt", "hi", *flags, agent=agent)
    assert result.stderr.count("Refused: ") == answer.count("-")
    offered = agent.params("initialize")[0]["clientCapabilities"]
    assert not offered.get("terminal") and not any(offered.get("fs", {}).values())


def test_flags_reach_the_agent_and_its_files_and_terminals(tmp_path):
    (tmp_path / "a.txt").write_text("file")
    show = RunTerminal(sys.executable, ["-SIc", "import os; print(os.environ['WORD'], end='')"])
    agent = ScriptedAgent([ReadFile("a.txt"), Say("{{content}} "), show, Say("{{output}}")])
    flags = ["--files", "--terminals", "--cwd", tmp_path, "--env", "WORD=a=b"]
    assert invoke("prompt", "hi", *flags, agent=agent).stdout == "file a=b\n"


def test_a_session_is_listed_and_continued_with_another_model():
    agent = ScriptedAgent(turns=[[Say("first")], [Say("second")]], without=["resume"])
    assert "--session session-1" in invoke("prompt", "hi", agent=agent).stderr
    assert invoke("sessions", agent=agent).stdout.splitlines()[1].startswith("session-1 ")
    result = invoke("prompt", "hi", "--session", "session-1", "--model", "Large", agent=agent)
    assert result.stdout == "second\n"
    assert agent.params("session/set_config_option")[0]["value"] == "large"


def test_an_unknown_model_lists_the_choices_and_sends_no_prompt():
    agent = ScriptedAgent()
    result = invoke("prompt", "hi", "--model", "huge", agent=agent)
    assert (result.exit_code, "small, large" in result.stderr) == (2, True)
    assert "session/prompt" not in agent.methods


@pytest.mark.parametrize(
    ("without", "kinds"),
    [([], ["resource", "image"]), (["image", "embedded_context"], ["resource_link"] * 2)],
)
def test_attachments_go_once_each_in_a_form_that_the_agent_takes(tmp_path, without, kinds):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a[1].txt").write_text("a")
    (tmp_path / "deep/b.png").write_bytes(b"\x89PNG")
    agent = ScriptedAgent(without=without)
    flags = [f"--attach={each}" for each in (tmp_path / "a[1].txt", tmp_path / "**", "-")]
    assert invoke("prompt", "hi", *flags, agent=agent, stdin="piped").exit_code == 0
    blocks = agent.params("session/prompt")[0]["prompt"]
    assert [block.get("text") or block["type"] for block in blocks] == ["hi", "piped", *kinds]


def test_text_in_another_encoding_is_refused_on_stdin_and_announced_as_a_file(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("a\né", "cp1252")
    piped = invoke("prompt", "--", "a", stdin=path.read_bytes())
    assert (piped.exit_code, "not UTF-8 (line 2)" in piped.stderr) == (2, True)
    attached = invoke("prompt", "hi", "--attach", path, agent=ScriptedAgent())
    assert (attached.exit_code, "notes.txt is not UTF-8" in attached.stderr) == (0, True)


def test_a_sign_in_error_names_the_flag_that_mends_it():
    agent = ScriptedAgent(auth=True)
    refused = invoke("prompt", "hi", agent=agent)
    assert refused.exit_code == 1
    method = refused.stderr.partition("--sign-in ")[2].split()[0]
    assert invoke("prompt", "hi", "--sign-in", method, agent=agent).exit_code == 0


def test_a_fallback_answers_for_an_agent_that_cannot_start(tmp_path, agent_on_path):
    agent_on_path("opencode", ScriptedAgent([Say("here")]))
    config = tmp_path / "config.toml"
    config.write_text('[agents.a]\ncommand = ["not-installed"]\nfallbacks = ["opencode"]')
    result = invoke("prompt", "hi", "--agent", "a", "--config", config)
    assert (result.exit_code, result.stdout) == (0, "here\n")
    assert "not-installed" in result.stderr


def test_a_recording_with_no_folder_is_bad_usage(tmp_path):
    result = invoke("prompt", "hi", "--record", tmp_path / "absent" / "run.jsonl", "--", "agent")
    assert result.exit_code == 2
    assert "its folder does not exist" in result.stderr


def test_a_recording_replays_as_an_agent(tmp_path):
    path = tmp_path / "run.jsonl"
    invoke("prompt", "hi", "--record", path, agent=ScriptedAgent([Say("recorded")]))
    replay = [sys.executable, "-m", "acp_client", "replay", path]
    assert invoke("prompt", "hi", "--", *replay).stdout == "recorded\n"
    path.write_text("not a recording\n")
    assert invoke("replay", path).exit_code == 2


@needs_signals
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_stops_the_agent_even_while_stdout_is_blocked(name, status):
    agent = ScriptedAgent([Say("{{pid}}\n"), Say("x", times=500_000), Stall()])
    # Under nohup, or in the background of a script, these tests inherit an ignored signal.
    heed = {"preexec_fn": lambda: signal.signal(getattr(signal, name), signal.SIG_DFL)}
    with started("prompt", "hi", agent=agent, **heed) as process:
        pid = process.stdout.readline()
        process.send_signal(getattr(signal, name))
        assert process.wait() == status
        assert b"Traceback" not in process.stderr.read()
    assert not alive([pid])


@needs_signals
@pytest.mark.parametrize(("flags", "status"), [([], 143), (["--deadline-ms", 2000], 124)])
def test_a_pipe_that_both_streams_share_and_nobody_reads_holds_nothing_up(flags, status):
    warned_of = [SendBytes("not JSON\n"), SendUpdate({"sessionUpdate": "plan", "entries": 1})]
    agent = ScriptedAgent([Say("{{pid}}\n"), Say("x", times=200_000), *warned_of, Stall()])
    with started("prompt", "hi", *flags, agent=agent, stderr=subprocess.STDOUT) as process:
        while not (pid := process.stdout.readline()).strip().isdigit():
            assert pid
        if not flags:
            process.terminate()
        assert process.wait(30) == status
    assert not alive([pid])


def test_a_closed_pipe_stops_the_agent_quietly():
    agent = ScriptedAgent([Repeat([Say("{{pid}}\n")], every=0.01)], without=["load", "resume"])
    with started("prompt", "hi", agent=agent) as process:
        pid = process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    assert not alive([pid])


def test_a_blocked_stdout_is_not_the_agents_silence():
    agent = ScriptedAgent([Flood(400, "x" * 9_999 + "\n")])
    with started("prompt", "hi", "--timeout-ms", 3000, *PATIENT_START, agent=agent) as process:
        wait_until(lambda: "session/prompt" in agent.methods)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3.5)
        assert (len(process.stdout.read()), process.wait()) == (4_000_000, 0)


@posix_only("locales")
def test_an_ascii_locale_loses_no_prompt_and_piped_output_needs_no_rich():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env = os.environ | ascii_only | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    agent = ScriptedAgent([Say("{{prompt}}")])
    with started("prompt", "é", agent=agent, env=env) as process:
        out, imports = process.communicate()
    assert (process.returncode, out) == (0, b"\\xe9\n")
    assert b" trio" in imports and b" rich" not in imports


@pytest.mark.parametrize("flag", ["--json", "--progress"])
def test_an_update_that_is_nested_too_deeply_to_write_does_not_end_the_turn(flag):
    deep = "[" * 1000 + "]" * 1000
    update = f'{{"sessionUpdate":"tool_call","toolCallId":"a","title":"Dig","rawInput":{deep}}}'
    params = f'{{"sessionId":"session-1","update":{update}}}'
    line = f'{{"jsonrpc":"2.0","method":"session/update","params":{params}}}\n'
    result = invoke("prompt", "hi", flag, agent=ScriptedAgent([SendBytes(line), Say("after")]))
    assert result.exit_code == 0
    assert "after" in result.stdout and "Dig" in result.stdout + result.stderr
