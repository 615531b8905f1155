"""Permission policies made of rules on a tool's kind and paths, with a person as the last word.

Paths are compared in their real form. Doubt works against approval: a rule allows a call only if
it covers every path, and refuses or asks if it covers any.
"""

from __future__ import annotations

import math
import os
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Literal, cast

import attrs
import trio

from ..base.limits import Limits
from ..base.timeouts import check_ms
from .permissions import Answer, PermissionRequest, Policy, detour
from .threads import FileThreads
from .workspace import resolved

_KINDS = [
    "read",
    "edit",
    "delete",
    "move",
    "search",
    "execute",
    "think",
    "fetch",
    "switch_mode",
    "other",
]

_shared_threads = trio.lowlevel.RunVar[FileThreads]("acp_client.rules")


def _strings(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _threads(limits: Limits) -> FileThreads:
    """A policy belongs to no client, so all policies on one loop share their threads."""
    try:
        return _shared_threads.get()
    except LookupError:
        _shared_threads.set(threads := FileThreads(limits))
        return threads


@cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    import pathspec

    return pathspec.GitIgnoreSpec.from_lines(patterns).match_file


@attrs.frozen
class Rule:
    """What to do with calls of these kinds that touch these paths. Empty means any.

    `paths` are patterns as in .gitignore, relative to each of the session's roots. No "allow" rule
    covers a call that names a path outside the roots.
    """

    action: Literal["allow", "deny", "ask"] = attrs.field(
        validator=attrs.validators.in_(("allow", "deny", "ask"))
    )
    kinds: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    paths: tuple[str, ...] = attrs.field(default=(), converter=_strings)

    def __attrs_post_init__(self) -> None:
        for kind in self.kinds:
            if kind not in _KINDS and not kind.startswith("_"):
                raise ValueError(f"{kind!r} is not a tool kind. Choose from: {', '.join(_KINDS)}.")

    def covers(self, kind: str, places: list[_Place]) -> bool:
        if self.kinds and kind not in self.kinds:
            return False
        if self.action == "allow" and not all(place.inside for place in places):
            return False
        if not self.paths:
            return True
        matches = _matcher(self.paths)
        if self.action == "allow":
            return bool(places) and all(any(map(matches, place.inside)) for place in places)
        return any(matches(name) for place in places for name in place.names)


@attrs.frozen
class _Place:
    inside: list[str]
    """The real path, relative to each root that holds it."""
    names: list[str]
    """Every way to write it, for a refusal to match: real or as given, and in lower case."""


def _locate(request: PermissionRequest) -> list[_Place]:
    def relative(path: Path) -> list[str]:
        roots = filter(path.is_relative_to, request.roots)
        return [path.relative_to(root).as_posix() + "/" * os.path.isdir(path) for root in roots]

    places = []
    for name in request.paths:
        given = Path(request.cwd or "", os.path.expanduser(name))
        try:
            real = Path(os.path.realpath(given))
        except ValueError:
            places.append(_Place([], []))
            continue
        inside = [] if "://" in name else relative(real)
        names = [*(inside or [real.as_posix()]), *relative(Path(os.path.normpath(given)))]
        places.append(_Place(inside, [*names, *map(str.lower, names)]))
    return places


@attrs.frozen
class Rules:
    """A policy: the first rule that covers a call decides, and `ask` decides the rest.

    Without `ask`, or if it has not answered within `ask_timeout_ms`, the call is refused.
    """

    rules: tuple[Rule, ...] = attrs.field(default=(), converter=tuple[Rule, ...])
    ask: Policy | None = attrs.field(default=None, kw_only=True)
    ask_timeout_ms: float | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.ask_timeout_ms is not None:
            check_ms("ask_timeout_ms", self.ask_timeout_ms)

    def __call__(self, request: PermissionRequest) -> Answer | Awaitable[Answer]:
        if back := detour.get():
            return cast(Answer, back(self, request))
        if self.rules and request.paths:
            return self._locate_and_decide(request)
        return self._decide(request, [])

    async def _locate_and_decide(self, request: PermissionRequest) -> Answer:
        # Resolving a link touches the disk, which may be a dead mount.
        limits = Limits()
        with trio.move_on_after(limits.handler_seconds) as watchdog:
            places = await _threads(limits).run(_locate, request)
        if watchdog.cancelled_caught:
            return request.deny()
        return await resolved(self._decide(request, places))

    def _decide(
        self, request: PermissionRequest, places: list[_Place]
    ) -> Answer | Awaitable[Answer]:
        kind = request.tool_call.kind
        action = next((rule.action for rule in self.rules if rule.covers(kind, places)), "ask")
        if action == "allow":
            return request.allow()
        if action == "deny" or self.ask is None:
            return request.deny()
        return self._ask(self.ask, request)

    async def _ask(self, ask: Policy, request: PermissionRequest) -> Answer:
        with trio.move_on_after((self.ask_timeout_ms or math.inf) / 1000):
            # Twice, since an async `ask` may return what another policy gave it.
            choice: Answer = await resolved(await resolved(ask(request)))
            await trio.lowlevel.checkpoint_if_cancelled()  # a plain function may have overrun
            return choice
        return request.deny()


allow_reads = Rules([Rule("allow", kinds=("read", "search"))])
"""Approve reading and searching that names no path outside the session's roots. Refuse the rest."""
