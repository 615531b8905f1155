"""File and terminal requests under rules, under load, and with a person in the way."""

import errno
import json
import os
import sys

import pytest
import trio

from acp_client import Limits, Rule, Rules, Sandbox, allow_all, open_client
from acp_client.testing import ReadFile, RunTerminal, Say, ScriptedAgent, WriteFile
from fixtures.scripts import after_turn, client_of
from fixtures.systems import linux_only, needs_links

READ, WRITE = "fs/read_text_file", "fs/write_text_file"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


async def test_what_a_rule_denies_is_refused_and_listed(root):
    (root / "id.pem").write_text("private")
    (root / "link").symlink_to("id.pem")
    rules = Rules([Rule("deny", paths="*.pem"), Rule("deny", commands="touch *")])
    steps = [
        ReadFile("link" if (root / "link").exists() else "id.pem"),
        WriteFile("new.pem", ""),
        RunTerminal("cat id.pem"),
        RunTerminal("sh", ["-c", "touch a"]),
        WriteFile("fine", ""),
    ]
    agent, _, result = await after_turn(steps, permissions=rules, files=True, terminals=True)
    assert [call.kind for call in result.refused] == ["read", "edit", "execute", "execute"]
    assert "private" not in str(agent.received)
    assert set(os.listdir(root)) - {"link"} == {"fine", "id.pem"}


@pytest.mark.parametrize(
    ("policy", "is_written"),
    [
        (None, False),
        (lambda request: True, False),
        (Rules([Rule("allow")]), False),
        (Rules([Rule("allow", paths="**")]), False),
        (Rules([Rule("allow", paths=".git/config")]), True),
        (allow_all, True),
    ],
)
async def test_git_is_written_only_where_that_was_said(root, policy, is_written):
    _, _, result = await after_turn([WriteFile(".git/config", "")], permissions=policy, files=True)
    assert (root / ".git").exists() == is_written != bool(result.refused)


class Editor:
    def __init__(self):
        self.written = []

    def read_text(self, path):
        return None

    def write_text(self, path, text):
        path.write_text(text)


@pytest.mark.parametrize("files", [True, Editor()])
async def test_a_file_that_could_not_be_read_is_not_written_over(root, files):
    (root / "old").write_bytes(b"caf\xe9")
    agent, _, _ = await after_turn([ReadFile("old"), WriteFile("old", "new")], files=files)
    assert "not UTF-8" in agent.answers(WRITE)[0]["message"]
    assert (root / "old").read_bytes() == b"caf\xe9"


# It sends all the requests in its prompt at once, is slow to read, and reports each reply's size.
HASTY = """
import json, sys, time
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "session/prompt":
        asked = json.loads(request["params"]["prompt"][0]["text"])
        for number, (method, params) in enumerate(asked):
            send(id=number, method=method, params={"sessionId": "s", **params})
        time.sleep(0.2)
        sizes = json.dumps([len(sys.stdin.readline()) for _ in asked])
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": sizes}}
        send(method="session/update", params={"sessionId": "s", "update": chunk})
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    send(id=request["id"], result=result)
"""


async def reply_sizes(requests, **options):
    async with open_client([sys.executable, "-c", HASTY], files=True, **options) as client:
        return json.loads((await (await client.new_session()).prompt(json.dumps(requests))).text)


@needs_links
async def test_the_last_of_many_writes_wins(root):
    (root / "link").symlink_to("file")
    texts = ["x" * 100_000] * 11 + ["last"]
    names = ["file", "link"] * 6
    await reply_sizes(
        [(WRITE, {"path": n, "content": t}) for n, t in zip(names, texts, strict=True)]
    )
    assert (root / "file").read_text() == "last"


async def test_many_large_reads_wait_for_the_agent_and_are_all_served(root):
    (root / "big").write_text("x" * 200_000)
    limits = Limits(max_unsent_bytes=2_000_000)
    sizes = await reply_sizes([(READ, {"path": "big"})] * 100, limits=limits)
    assert len(sizes) == 100 and min(sizes) > 200_000


async def test_no_reply_is_large_enough_to_kill_an_agent(root):
    (root / "big").write_bytes(b"a\n" + b"\x01" * 6_000_000)
    steps = [ReadFile("big"), ReadFile("big", limit=1)]
    whole, part = (await after_turn(steps, files=True))[0].answers(READ)
    assert "line and limit" in whole["message"]
    assert part == {"content": "a\n"}


@pytest.mark.parametrize("code", [errno.EACCES, errno.EBUSY])
async def test_a_file_that_cannot_be_replaced_is_written_in_place(root, monkeypatch, code):
    def refuse(*args):
        raise OSError(code, "no")

    (root / "file").write_text("the old text")
    monkeypatch.setattr(os, "replace", refuse)
    await after_turn([WriteFile("file", "new")], files=True)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"file": "new"}


async def test_the_agents_own_folder_is_served_and_the_rest_is_called_outside(root):
    (root.parent / "state").mkdir()
    (root.parent / "state/plan").write_text("plan")
    steps = [ReadFile("../state/plan"), ReadFile("../other")]
    agent, _, _ = await after_turn(steps, files=True, state_folders=[root.parent / "state"])
    plan, other = agent.answers(READ)
    assert (plan["content"], other["data"]) == ("plan", {"errorKind": "path_outside_workspace"})


@linux_only
@pytest.mark.parametrize("name", ["sub/a", "sub/new/a"])
async def test_a_folder_that_becomes_a_link_after_the_check_leads_nowhere(root, name):
    class Swapper(Editor):
        def write_text(self, path, text):
            (root / "sub").symlink_to(root.parent)
            return False

    await after_turn([WriteFile(name, "")], files=Swapper())
    assert os.listdir(root.parent) == ["work"]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_person_may_take_minutes_over_a_write_unless_it_is_cancelled(root, is_cancelled):
    asked, answered = trio.Event(), trio.Event()

    class Reviewer(Editor):
        async def write_text(self, path, text, *, session_id):
            self.written.append(session_id)
            asked.set()
            with trio.CancelScope(shield=True):
                await answered.wait()
            return False

    editor, limits = Reviewer(), Limits(handler_seconds=0.5)
    async with client_of(
        ScriptedAgent([WriteFile("a", "")]), files=editor, limits=limits
    ) as client:
        session = await client.new_session()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.prompt, "go")
            await asked.wait()
            await (session.cancel() if is_cancelled else trio.sleep(0.6))
            answered.set()
    assert (editor.written, (root / "a").exists()) == ([session.id], not is_cancelled)


async def test_a_request_for_a_file_cannot_get_round_the_sandbox(root):
    (root / ".env").write_text("private")
    agent = ScriptedAgent([ReadFile(".env"), WriteFile("a", ""), Say("ok")])
    transport = agent.transport()
    transport.sandbox = Sandbox(hide=[".env"], folders=[root])
    async with open_client(transport, files=True, permissions=allow_all) as client:
        result = await (await client.new_session()).prompt("go")
    assert [call.kind for call in result.refused] == ["read", "edit"]
    assert os.listdir(root) == [".env"]
