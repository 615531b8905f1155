"""Turns a policy into the sandbox that holds an agent to it, as far as folders can."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..process.sandbox import Sandbox
from ..state.record import EDITS
from .judge import Rule
from .permissions import Policy, deny_all
from .places import ABSOLUTE, pattern_lines
from .rules import Refusals, Rules


def sandbox_for(policy: Policy | None, folders: Sequence[str | os.PathLike[str]]) -> Sandbox:
    """Hide what `policy` would never let be read, and open only what it might let be changed."""
    hidden, writers = [], []
    while isinstance(policy, Rules):
        for rule in policy.rules:
            if rule.action == "deny" or (rule.action == "ask" and policy.ask in (None, deny_all)):
                if not (rule.tools or rule.commands) and "read" in (rule.kinds or ["read"]):
                    hidden.append(pattern_lines(rule.paths))
            elif not isinstance(policy, Refusals) and _may_write(rule):
                writers.append(rule)
        policy = policy.ask
    if policy not in (None, deny_all):
        writers.append(Rule("ask"))
    write = [path for rule in writers for top in folders for path in _opened(rule, Path(top))]
    return Sandbox(write, list(_hiding(hidden)), folders=folders)


def _may_write(rule: Rule) -> bool:
    return not rule.kinds or bool({*EDITS, "execute", "other"} & set(rule.kinds))


def _opened(rule: Rule, top: Path) -> Iterator[Path]:
    """Yield, for each pattern, the nearest folder that exists above all that it can match."""
    for line in pattern_lines(rule.paths) or ["*"]:
        if not line.startswith("!"):
            parts = line.removeprefix("/").split("/")[:-1]
            path = top
            for part in parts:
                if (
                    re.search(r"[*?\[\\]", part)
                    or (path / part).is_symlink()
                    or not (path / part).is_dir()
                ):
                    break
                path /= part
            yield path


def _hiding(groups: list[list[str]]) -> Iterator[str]:
    # In one list a rule's "!" would undo the rules before it, so only the first may keep any.
    groups.sort(key=lambda lines: not any(line.startswith("!") for line in lines))
    for index, lines in enumerate(groups):
        for line in lines:
            if not line.startswith("!"):
                yield from [line] * bool(ABSOLUTE.match(line))
            if index == 0 or not line.startswith("!"):
                yield re.sub(r"^(!?)/", r"\1./", line)
