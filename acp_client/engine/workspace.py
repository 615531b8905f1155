"""One session's part of the disk."""

from pathlib import Path

import attrs


@attrs.define(eq=False)
class Workspace:
    """Its `roots` have `cwd` among them. All are real paths."""

    session_id: str
    cwd: Path
    roots: tuple[Path, ...]
    tool_timeout_seconds: float = 0
