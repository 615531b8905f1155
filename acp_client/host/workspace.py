"""The one check that holds a path to the folders that a session may use."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..base.text import excerpt
from ..engine.workspace import Workspace
from ..errors import INVALID_PARAMS, RpcError

T = TypeVar("T")

_LONGEST_PATH = 32_767


def resolve(workspace: Workspace, path: str | os.PathLike[str]) -> Path:
    """Return the real form of `path`, which need not exist, or refuse it with `RpcError`.

    Links can change, so call this just before each use. It blocks: call it on a thread.
    """
    real = without_links(os.path.join(workspace.cwd, path))
    roots = workspace.roots
    if real is not None:
        inside = os.path.normcase(os.path.join(real, ""))
        if any(inside.startswith(os.path.normcase(os.path.join(root, ""))) for root in roots):
            return Path(real)
    # One answer for every cause, so that it tells nothing about what lies outside.
    raise RpcError(
        INVALID_PARAMS,
        f"{quoted(path)} is outside the session's folders, or cannot be resolved."
        f" Use a path in {' or '.join(map(quoted, roots))}.",
        {"errorKind": "path_outside_workspace"},  # Qwen Code knows the refusal by this
    )


WorkspaceOf = Callable[[Any], Workspace]
"""Finds the workspace for a request's raw params, or raises `RpcError`."""


def without_links(path: str) -> str | None:
    """Return `path` with no link left in it, or None if that cannot be made sure of."""
    if os.name == "nt":
        # Roots are kept without the prefix for long paths, which `realpath` would leave on.
        path = re.sub(r"^\\\\\?\\(?:UNC(\\)|(?=[A-Za-z]:))", r"\1\1", path)
    with suppress(OSError, ValueError, RecursionError):
        if len(path) <= _LONGEST_PATH and "\0" not in path:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                return os.path.realpath(path, strict=True)
            # The lenient form gives up at a loop or an error, and leaves later links unresolved.
            real = os.path.realpath(path)
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                os.stat(real)
            if os.path.realpath(real) == real:
                return real
    return None


def quoted(path: str | os.PathLike[str]) -> str:
    """Return a path as it should appear in a message."""
    return f'"{excerpt(os.fspath(path), 500)}"'


def decode_params(cls: type[T], params: Any) -> T:
    """Decode a request's params, or refuse the request."""
    from ..protocol.convert import DecodeError, decode

    try:
        return decode(cls, params)
    except DecodeError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
