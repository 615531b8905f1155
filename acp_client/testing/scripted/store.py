"""What outlives a scripted agent's connection: its sessions, and what the client sent it.

Each is kept in memory, or in a folder that the agent's processes share.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from ...protocol.raw import Raw, dumps

_SIBLINGS = "scripted-sessions-"


@attrs.define
class SavedSession:
    id: str
    cwd: str
    title: str | None = None
    turns: int = 0
    last_id: int = 0
    config: dict[str, str | bool] = attrs.Factory(dict)
    history: list[Raw] = attrs.Factory(list)
    """Updates, in their v1 spelling."""
    receipts: dict[str, str] = attrs.Factory(dict)
    """The message id that each idempotency key was given."""
    deleted: bool = False

    def new_id(self, kind: str) -> str:
        self.last_id += 1
        return f"{kind}-{self.last_id}"


class Store:
    def __init__(self, folder: str | None) -> None:
        self._folder = None if folder is None else Path(folder)
        self._sessions: dict[str, SavedSession] = {}
        self._claims: dict[str, object] = {}
        self._numbers = itertools.count(1)

    def create(self, cwd: str) -> SavedSession:
        """Return a session with an id of its own. It is not kept until it is saved."""
        while not self.claim(session_id := f"session-{next(self._numbers)}"):
            pass
        return SavedSession(session_id, cwd)

    def claim(self, key: str) -> bool:
        """Say whether this is the first claim of `key`, by any thread or process."""
        if self._folder is None:
            mine = object()
            return self._claims.setdefault(key, mine) is mine
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            (self._folder / f"{_file_name(key)}.claim").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def save(self, session: SavedSession) -> None:
        if self._folder is None:
            self._sessions[session.id] = session
        else:
            draft = self._folder / f"{_file_name(session.id)}.{os.getpid()}"
            draft.write_bytes(dumps(attrs.asdict(session, recurse=False)))
            draft.replace(draft.with_suffix(".session"))

    def find(self, session_id: str) -> SavedSession | None:
        session = self._sessions.get(session_id)
        if self._folder is not None:
            path = self._folder / f"{_file_name(session_id)}.session"
            session = _read(path) if path.exists() else None
        return None if session is None or session.deleted else session

    def all(self) -> list[SavedSession]:
        """Return the sessions, oldest first."""
        sessions = list(self._sessions.values())
        if self._folder is not None:
            sessions = [_read(path) for path in self._folder.glob("*.session")]
        return sorted([s for s in sessions if not s.deleted], key=lambda s: (len(s.id), s.id))


def folder_of_siblings() -> str | None:
    """Return a private folder for the agents that this one's parent starts, if one can be had.

    The last of them cannot know that it is the last, so each removes the folders of dead parents.
    """
    import psutil

    with suppress(OSError, psutil.Error):
        parent = psutil.Process(os.getppid())
        folder = Path(tempfile.gettempdir(), f"{_SIBLINGS}{parent.pid}-{parent.create_time():.0f}")
        for other in folder.parent.glob(f"{_SIBLINGS}*"):
            pid = other.name.removeprefix(_SIBLINGS).partition("-")[0]
            if pid.isdecimal() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(other, ignore_errors=True)
        folder.mkdir(0o700, exist_ok=True)
        # The name can be guessed, so someone else may have got there first.
        if sys.platform == "win32" or folder.lstat().st_uid == os.getuid():
            return str(folder)
    return None


def _file_name(key: str) -> str:
    # Users keep folders of sessions, so how a name is made must not change.
    return hashlib.sha256(dumps(key) + b"\n").hexdigest()[:32]


def _read(path: Path) -> SavedSession:
    return SavedSession(**json.loads(path.read_bytes()))


@attrs.frozen
class Received:
    """One message from the client."""

    version: int
    """The protocol version in force, or for `initialize` the one asked for."""
    method: str | None
    """Its own method, or for a response that of the agent's request."""
    message: dict[str, Any]


class Log:
    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._entries: list[Received] = []
        self._offset = 0

    def add(self, entry: Received) -> None:
        if self._path is None:
            self._entries.append(entry)
        else:
            with self._path.open("ab", buffering=0) as file:
                file.write(dumps([entry.version, entry.method, entry.message]) + b"\n")

    def read(self) -> list[Received]:
        if self._path is not None and self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if line.endswith(b"\n"):
                        self._offset += len(line)
                        self._entries.append(Received(*json.loads(line)))
        return list(self._entries)
