"""Rules, and the plain blocking function that holds a call against them.

Doubt works against approval: a rule allows a call only if it surely covers all of it, and refuses
or asks if it may cover any part.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from typing import Literal, TypeAlias

import attrs

from ..base.patterns import OutOfTime
from ..base.text import excerpt
from ..state.record import EDITS
from .places import PathPatterns, Place, locate
from .shell import CommandPattern, Suspects, plain_commands
from .subject import LONGEST_PATH, Subject

Action: TypeAlias = Literal["allow", "deny", "ask"]

READS = ("read", "search")
_KINDS = (*READS, *EDITS, "execute", "think", "fetch", "switch_mode", "other")
_MOST_GLOBBED = 10_000


def _strings(value: str | Iterable[str]) -> tuple[str, ...]:
    strings = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(item, str) for item in strings):
        raise TypeError(f"A rule takes a string or a list of strings, not {value!r}.")
    return strings


@attrs.frozen(slots=False)
class Rule:
    """What to do with a call that fits all the fields that are given.

    `paths` are patterns as in .gitignore, relative to each of the session's roots. `tools` are the
    agent's names for its tools, and `commands` are such as "pytest *". No "allow" rule covers a
    call that names a path outside the roots.
    """

    action: Action
    kinds: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    paths: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    tools: tuple[str, ...] = attrs.field(default=(), converter=_strings, kw_only=True)
    commands: tuple[str, ...] = attrs.field(default=(), converter=_strings, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.action not in ("allow", "deny", "ask"):
            shown = excerpt(repr(self.action), 60)
            raise ValueError(f'action must be "allow", "deny" or "ask", not {shown}.')
        for kind in self.kinds:
            if kind not in _KINDS and not kind.startswith("_"):
                raise ValueError(f"{kind!r} is not a tool kind. Choose from: {', '.join(_KINDS)}.")
        for tool in self.tools:
            if not re.fullmatch(r"[^\s(),]+", tool):
                raise ValueError(f"{tool!r} is not one tool's name. Put a command under commands.")
        _ = self._paths, self._commands  # a bad pattern is an error now, not at the first call

    @cached_property
    def _paths(self) -> PathPatterns | None:
        return PathPatterns(self.paths) if self.paths else None

    @cached_property
    def _commands(self) -> list[CommandPattern]:
        return [CommandPattern(pattern) for pattern in self.commands]

    def _names(self, tools: Sequence[str]) -> bool:
        pairs = ((tool.lower(), wanted.lower()) for tool in tools for wanted in self.tools)
        return not self.tools or any(fnmatchcase(*pair) for pair in pairs)

    def _holds(self, case: _Case) -> bool:
        """Say whether the rule surely covers the call's tool and all of its paths."""
        subject, patterns, places = case.subject, self._paths, case.places
        if not (self._names(subject.tools[:1]) and case.is_placed):
            return False
        if patterns and not (places and all(map(patterns.hold, places))):
            return False
        in_git = [place for place in places if place.in_git and subject.kind not in READS]
        return all(map(self.names_git, in_git))

    def names_git(self, place: Place) -> bool:
        """Say whether one of the rule's patterns spells out `.git` and matches `place`."""
        return self._paths is not None and self._paths.name_git(place)

    def _touches(self, case: _Case) -> bool:
        subject = case.subject
        if not self._names(subject.tools):
            return False
        if self.commands and not any(each.touches(case.suspects) for each in self._commands):
            return False
        return not self._paths or any(map(self._paths.touch, [*case.places, *case.mentioned]))


class _Case:
    """What is found out about one subject, each part only when a rule needs it."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def _locate(self, name: str) -> Place:
        return locate(name, self.subject.cwd, self.subject.roots)

    @cached_property
    def places(self) -> list[Place]:
        return [self._locate(name) for name in self.subject.paths]

    @cached_property
    def is_placed(self) -> bool:
        """Whether all that the call may work on is known to lie inside the roots."""
        kind = self.subject.kind
        if not all(place.inside for place in self.places):
            return False
        if kind in ("delete", "move") and any("." in place.inside for place in self.places):
            return False  # a root holds its .git
        if kind not in READS + EDITS:
            return True
        strays = filter(_leads_away, self.subject.strays)
        return bool(self.places) and all(self._locate(name).inside for name in strays)

    @cached_property
    def suspects(self) -> Suspects:
        subject = self.subject
        suspects = Suspects(is_opaque=subject.kind == "execute" and not subject.command)
        suspects.read(subject.command or "")
        return suspects

    @cached_property
    def mentioned(self) -> list[Place]:
        """The words of the command and the input that may be paths."""
        subject, names = self.subject, set[str]()
        folders = [os.fspath(subject.cwd or "")]
        if subject.command:
            entered = (words[i + 1 :][-1:] for words, i in self.suspects.runs if words[i] == "cd")
            for folder in [*subject.paths, *(name for last in entered for name in last)][:8]:
                folders.append(os.path.join(folders[0], os.path.expanduser(folder)))
        for word in {*subject.strays, *self.suspects.named()}:
            word = os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", word))
            for folder in folders if "\0" not in word and len(word) <= LONGEST_PATH else ():
                path = word if word[:5].lower() == "file:" else os.path.join(folder, word)
                if re.search(r"[./\\]", word) or os.path.lexists(path):
                    names.add(path)
                if subject.command and re.search(r"[*?\[]", word):
                    found = glob.iglob(os.path.join(glob.escape(folder), word))
                    names.update(islice(found, _MOST_GLOBBED))
        return [self._locate(name) for name in names]


def _leads_away(text: str) -> bool:
    """Say whether a value of unknown meaning may be a path that does not start in the folder."""
    if re.match(r"file:|~/|[a-z]:[/\\]|\\\\|(.*[/\\])?\.\.([/\\]|$)", text, re.I):
        return True
    # "/api/users" is more likely something to search for.
    top = re.match(r"/+[^/\0]*", text)
    return top is not None and next(glob.iglob(top[0]), None) is not None


def needs_disk(rules: Sequence[Rule], subject: Subject) -> bool:
    """Say whether `judge` may block."""
    if subject.paths or (subject.strays and subject.kind in READS + EDITS):
        return bool(rules)
    return bool(subject.command or subject.strays) and any(rule.paths for rule in rules)


def judge(rules: Sequence[Rule], subject: Subject) -> Action | None:
    """Return the action of the first rule that covers the call, or None if none does.

    The commands of one line may be allowed by different rules.
    """
    case, left = _Case(subject), None
    if subject.command and subject.is_whole and any(rule.commands for rule in rules):
        left = plain_commands(subject.command)
    try:
        for rule in rules:
            if rule.kinds and subject.kind not in rule.kinds:
                continue
            if rule.action != "allow":
                if rule._touches(case):
                    return rule.action
            elif not rule.commands:
                if rule._holds(case):
                    return "allow"
            # Another kind of tool may have an argument that is called "command".
            elif left and (rule.kinds or subject.kind == "execute") and rule._holds(case):
                left = [w for w in left if not any(each.holds(w) for each in rule._commands)]
                if not left:
                    return "allow"
    except OutOfTime:
        return "deny"
    return None
