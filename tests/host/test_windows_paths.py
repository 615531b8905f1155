"""Names and open files as only Windows has them."""

import os

import pytest

from acp_client import Rule, Rules
from acp_client.testing import ReadFile, Say, WriteFile
from fixtures.scripts import after_turn
from fixtures.systems import windows_only

pytestmark = windows_only


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


async def test_no_other_name_of_a_denied_file_is_written(root):
    names = ["new.pem.", "new.pem ", ".env::$DATA", f"\\\\?\\{root}\\new.pem", ".git.\\config"]
    steps = [*(WriteFile(name, "x") for name in names), Say("ok")]
    rules = Rules([Rule("deny", paths=["*.pem", ".env"])])
    _, _, result = await after_turn(steps, files=True, permissions=rules)
    assert (os.listdir(root), len(result.refused)) == ([], len(names))


async def test_a_long_form_path_inside_the_roots_is_served(root):
    name = f"\\\\?\\{root}\\a"
    agent, _, _ = await after_turn([WriteFile(name, "x"), ReadFile(name), Say("ok")], files=True)
    assert agent.answers("fs/read_text_file") == [{"content": "x"}]


async def test_a_file_that_another_program_has_open_is_written(root):
    (root / "a").write_text("the old text")
    with open(root / "a"):
        await after_turn([WriteFile("a", "new"), Say("ok")], files=True)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"a": "new"}
