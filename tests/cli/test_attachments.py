import os

import pytest
import trio

from acp_client.cli.base.ending import BadInput
from acp_client.cli.turns import attachments
from fixtures.systems import needs_links

FILES = """
a.py secrets.json .env .github/ci.yml .github/.token node_modules/m/index.js
src/b.py src/made.py src/keep.log src/debug.log src/[id]/page.tsx src/deep/c.py
"""


@pytest.fixture
def found(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "project"
    for name in [*FILES.split(), ".git/HEAD"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    (root / ".gitignore").write_text("secrets.json\nnode_modules/\n*.log\n!keep.log\n")
    (root / "src/.ignore").write_text("made.py\n")
    monkeypatch.chdir(root)

    async def found(*patterns):
        paths = await trio.to_thread.run_sync(attachments.find_files, patterns)
        return " ".join(path.relative_to(root).as_posix() for path in paths)

    return found


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("**", "a.py src/[id]/page.tsx src/b.py src/deep/c.py src/keep.log"),
        ("*", "a.py"),
        ("./*.py", "a.py"),
        ("*/*.py", "src/b.py"),
        ("src/**/*.{py,log}", "src/b.py src/deep/c.py src/keep.log"),
        ("src/[id]/*", "src/[id]/page.tsx"),
        (".github/*", ".github/ci.yml"),
        ("**/.github/*", ".github/ci.yml"),
        (".e*", ".env"),
    ],
)
async def test_a_wildcard_passes_over_what_is_ignored_or_hidden(found, pattern, names):
    assert await found(pattern) == names


async def test_a_file_named_outright_is_attached_though_it_is_ignored(found):
    names = "secrets.json .env node_modules/m/index.js"
    assert await found(*names.split()) == names


@pytest.mark.parametrize("pattern", ["*.json", "node_modules/**", "node_modules/m/*", ".git/*"])
async def test_a_wildcard_that_matches_only_ignored_files_says_so(found, pattern):
    with pytest.raises(BadInput, match="name it outright"):
        await found(pattern)


@pytest.mark.parametrize("folder", ["src", ".."])
async def test_ignore_files_count_from_any_working_directory(found, folder):
    everything = os.path.abspath("**/*.[jl]*")
    os.chdir(folder)
    assert await found(everything) == await found(os.path.relpath(everything)) == "src/keep.log"


@needs_links
async def test_a_wildcard_matches_no_link_but_may_start_at_one(found):
    os.symlink("secrets.json", "alias.py")
    os.symlink("src", "code")
    assert await found("*.py", "code/*.py") == "a.py src/b.py"


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_FILES", 2, "2 files"), ("MAX_BYTES", 8, "MiB"), ("_SEARCH_SECONDS", -1, "took over")],
)
async def test_a_wildcard_that_is_too_wide_is_refused(found, monkeypatch, limit, value, cause):
    monkeypatch.setattr(attachments, limit, value)
    with pytest.raises(BadInput, match=f"{cause}.*Narrow it"):
        await found("**")
