"""The files that the command itself writes, which are no change of the agent's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.page import head

if TYPE_CHECKING:
    from ...api.options import ClientOptions

PAGE_START = head("", "").partition("<title>")[0]
"""How each of our pages begins, by which an earlier one is known."""


class OwnFiles:
    """The real `paths`, the recordings, and what stdout and stderr lead to."""

    def __init__(
        self, agents: Iterable[ClientOptions], paths: Iterable[Path] = (), *, pooled: bool
    ) -> None:
        """A pool gives each process's recording a number, and an earlier one gets a second."""
        patterns = [re.escape(str(path)) for path in paths]
        for record in filter(None, (options.get("record") for options in agents)):
            stem, suffix = os.path.splitext(Path(record).expanduser().resolve())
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
