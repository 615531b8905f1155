"""Serves `fs/read_text_file` and `fs/write_text_file`, from the disk or from an editor.

Whoever holds the text, the roots, the rules, the line range and the size limits are applied here.
"""

import errno
import inspect
import io
import math
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Protocol

import attrs
import orjson
import trio

from .. import models
from ..base.limits import KIB, MIB
from ..base.paths import real_path
from ..base.runtime import resolved
from ..engine.workspace import Workspace
from ..errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, REQUEST_CANCELLED, RpcError
from ..rpc.handler import Handler
from . import disk
from .context import Host
from .gate import Gate
from .workspace import WorkspaceOf, decode_params, quoted, resolve

# An agent on the TypeScript SDK dies at a line of 32 MiB, and refuses a POST of 16 MiB.
_LOCAL_REPLY_BYTES = 32 * MIB - 4 * KIB
_REMOTE_REPLY_BYTES = 16 * MIB - 4 * KIB

_SETTLE_SECONDS = 1
_CALLERS_FAULTS = (errno.EACCES, errno.EFBIG, errno.EINVAL, errno.EISDIR, errno.ENOTDIR)


class Files(Protocol):
    """An editor's own files. Paths are real, absolute and inside the session's roots.

    To allow writes, add `write_text(path, text)`. If that returns `False`, the text is written to
    the disk instead. Either method may be plain or async, and is told the session if it has a
    parameter named `session_id`.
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


@attrs.define
class _Writes:
    """The writes to one file. They go one at a time, and none lands on top of a later one."""

    turn: trio.Lock = attrs.Factory(trio.Lock)
    last: int = -1


class FileService:
    """The file methods of one connection.

    `state` has the agent's own folders, which it may use besides the roots. `drained` waits until
    the agent has read what we sent it.
    """

    def __init__(
        self,
        files: Files,
        workspace_of: WorkspaceOf,
        host: Host,
        *,
        gate: Gate | None = None,
        state: Sequence[str | os.PathLike[str]] = (),
        drained: Callable[[], object] = lambda: None,
        is_local: bool = True,
    ) -> None:
        if not callable(getattr(files, "read_text", None)) or isinstance(files, Path | type):
            raise TypeError(
                "files must be True, False, LocalFiles(...) or an object with a"
                f" read_text(path) method, not {files!r}."
            )
        self.missing_reads_empty = False
        """Answer a read of a missing file with no text, for agents that stop at the error."""
        self._editor: Any = None if type(files) is LocalFiles else files
        self.is_disk = self._editor is None
        self._writable = hasattr(files, "write_text") and not (
            isinstance(files, LocalFiles) and files.read_only
        )
        self._workspace_of = workspace_of
        self._runtime = host.runtime
        self._on_thread = host.on_thread
        self._limits = host.limits
        self._gate = gate or Gate()
        self._state = state
        self._drained = drained
        self._reply_bytes = _LOCAL_REPLY_BYTES if is_local else _REMOTE_REPLY_BYTES
        self._readers = 0
        self._reader_left = host.runtime.waiter()
        self._unread: set[Path] = set()
        self._numbers = count()
        self._writes: dict[Path, _Writes] = {}
        self._writing: set[int] = set()

    def handlers(self) -> dict[str, Handler]:
        # Waiting for the agent or for a person is no fault, so each step has its own watchdog.
        handlers = {"fs/read_text_file": Handler(self._read_in_turn, math.inf)}
        if self._writable:
            handlers["fs/write_text_file"] = Handler(self._number_and_write, math.inf)
        return handlers

    @contextmanager
    def _watched(self, name: str) -> Iterator[None]:
        seconds = self._limits.handler_seconds
        with trio.move_on_after(seconds) as watchdog:
            yield
        if watchdog.cancelled_caught:
            raise RpcError(REQUEST_CANCELLED, f"{quoted(name)} was not served in {seconds:g} s.")

    def _admit(self, workspace: Workspace, name: str, write: bool) -> Path:
        state = map(real_path, self._state)
        path = resolve(attrs.evolve(workspace, roots=(*workspace.roots, *state)), name)
        self._gate.check_file(workspace, name, path, write=write)
        return path

    async def _read_in_turn(self, params: Any) -> dict[str, object]:
        """The reply is queued before the next reader runs, so only a few are ever in memory."""
        request = decode_params(models.ReadTextFileRequest, params)
        workspace, most = self._workspace_of(params), self._limits.file_threads
        await self._runtime.wait(self._reader_left, lambda: self._readers < most)
        self._readers += 1
        try:
            await resolved(self._drained())
            return await self._runtime.on_trio(self._read, workspace, request)
        finally:
            self._readers -= 1
            self._reader_left.wake()

    async def _read(
        self, workspace: Workspace, request: "models.ReadTextFileRequest"
    ) -> dict[str, object]:
        name, limit = request.path, self._limits.max_file_bytes

        def read(path: Path | None, text: str | None) -> orjson.Fragment:
            path = path or self._admit(workspace, name, False)
            if text is None:
                text = self._disk_text(path)
            else:
                disk.check_size(len(text.encode(errors="replace")), limit)
                self._unread.discard(path)
            return self._sendable(_lines(text, request.line, request.limit))

        try:
            with self._watched(name):
                path, text = await self._editor_text(workspace, name)
                content = await self._on_thread(read, path, text)
        except (OSError, UnicodeError) as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            if missing and self.missing_reads_empty:
                return {"content": ""}
            raise _refusal("read", name, error, missing=missing) from None
        return {"content": content}

    def _disk_text(self, path: Path) -> str:
        try:
            with disk.pinned(path) as place:
                return disk.read_bytes(place, self._limits.max_file_bytes).decode("utf-8-sig")
        except (OSError, UnicodeError):
            if self._editor is not None and os.path.lexists(path):
                self._unread.add(path)
            raise

    def _sendable(self, text: str) -> orjson.Fragment:
        encoded, most = orjson.dumps(text), self._reply_bytes
        if len(encoded) > most:
            reason = f"the reply would be over {most} bytes. Read it in parts, with line and limit"
            raise OSError(errno.EFBIG, reason)
        return orjson.Fragment(encoded)

    async def _editor_text(self, workspace: Workspace, name: str) -> tuple[Path | None, str | None]:
        if self._editor is None:
            return None, None
        path = await self._on_thread(self._admit, workspace, name, False)
        text = await self._ask_editor(self._editor.read_text, workspace, path)
        if text is None or isinstance(text, str):
            return path, text
        raise TypeError(f"read_text must return a string or None, not {type(text).__name__}.")

    def _number_and_write(self, params: Any) -> Awaitable[dict[str, str]]:
        """Number a write as it arrives, since tasks and threads keep no order."""
        request = decode_params(models.WriteTextFileRequest, params)
        workspace, number = self._workspace_of(params), next(self._numbers)
        self._writing.add(number)
        return self._runtime.on_trio(self._write, workspace, request.path, request.content, number)

    async def _write(
        self, workspace: Workspace, name: str, text: str, number: int
    ) -> dict[str, str]:
        limit = self._limits.max_file_bytes

        def check() -> Path:
            path = self._admit(workspace, name, True)
            disk.check_size(len(text.encode()), limit)
            if path in self._unread:  # an editor may hold text for a file that we cannot decode
                disk.check_text(path, limit)
            return path

        def write(path: Path) -> None:
            trio.from_thread.check_cancelled()
            disk.make_folders(path)
            with disk.pinned(path) as place:
                disk.check_text(place, limit)
                disk.write_bytes(place, text.encode(), trio.from_thread.check_cancelled)

        try:
            with self._watched(name):
                path = await self._on_thread(check)
            writes = self._writes.setdefault(path, _Writes())
            async with writes.turn:
                if number > writes.last:
                    if not await self._editor_wrote(workspace, path, text):
                        with self._watched(name):
                            # The wait lets a cancelled write remove its draft before we close.
                            await self._on_thread(write, path, settle_seconds=_SETTLE_SECONDS)
                    writes.last = number
        except (OSError, UnicodeError) as error:
            raise _refusal("write", name, error) from None
        finally:
            self._writing.discard(number)
            if not self._writing:
                self._writes.clear()
        return {}

    async def _editor_wrote(self, workspace: Workspace, path: Path, text: str) -> bool:
        if self._editor is None:
            return False
        return await self._ask_editor(self._editor.write_text, workspace, path, text) is not False

    def _ask_editor(self, method: Any, workspace: Workspace, *args: object) -> Awaitable[Any]:
        with suppress(ValueError):  # a built-in method may have no signature
            if "session_id" in inspect.signature(method).parameters:
                method = partial(method, session_id=workspace.session_id)
        return self._runtime.from_trio(method, *args)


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
        code = INVALID_PARAMS if error.errno in _CALLERS_FAULTS else INTERNAL_ERROR
        reason = error.strerror or str(error)
    else:
        code, reason = INVALID_PARAMS, "it is not UTF-8 text"
    return RpcError(code, f"Cannot {verb} {quoted(path)}: {reason}.")
