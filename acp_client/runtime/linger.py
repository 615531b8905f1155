"""Looks for an answer for a moment, since sleeping and waking take longer than a quick agent does.

Each miss doubles the number of times that it does not look, so a slow agent costs next to nothing.
"""

from collections.abc import Callable
from time import perf_counter

_SECONDS = 60e-6
_MOST_SKIPS = 1024


class Linger:
    def __init__(self) -> None:
        self._skips = self._penalty = 0

    def until(self, look: Callable[[], object]) -> bool:
        """Say whether `look` found something in time."""
        if self._skips:
            self._skips -= 1
            return False
        end = perf_counter() + _SECONDS
        while not look():
            if perf_counter() > end:
                self._skips = self._penalty
                self._penalty = min(2 * self._penalty + 1, _MOST_SKIPS)
                return False
        self._penalty //= 2
        return True
