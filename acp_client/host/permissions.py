"""Permission requests, as a policy sees them, and the answers that it may give.

Options are chosen by their kind, never by id or name, and a refusal never becomes an approval.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from .context import Host

if TYPE_CHECKING:
    from ..models import PermissionOption
    from ..state.entries import ToolCallState

Answer: TypeAlias = "PermissionOption | str | bool | None"
"""An option or its id, True to allow once, False to refuse, or None for `cancelled`."""
Policy: TypeAlias = "Callable[[PermissionRequest], Answer | Awaitable[Answer]]"
Outcome: TypeAlias = Literal["allowed", "refused", "cancelled"]

CANCELLED = {"outcome": {"outcome": "cancelled"}}


@attrs.define(weakref_slot=False)
class PermissionRequest:
    session_id: str
    title: str
    tool_call: ToolCallState
    """The tool call as merged so far. Its id is empty if the request is about no tool call."""
    options: list[PermissionOption]
    cwd: Path | None = None
    roots: tuple[Path, ...] = ()
    description: str | None = None
    meta: dict[str, object] | None = None
    _host: Host | None = attrs.field(default=None, repr=False, eq=False)

    @property
    def paths(self) -> list[str]:
        """Every path that the call has named, in its locations, its diffs and its raw input."""
        return self.tool_call.paths

    @property
    def is_question(self) -> bool:
        """Whether the options are the answers to a question, and not ways to say yes or no."""
        options = self.options
        if len(options) == 2 and options[0].kind != options[1].kind:
            return False
        kinds = [option.kind for option in options]
        once, standing = kinds.count("allow_once"), kinds.count("allow_always")
        if once and standing:
            return False
        return (once or standing or kinds.count("reject_once")) > 1

    def allow(self, *, always: bool = False) -> PermissionOption | None:
        """Return the option that approves, or None. Only `always` can give a standing approval."""
        return self._option(("allow_always", "allow_once") if always else ("allow_once",))

    def deny(self, *, always: bool = False) -> PermissionOption | None:
        """Return the option that refuses, or None, which refuses too."""
        kinds = ("reject_always", "reject_once") if always else ("reject_once", "reject_always")
        return self._option(kinds)

    def _option(self, kinds: tuple[str, ...]) -> PermissionOption | None:
        for kind in kinds:
            for option in self.options:
                if option.kind == kind:
                    return None if self.is_question else option
        return None


def allow_all(request: PermissionRequest) -> PermissionOption | None:
    """Approve every request, one time only where the agent offers that."""
    return request.allow() or request.allow(always=True)


def deny_all(request: PermissionRequest) -> PermissionOption | None:
    """Refuse every request."""
    return request.deny()


class OwnPolicy:
    """A policy of ours. It runs on the client's loop, from wherever a handler calls it."""

    def answer(self, request: PermissionRequest, host: Host | None) -> Answer | Awaitable[Answer]:
        """There is no `host` for a request that a user built, to try a policy out."""
        raise NotImplementedError

    def __call__(self, request: PermissionRequest) -> Answer | Awaitable[Answer]:
        if (host := request._host) is None:
            return self.answer(request, None)
        choice: Answer = host.runtime.for_handler(lambda: self.answer(request, host))
        return choice


def runnable(policy: Policy, host: Host) -> Policy:
    """Return `policy` as the loop calls it. Only one of the user's may need a thread."""
    if isinstance(policy, OwnPolicy) and type(policy).__call__ is OwnPolicy.__call__:
        return lambda request: policy.answer(request, host)
    return policy if policy is allow_all or policy is deny_all else host.runtime.adapt(policy)


def decide(policy: Policy, request: PermissionRequest, settle: Callable[[Outcome], object]) -> Any:
    """Return the wire result for `policy`'s choice, or an awaitable of it.

    `settle` is told the outcome once, however the policy ends.
    """
    try:
        choice: Any = policy(request)
        if hasattr(choice, "__await__"):
            return _decide_later(request, choice, settle)
        result, outcome = _answer(request, choice)
    except BaseException:
        settle("refused")
        raise
    settle(outcome)
    return result


async def _decide_later(
    request: PermissionRequest, choice: Any, settle: Callable[[Outcome], object]
) -> Any:
    outcome: Outcome = "cancelled"
    try:
        while hasattr(choice, "__await__"):
            choice = await choice
        result, outcome = _answer(request, choice)
    except Exception:
        outcome = "refused"
        raise
    finally:
        settle(outcome)
    return result


def _answer(request: PermissionRequest, choice: Any) -> tuple[Any, Outcome]:
    if isinstance(choice, bool):
        choice = (choice and request.allow()) or request.deny()
    if choice is None:
        return CANCELLED, "refused"
    option_id = getattr(choice, "option_id", choice)
    allows = {o.kind.startswith("allow") for o in request.options if o.option_id == option_id}
    if not allows:
        raise ValueError(
            "A permission policy must return one of request.options, its id, True, False or None, "
            f"not {choice!r}."
        )
    if len(allows) > 1:
        return CANCELLED, "refused"  # the agent could read the id either way
    selected = {"outcome": {"outcome": "selected", "optionId": option_id}}
    return selected, "allowed" if True in allows else "refused"
