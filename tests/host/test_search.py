import os
import pickle
import random
import shutil
import subprocess
import threading

import pytest
import trio

from acp_client.base.limits import Limits
from acp_client.engine.workspace import Workspace
from acp_client.errors import WatchdogTimeout
from acp_client.host import search
from acp_client.host.context import Host
from acp_client.host.search import GrepMatch, SearchResult
from acp_client.runtime.trio_runtime import TrioRuntime
from fixtures.systems import WINDOWS, needs_fifos


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


async def find(function, root, pattern, *, roots=(), limits=None, **options):
    workspace, limits = Workspace("s", root, (root, *roots)), limits or Limits()
    return await function(Host(TrioRuntime(), limits), workspace, pattern, **options)


async def names(root, pattern="*", **options):
    result = await find(search.glob, root, pattern, **options)
    return [os.path.relpath(path, root).replace(os.sep, "/") for path in result.matches]


async def lines(root, pattern, **options):
    result = await find(search.grep, root, pattern, **options)
    return [(match.path.name, match.line, match.text) for match in result.matches]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["a.py", "src/b.py", "src/deep/c.py"]),
        ("**/*.py", ["a.py", "src/b.py", "src/deep/c.py"]),
        ("./*.py", ["a.py"]),
        ("src/*", ["src/b.py"]),
        ("src/", ["src/b.py", "src/deep/c.py", "src/deep/d.ts"]),
        ("src/**/[cd].{py,ts}", ["src/deep/c.py", "src/deep/d.ts"]),
        ("#x", ["#x"]),
        ("x.py/*", ["x.py/e"]),
    ],
)
async def test_glob_selects_files_in_sorted_order(tmp_path, pattern, expected):
    files = ["src/deep/d.ts", "src/deep/c.py", "src/b.py", "a.py", "#x", "x.py/e"]
    make(tmp_path, dict.fromkeys(files, ""))
    assert await names(tmp_path, pattern) == expected


async def test_ignore_files_nest_and_negate(tmp_path):
    rules = {
        ".git/info/exclude": "*.tmp",
        ".gitignore": "\ufeff*.log\r\n\r\n# note\r\nbuild/\r\n!wanted.tmp\r\n.*ignore\r\nbad\\",
        "sub/.gitignore": "!keep.log\n!build/\n/local\nagain",
        "sub/.ignore": "!again",
        "vendor/.git/config": "",
    }
    kept = ["build", "sub/again", "sub/build/a", "sub/keep.log", "sub/x/local", "vendor/a.log"]
    ignored = ["a.log", "a.tmp", "x/build/a", "sub/build/a.log", "sub/local"]
    make(tmp_path, rules | dict.fromkeys([*kept, *ignored, "wanted.tmp"], ""))
    assert await names(tmp_path) == [*kept, "wanted.tmp"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
async def test_ignore_files_mean_what_they_mean_to_git(tmp_path):
    chance = random.Random(1)
    globs = ["a", "b/", "*.x", "/a", "/b/", "a/*", "a/**", "**/b", "a/**/c.x", "*", "*/", "**"]
    globs += ["?.x", "[ab]", "b/a/", "c.x", "a/b", "/*", "**/a/*"]
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/"]
    make(tmp_path, {folder + name: "" for folder in folders for name in ("c.x", "d", "z/a")})
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    await trio.run_process(["git", "init", "-q"], cwd=tmp_path, env=env)
    for _ in range(40):
        rules = {
            f"{folder}.gitignore": "\n".join(
                chance.choice(["", "!"]) + glob for glob in chance.sample(globs, 3)
            )
            for folder in folders[:3]
        }
        make(tmp_path, rules)
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()
        assert sorted(await names(tmp_path)) == sorted(listed), rules


async def test_rules_above_the_root_count_only_inside_a_repository(tmp_path):
    tree = tmp_path / "tree"
    make(tree, {".gitignore": "/src/a", "src/a": "", "src/b": "", "src/c": ""})
    assert await names(tree / "src") == ["a", "b", "c"]
    make(tree, {".git": "gitdir: ../repo/worktrees/tree\n"})
    make(tmp_path / "repo", {"worktrees/tree/commondir": "../..\n", "info/exclude": "b"})
    assert await names(tree / "src") == ["c"]


@needs_fifos
async def test_links_binaries_fifos_and_huge_files_are_passed_over(tmp_path):
    root = tmp_path / "root"
    make(tmp_path, {"outside/a": "hit"})
    make(root, {"text": "hit", "binary": b"hit\0", "huge": "hit" * 9, ".git/a": "hit"})
    (root / "file-link").symlink_to(tmp_path / "outside/a")
    (root / "folder-link").symlink_to(tmp_path / "outside")
    os.mkfifo(root / ".gitignore")
    assert await names(root) == ["binary", "huge", "text"]
    assert await lines(root, "hit", limits=Limits(max_file_bytes=20)) == [("text", 1, "hit")]


async def test_every_root_is_searched_and_no_file_twice(tmp_path):
    make(tmp_path, {"b/z": "", "b/inner/y": "", "a/x": ""})
    roots = (tmp_path / "b/inner", tmp_path / "a")
    assert await names(tmp_path / "b", roots=roots) == ["../a/x", "inner/y", "z"]


@pytest.mark.parametrize(
    ("pattern", "options", "numbers"),
    [
        ("^one$", {}, [1]),
        ("one", {"ignore_case": True}, [1, 3]),
        ("a.b", {}, [2, 3]),
        ("a.b", {"regex": False}, [2]),
        (r"one\s+a", {}, []),
        (r"\Aa\.b(?!\s)", {}, [2]),
        (r"one\s*+$", {}, [1]),
        ("^$", {}, []),
        ("one", {"glob": "*.py"}, []),
    ],
)
async def test_grep_matches_line_by_line(tmp_path, pattern, options, numbers):
    make(tmp_path, {"file": b"\xef\xbb\xbfone\r\na.b\r\nONE \xff axb\r\n"})
    text = ["one", "a.b", "ONE \ufffd axb"]
    assert await lines(tmp_path, pattern, **options) == [("file", n, text[n - 1]) for n in numbers]


async def test_a_long_line_is_cut_around_its_match(tmp_path):
    make(tmp_path, {"file": "x" * 9000 + "hit" + "x" * 9000})
    [(_, _, text)] = await lines(tmp_path, "hit")
    assert len(text) == 2000
    assert "hit" in text


async def test_truncated_means_that_there_is_more(tmp_path):
    make(tmp_path, {"a": "hit\nhit"})
    assert not (await find(search.grep, tmp_path, "hit", max_matches=2)).truncated
    result = await find(search.grep, tmp_path, "hit", max_matches=1)
    assert result == SearchResult([GrepMatch(tmp_path / "a", 1, "hit")], truncated=True)
    assert pickle.loads(pickle.dumps(result)) == result


async def test_a_catastrophic_expression_times_out_with_what_was_found(tmp_path, nursery):
    make(tmp_path, {"1": "aa", "2": "a" * 80 + "b"})
    await lines(tmp_path, "warm up")
    ticks = 0

    async def tick():
        nonlocal ticks
        while True:
            await trio.sleep(0.001)
            ticks += 1

    nursery.start_soon(tick)
    result = await find(search.grep, tmp_path, "^(a|aa)+$", limits=Limits(search_seconds=2))
    assert result == SearchResult([GrepMatch(tmp_path / "1", 1, "aa")], timed_out=True)
    assert ticks > 5, "The search held up the event loop."


async def test_a_catastrophic_ignore_file_cannot_hang_a_search(tmp_path):
    make(tmp_path, {".gitignore": "*a" * 30 + "[bc]", "a" * 200: ""})
    assert await names(tmp_path) == [".gitignore", "a" * 200]


async def test_a_dead_mount_meets_the_watchdog(tmp_path, monkeypatch, autojump_clock):
    mount = threading.Event()
    monkeypatch.setattr(search, "_files", lambda *args: mount.wait() and [])
    with pytest.raises(WatchdogTimeout, match="60 s"):
        await names(tmp_path)
    mount.set()
    assert trio.current_time() == 60


@pytest.mark.parametrize(
    ("function", "pattern", "options", "error", "text"),
    [
        (search.grep, "f(", {}, ValueError, "regex=False"),
        (search.grep, "((a{99}){99}){99}", {}, ValueError, "counted repeats"),
        (search.grep, b"x", {}, TypeError, "must be a string"),
        (search.glob, "", {}, ValueError, "not a valid glob"),
        (search.glob, "{a,b}" * 30, {}, ValueError, "alternatives"),
        (search.glob, "*", {"max_matches": 0}, ValueError, "at least 1"),
    ],
)
async def test_a_bad_search_says_what_to_change(tmp_path, function, pattern, options, error, text):
    with pytest.raises(error, match=text):
        await find(function, tmp_path, pattern, **options)


@pytest.mark.skipif(not shutil.which("git"), reason="It compares with git.")
@pytest.mark.parametrize("seed", range(4))
async def test_odd_ignore_lines_agree_with_git(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    pieces = ["a", "b", "é", "1", "*", "**", "?", "/", "[a-b]", "[!a]", "[]a]", "[[:digit:]]"]
    pieces += ["[b-a]", "[", "\\ ", " ", "\\a", "!", "{a,b}", "/**/"]
    files = ["a/a", "a/b/1", "b", "é", "1", "a1", "]", "a ", "!a", "{a,b}", "ab/a/b", "global"]
    if WINDOWS:
        files.remove("a ")
    root = tmp_path / "repository"
    for number in range(40):
        lines = ("".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in range(3))
        folder = dict.fromkeys(files, "") | {".gitignore": "\n".join(lines)}
        make(root / f"r{number}", folder)
    make(tmp_path, {"git/ignore": "global\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run(["git", "init", "-q", root], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=root)
    assert set(await names(root)) == set(os.fsdecode(listed).split("\0")[:-1])
