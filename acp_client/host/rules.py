"""The permission policy that is made of rules, with a person as the last word."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence

import attrs
import trio

from ..base.runtime import resolved
from ..base.timeouts import check_ms
from ..state.record import EDITS
from .context import Host
from .judge import READS, Action, Rule, judge, needs_disk
from .permissions import Answer, OwnPolicy, PermissionRequest, Policy, deny_all, runnable
from .subject import Subject, subject_of

__all__ = ["Rule", "Rules", "allow_edits", "allow_reads", "under"]


@attrs.frozen
class Rules(OwnPolicy):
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

    def answer(self, request: PermissionRequest, host: Host | None) -> Answer | Awaitable[Answer]:
        subject = subject_of(request.tool_call, request.cwd, request.roots)
        if host is not None and needs_disk(self.rules, subject):
            return self._judge_first(request, host, subject)
        return self._act(request, host, self.action_for(subject))

    async def _judge_first(
        self, request: PermissionRequest, host: Host, subject: Subject
    ) -> Answer:
        action: Action | None = await host.from_disk(lambda: self.action_for(subject), late="deny")
        return await resolved(self._act(request, host, action))

    def _act(
        self, request: PermissionRequest, host: Host | None, action: Action | None
    ) -> Answer | Awaitable[Answer]:
        if action == "allow" and (option := request.allow()):
            return option
        if action == "deny" or self.ask is None:
            return request.deny()
        if host is None:
            return self.ask(request)
        if self.ask_timeout_ms is None:
            return runnable(self.ask, host)(request)
        return host.runtime.on_trio(_ask_in_time, self.ask, request, host, self.ask_timeout_ms)


async def _ask_in_time(ask: Policy, request: PermissionRequest, host: Host, ms: float) -> Answer:
    with trio.move_on_after(ms / 1000):
        choice: Answer = await host.runtime.from_trio(ask, request)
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
