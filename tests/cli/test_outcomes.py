"""What the command makes of a turn: its text, its notes, its exit status and its batch status."""

from pathlib import Path

import pytest

from acp_client.testing import (
    AskPermission,
    CallTool,
    Fail,
    Say,
    ScriptedAgent,
    SendUpdate,
    Stop,
    Think,
    WriteStderr,
)
from fixtures.command_line import invoke, records


def call(kind, ask=True):
    return CallTool(f"Do {kind}", kind=kind, path="{{cwd}}/a.py", ask=ask)


def chunk(text, message):
    content = {"type": "text", "text": text}
    return SendUpdate(
        {"sessionUpdate": "agent_message_chunk", "messageId": message, "content": content}
    )


SAID = Say("said")
ENDS_IT = AskPermission("Do edit", refused=[Stop("cancelled")], kind="edit")


@pytest.mark.parametrize(
    ("steps", "permissions", "exit_status", "status", "told"),
    [
        ([Stop()], "deny", 1, "failed", "nothing to show"),
        ([Think("Hmm"), Say(" \n")], "deny", 1, "failed", "nothing to show"),
        ([call("read", ask=False)], "deny", 0, "done", ""),
        ([SAID, Stop("max_tokens")], "deny", 1, "stopped", "max_tokens"),
        ([call("edit"), SAID], "deny", 3, "refused", "Refused: Do edit ("),
        ([call("read"), SAID], "deny", 3, "refused", "Refused: Do read"),
        ([call("read"), call("edit"), SAID], "reads", 3, "refused", "--permissions edits or allow"),
        ([call("read"), call("execute"), SAID], "reads", 3, "refused", "Refused: Do execute"),
        ([call("execute", ask=False), call("edit")], "reads", 3, "refused", "Refused: Do edit"),
        ([call("edit"), call("execute"), SAID], "edits", 0, "done", "Refused: Do execute"),
        ([ENDS_IT], "deny", 3, "refused", "The refusal ended the turn"),
        ([call("edit", ask=False), SAID], "deny", 3, "unasked", "without asking: Do edit"),
        ([call("edit", ask=False), SAID], "allow", 0, "done", ""),
        ([call("edit", ask=False), Fail()], "deny", 1, "unasked", "without asking: Do edit"),
    ],
)
def test_prompt_chat_and_batch_judge_a_turn_alike(
    agents, steps, permissions, exit_status, status, told
):
    agents(a=ScriptedAgent(steps))
    flags = ["-a", "a", "--permissions", permissions]
    for result in invoke("prompt", "go", *flags), invoke("chat", *flags, stdin="go\n"):
        assert (result.exit_code, told in result.stderr) == (exit_status, True)
    result = invoke("batch", "-", "-o", "out", "-j", 2, *flags, stdin='"go"')
    [record] = records(Path("out").read_text())
    assert (record["status"], result.exit_code) == (
        status,
        3 if status == "unasked" else exit_status,
    )
    assert bool(record["refused"]) == ("efus" in told or "--" in told)


def test_an_empty_turn_shows_its_own_stderr_only():
    agent = ScriptedAgent(
        [WriteStderr("quota used up\n")], methods={"initialize": [WriteStderr("banner\n")]}
    )
    result = invoke("prompt", "go", agent=agent)
    assert (result.exit_code, "quota used up" in result.stderr) == (1, True)
    assert "banner" not in result.stderr


def test_a_slash_command_may_say_nothing(agents):
    agents(a=ScriptedAgent([Stop()]))
    assert invoke("prompt", "/compact", "-a", "a").exit_code == 0


@pytest.mark.parametrize("flags", [[], ["--progress"]])
@pytest.mark.parametrize(
    ("steps", "text"),
    [
        ([Say("row 4"), CallTool("Count"), Say("2 are")], "row 4\n\n2 are"),
        ([Say("a\n"), CallTool("One"), CallTool("Two"), Say(""), Say("b"), Say("c")], "a\n\nbc"),
        ([CallTool("Count", [Say("a")]), Say("b"), CallTool("Last")], "ab"),
        ([chunk("a", "1"), chunk("b", "1"), chunk("c", "2")], "ab\n\nc"),
    ],
)
def test_stdout_parts_messages_as_the_result_does(agents, flags, steps, text):
    agents(a=ScriptedAgent(steps))
    assert invoke("prompt", "go", "-a", "a", *flags).stdout == text + "\n"
    last = records(invoke("prompt", "go", "-a", "a", "--json").stdout)[-1]
    assert (last["text"], last["answer"]) == (text, text.rpartition("\n\n")[2])


def test_progress_shows_why_a_tool_failed_and_what_a_command_printed(agents):
    def update(key, name="tool_call_update", **fields):
        return SendUpdate({"sessionUpdate": name, "toolCallId": key, **fields})

    printed = {"terminal_id": "t", "data": "".join(f"line {n}\n" for n in range(30))}
    steps = [
        update("l", "tool_call", title="Lint", status="failed", rawOutput={"error": "no linter"}),
        update("t", "tool_call", title="Test", kind="execute"),
        update("t", _meta={"terminal_output_delta": printed}),
        update(
            "t", status="completed", _meta={"terminal_exit": {"terminal_id": "t", "exit_code": 4}}
        ),
        CallTool("Read", kind="read", output="the whole file"),
    ]
    agents(a=ScriptedAgent(steps))
    shown = invoke("prompt", "go", "-a", "a", "--progress").stderr
    for part in ("[failed] Lint\n    no linter", "Test (exit code 4)", "20 earlier", "line 29"):
        assert part in shown
    assert "whole file" not in shown
    lint, test, _ = records(invoke("prompt", "go", "-a", "a", "--json").stdout)[-1]["tool_calls"]
    assert (lint["failure"], test["exit_code"]) == ("no linter", 4)
