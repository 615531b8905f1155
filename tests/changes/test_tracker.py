"""The tracker on real folders. A turn is a shell script, as an agent's may be."""

import os
import pickle
import random
import shutil
import stat
import subprocess
import sys
import tarfile
import time

import pytest
import trio

from acp_client import Limits
from acp_client.changes import disk, mirror, scanner
from acp_client.changes.errors import RevertConflict, TrackingError
from acp_client.changes.tracker import Tracker
from fixtures.systems import posix_only

pytestmark = posix_only("shell scripts, modes and links; see test_windows.py")

COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm a"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def track(root):
    opened = []

    def track(script="", roots=(root,), **options):
        sh(root, script)
        opened.append(Tracker(roots, options.pop("limits", Limits()), **options))
        return opened[-1]

    yield track
    for tracker in opened:
        tracker.close()


@pytest.fixture
def turn(root):
    def turn(tracker, script):
        span = tracker.begin()
        sh(root, script)
        return tracker.end(span)

    return turn


@pytest.fixture(params=["few files", "indexed"])
def either_way(request, monkeypatch):
    if request.param == "indexed":
        monkeypatch.setattr(scanner, "_REINDEX_AT", 0)


def sh(folder, script):
    if script:
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


def picture(folder):
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (os.path.join(above, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            data = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    data = file.read()
            found[os.path.relpath(path, folder)] = mode, data
    return found


def kinds(changes):
    found = {change.name: change.kind[0] for change in changes}
    assert len(found) == len(changes)
    return found


CASES = {
    "plain": ("echo 1 >a; echo 2 >b; echo 3 >c", "echo x >a; rm b; echo 4 >d", "a:m b:d d:a"),
    "binary": (r"printf '\0\377' >a", r"printf '\0\376' >a", "a:m"),
    "same bytes again": ("echo 1 >a", "echo 1 >a; touch a; echo >b; rm b", ""),
    "same size and time": (
        "echo 1 >a; touch -t 200101010000 a",
        "echo 2 >a; touch -t 200101010000 a",
        "a:m",
    ),
    "modes": (
        "echo >a; echo >b; echo >c; chmod 600 b c",
        "chmod +x a; chmod 644 b; rm c",
        "a:m b:m c:d",
    ),
    "links": ("echo >a; ln -s a b; ln -s none c", "ln -sf c b; rm a c; ln -s b a", "a:m b:m c:d"),
    "line ends": (
        r"echo '* text=auto eol=lf ident' >.gitattributes; printf 'a\r\n$Id: 1$\n' >a; git init -q",
        r"printf 'a\n$Id: 1$\n' >a",
        "a:m",
    ),
    "folders": (
        "mkdir -p p/q e; chmod 700 p; echo >p/q/a",
        "rm -r p; mkdir -p n/m; echo >n/m/a; echo >e/a",
        "e/a:a n/m/a:a p/q/a:d",
    ),
    "folder moved": ("mkdir p; echo >p/a; touch -t 200101010000 p/a", "mv p q", "p/a:d q/a:a"),
    "file and folder swap": (
        "echo >a; mkdir b; echo >b/c",
        "rm -r a b; mkdir -p a/x; echo >a/x/c; echo >b",
        "a:d a/x/c:a b:a b/c:d",
    ),
    "folder becomes a link": (
        "mkdir p q; echo 1 >p/a; echo 2 >q/a",
        "rm -r p; ln -s q p",
        "p:a p/a:d",
    ),
    "nested repositories": (
        f"git init -q; git init -q n; cd n; echo >a; {COMMIT}; git init -q m; echo >m/a",
        "echo 1 >n/a; echo 1 >n/m/a; echo >n/m/b",
        "n/a:m n/m/a:m n/m/b:a",
    ),
    "old file copied": ("echo 1 >a; touch -t 200101010000 a", "cp -p a b", "b:a"),
    "already changed": (
        f"git init -q; echo 1 >a; echo 1 >b; {COMMIT}; echo 2 >a; echo 2 >b",
        "echo 3 >a",
        "a:m",
    ),
    "ignored but committed": (
        f"git init -q; echo >a.o; {COMMIT}; echo '*.o' >.gitignore",
        "echo 1 >a.o",
        "a.o:m",
    ),
    "ignored but committed, and removed": (
        f"git init -q; echo >a.o; {COMMIT}; echo '*.o' >.gitignore",
        "rm a.o; echo 1 >b",
        "a.o:d b:a",
    ),
    "newly ignored": (
        "echo 1 >a; echo 1 >b",
        "printf 'a\nb\n' >.gitignore; echo 2 >a",
        ".gitignore:a a:m",
    ),
    "no longer ignored": (
        "printf '.env\nv\n' >.gitignore; echo >.env; mkdir v; echo >v/a; sleep .03",
        "rm .gitignore",
        ".gitignore:d",
    ),
    "beside ignored files": (
        "echo '*.o' >.gitignore; mkdir p; echo >p/a.o",
        "echo >p/a.c",
        "p/a.c:a",
    ),
    "empty folders made": (
        "echo >a; mkdir p; echo >p/a",
        "mkdir -p e/f p/g n/m; echo >n/a",
        "n/a:a",
    ),
    "nothing but folders made": ("echo >a", "mkdir -p e/f", ""),
    "empty folders removed": (
        "mkdir -p e/f p/g; chmod 700 e; echo >p/a",
        "rm -r e p; echo >e",
        "e:a p/a:d",
    ),
    "empty folder in the place of a file": ("echo >a", "rm a; mkdir -p a/b", "a:d"),
    "folder moved and edited": (
        "mkdir p; echo 1 >p/a; sleep .03",
        "mv p q; echo 2 >>q/a",
        "p/a:d q/a:a",
    ),
    "root removed": ("echo >a", 'rm -r "$PWD"', "a:d"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_turn_is_reported_and_reverted_exactly(case, root, track, turn, either_way):
    before, script, expected = CASES[case]
    tracker = track(before)
    start = picture(root)
    changes = turn(tracker, script)
    assert kinds(changes) == dict(item.split(":") for item in expected.split())
    changes.revert()
    assert picture(root) == start
    assert tracker.since_start() == []


@pytest.mark.parametrize("setup", ["touch a.o", "git init -q n; echo 1 >n/a; mkdir out out/e"])
def test_a_root_below_the_top_of_a_repository_reverts_exactly(setup, root, track, turn, either_way):
    sh(root.parent, r"git init -q; printf '*.o\nout\n' >.gitignore")
    tracker = track(setup)
    start = picture(root)
    changes = turn(tracker, "mkdir -p n e; echo 2 >n/a; touch b")
    assert [change.name for change in changes] == ["b", "n/a"]
    changes.revert()
    assert picture(root) == start


def test_git_alone_finds_changes_to_files_that_have_settled(root, track, turn, monkeypatch):
    monkeypatch.setattr(scanner, "_REINDEX_AT", 0)
    sh(
        root,
        "git init -q; mkdir -p sub/p; cd sub; git init -q n"
        "; for f in a b c d n/e p/f; do echo 1 >$f; done; touch -t 200101010000 a",
    )
    time.sleep(1.1)
    tracker = track(roots=[root / "sub"])
    script = "cd sub; echo 2 >a; touch -t 200101010000 a; chmod 600 b; rm c; echo 2 >n/e"
    assert kinds(turn(tracker, script)) == {"a": "m", "b": "m", "c": "d", "n/e": "m"}
    monkeypatch.setattr(scanner, "_REINDEX_AT", 100)
    assert kinds(turn(tracker, "mv sub/p away")) == {"p/f": "d"}
    assert kinds(turn(tracker, "mv away sub/p")) == {"p/f": "a"}
    assert kinds(turn(tracker, "mv sub away"))["d"] == "d"
    assert kinds(turn(tracker, "mv away sub"))["d"] == "a"


def test_an_edit_within_one_tick_is_seen(root, track, turn, monkeypatch, either_way):
    monkeypatch.setattr(disk, "stamp_of", lambda status: (status.st_size, 0, 0))
    monkeypatch.setattr(disk, "written_by", lambda status: status.st_ctime_ns + 60 * disk.SECOND)
    assert kinds(turn(track("echo 1 >a"), "echo 2 >a")) == {"a": "m"}


def test_random_turns_revert_one_by_one(root, track, either_way):
    chance, tracker, history = random.Random(1), track(), []
    for _ in range(8):
        start, span = picture(root), tracker.begin()
        for _ in range(6):
            path = root.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
            for place in (*reversed(path.parents), path):
                if root in place.parents and (place.is_symlink() or place.is_file()):
                    place.unlink()
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            if chance.random() < 0.2:
                path.mkdir()
            elif chance.random() < 0.3:
                path.symlink_to(chance.choice("abc"))
            else:
                path.write_bytes(chance.randbytes(chance.randint(0, 2)))
        history.append((start, tracker.end(span)))
    for start, changes in reversed(history):
        changes.revert()
        assert picture(root) == start


def test_odd_names_are_tracked_and_their_diff_applies(root, track, either_way):
    names = ["a b", "-x", ":(glob)*", "new\nline", 'q"\\', "é", "\x1b[2J", "git~1", "tab\t"]
    names += ["\udcff"] * (sys.platform == "linux")
    for name in names:
        (root / name).write_bytes(b"1\r\n2\x0c\n3")
    start, tracker = picture(root), track()
    span = tracker.begin()
    for name in names:
        (root / name).write_bytes(b"1\r\nx\n3")
    sh(root, "echo >added; ln -s added link; chmod +x ./-x; rm é")
    changes = tracker.end(span)
    assert {change.name for change in changes} == {*names, "added", "link"}
    assert "\x1b" not in changes.diff()
    end = picture(root)
    changes.revert()
    assert picture(root) == start
    apply = ["git", "-c", "core.protectNTFS=false", "apply"]
    subprocess.run(apply, input=changes.diff().encode(), cwd=root, check=True, capture_output=True)
    assert picture(root) == end


def test_a_change_has_its_bytes_and_a_diff(root, track, turn):
    [change] = turn(track("echo 1 >a"), "echo 2 >a")
    assert (change.path, change.old, change.new) == (root / "a", b"1\n", b"2\n")
    assert change.diff() == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n"


def test_a_long_files_diff_has_the_same_form(track, turn):
    [change] = turn(track("seq 20000 >a"), r"seq 19999 >a; printf '\377\r' >>a")
    hunk = "@@ -20000 +20000 @@\n-20000\n+\ufffd\r\n\\ No newline at end of file\n"
    assert change.diff(context=0) == f"diff --git a/a b/a\n--- a/a\n+++ b/a\n{hunk}"


def test_every_kind_of_ignore_rule_counts(root, home, track, turn):
    sh(home, "git config --global core.excludesFile '~/skip'; echo c >skip")
    setup = "git init -q; echo a >.gitignore; echo b >>.git/info/exclude; mkdir sub"
    tracker = track(setup, roots=[root / "sub"])
    assert kinds(turn(tracker, "cd sub; touch a b c d; mkfifo pipe")) == {"d": "a"}


@pytest.mark.parametrize("made", ["before", "in the turn"])
def test_a_nested_repository_has_only_its_own_ignore_rules(made, track, turn, either_way):
    nest = "git init -q n; echo b >n/.gitignore; echo c >>n/.git/info/exclude"
    setup = r"git init -q; printf '*.log\nout\n' >.gitignore; echo x >>.git/info/exclude"
    tracker = track(f"{setup}; mkdir n; echo >n/old; {nest if made == 'before' else ':'}")
    script = f"{nest}; mkdir n/out out; touch a.log out/a x n/a.log n/out/a n/x n/b n/c"
    changes = turn(tracker, script)
    assert set(kinds(changes)) - {"n/.gitignore"} == {"n/a.log", "n/out/a", "n/x"}
    assert all(change.revertible for change in changes)
    assert kinds(turn(tracker, "rm -rf n/.git n/c; echo 1 >n/x; touch n/b.log")) == {"n/x": "m"}
    assert kinds(turn(tracker, "rm -r n"))["n/out/a"] == "d"


def test_a_revert_leaves_the_folders_that_are_not_the_turns(root, track, turn, either_way):
    tracker = track("echo cache >.gitignore; mkdir emptied; echo >emptied/a")
    turn(tracker, "rm emptied/a")
    sh(root, "mkdir mine filled; rmdir emptied")
    turn(tracker, "mkdir -p emptied new/cache/empty; echo >filled/a").revert()
    assert set(picture(root)) == {
        ".gitignore",
        "mine",
        "filled",
        "new",
        "new/cache",
        "new/cache/empty",
    }
    tracker.since_start().revert(shared=True)
    assert {"mine", "filled"} <= set(picture(root))


def test_empty_folders_go_with_the_last_file_that_is_reverted(root, track, turn):
    changes = turn(track(), "mkdir e p; touch a p/b")
    changes.revert("p/b")
    assert set(picture(root)) == {"a", "e"}
    changes.revert("a")
    assert picture(root) == {}


def test_no_folder_is_made_or_removed_through_a_link(root, track, turn):
    changes = turn(track("mkdir -p p/old ../away/new"), "rmdir p/old; mkdir p/new")
    sh(root, "rm -r p; ln -s ../away p")
    changes.revert()
    assert os.listdir(root / "../away") == ["new"]


def test_a_root_that_is_itself_ignored_is_tracked(root, track, turn):
    tracker = track("git init -q; echo out >.gitignore; mkdir out b", [root / "out", root / "b"])
    changes = turn(tracker, "echo >out/x; echo >b/y; echo >z")
    assert [change.path for change in changes] == [root / "b/y", root / "out/x"]


def test_files_of_one_name_in_two_roots_are_told_apart(root, track, turn):
    tracker = track("mkdir app lib", [root / "app", root / "lib"])
    changes = turn(tracker, "echo >app/a; echo >lib/a")
    assert list(kinds(changes)) == ["a", "../lib/a"]
    assert "+++ b/../lib/a\n" in changes.diff()
    changes.revert(changes[1].name)
    assert (os.listdir(root / "app"), os.listdir(root / "lib")) == (["a"], [])


def test_a_repository_in_the_place_of_a_file_is_seen(track, turn, either_way):
    changes = turn(track("echo >a"), "rm a; git init -q a; echo >a/b")
    assert kinds(changes) == {"a": "d", "a/b": "a"}


@pytest.mark.parametrize("edit", [":", "echo more >>$_new"])
@pytest.mark.parametrize("move", ["../old new", "../old a", "data/old new"])
def test_a_file_that_was_moved_in_is_deleted_only_on_request(move, edit, root, track, turn):
    tracker = track("""
        echo data >.gitignore; mkdir data; echo 1 >a
        for old in ../old data/old; do echo precious >$old; done; sleep .03""")
    changes = turn(tracker, f"mv {move}; _new={move.split()[1]}; {edit}")
    for each in (changes, tracker.since_start()):
        with pytest.raises(RevertConflict, match="moved in"):
            each.revert()
    changes.revert(shared=True)
    assert tracker.since_start() == []
    turn(tracker, "echo 2 >a")
    assert not tracker.since_start()[0].shared


@pytest.mark.parametrize("source", ["../old", ".env"])
@pytest.mark.parametrize("later", ["mv new newer", "mv new newer; echo 2 >>newer", "echo 2 >new"])
def test_a_file_that_was_moved_in_is_followed_through_later_turns(source, later, track, turn):
    tracker = track(f"echo .env >.gitignore; echo precious >{source}; sleep .03")
    turn(tracker, f"mv {source} new")
    changes = turn(tracker, later)
    with pytest.raises(RevertConflict, match="moved"):
        tracker.since_start().revert()
    changes.revert()


@pytest.mark.parametrize(
    "script",
    [
        "rm .gitignore; echo 2 >>.env",
        "mv .env env.bak",
        "mv .env .gitignore",
        "mv .env env.bak; echo 2 >>env.bak",
    ],
)
def test_the_only_copy_of_an_ignored_file_is_never_deleted(script, root, track, turn):
    changes = turn(track("echo .env >.gitignore; echo 1 >.env; sleep .03"), script)
    end = picture(root)
    with pytest.raises(RevertConflict, match="ignored"):
        changes.revert()
    assert picture(root) == end


def test_an_ignored_file_that_vanishes_does_not_stop_a_revert(root, track, turn):
    tracker = track("echo '*.swp' >.gitignore; echo 1 >a.swp; sleep .03")
    turn(tracker, "rm a.swp; echo 2 >new").revert()
    assert not (root / "new").exists()


def test_what_a_revert_takes_away_is_kept_for_a_month(root, home, track, turn):
    tracker = track("echo precious >../old; echo 1 >a")
    # Nothing tells this file from one that the agent wrote.
    turn(tracker, "cat ../old >new; rm ../old; echo 2 >a").revert()
    [archive] = home.rglob("reverted/*.tar")
    assert stat.S_IMODE(archive.parent.stat().st_mode) == 0o700
    with tarfile.open(archive) as tar:
        kept = {f"/{member.name}": tar.extractfile(member).read() for member in tar}
    assert kept == {str(root / "a"): b"2\n", str(root / "new"): b"precious\n"}
    os.utime(archive, (0, time.time() - 31 * 86_400))
    for _ in range(2):
        turn(tracker, "echo 3 >a").revert()
    assert not archive.exists()
    assert len(os.listdir(archive.parent)) == 2


def test_the_users_repository_is_neither_touched_nor_obeyed(
    root, track, turn, monkeypatch, either_way
):
    sh(root, f"""
        for repository in . nested; do (
            git init -q $repository; cd $repository; echo 1 >a; {COMMIT}
            printf '#!/bin/sh\ntouch {root}/../ran\n' >.git/run; chmod +x .git/run
            cp .git/run .git/hooks/post-index-change
            for key in core.fsmonitor filter.x.clean filter.x.smudge diff.external core.pager; do
                git config $key "$PWD/.git/run"
            done
            echo '* filter=x' >.gitattributes
        ) done""")  # fmt: skip
    monkeypatch.setenv("GIT_INDEX_FILE", str(root / ".git/index"))
    start = picture(root)
    changes = turn(track(), "echo 2 >a; echo 2 >nested/a")
    assert kinds(changes) == {"a": "m", "nested/a": "m"}
    changes.revert()
    assert picture(root) == start
    assert not (root.parent / "ran").exists()


def test_a_file_too_large_is_reported_and_not_revertible(root, track, turn, either_way):
    tracker = track("seq 99 >big; seq 99 >still; echo 1 >a", limits=Limits(max_file_bytes=50))
    changes = turn(tracker, "seq 100 >big; echo 2 >a")
    assert [(c.name, c.revertible, c.old) for c in changes] == [
        ("a", True, b"1\n"),
        ("big", False, None),
    ]
    assert "not kept" in changes.diff()
    with pytest.raises(RevertConflict, match="too large") as caught:
        changes.revert()
    assert pickle.loads(pickle.dumps(caught.value)).paths == [root / "big"]
    changes.revert("a")
    assert (root / "a").read_text() == "1\n"


@pytest.mark.parametrize(
    "later",
    [
        "echo 3 >a",
        "chmod +x a",
        "rm a",
        "echo 3 >p/b",
        "echo 3 >c",
        "mkdir p/b; echo >p/b/x",
        "rmdir p; ln -s .. p",
    ],
)
def test_a_later_change_stops_the_whole_revert(later, root, track, turn):
    changes = turn(track("mkdir p; echo 1 >a; echo 1 >p/b"), "echo 2 >a; rm p/b; echo 2 >c")
    sh(root, later)
    end = picture(root)
    with pytest.raises(RevertConflict):
        changes.revert()
    assert picture(root) == end


def test_files_are_reverted_by_name_and_then_the_rest(root, track, turn):
    changes = turn(track(), "touch a b c d")
    with pytest.raises(ValueError, match="not among"):
        changes.revert(["a", "typo"])
    changes.revert([])
    changes.revert(["a", root / "b", changes[2]])
    assert os.listdir(root) == ["d"]
    changes.revert()
    assert os.listdir(root) == []


def test_the_sessions_revert_spares_what_was_written_between_turns(root, track, turn):
    tracker = track()
    turn(tracker, "echo 1 >a")
    sh(root, "echo mine >b")
    turn(tracker, "echo 2 >a; echo 2 >c").revert("a")
    changes = tracker.since_start()
    assert [(c.name, c.shared) for c in changes] == [("a", False), ("b", True), ("c", False)]
    with pytest.raises(RevertConflict):
        changes.revert()
    changes.revert(shared=True)
    assert os.listdir(root) == []


@pytest.mark.parametrize("other_is", ["running", "done", "closed", "closed in mid-turn"])
def test_what_another_session_wrote_during_our_turn_is_spared(other_is, root, track):
    ours, theirs = track("mkdir sub"), track(roots=[root / "sub"])
    our_turn = ours.begin()
    their_turn = theirs.begin()
    sh(root, "echo theirs >sub/b; echo >outside")
    if other_is in ("done", "closed"):
        theirs.end(their_turn)
    if other_is.startswith("closed"):
        theirs.close()
    sh(root, "echo ours >>sub/b")
    changes = ours.end(our_turn)
    assert [change.name for change in changes if change.shared] == ["sub/b"]
    for paths in (None, ["sub/b"]):
        with pytest.raises(RevertConflict, match="another session"):
            changes.revert(paths)
    changes.revert(change for change in changes if not change.shared)
    assert set(picture(root)) == {"sub", "sub/b"}


def test_sessions_that_take_turns_share_nothing(track, turn):
    ours, theirs = track(), track()
    turn(theirs, "echo 1 >a")
    assert not turn(ours, "echo 2 >a")[0].shared


KILLED = """
import os, acp_client
from acp_client.changes.tracker import Tracker
tracker = Tracker(["."], acp_client.Limits())
tracker.begin()
open("theirs", "w").close()
os.kill(os.getpid(), 9)
"""


def test_a_killed_host_has_its_work_spared_and_its_store_removed(root, home, track, turn):
    ours = track()
    span = ours.begin()
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=root).returncode == -9
    assert len(list(home.rglob("store-*"))) == 2
    track().close()
    assert len(list(home.rglob("store-*"))) == 1
    assert ours.end(span)[0].shared
    assert not turn(ours, "touch ours")[0].shared
    ours.close()
    assert not list(home.rglob("store-*"))


async def test_results_outlive_the_tracker_and_pickle(root, track, turn):
    tracker = track("seq 300000 >a", run=trio.to_thread.run_sync)
    start = (root / "a").read_bytes()
    changes = turn(tracker, "echo >a; echo >b")
    tracker.close()
    copy = pickle.loads(pickle.dumps(changes))
    assert copy == changes
    assert copy[0].old == changes[0].old == start
    copy.revert("a")
    await changes.revert()
    assert os.listdir(root) == ["a"]
    assert (root / "a").read_bytes() == start


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES", "_MAX_FILES_IN_A_HOME"])
def test_a_root_too_large_is_refused(limit, home, track, monkeypatch):
    monkeypatch.setattr(mirror, limit, 2)
    sh(home, "echo >a; echo >b; echo >c")
    with pytest.raises(TrackingError, match="too large to track"):
        track(roots=[home])
    assert not list(home.rglob("store-*"))


def test_the_store_is_no_change_in_a_root_that_holds_it(home, track, turn):
    tracker = track(roots=[home])
    changes = turn(tracker, "echo >../home/a")
    assert kinds(changes) == {"a": "a"}
    changes.revert()
    assert tracker.since_start() == []


def test_a_missing_git_is_named(track, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TrackingError, match="needs git"):
        track()
