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
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ...state.result import TurnResult
from ..base.ending import BadInput
from ..base.output import json_line
from ..base.records import result_record
from .tally import Record, Tally
from .trials import Key, Trial

_START = b'{"id":'
_INTERRUPTED = {
    "type": "Interrupted",
    "message": "The batch was stopped while this prompt was running. It may have had effects.",
}


def journal_of(results: Path) -> Path:
    return results.with_name(f"{results.name}.sent")


class Ledger:
    def __init__(self, results: BinaryIO) -> None:
        self.tallies: dict[Key, Tally] = {}
        self._adopter: str | None = None
        self._mark: Record = {}
        self._running: dict[Key, Record] = {}
        self._results = results
        self._journal: BinaryIO | None = None
        self._lock = threading.Lock()
        for offset, record in _read(results):
            self._note(record, offset)

    def adopt(self, trials: Iterable[Trial], run: str) -> bool:
        """Count the results that name no setup for `trials`, unless another run has done so.

        Version 1 did not say who gave a result. The first run to add to them is taken to be theirs.
        """
        if self._adopter not in (None, run) or all(setup for _, _, setup in self.tallies):
            return False
        self._mark = {"resumes": run}
        for trial in trials:
            if older := self.tallies.pop((*trial.key[:2], None), None):
                newer = self.tallies.get(trial.key)
                self.tallies[trial.key] = older.followed_by(newer) if newer else older
        return True

    def running(self, trial: Trial, known: Record) -> None:
        """Note what is `known` of a prompt that is about to be sent, or is not yet judged."""
        with self._lock:
            assert self._journal is not None
            record = self._running[trial.key] = self._heading(trial, "interrupted") | known
            _append(self._journal, record)

    def save(self, trial: Trial, status: str, outcome: Record) -> None:
        with self._lock:
            self._add(self._heading(trial, status) | outcome)

    def record(self, tally: Tally) -> Record:
        """Read the result that `tally` stands for."""
        self._results.seek(tally.offset)
        record: Record = _parse(_content(self._results.readline()))
        return record

    @contextmanager
    def journalling(self, path: Path, *, recover: bool) -> Iterator[None]:
        """Give a result to each prompt that is left running: by an earlier run, then by this."""
        with path.open("a+b") as self._journal:
            for _, record in _read(self._journal):
                if recover and record["attempt"] > self._attempts(_key(record)):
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
            self._add(record | {"error": _INTERRUPTED})

    def _attempts(self, key: Key) -> int:
        return self.tallies[key].attempts if key in self.tallies else 0

    def _heading(self, trial: Trial, status: str) -> Record:
        job = trial.job
        return {
            "id": job.id,
            "status": status,
            "agent": trial.agent,
            "model": trial.settings.model,
            "cwd": trial.folder,
            "line": job.line,
            "digest": job.digest,
            "setup": trial.setup,
            **self._mark,
            "attempt": self._attempts(trial.key) + 1,
            **({"extra": job.extra} if job.extra else {}),
        }

    def _add(self, record: Record) -> None:
        offset = self._results.seek(0, os.SEEK_END)
        record |= {key: value for key, value in _blank().items() if key not in record}
        _append(self._results, record)
        self._note(record, offset)

    def _note(self, record: Record, offset: int) -> None:
        key, tally = _key(record), Tally.of(record, offset)
        self.tallies[key] = self.tallies[key].followed_by(tally) if key in self.tallies else tally
        self._adopter = self._adopter or record.get("resumes")
        self._running.pop(key, None)


def _blank() -> Record:
    keys = ("session_id", "error", "passed", "duration_ms", "tokens", "changes")
    return dict.fromkeys(keys) | result_record(TurnResult())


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
    return str(record["id"]), record["digest"], record.get("setup")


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


def _read(file: BinaryIO) -> Iterator[tuple[int, Record]]:
    """Yield each record with its offset, and leave the file ready for the next to be added."""
    file.seek(0)
    offset, line = 0, b"\n"
    for number, line in enumerate(file, 1):
        if text := _content(line):
            record = _parse(text)
            if record is None and not line.endswith(b"\n") and text[:6] == _START[: len(text)]:
                file.truncate(offset)
                return
            if not _is_record(record):
                raise BadInput(
                    f"Line {number} of {file.name} is not a result of a batch, so the file was "
                    "left alone. Mend that line, or name another file with --output."
                )
            yield offset, record
        offset += len(line)
    if not line.endswith(b"\n"):
        kept = line.rstrip(b"\0")
        file.truncate(offset - len(line) + len(kept))
        file.write(b"\n" if kept else b"")
        file.flush()


def _content(line: bytes) -> bytes:
    # A power cut can leave zeros where the last write should be.
    return line.removeprefix(codecs.BOM_UTF8).rstrip(b"\0").strip()


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text)  # unlike orjson, it reads all that `json_line` writes
    except (ValueError, RecursionError):
        return None


def _is_record(value: Any) -> bool:
    if not isinstance(value, dict) or "id" not in value:
        return False
    kinds = {"status": (str,), "digest": (str,), "attempt": (int,), "setup": (str, type(None))}
    return all(isinstance(value.get(key), kind) for key, kind in kinds.items())
