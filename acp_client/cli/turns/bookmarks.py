"""Remembers where sessions were left, for `--name`, `--continue` and `--session`. Blocking.

A bookmark names a command to run, so it is kept in the user's own state folder, never beside the
work. It holds no credential. Each is a small file that is replaced whole, so runs need no lock.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import attrs

from ...base.paths import user_folder
from ..base.ending import BadInput

_KEPT_UNNAMED = 1000


@attrs.frozen(kw_only=True)
class Bookmark:
    session_id: str
    cwd: str
    shown_agent: str
    agent: str | list[str] | None
    """None if its command or URL holds a credential, and so has to be given again."""
    flags: dict[str, object]
    """The other flags that it takes to find the agent."""
    model: str | None
    mode: str | None


@attrs.frozen
class Shelf:
    """The bookmarks that a run in `folder` can see."""

    folder: str

    def named(self, name: str) -> Bookmark | None:
        return _read(self.file_of(name))

    def file_of(self, name: str) -> Path:
        return _path("named", self.folder, name)

    def last(self, shown_agent: str | None) -> Bookmark | None:
        return _read(_path("recent", self.folder, shown_agent))

    def of_session(self, shown_agent: str, session_id: str) -> Bookmark | None:
        return _read(_path("recent", None, shown_agent, session_id))

    def keep(self, bookmark: Bookmark, name: str | None) -> None:
        """Save it as the folder's last. Only a failure to save it under `name` is an error."""
        agent = bookmark.shown_agent
        if name is not None:
            _write(self.file_of(name), bookmark)
        with suppress(OSError):
            for key in (
                (self.folder, None),
                (self.folder, agent),
                (None, agent, bookmark.session_id),
            ):
                _write(path := _path("recent", *key), bookmark)
            if len(names := os.listdir(path.parent)) > 2 * _KEPT_UNNAMED:
                by_age = sorted(map(path.with_name, names), key=os.path.getmtime)
                for old in by_age[:-_KEPT_UNNAMED]:
                    old.unlink(missing_ok=True)


def _path(kind: str, *key: str | None) -> Path:
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return user_folder("state") / "sessions" / kind / f"{name}.json"


def _read(path: Path) -> Bookmark | None:
    try:
        return Bookmark(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError):
        raise BadInput(f"The note of that session is damaged. Delete {path}.") from None


def _write(path: Path, bookmark: Bookmark) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(attrs.asdict(bookmark), file)
    os.replace(file.name, path)
