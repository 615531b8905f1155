"""Holds the policy and the sandbox against what the agent does without asking first.

That is its `fs/*` and `terminal/create` requests, and its own account of an edit. Nobody is asked
here. The checks block, and are made on a thread of trio's.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import attrs
import trio

from ..base.text import excerpt
from ..engine.workspace import Workspace
from ..errors import INVALID_PARAMS, RpcError
from ..state.entries import ToolCallState
from .judge import Action
from .permissions import Policy, allow_all, deny_all
from .places import locate
from .rules import Rules
from .shell import Command
from .subject import Subject, subject_of
from .workspace import quoted

if TYPE_CHECKING:
    from ..process.sandbox import Sandbox

_DENIED = "a rule of the user's denies it"


def follow(policy: Policy | None, subject: Subject) -> tuple[Action | None, Policy | None]:
    """Return what the rules say, through any that hand on to others, and who has the last word."""
    action = None
    while isinstance(policy, Rules) and action not in ("allow", "deny"):
        action, policy = policy.action_for(subject) or action, policy.ask
    return action, policy


def would_refuse(policy: Policy, call: ToolCallState, workspace: Workspace) -> bool:
    """Say whether `policy` would have refused `call` without asking anybody."""
    action, last = follow(policy, subject_of(call, workspace.cwd, workspace.roots))
    return action == "deny" or (action != "allow" and last in (None, deny_all))


@attrs.frozen
class Gate:
    policy: Policy = allow_all
    sandbox: Sandbox | None = None
    note: Callable[[str, str, str, str | None], object] = lambda *_: None
    """Is told the session, title, kind and path of each refusal."""

    def check_file(self, workspace: Workspace, name: str, real: Path, *, write: bool) -> None:
        kind, roots = "edit" if write else "read", workspace.roots
        action, last = follow(self.policy, Subject(kind, workspace.cwd, roots, [name]))
        if action == "deny":
            reason = _DENIED
        elif self.sandbox and not (self.sandbox.can_write if write else self.sandbox.can_read)(
            workspace.cwd / name
        ):
            reason = "the sandbox does not allow it"
        elif write and last is not allow_all and self._is_guarded(workspace, name, action):
            reason = "what is under .git can run code later, and no rule names it"
        else:
            return
        title = f"{'Write' if write else 'Read'} {quoted(name)}"
        self._refuse(workspace, title, kind, str(real), reason)

    def _is_guarded(self, workspace: Workspace, name: str, action: Action | None) -> bool:
        place = locate(name, workspace.cwd, workspace.roots)
        if not place.in_git or action == "allow":
            return False
        rules = self.policy.rules if isinstance(self.policy, Rules) else ()
        return not any(rule.action == "ask" and rule.names_git(place) for rule in rules)

    def check_command(
        self, workspace: Workspace, command: Command, cwd: Path, *, is_whole: bool
    ) -> None:
        roots = workspace.roots
        subject = Subject("execute", cwd, roots, [str(cwd)], command=command, is_whole=is_whole)
        if follow(self.policy, subject)[0] == "deny":
            line = command if isinstance(command, str) else " ".join(command)
            self._refuse(workspace, f"Run {excerpt(line)}", "execute", None, _DENIED)

    def _refuse(
        self, workspace: Workspace, title: str, kind: str, path: str | None, reason: str
    ) -> NoReturn:
        trio.from_thread.run_sync(self.note, workspace.session_id, title, kind, path)
        raise RpcError(INVALID_PARAMS, f"{title} is refused: {reason}.")
