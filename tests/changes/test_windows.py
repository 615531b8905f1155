"""The tracker with Windows's git and files. The turns of test_tracker.py need a POSIX shell."""

import os
import shutil
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from acp_client import Limits
from acp_client.changes import scanner
from acp_client.changes.errors import TrackingError
from acp_client.changes.tracker import Tracker
from fixtures.systems import windows_only

pytestmark = windows_only

DEEP = "/".join(["d" * 50] * 5)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (tmp_path / "my é root").mkdir()
    monkeypatch.chdir(tmp_path / "my é root")
    monkeypatch.setattr(scanner, "_REINDEX_AT", 0)


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).unlink() if data is None else Path(name).write_bytes(data)


def git(*words):
    settings = ["user.name=a", "user.email=a@example.com", "core.autocrlf=true"]
    flags = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *flags, *words], check=True, capture_output=True)


def picture():
    files = (path for path in Path().rglob("*") if path.is_file())
    return {str(path): (path.read_bytes(), path.stat().st_mode) for path in files}


def turn(work, root="."):
    with closing(Tracker([Path(root).absolute()], Limits())) as tracker:
        span = tracker.begin()
        work()
        return tracker.end(span)


def kinds(changes):
    return {change.name: change.kind for change in changes}


def test_a_turn_below_a_repository_is_reported_and_reverted_exactly():
    write({".gitignore": b"*.o\r\n", "sub/crlf": b"1\r\n", "sub/p/✓ a": b"1", "sub/n/run.exe": b""})
    git("init")
    git("add", ".")
    git("commit", "-m", "a")
    git("init", "sub/n")
    time.sleep(1.1)  # from then on, only git looks at them
    start = picture()

    def work():
        write({"sub/crlf": b"1\n", "sub/p/✓ a": None, "sub/n/run.exe": b"\0", "sub/q/new": b""})
        write({"sub/a.o": b""})

    changes = turn(work, "sub")
    assert kinds(changes) == {
        "crlf": "modified",
        "n/run.exe": "modified",
        "p/✓ a": "deleted",
        "q/new": "added",
    }
    changes.revert()
    os.remove("sub/a.o")
    assert picture() == start


def test_read_only_files_long_paths_and_long_diffs():
    write({"locked": b"1", f"{DEEP}/a": b"1", "long": b"1\r\n" * 20_000})
    os.chmod("locked", stat.S_IREAD)
    start = picture()

    def work():
        os.chmod("locked", stat.S_IWRITE)
        write({"locked": b"22", "new": b"", f"{DEEP}/a": b"22", "long": b"1\r\n" * 20_000 + b"2"})
        os.chmod("new", stat.S_IREAD)

    changes = turn(work)
    assert set(kinds(changes)) == {"locked", "new", f"{DEEP}/a", "long"}
    assert "@@\n 1\r\n 1\r\n 1\r\n+2\n" in changes.diff()
    changes.revert()
    assert picture() == start


def test_a_file_renamed_to_another_case_is_not_deleted_by_a_revert():
    write({"readme": b"1"})
    turn(lambda: (os.rename("readme", "README"), write({"README": b"22"}))).revert()
    assert [path.read_bytes() for path in Path().iterdir()] == [b"1"]


def test_a_revert_that_an_open_file_stops_can_be_repeated():
    write({"a": b"1"})
    changes = turn(lambda: write({"a": b"22"}))
    with open("a"), pytest.raises(TrackingError, match="Revert again"):
        changes.revert()
    changes.revert()
    assert [path.read_bytes() for path in Path().iterdir()] == [b"1"]


def test_another_sessions_work_is_shared():
    assert turn(lambda: turn(lambda: write({"theirs": b""})))[0].shared


def test_a_git_in_the_workspace_is_neither_run_nor_in_the_way():
    shutil.copy(sys.executable, "git.exe")
    assert kinds(turn(lambda: write({"a": b""}))) == {"a": "added"}
