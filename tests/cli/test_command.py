import os
import subprocess
import sys

import click
import pytest
import trio
from hypothesis import given, settings, strategies as st

from acp_client import models, printable
from acp_client.cli import main
from acp_client.cli.base.ending import complete
from acp_client.cli.base.output import Output, TextFilter, say
from acp_client.cli.terminal.diffs import diff_lines
from acp_client.cli.turns import demo
from acp_client.testing import ScriptedAgent
from fixtures.command_line import COMMAND, invoke, records
from fixtures.systems import posix_only


def test_help_imports_nothing_heavy():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, "--help"], env=env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"trio", "attrs", "attr", "rich", "orjson"}


@pytest.mark.parametrize(
    "name", ["prompt", "chat", "batch", "sessions", "agents", "install", "info", "demo", "replay"]
)
def test_each_subcommand_is_listed_and_has_help(name):
    assert f"\n  {name} " in invoke("--help").stdout
    assert f" {name} [OPTIONS]" in invoke(name, "--help").stdout


@pytest.mark.parametrize(
    ("word", "advice"), [("promt", "mean prompt?"), ("Fix it", "from: prompt")]
)
def test_an_unknown_subcommand_gets_advice(word, advice):
    result = invoke(word)
    assert (result.exit_code, advice in result.stderr) == (2, True)


def test_arguments_are_never_expanded(monkeypatch):
    # Click expands them only on Windows, and only unless it is told not to.
    monkeypatch.setattr(click.Group, "main", lambda *_, **settings: settings)
    assert main()["windows_expand_args"] is False


def test_a_warning_does_not_wait_for_a_full_pipe(monkeypatch):
    theirs, ours = os.pipe()
    with open(theirs) as reader, open(ours, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)

        async def warn():
            say("x" * 200_000)
            say("end")
            return await trio.to_thread.run_sync(reader.read, 200_005)

        assert complete(warn) == "x" * 200_000 + "\nend\n"


def test_the_demo_outlives_one_timeout_and_catches_another(monkeypatch):
    monkeypatch.setattr(demo, "_TIMEOUT_MS", 3000)  # room for a machine that stalls the agent
    result = invoke("demo")
    assert result.exit_code == 0
    for part in ("scripted", "all the tests pass", "not cut off", "RequestTimeout", "stopped"):
        assert part in result.stdout


@pytest.fixture
def config(tmp_path, agent_on_path, monkeypatch):
    monkeypatch.delenv("ACP_CLIENT_TIMEOUT_MS", raising=False)
    agent_on_path("opencode", ScriptedAgent(without=["list"]))
    path = tmp_path / "config.toml"
    path.write_text(
        "timeout_ms = 70000\n"
        "[agents.opencode]\ntool_timeout_ms = 'off'\nenv.TOKEN = 'secret-value-1'\n"
        "[agents.far]\nurl = 'wss://localhost/?k=secret-value-2'\nheaders.A = 'secret-value-3'\n"
        "[agents.absent]\ncommand = ['not-installed']\n"
        '[agents."bad\\u001b[2J"]\ncomand = []\n'
    )
    return path


def test_agents_lists_each_name_with_its_state_and_no_secret(config):
    listed = records(invoke("agents", "--config", config, "--json").stdout)
    statuses = [row["status"] for row in listed[:4]]
    assert statuses == ["installed", "remote", "not installed", "unusable"]
    result = invoke("agents", "--config", config)
    assert "gemini --acp" in result.stdout
    assert "secret" not in result.output and "\x1b" not in result.output


def test_info_gives_capabilities_and_each_timer_with_its_source(config):
    flags = ["--agent", "opencode", "--config", config, "--deadline-ms", 80_000]
    result = invoke("info", "--json", *flags)
    [facts] = records(result.stdout)
    assert (facts["capabilities"]["load"], facts["capabilities"]["list"]) == (True, False)
    assert {name: tuple(timer.values()) for name, timer in facts["timers"].items()} == {
        "timeout_ms": (70_000, f"set in {config}"),
        "startup_timeout_ms": (70_000, f"from timeout_ms=70000, set in {config}"),
        "tool_timeout_ms": ("off", f"set for [agents.opencode] in {config}"),
        "deadline_ms": (80_000, "set by --deadline-ms"),
        "activity": ("connection", "the default"),
    }
    assert result.stderr.count("Warning") == 1
    assert "80000 (set by --deadline-ms)" in invoke("info", *flags).stdout


PIECES = ["a", "é\n", "\x1b[1;31m", "\x9b2J", "\x1b]0;title\x07", "\x1b]8;;link\x1b\\", "\r"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.integers(1, 9))
def test_any_split_of_a_text_is_shown_the_same(text, size):
    shown = TextFilter()
    pieces = [shown.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(pieces) + shown.finish() == printable(text)


def test_an_unfinished_sequence_holds_back_only_so_much():
    shown = TextFilter()
    assert shown.feed("\x1b]") == ""
    assert shown.feed("a" * 5000) == "]" + "a" * 5000


@posix_only("a pipe that does not block")
async def test_short_writes_to_a_full_pipe_block_nothing_and_keep_their_order():
    theirs, ours = os.pipe()
    output, written = Output(), ""
    with open(theirs) as reader, open(ours, "w") as stream:
        with trio.move_on_after(0.05):
            while True:
                output.add(stream, text := f"{len(written):999}\n")
                written += text
                await output.flush()
        output.add(stream, "end")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(output.flush)
            assert await trio.to_thread.run_sync(reader.read, len(written) + 3) == written + "end"


def test_a_diff_of_a_large_file_shows_the_change_in_its_place():
    old = [f"{number}\n" for number in range(1, 50_001)]
    new = [*old[:30_000], "changed\n", *old[30_001:]]
    diff = models.Diff(path="a", old_text="".join(old), new_text="".join(new))
    assert list(diff_lines([diff]))[1:7] == [
        "@@ line 29998 @@",
        *(" 29998", " 29999", " 30000"),
        *("-30001", "+changed"),
    ]
