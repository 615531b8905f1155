"""Translates the globs of .gitignore into regular expressions, as git's wildmatch reads them."""

import re
import string

_MOST_ALTERNATIVES = 256
_BRACES = re.compile(r"(?<!\\)\{([^{},]*+,[^{}]*+)\}")
_PIECE = re.compile(
    r"(?P<folders>(?<![^/])\*{2,}/)|(?P<rest>(?<![^/])\*{2,}\Z)|(?P<name>\*+)|(?P<one>\?)"
    r"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:\[:[^]]*:\]|\\.|[^]\\])*+)\]"
    r"|\\(?P<escaped>.)|(?P<malformed>[\[\\])|.",
    re.DOTALL,
)
_WILDCARDS = {"folders": "(?:[^/]+/)*", "rest": ".+", "name": "[^/]*", "one": "[^/]"}
_MEMBER = re.compile(r"\[:([^]]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def translate(glob: str) -> str:
    """Return the expression that a whole path must match, or raise `ValueError` with the cause."""
    parts = []
    for piece in _PIECE.finditer(glob):
        if piece["malformed"]:
            raise ValueError("it has a [ that is never closed, or ends in a backslash")
        if piece["members"] is not None:
            members = "".join(map(_member, _MEMBER.finditer(piece["members"])))
            parts.append(f"(?!/)[{'^' * len(piece['negated'])}{members}]")
        else:
            wildcard = _WILDCARDS.get(piece.lastgroup or "")
            parts.append(wildcard or re.escape(piece["escaped"] or piece[0]))
    return "".join(parts)


def _member(member: re.Match[str]) -> str:
    name, first, last = member.groups()
    if name is None:
        return re.escape(first) + (f"-{re.escape(last)}" if last and last > first else "")
    if name not in _CLASSES:
        raise ValueError(f"[:{name}:] is not a class of characters")
    return _CLASSES[name]


def alternatives(pattern: str) -> list[str]:
    """Write out each `{a,b}`, which git does not know but people expect."""
    done, waiting = [], [pattern]
    while waiting:
        glob = waiting.pop()
        if found := _BRACES.search(glob):
            before, after = glob[: found.start()], glob[found.end() :]
            waiting += [before + choice + after for choice in reversed(found[1].split(","))]
        else:
            done.append(glob)
        if len(done) + len(waiting) > _MOST_ALTERNATIVES:
            raise ValueError(f"The glob has more than {_MOST_ALTERNATIVES} alternatives.")
    return done
