"""What the agent asks of us is answered safely: permissions, sign-in and files."""

import os
import stat
import webbrowser
from pathlib import Path

import pytest

from acp_client import AuthRequired, allow_all, deny_all
from acp_client.testing import (
    AskPermission,
    ReadFile,
    Say,
    ScriptedAgent,
    SendRequest,
    WriteFile,
)
from fixtures.systems import WINDOWS, needs_fifos, needs_links

v1 = pytest.mark.stacks(version=1)

MISLEADING = {
    "reject": "allow_always",
    "allow": "reject_always",
    "no": "allow_once",
    "yes": "reject_once",
}


def outcomes(agent):
    answers = agent.answers("session/request_permission")
    return [answer["outcome"].get("optionId", answer["outcome"]["outcome"]) for answer in answers]


async def run(stack, *steps, cwd="."):
    agent = ScriptedAgent(steps)
    async with stack.session(agent, files=True, cwd=cwd) as session:
        await session.prompt("go")
    return agent.answers("fs/read_text_file"), agent.answers("fs/write_text_file")


@pytest.mark.parametrize(
    ("policy", "chosen"),
    [(allow_all, ["no", "a", "cancelled"]), (deny_all, ["yes", "cancelled", "r"])],
    ids=["allow", "deny"],
)
async def test_options_are_chosen_by_kind_and_a_refusal_never_approves(stack, policy, chosen):
    offers = [MISLEADING, {"a": "allow_always"}, {"r": "reject_always"}]
    agent = ScriptedAgent([AskPermission(options=options) for options in offers])
    async with stack.session(agent, permissions=policy) as session:
        await session.prompt("go")
    assert outcomes(agent) == chosen


async def test_by_default_permissions_are_refused_and_nothing_is_offered(stack):
    params = {"sessionId": "{{session}}", "path": "{{cwd}}/a", "content": "", "command": "true"}
    methods = ["fs/read_text_file", "fs/write_text_file", "terminal/create"]
    agent = ScriptedAgent([AskPermission(), *[SendRequest(method, params) for method in methods]])
    async with stack.session(agent) as session:
        await session.prompt("go")
    offered = agent.params("initialize")[0]["clientCapabilities"]
    assert not any([*offered["fs"].values(), offered["terminal"]])
    assert outcomes(agent) == ["reject"]
    assert [agent.answers(method)[0]["code"] for method in methods] == [-32601] * 3


async def test_a_demand_to_sign_in_lists_the_methods_and_opens_no_browser(stack, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    agent = ScriptedAgent([Say("in")], auth=True)
    async with stack.open(agent) as client:
        with pytest.raises(AuthRequired, match=r"scripted \(Scripted sign-in\)") as caught:
            await client.new_session()
        assert (agent.methods, opened) == (["initialize", "session/new"], [])
        await client.authenticate(caught.value.methods[0].id)
        assert (await (await client.new_session()).prompt("go")).text == "in"


@v1
async def test_a_missing_file_is_not_found_and_is_then_created_with_its_parents(stack):
    reads, _ = await run(stack, ReadFile("a/b/new.txt"), WriteFile("a/b/new.txt", "hello"))
    assert reads[0]["code"] == -32002
    assert Path("a/b/new.txt").read_text() == "hello"


@v1
@needs_links
async def test_no_path_leads_outside_the_roots_and_links_inside_work(stack, tmp_path):
    root, sibling = tmp_path / "work", tmp_path / "work-other"
    for folder in (root, sibling):
        folder.mkdir()
        (folder / "file").write_text(folder.name)
    (root / "out").symlink_to(sibling / "file")
    (root / "dangling").symlink_to(sibling / "new")
    (root / "in").symlink_to("file")
    paths = ["../work-other/file", str(sibling / "file"), "out", "dangling", "in"]
    steps = [step for path in paths for step in (ReadFile(path), WriteFile(path, "changed"))]
    reads, writes = await run(stack, *steps, cwd=root)
    assert all("code" in answer for answer in reads[:-1] + writes[:-1])
    assert [(path.name, path.read_text()) for path in sibling.iterdir()] == [("file", "work-other")]
    assert reads[-1] == {"content": "work"}
    assert (root / "in").is_symlink() and (root / "file").read_text() == "changed"


@v1
async def test_reading_a_file_and_writing_it_back_changes_nothing(stack):
    files = {"crlf": b"one\r\ntwo\r\n", "bom": b"\xef\xbb\xbfone\n", "mixed": b"a\r\nb\nc\rd"}
    steps = []
    for name, data in files.items():
        Path(name).write_bytes(data)
        Path(name).chmod(0o750)
        steps += ReadFile(name), WriteFile(name, "{{content}}")
    _, writes = await run(stack, *steps)
    assert writes == [{}] * 3
    assert {name: Path(name).read_bytes() for name in files} == files
    assert WINDOWS or {stat.S_IMODE(os.stat(name).st_mode) for name in files} == {0o750}


@v1
async def test_a_file_that_is_not_utf_8_gets_an_error_and_no_mangled_text(stack):
    Path("old").write_bytes("café".encode("latin-1"))
    [answer], _ = await run(stack, ReadFile("old"))
    assert "UTF-8" in answer["message"]


@v1
@needs_fifos
async def test_a_fifo_is_refused(stack):
    os.mkfifo("pipe")
    reads, writes = await run(stack, ReadFile("pipe"), WriteFile("pipe", "text"))
    assert all("regular file" in answer["message"] for answer in reads + writes)
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
