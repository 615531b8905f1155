"""Serves `fs/read_text_file` and `fs/write_text_file`, from the disk or from an editor.

Whoever holds the text, the root check, the line range and the size limit are applied here.
"""

import errno
import io
from collections.abc import Awaitable
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import attrs
import trio

from ..base.limits import Limits
from ..errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from ..rpc.handler import Handler
from . import disk
from .threads import FileThreads
from .workspace import Workspace, WorkspaceOf, decode_params, quoted, resolved

_SETTLE_SECONDS = 1
_CODES: dict[int | None, int] = {
    errno.EACCES: INVALID_PARAMS,
    errno.EFBIG: INVALID_PARAMS,
    errno.EINVAL: INVALID_PARAMS,
    errno.EISDIR: INVALID_PARAMS,
    errno.ENOTDIR: INVALID_PARAMS,
}


class Files(Protocol):
    """An editor's own files. Paths are real, absolute and inside the session's roots.

    To allow writes, add `write_text(path, text)`. If that returns `False`, the text is written to
    the disk instead. Either method may be plain or async.
    """

    def read_text(self, path: Path, /) -> str | Awaitable[str | None] | None:
        """Return the file's whole text, or `None` to have it read from the disk."""


@attrs.frozen
class LocalFiles:
    """The `Files` that leaves everything to the disk. `files=True` means `LocalFiles()`."""

    read_only: bool = False

    def read_text(self, path: Path, /) -> str | None:
        return None

    def write_text(self, path: Path, text: str, /) -> bool | None:
        return False


class FileService:
    """The file methods of one connection."""

    def __init__(
        self, files: Files, workspace_of: WorkspaceOf, threads: FileThreads, limits: Limits
    ) -> None:
        if not callable(getattr(files, "read_text", None)) or isinstance(files, Path | type):
            raise TypeError(
                "files must be True, False, LocalFiles(...) or an object with a"
                f" read_text(path) method, not {files!r}."
            )
        self.missing_reads_empty = False
        """Answer a read of a missing file with no text, for agents that stop at the error."""
        self._editor: Any = None if type(files) is LocalFiles else files
        self._writable = hasattr(files, "write_text") and not (
            isinstance(files, LocalFiles) and files.read_only
        )
        self._workspace_of = workspace_of
        self._threads = threads
        self._limits = limits

    def handlers(self) -> dict[str, Handler]:
        handlers = {"fs/read_text_file": Handler(self._read, self._limits.handler_seconds)}
        if self._writable:
            handlers["fs/write_text_file"] = Handler(self._write, self._limits.handler_seconds)
        return handlers

    async def _read(self, params: Any) -> dict[str, str]:
        from ..models import ReadTextFileRequest

        request = decode_params(ReadTextFileRequest, params)
        workspace = self._workspace_of(params)
        limit = self._limits.max_file_bytes

        def read(text: str | None) -> str:
            if text is None:
                text = disk.read_bytes(workspace.resolve(request.path), limit).decode("utf-8-sig")
            else:
                disk.check_size(len(text.encode(errors="replace")), limit)
            return _lines(text, request.line, request.limit)

        try:
            text = await self._editor_text(workspace, request.path)
            return {"content": await self._threads.run(read, text)}
        except (OSError, UnicodeError) as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            if missing and self.missing_reads_empty:
                return {"content": ""}
            raise _refusal("read", request.path, error, missing=missing) from None

    async def _editor_text(self, workspace: Workspace, path: str) -> str | None:
        if self._editor is None:
            return None
        real = await self._threads.run(workspace.resolve, path)
        text = await resolved(self._editor.read_text(real))
        if text is None or isinstance(text, str):
            return text
        raise TypeError(f"read_text must return a string or None, not {type(text).__name__}.")

    async def _write(self, params: Any) -> dict[str, str]:
        from ..models import WriteTextFileRequest

        request = decode_params(WriteTextFileRequest, params)
        workspace = self._workspace_of(params)

        def check() -> tuple[Path, bytes]:
            path, data = workspace.resolve(request.path), request.content.encode()
            disk.check_size(len(data), self._limits.max_file_bytes)
            return path, data

        def write() -> None:
            disk.write_bytes(*check(), check_wanted=trio.from_thread.check_cancelled)

        try:
            if self._editor is not None:
                path, _ = await self._threads.run(check)
                if await resolved(self._editor.write_text(path, request.content)) is not False:
                    return {}
            # The wait lets a cancelled write remove its draft before the client closes.
            await self._threads.run(write, settle_seconds=_SETTLE_SECONDS)
        except (OSError, UnicodeError) as error:
            raise _refusal("write", request.path, error) from None
        return {}


def _lines(text: str, line: int | None, limit: int | None) -> str:
    """Return `limit` lines from `line`, which counts from 1. Only a line feed ends a line."""
    start = min(max((line or 1) - 1, 0), len(text))
    if start == 0 and limit is None:
        return text
    stop = None if limit is None else start + min(max(limit, 0), len(text))
    return "".join(islice(io.StringIO(text, newline="\n"), start, stop))


def _refusal(
    verb: str, path: str, error: OSError | UnicodeError, *, missing: bool = False
) -> RpcError:
    if missing:
        code, reason = NOT_FOUND, "there is no such file"
    elif isinstance(error, OSError):
        code, reason = _CODES.get(error.errno, INTERNAL_ERROR), error.strerror or str(error)
    else:
        code, reason = INVALID_PARAMS, "it is not UTF-8 text"
    return RpcError(code, f"Cannot {verb} {quoted(path)}: {reason}.")
