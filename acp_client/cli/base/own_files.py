"""The files that the command itself writes, which are no change of the agent's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.paths import StrPath, real_path
from ...base.text import excerpt
from .ending import BadInput

if TYPE_CHECKING:
    from ...api.options import ClientOptions

PAGE_START = '<!doctype html><html lang="en"><meta charset="utf-8">\n<meta http-equiv="Content-Sec'
"""How each of our pages begins, by which an earlier one is known."""


def check_output(flag: str, path: StrPath | None, taken: Mapping[str, StrPath | None]) -> None:
    """Refuse a file that has no folder, or that is `taken` for one of those roles."""
    if not path:
        return
    file, name = real_path(path), excerpt(str(path), 1000)
    if not file.parent.is_dir():
        raise BadInput(f"{name} cannot be written: its folder does not exist.")
    for role, other in taken.items():
        if other and _are_one(file, real_path(other)):
            raise BadInput(f"{name} is {role}. Give {flag} a file of its own.")


def _are_one(file: Path, other: Path) -> bool:
    return file.samefile(other) if file.exists() and other.exists() else file == other


class OwnFiles:
    """The real `paths`, the recordings, and what stdout and stderr lead to."""

    def __init__(
        self, agents: Iterable[ClientOptions], paths: Iterable[Path] = (), *, pooled: bool
    ) -> None:
        """A pool gives each process's recording a number, and an earlier one gets a second."""
        patterns = [re.escape(str(path)) for path in paths]
        for record in filter(None, (options.get("record") for options in agents)):
            stem, suffix = os.path.splitext(real_path(record))
            patterns.append(re.escape(stem) + r"-\d+" * pooled + r"(\.\d{3,})?" + re.escape(suffix))
        self._pattern = re.compile("|".join(patterns))
        self._outputs = []
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                self._outputs.append(os.fstat(stream.fileno()))

    def __contains__(self, path: Path) -> bool:
        if self._pattern.fullmatch(str(path)):
            return True
        try:
            status = path.lstat()
        except OSError:
            return False
        return any(os.path.samestat(status, output) for output in self._outputs)
