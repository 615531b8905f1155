"""Decides which waits have expired. No I/O: the time is always an argument.

Activity only notes the time. Each wait sits in a heap at the earliest moment at which it could
expire, and is looked at then. Nothing that happens later can bring that moment forward, so no
event ever touches the heap, and rearming 10,000 waits costs the same as rearming one.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal

Reason = Literal["silence", "deadline"]


class Wait:
    """Something that the peer owes us.

    It expires after `silence` seconds in which the peer sent nothing and nothing was held, or
    `deadline` seconds after it was added, whatever happens.
    """

    key: Hashable = None
    silence = math.inf
    deadline = math.inf
    own_traffic = False
    """Whether only traffic for `key` and its children counts."""
    excusable = False
    """Whether the grace after a late wake applies to its deadline too."""
    started_at = _deadline_at = 0.0
    _entry: list[Any] | None = None  # its place in the heap, while the clock has it

    def owed_since(self) -> float:
        return self.started_at

    def patience(self) -> float:
        """Return the silence allowed right now. It may shrink only when a message arrives."""
        return self.silence

    def expire(self, reason: Reason) -> None:
        raise NotImplementedError


class Alarm(Wait):
    """A wait that calls a function when it expires."""

    reason: Reason | None = None

    def __init__(
        self,
        ring: Callable[[], object],
        *,
        deadline: float = math.inf,
        silence: float = math.inf,
        key: Hashable = None,
    ) -> None:
        self._ring = ring
        self.deadline = deadline
        self.silence = silence
        self.key = key
        self.own_traffic = key is not None

    def expire(self, reason: Reason) -> None:
        self.reason = reason
        self._ring()


class _Scope:
    """What is known of one key. It exists while a wait or a hold refers to it."""

    users = holds = 0
    heard_at = released_at = -math.inf


class Clock:
    """Traffic and holds of a key count for its ancestors too. `parent_of` must have no cycle."""

    def __init__(
        self,
        late_seconds: float,
        grace_seconds: float,
        parent_of: Callable[[Hashable], Hashable] = lambda key: None,
    ) -> None:
        self.selective = 0
        """How many waits count only their own traffic, and so need `heard_from`."""
        self._parent_of = parent_of
        self._late_seconds = late_seconds
        self._grace_seconds = grace_seconds
        self._all = _Scope()
        self._all.users = 1
        self._scopes: dict[Hashable, _Scope] = {None: self._all}
        # Each is [when to look, a tie-breaker, the wait or None once it has been removed].
        self._heap: list[list[Any]] = []
        self._tickets = itertools.count(1)
        self._live = 0
        self._grace_until = -math.inf
        self._grace_spent = False

    def add(self, wait: Wait, now: float, since: float | None = None) -> float:
        """Start `wait`, and return when to look at it first. Its deadline counts from `since`."""
        wait.started_at = now
        wait._deadline_at = (now if since is None else since) + wait.deadline
        self._enter(wait.key)
        self._live += 1
        self.selective += wait.own_traffic
        if len(self._heap) > 2 * self._live + 16:
            self._heap = [entry for entry in self._heap if entry[2] is not None]
            heapq.heapify(self._heap)
        look_at = min(now + wait.silence, wait._deadline_at)
        self._schedule(wait, look_at)
        return look_at

    def remove(self, wait: Wait) -> None:
        """Forget `wait`, if the clock has it."""
        if wait._entry is not None:
            wait._entry[2] = None
            wait._entry = None
            self._live -= 1
            self.selective -= wait.own_traffic
            self._leave(wait.key)

    def heard(self, now: float) -> None:
        """Note that a valid message came."""
        self._all.heard_at = now
        self._grace_spent = False

    def heard_from(self, key: Hashable, now: float) -> None:
        for ancestor in self.lineage(key):
            if scope := self._scopes.get(ancestor):
                scope.heard_at = now

    def hold(self, key: Hashable) -> list[Hashable]:
        """Stop the clock for `key` and its ancestors, or for all if it is None, until `release`."""
        keys = list(self.lineage(key))
        for held in keys:
            self._enter(held).holds += 1
        return keys

    def release(self, keys: list[Hashable], now: float) -> None:
        for key in keys:
            scope = self._scopes[key]
            scope.holds -= 1
            scope.released_at = now
            self._leave(key)

    def lineage(self, key: Hashable) -> Iterator[Hashable]:
        """Yield `key`, then its ancestors."""
        yield key
        while (key := self._parent_of(key)) is not None:
            yield key

    def next_look(self) -> float:
        heap = self._heap
        while heap and heap[0][2] is None:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def expired(self, now: float) -> Iterator[tuple[Wait, Reason]]:
        """Remove and yield each wait that has expired. Waits may come and go meanwhile."""
        if now - self.next_look() > self._late_seconds and not self._grace_spent:
            self._grace_until = now + self._grace_seconds
        while self.next_look() <= now:
            wait = heapq.heappop(self._heap)[2]
            deadline_at = wait._deadline_at
            silent_at = self._silent_at(wait, now)
            if silent_at <= now < self._grace_until:
                silent_at = self._grace_until
                self._grace_spent = True
            if wait.excusable and deadline_at <= now < self._grace_until:
                deadline_at = self._grace_until
            if min(deadline_at, silent_at) <= now:
                self.remove(wait)
                yield wait, "deadline" if deadline_at <= silent_at else "silence"
            else:
                soonest = max(now + wait.silence, math.nextafter(now, math.inf))
                self._schedule(wait, min(deadline_at, silent_at, soonest))

    def _silent_at(self, wait: Wait, now: float) -> float:
        scope, everything = self._scopes[wait.key], self._all
        if scope.holds or everything.holds:
            return math.inf
        heard_at = scope.heard_at if wait.own_traffic else everything.heard_at
        since = max(wait.owed_since(), heard_at, scope.released_at, everything.released_at)
        return since + wait.patience()

    def _schedule(self, wait: Wait, look_at: float) -> None:
        wait._entry = [look_at, next(self._tickets), wait]
        heapq.heappush(self._heap, wait._entry)

    def _enter(self, key: Hashable) -> _Scope:
        scope = self._scopes.get(key)
        if scope is None:
            scope = self._scopes[key] = _Scope()
        scope.users += 1
        return scope

    def _leave(self, key: Hashable) -> None:
        scope = self._scopes[key]
        scope.users -= 1
        if not scope.users:
            del self._scopes[key]
