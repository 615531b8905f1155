import os
import signal

import pytest

from acp_client.testing import (
    AskPermission,
    CallTool,
    Crash,
    Elicit,
    Fail,
    Plan,
    RunTerminal,
    Say,
    ScriptedAgent,
    SendRequest,
    Sleep,
    Stall,
    Stop,
)
from fixtures.command_line import in_terminal, invoke, wait_until
from fixtures.systems import needs_pty


def test_piped_lines_are_turns_and_never_answers_to_a_permission_request():
    agent = ScriptedAgent(
        [AskPermission(allowed=[Say("yes ")]), Say("{{prompt}}")], prompts={"bad": [Fail("Oops")]}
    )
    lines = "\ufeffone\r\n\r\ny\r\nbad\n/model large\n/model\n/review"
    result = invoke("chat", agent=agent, stdin=lines.encode())
    assert (result.exit_code, result.stdout) == (3, "one\ny\n/review\n")
    assert "Oops" in result.stderr
    assert "* large" in result.stderr


def test_a_form_is_asked_field_by_field_until_it_is_valid():
    fields = {
        "count": {"type": "integer", "maximum": 5},
        "colour": {"type": "string", "enum": ["red", "green"]},
        "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b", "c"]}},
        "sure": {"type": "boolean", "default": True},
    }
    agent = ScriptedAgent([Elicit("Choose", fields), Elicit("Visit", url="http://localhost/a")])
    typed = ["go", "y", "many", "9", "3", "2", "1, c", "", "y", ""]
    result = invoke("chat", "--permissions", "ask", agent=agent, stdin="\n".join(typed) + "\n")
    values = {"count": 3, "colour": "green", "tags": ["a", "c"], "sure": True}
    assert agent.answers("elicitation/create") == [
        {"action": "accept", "content": values},
        {"action": "decline"},
    ]
    assert "at most 5" in result.stderr
    assert "not encrypted" in result.stderr


def test_piped_text_in_another_encoding_is_refused_and_not_sent():
    agent = ScriptedAgent()
    result = invoke("chat", agent=agent, stdin="café\n".encode("cp1252"))
    assert (result.exit_code, "not UTF-8" in result.stderr) == (2, True)
    assert "session/prompt" not in agent.methods


@needs_pty
def test_a_person_sees_the_work_answers_questions_and_cancels():
    edit = CallTool("Edit a", [Say("edited")], path="a", diff=("old\n", "new\n"), ask=True)
    agent = ScriptedAgent(
        prompts={
            "edit": [Plan(["Change a"]), edit],
            "stall": [CallTool("Build", [Stall()])],
            "crash": [Say("bye"), Sleep(0.01), Crash(7)],
        }
    )
    with in_terminal("chat", agent=agent) as terminal:

        def turn(text, *expected):
            terminal.expect("> ")
            terminal.type(f"{text}\n")
            for each in expected:
                terminal.expect(each)

        turn("edit", "Change a", "Permission: Edit a", "to refuse: ")
        terminal.type("y\n")
        for each in ("edited", "[completed] Edit a", "-old", "+new"):
            terminal.expect(each)
        turn("edit", "to refuse: ")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("cancelled")
        turn("stall", "Silent for ", " s of 900. Running: Build")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("cancelled")
        turn("crash", "code 7")
        assert terminal.process.wait() == 1
    outcomes = [each["outcome"]["outcome"] for each in agent.answers("session/request_permission")]
    assert outcomes == ["selected", "cancelled"]


@needs_pty
def test_a_question_shows_its_diff_and_what_was_typed_ahead_approves_nothing():
    call = {"toolCallId": "a", "content": [{"type": "diff", "path": "/a", "newText": "new"}]}
    options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
    params = {"sessionId": "{{session}}", "toolCall": call, "options": options}
    agent = ScriptedAgent([SendRequest("session/request_permission", params)])
    with in_terminal("prompt", "hi", "--permissions", "ask", agent=agent) as terminal:
        terminal.type("y\n")
        terminal.expect("+new")
        terminal.expect("to refuse: ")
        terminal.type("\n")
        terminal.expect("To continue")
        assert terminal.process.wait() == 3
    assert agent.answers("session/request_permission")[0]["outcome"]["optionId"] == "reject_once"


def test_an_earlier_prompt_can_be_edited_and_ctrl_c_puts_the_terminal_back():
    termios = pytest.importorskip("termios")
    if "libedit" in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")
    agent = ScriptedAgent([Say("[{{prompt}}]")])
    with in_terminal("chat", agent=agent) as terminal:
        up, paste = "\x1b[A", "\x1b[200~a\rb\x1b[201~"
        for keys, answer in [("one", "[one]"), (f"{up}\x7fly", "[only]"), (paste, "[a\r\nb]")]:
            terminal.expect("> ")
            terminal.type(f"{keys}\r")
            terminal.expect(answer)
        terminal.expect("> ")
        terminal.type("half")
        terminal.expect("half")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("To continue")
        terminal.expect("\x1b[?2004l")
        assert terminal.process.wait() == 130
        local_modes = termios.tcgetattr(terminal._descriptor)[3]
        assert local_modes & termios.ECHO and local_modes & termios.ICANON


@needs_pty
def test_a_half_typed_prompt_does_not_answer_a_question_between_turns(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    agent = ScriptedAgent([Stop("end_turn"), RunTerminal("cat", [str(gate)]), AskPermission()])
    with in_terminal("chat", "--terminals", "--cwd", tmp_path, agent=agent) as terminal:
        for keys in ("go\r", "yes"):
            terminal.expect("> ")
            terminal.type(keys)
        terminal.expect("yes")
        gate.write_text("")
        terminal.expect("to refuse: ")
        terminal.type("\r")
        wait_until(lambda: agent.answers("session/request_permission"))
    assert agent.answers("session/request_permission")[0]["outcome"]["optionId"] == "reject"
