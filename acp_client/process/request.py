"""One command that is to be started."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from .sandbox import Sandbox


@attrs.frozen
class Request:
    """What to run, and how. `stdin` and `stderr` are as in `subprocess`."""

    argv: Sequence[str] = attrs.field(repr=False)
    cwd: str | None
    environment: Mapping[str, str] = attrs.field(repr=False)
    stdin: int
    stderr: int
    sandbox: Sandbox | None

    def popen(self, command: str | Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Run `command`, which stands for `argv`, apart from our terminal's signals."""
        options |= {"stdin": self.stdin, "stdout": subprocess.PIPE, "stderr": self.stderr}
        return subprocess.Popen(command, bufsize=0, cwd=self.cwd, start_new_session=True, **options)
