"""Runs every Python example in the manual, follows every link and looks up every flag."""

import os
import re
import subprocess
import sys
from pathlib import Path

import attrs
import click
import pytest

import acp_client
from acp_client.cli import main
from fixtures.processes import write_program
from fixtures.systems import posix_only

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
STAND_IN = "from acp_client.testing.__main__ import main; main([])"
EXAMPLES = [
    pytest.param(
        code, id=f"{page.stem}-{number}", marks=[posix_only("the sandbox")] * ("Sandbox(" in code)
    )
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path):
    programs, folder = tmp_path / "bin", tmp_path / "work"
    programs.mkdir()
    folder.mkdir()
    write_program(programs / "opencode", [sys.executable, "-c", STAND_IN])
    (folder / "example.py").write_text(code, "utf-8")
    run = subprocess.run(
        [sys.executable, "example.py"],
        cwd=folder,
        env={**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")}
    assert pages - set(re.findall(r"\]\((.*?)\)", prose(DOCS / "README.md"))) == {"README.md"}


def test_the_reference_names_all_that_is_public():
    names = {*acp_client.__all__, *attrs.fields_dict(acp_client.Limits)}
    names |= acp_client.ClientOptions.__annotations__.keys()
    for holder in (acp_client.Client, acp_client.Session):
        names |= {name for name in vars(holder) if not name.startswith("_")}
    assert names - set(re.findall(r"\w+", prose(DOCS / "reference" / "api.md"))) == set()


def test_the_commands_in_the_manual_take_the_flags_that_they_are_given():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "")
    commands = re.findall(r"acp-client (\w+)(.*?)(?: -- | \| |$)", shell, re.M)
    assert commands
    for name, arguments in commands:
        command = main.get_command(click.Context(main), name)
        flags = {flag for param in command.params for flag in param.opts}
        given = re.findall(r"(?<!\S)--?\w[\w-]*", re.sub(r'".*?"', "", arguments))
        assert set(given) - flags == set(), name
