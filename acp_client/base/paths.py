"""How places are named and found: paths, URLs, programs and our own folders."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]

_USUAL = {"cache": ".cache", "config": ".config", "data": ".local/share", "state": ".local/state"}
_parsed: Callable[[str], Path] = lru_cache(64)(Path)  # most sessions share their folder


def is_url(text: str) -> bool:
    return re.match(r"(wss?|https?)://", text, re.I) is not None


def real_path(path: StrPath) -> Path:
    """Resolve a path that the user gave."""
    return _parsed(os.path.realpath(os.path.expanduser(path)))


def user_folder(kind: Literal["cache", "config", "data", "state"]) -> Path:
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("acp-client", appauthor=False)
    # A relative XDG variable would lead into the working directory, where an agent may write.
    return folder if folder.is_absolute() else Path.home() / _USUAL[kind] / "acp-client"


def find_program(name: str) -> str | None:
    """Look on the PATH, but never in the current folder, to which an agent may have written.

    On Windows, both the system and `shutil.which` would look there first.
    """
    suffixes = [""]
    if os.name == "nt":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        suffixes = [""] if os.path.splitext(name)[1].lower() in known else known
    folders = [""] if os.path.dirname(name) else filter(os.path.isabs, os.get_exec_path())
    places = (os.path.join(folder, name + suffix) for folder in folders for suffix in suffixes)
    return next((p for p in places if os.path.isfile(p) and os.access(p, os.X_OK)), None)
