"""Lets the trackers of one user, in any process, learn of each other's turns.

The disk does not say who wrote a file. It can only be known that nobody else was at work.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .places import shared_folder

if sys.platform != "win32":
    import fcntl

_TABLE = """CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT, roots TEXT, began INT, ended INT, paths TEXT
)"""


class OtherTurn(NamedTuple):
    roots: list[str]
    paths: set[str] | None
    """What changed during it. None if it still runs, or never came to say."""

    def may_have_written(self, path: str) -> bool:
        # A file's times would not narrow this down: moving its folder leaves them as they were.
        return _overlap([path], self.roots) if self.paths is None else path in self.paths


class Ledger:
    """One tracker's entry, and its private `folder`. Calls must not overlap."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = list(roots)
        self.home = shared_folder()
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = self.home / "turns-1.sqlite"
        self._database = sqlite3.connect(
            self._file, timeout=30, isolation_level=None, check_same_thread=False
        )
        for setting in ("synchronous = OFF", "secure_delete = ON"):
            self._database.execute(f"PRAGMA {setting}")
        with self._transaction() as database:  # which keeps others from sweeping the new folder
            database.execute(_TABLE)
            left = [each for each in self.home.glob("store-*") if not _is_held(each)]
            self.folder = Path(tempfile.mkdtemp(prefix="store-", dir=self.home))
            self._held = (self.folder / "held").open("wb")
            if sys.platform != "win32":
                fcntl.flock(self._held, fcntl.LOCK_EX)
        for folder in left:
            shutil.rmtree(folder, ignore_errors=True)

    def inventory(self) -> list[Path]:
        """Return all that the tracker has on disk."""
        return [self._file, *self.folder.rglob("*")]

    def begin(self) -> int:
        with self._transaction() as database:
            self._tidy()
            added = database.execute(
                "INSERT INTO turns (owner, roots, began) VALUES (?, ?, ?)",
                (self.folder.name, json.dumps(self._roots), time.time_ns()),
            )
            return added.lastrowid or 0

    def others_during(self, turn: int) -> list[OtherTurn]:
        rows = self._database.execute(
            "SELECT other.roots, other.paths FROM turns AS other, turns AS ours"
            " WHERE ours.id = ? AND other.owner != ours.owner"
            " AND (other.ended IS NULL OR other.ended >= ours.began)",
            (turn,),
        )
        turns = [
            OtherTurn(json.loads(roots), paths and set(json.loads(paths))) for roots, paths in rows
        ]
        return [other for other in turns if _overlap(other.roots, self._roots)]

    def end(self, turn: int, paths: list[str] | None) -> None:
        with self._transaction() as database:
            database.execute(
                "UPDATE turns SET ended = ?, paths = ? WHERE id = ?",
                (time.time_ns(), None if paths is None else json.dumps(paths), turn),
            )
            self._tidy()

    def close(self) -> None:
        self._held.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(sqlite3.Error), self._transaction():
            self._tidy()
        self._database.close()

    def _tidy(self) -> None:
        """End the turns of trackers that are gone, and forget those that concern nobody."""
        execute = self._database.execute
        running = []
        for turn, owner, roots, began in execute(
            "SELECT id, owner, roots, began FROM turns WHERE ended IS NULL"
        ).fetchall():
            if _is_held(self.home / owner):
                running.append((json.loads(roots), began))
            else:
                execute("UPDATE turns SET ended = ? WHERE id = ?", (time.time_ns(), turn))
        for turn, roots, ended in execute(
            "SELECT id, roots, ended FROM turns WHERE ended IS NOT NULL"
        ).fetchall():
            if not any(began <= ended and _overlap(json.loads(roots), r) for r, began in running):
                execute("DELETE FROM turns WHERE id = ?", (turn,))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database


def _is_held(folder: Path) -> bool:
    """Whether its tracker lives. The system lets go of a file however its process ends."""
    try:
        if sys.platform == "win32":
            (folder / "held").unlink()  # refused while it is open
        else:
            with (folder / "held").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _overlap(some: Sequence[str], others: Sequence[str]) -> bool:
    ends = [(os.path.join(a, ""), os.path.join(b, "")) for a in some for b in others]
    return any(a.startswith(b) or b.startswith(a) for a, b in ends)
