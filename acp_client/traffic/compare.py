"""Says what differs between two timelines, or between two conformance reports.

Two runs of the same conversation do not differ: times, ids, the session's folder, how text was cut
into chunks and how sessions were interleaved are all left out.
"""

from __future__ import annotations

import bisect
import difflib
import re
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

import attrs
import orjson

from ..base.text import excerpt
from ..protocol.raw import Raw, obj
from .timeline import Step, Timeline
from .wording import words

if TYPE_CHECKING:
    from ..conformance import Report

_PER_RUN = re.compile(
    "(session|parentSession|toolCall|message|terminal|elicitation|request|plan)Id"
    "|idempotencyKey|updatedAt|createdAt|traceparent|tracestate"
)
_WINDOW = 400  # difflib is quadratic
_DEEPEST = 100
_FIELDS_SHOWN = 12
_ABSENT: Any = object()


@attrs.frozen
class Difference:
    sign: Literal["-", "+", "~"]
    """Only in the first, only in the second, or in both and changed."""
    subject: str
    details: tuple[str, ...] = ()


def of_reports(first: Report, second: Report) -> Iterator[Difference]:
    for name in ("subject", "protocol_version", "level", "headline"):
        if (old := getattr(first, name)) != (new := getattr(second, name)):
            yield Difference("~", f"{name.replace('_', ' ')}: {old} -> {new}")
    before, after = ({rule.id: rule for rule in report.rules} for report in (first, second))
    for rule_id, rule in (before | after).items():
        subject = f"{rule_id} ({rule.level})"
        said = tuple(each.message for each in rule.evidence[:1] if each.message)
        if rule_id not in before or rule_id not in after:
            yield Difference("+" if rule_id in after else "-", f"{subject}: {rule.verdict}", said)
        elif before[rule_id].verdict != rule.verdict:
            yield Difference("~", f"{subject}: {before[rule_id].verdict} -> {rule.verdict}", said)


@attrs.frozen
class _Item:
    step: Step
    label: str
    value: object
    fingerprint: bytes


def of_timelines(first: Timeline, second: Timeline) -> Iterator[Difference]:
    """The timelines are to be built without silences."""
    before, after = _by_session(first), _by_session(second)
    for session in sorted(before.keys() | after.keys()):
        for old, new in _unequal(before.get(session, []), after.get(session, [])):
            if old and new:
                changes = list(_changes("", old.value, new.value))
                if (more := len(changes) - _FIELDS_SHOWN) > 0:
                    changes[_FIELDS_SHOWN:] = [f"and {more:,} more"]
                where = f"messages {_number(old)} and {_number(new)}"
                yield Difference("~", f"{new.label} ({where})", tuple(changes))
            elif item := old or new:
                step = item.step
                said = excerpt(step.text, 100) + (step.outcome and f" -> {excerpt(step.outcome)}")
                subject = f"{item.label} (message {_number(item)}): {said.strip()}"
                yield Difference("-" if old else "+", subject.removesuffix(": "))


def _number(item: _Item) -> int:
    return item.step.lines[0] + 1


def _by_session(timeline: Timeline) -> dict[int, list[_Item]]:
    sessions: dict[int, list[_Item]] = {}
    folders: dict[str | None, str] = {}
    for step in timeline.steps:
        messages = [obj(timeline.records[index].message) for index in step.lines]
        cwd = obj(messages[0].get("params")).get("cwd")
        if step.sender == "client" and isinstance(cwd, str) and len(cwd) > len("C:\\"):
            folders[step.session] = cwd
        value = _general(_content(step, messages), folders.get(step.session, ""), _DEEPEST)
        label = f"{step.sender} {step.name}"
        fingerprint = orjson.dumps([label, value], option=orjson.OPT_SORT_KEYS)
        items = sessions.setdefault(timeline.sessions.get(step.session, 0), [])
        items.append(_Item(step, label, value, fingerprint))
    return sessions


def _content(step: Step, messages: list[Raw]) -> Raw:
    if step.kind in ("text", "noise"):
        return {"text": step.text}
    content: Raw = {}
    for message in messages:
        update = obj(obj(message.get("params")).get("update"))
        content |= update or {k: message[k] for k in ("params", "result", "error") if k in message}
    content.pop("sessionUpdate", None)
    return content


def _general(value: object, cwd: str, levels: int) -> object:
    """Return `value` without what is peculiar to one run."""
    if isinstance(value, str):
        text = value.encode(errors="backslashreplace").decode()
        return text.replace(cwd, "{cwd}") if cwd else text
    if isinstance(value, dict) and levels:
        kept = (key for key in value if not _PER_RUN.fullmatch(key))
        return {str(_general(key, cwd, 0)): _general(value[key], cwd, levels - 1) for key in kept}
    if isinstance(value, list) and levels:
        return [_general(item, cwd, levels - 1) for item in value]
    return value if isinstance(value, bool | float | None) or _is_small(value) else words(value)


def _is_small(value: object) -> bool:
    return isinstance(value, int) and abs(value) < 2**63


def _unequal(old: list[_Item], new: list[_Item]) -> Iterator[tuple[_Item | None, _Item | None]]:
    i = j = 0
    in_old, in_new = _places(old), _places(new)
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i].fingerprint == new[j].fingerprint:
            i, j = i + 1, j + 1
            continue
        a, b = old[i : i + _WINDOW], new[j : j + _WINDOW]
        keys = ([item.fingerprint for item in side] for side in (a, b))
        codes = difflib.SequenceMatcher(None, next(keys), next(keys)).get_opcodes()
        if len(codes) > 1 and codes[-1][0] != "equal":
            codes.pop()  # its match may lie beyond the window
        elif a and b and codes[0][0] == "replace":
            # Nothing matches nearby, as when one side has a long run of its own.
            skip_old, skip_new = _distance(in_old, b[0], i), _distance(in_new, a[0], j)
            if skip_old or skip_new:
                is_old = not skip_new or 0 < skip_old < skip_new
                a, b = (old[i : i + skip_old], []) if is_old else ([], new[j : j + skip_new])
                codes = [("replace", 0, len(a), 0, len(b))]
        for tag, a_start, a_end, b_start, b_end in codes:
            if tag != "equal":
                yield from _paired(a[a_start:a_end], b[b_start:b_end])
        i, j = i + codes[-1][2], j + codes[-1][4]


def _places(items: list[_Item]) -> dict[bytes, list[int]]:
    places: dict[bytes, list[int]] = {}
    for index, item in enumerate(items):
        places.setdefault(item.fingerprint, []).append(index)
    return places


def _distance(places: dict[bytes, list[int]], item: _Item, start: int) -> int:
    """Return how far after `start` the item's equal is, or 0 if there is none."""
    found = places.get(item.fingerprint, [])
    index = bisect.bisect(found, start)
    return found[index] - start if index < len(found) else 0


def _paired(old: list[_Item], new: list[_Item]) -> Iterator[tuple[_Item | None, _Item | None]]:
    """Pair steps of the same name, in order."""
    rest = deque(new)
    for item in old:
        if not any(other.label == item.label for other in rest):
            yield item, None
            continue
        while (other := rest.popleft()).label != item.label:
            yield None, other
        if other.fingerprint != item.fingerprint:
            yield item, other
    yield from ((None, other) for other in rest)


def _changes(path: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{path}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        for index in range(max(len(old), len(new))):
            pair = (side[index] if index < len(side) else _ABSENT for side in (old, new))
            yield from _changes(f"{path}[{index}]", *pair)
    elif old != new or type(old) is not type(new):
        texts = ["(absent)" if v is _ABSENT else orjson.dumps(v).decode() for v in (old, new)]
        # Long texts are shown from just before the place where they part.
        alike = takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
        start = max(sum(1 for _ in alike) - 30, 0)
        before, after = ("..." * bool(start) + excerpt(text[start:], 100) for text in texts)
        yield f"{path.removeprefix('.')}: {before} -> {after}"
