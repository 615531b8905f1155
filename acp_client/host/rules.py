"""The permission policy that is made of rules, with a person as the last word."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Sequence
from typing import cast

import attrs
import trio

from ..base.limits import Limits
from ..base.timeouts import check_ms
from .judge import EDITS, READS, Action, Rule, judge, needs_disk
from .permissions import Answer, PermissionRequest, Policy, deny_all, detour
from .subject import Subject, subject_of
from .threads import FileThreads
from .workspace import resolved

__all__ = ["Rule", "Rules", "allow_edits", "allow_reads", "under"]

_shared_threads = trio.lowlevel.RunVar[FileThreads]("acp_client.rules")


def _threads(limits: Limits) -> FileThreads:
    """A policy belongs to no client, so all policies on one loop share their threads."""
    try:
        return _shared_threads.get()
    except LookupError:
        _shared_threads.set(threads := FileThreads(limits))
        return threads


@attrs.frozen
class Rules:
    """A policy: the first rule that covers a call decides, and `ask` decides the rest.

    Without `ask`, or if it has not answered within `ask_timeout_ms`, the call is refused.
    """

    rules: tuple[Rule, ...] = attrs.field(default=(), converter=tuple[Rule, ...])
    ask: Policy | None = attrs.field(default=None, kw_only=True)
    ask_timeout_ms: float | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not all(isinstance(rule, Rule) for rule in self.rules):
            raise TypeError("Rules takes a list of Rule objects. For a file, use load_rules.")
        if self.ask_timeout_ms is not None:
            check_ms("ask_timeout_ms", self.ask_timeout_ms)

    def action_for(self, subject: Subject) -> Action | None:
        """Return what the rules say, or None if none covers the call. It may block."""
        action = judge(self.rules, subject)
        return "deny" if action == "ask" and self.ask in (None, deny_all) else action

    def __call__(self, request: PermissionRequest) -> Answer | Awaitable[Answer]:
        if back := detour.get():
            return cast(Answer, back(self, request))
        subject = subject_of(request.tool_call, request.cwd, request.roots)
        if needs_disk(self.rules, subject):
            return self._judge_on_a_thread(request, subject)
        return self._act(request, self.action_for(subject))

    async def _judge_on_a_thread(self, request: PermissionRequest, subject: Subject) -> Answer:
        # Resolving a link touches the disk, which may be a dead mount.
        limits = Limits()
        action: Action | None = "deny"
        with trio.move_on_after(limits.handler_seconds):
            action = await _threads(limits).run(self.action_for, subject)
        return await resolved(self._act(request, action))

    def _act(self, request: PermissionRequest, action: Action | None) -> Answer | Awaitable[Answer]:
        if action == "allow" and (option := request.allow()):
            return option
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


class Refusals(Rules):
    """Rules of which only the refusals count. All else is left to `ask`."""

    def action_for(self, subject: Subject) -> Action | None:
        action = super().action_for(subject)
        return None if action == "allow" else action


def under(rules: Sequence[Rule], policy: Policy | None) -> Policy:
    """Lay a config file's rules over the policy that was passed, which they never loosen."""
    if policy is None:
        return Rules(rules)
    if isinstance(policy, Rules) and not policy.rules:
        return attrs.evolve(policy, rules=rules)
    return Refusals(rules, ask=policy)


allow_reads = Rules([Rule("allow", kinds=READS)])
"""Approve reading and searching inside the session's roots. Refuse the rest."""

allow_edits = Rules([Rule("allow", kinds=READS + EDITS)])
"""Approve reading, searching and changing files inside the session's roots. Refuse the rest."""
