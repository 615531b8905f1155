"""A batch's results file, and the journal beside it of prompts that were sent. Blocking.

A prompt is in the journal, on disk, before it is sent, so one that was running when we were killed
is known afterwards. Results are only ever added: all that is removed is half a last line.
"""

from __future__ import annotations

import codecs
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ...state.result import TurnResult
from ..base.ending import BadInput
from ..base.output import json_line
from ..base.records import result_record
from .jobs import Job

Key = tuple[str, str]
Record = dict[str, Any]

_START = b'{"id":'
_INTERRUPTED = {
    "type": "Interrupted",
    "message": "The batch was stopped while this prompt was running. It may have had effects.",
}


def journal_of(results: Path) -> Path:
    return results.with_name(f"{results.name}.sent")


class Ledger:
    def __init__(self, results: BinaryIO) -> None:
        self.statuses: dict[Key, str] = {}
        """The latest status of each prompt that has a result."""
        self._attempts: dict[Key, int] = {}
        self._running: dict[Key, Record] = {}
        self._results = results
        self._journal: BinaryIO | None = None
        self._lock = threading.Lock()
        for record in _read(results):
            self._note(record)

    def sending(self, job: Job, session_id: str) -> None:
        with self._lock:
            assert self._journal is not None
            record = self._running[job.key] = self._heading(job, "interrupted", session_id)
            _append(self._journal, record)

    def save(self, job: Job, status: str, session_id: str | None, outcome: Record) -> None:
        with self._lock:
            self._add(self._heading(job, status, session_id) | outcome)

    @contextmanager
    def journalling(self, path: Path, *, recover: bool) -> Iterator[None]:
        """Give a result to each prompt that is left running: by an earlier run, then by this."""
        with path.open("a+b") as self._journal:
            for record in _read(self._journal):
                if recover and record["attempt"] > self._attempts.get(_key(record), 0):
                    self._running[_key(record)] = record
            self._settle_running()
            self._journal.truncate(0)
            try:
                yield
            finally:
                self._settle_running()
                self._journal.close()
                path.unlink(missing_ok=True)

    def _settle_running(self) -> None:
        for record in list(self._running.values()):
            self._add(record | {"error": _INTERRUPTED, **result_record(TurnResult())})

    def _heading(self, job: Job, status: str, session_id: str | None) -> Record:
        return {
            "id": job.id,
            "status": status,
            "line": job.line,
            "digest": job.digest,
            "attempt": self._attempts.get(job.key, 0) + 1,
            "session_id": session_id,
            **({"extra": job.extra} if job.extra else {}),
        }

    def _add(self, record: Record) -> None:
        _append(self._results, record)
        self._note(record)

    def _note(self, record: Record) -> None:
        key = _key(record)
        # A retry that was never sent does not undo the attempt that was.
        if record["status"] != "not_sent" or key not in self.statuses:
            self.statuses[key] = record["status"]
        self._attempts[key] = max(record["attempt"], self._attempts.get(key, 0))
        self._running.pop(key, None)


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    # Without its results, a journal is left from a batch that the user has thrown away.
    existed = path.exists()
    if existed and not path.is_file():
        raise BadInput(f"{path} is not a regular file, so results cannot be saved in it.")
    try:
        results = path.open("a+b")
    except OSError as error:
        raise BadInput(f"Results cannot be saved in {path}: {error.strerror}.") from None
    with results:
        _lock(results)
        ledger = Ledger(results)
        with ledger.journalling(journal_of(path), recover=existed):
            yield ledger


def _key(record: Record) -> Key:
    return str(record["id"]), record["digest"]


def _lock(file: BinaryIO) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise BadInput(f"Another batch is writing {file.name}. Wait for it to end.") from None


def _append(file: BinaryIO, record: Record) -> None:
    file.write(json_line(record).encode())
    file.flush()
    os.fsync(file.fileno())


def _read(file: BinaryIO) -> Iterator[Record]:
    """Yield each record, and leave the file ready for the next to be added."""
    file.seek(0)
    offset, line = 0, b"\n"
    for number, line in enumerate(file, 1):
        # A power cut can leave zeros where the last write should be.
        if text := line.removeprefix(codecs.BOM_UTF8).rstrip(b"\0").strip():
            record = _parse(text)
            if record is None and not line.endswith(b"\n") and text[:6] == _START[: len(text)]:
                file.truncate(offset)
                return
            if not _is_record(record):
                raise BadInput(
                    f"Line {number} of {file.name} is not a result of a batch, so the file was "
                    "left alone. Mend that line, or name another file with --output."
                )
            yield record
        offset += len(line)
    if not line.endswith(b"\n"):
        kept = line.rstrip(b"\0")
        file.truncate(offset - len(line) + len(kept))
        file.write(b"\n" if kept else b"")
        file.flush()


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text)  # unlike orjson, it reads all that `json_line` writes
    except (ValueError, RecursionError):
        return None


def _is_record(value: Any) -> bool:
    kinds = {"id": object, "status": str, "digest": str, "attempt": int}
    return isinstance(value, dict) and all(
        key in value and isinstance(value[key], kind) for key, kind in kinds.items()
    )
