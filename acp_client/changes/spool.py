"""Holds the contents of files: in memory while they are few, then in a file that has no name.

The system frees such a file however the process ends, so a killed host leaves no copy behind.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
import threading
import weakref

import attrs

from ..base.limits import MIB


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class Spool:
    """Keeps each distinct content once, until it is closed or nothing refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._lock = threading.Lock()
        self._offsets: dict[bytes, int] = {}
        self.size = 0
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # the host's own exit handlers may still revert

    def keep(self, data: bytes) -> Content:
        digest = digest_of(data)
        with self._lock:
            if digest not in self._offsets:
                self._file.seek(self.size, os.SEEK_SET)
                self._file.write(data)
                self._offsets[digest] = self.size
                self.size += len(data)
        return Content(digest, len(data), self)

    def read(self, content: Content) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[content.digest])
            data = self._file.read(content.size)
        # A forked child shares the position in the file, and could have moved it.
        if digest_of(data) != content.digest:
            raise OSError("The kept copy of a file is damaged.")
        return data

    def __reduce__(self) -> tuple[object, ...]:
        return Spool, ()  # each content that is pickled brings its own bytes


@attrs.frozen(weakref_slot=False, getstate_setstate=False)
class Content:
    digest: bytes
    size: int
    spool: Spool = attrs.field(eq=False)

    def read(self) -> bytes:
        return self.spool.read(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Spool.keep, (self.spool, self.read())
