"""What the lanes have seen so far, and which calls have not yet ended. Any thread may use it."""

import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

_SHOWN_FAULTS = 20


class Ledger(logging.Handler):
    """As a log handler, it takes an error in the library's log for a fault."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.outcomes: Counter[str] = Counter()
        self.orders: Counter[str] = Counter()
        self.features: Counter[str] = Counter()
        self.faults = 0
        self._lock = threading.Lock()
        self._open_calls: dict[object, tuple[float, object]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.blame("The log", [self.format(record)])

    def blame(self, what: object, faults: Iterable[str]) -> None:
        for fault in faults:
            with self._lock:
                self.faults += 1
                if self.faults <= _SHOWN_FAULTS:
                    print(f"FAULT {what}: {fault}", flush=True)

    def count(self, order: str, outcome: str) -> None:
        with self._lock:
            self.orders[order] += 1
            self.outcomes[outcome] += 1

    def note(self, feature: str) -> None:
        with self._lock:
            self.features[feature] += 1

    @contextlib.contextmanager
    def calling(self, what: object) -> Iterator[None]:
        key = object()
        self._open_calls[key] = time.monotonic(), what
        try:
            yield
        finally:
            del self._open_calls[key]

    def calls_older_than(self, seconds: float) -> list[object]:
        cutoff = time.monotonic() - seconds
        return [what for began, what in self._open_calls.copy().values() if began < cutoff]
