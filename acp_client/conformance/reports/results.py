"""The outcome of a check, as plain data. All of its text is masked, and safe to print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Literal, Self

import attrs

from ...base.text import counted
from ..rules import LEVELS, Level, Side

Verdict = Literal["pass", "fail", "not_applicable", "not_exercised"]
VERDICTS: tuple[Verdict, ...] = ("pass", "fail", "not_applicable", "not_exercised")


@attrs.frozen
class Line:
    """A line of traffic, `t` seconds into its connection."""

    number: int
    t: float
    sender: Literal["agent", "client"]
    label: str
    text: str
    subject: bool
    """Whether the finding is about this line."""
    span: tuple[int, int] | None = None
    """Where in `text` the offending field is."""

    @property
    def pieces(self) -> tuple[str, str, str]:
        """The text before the field, the field, and the text after it."""
        start, end = self.span or (0, 0)
        return self.text[:start], self.text[start:end], self.text[end:]

    def with_pieces(self, before: str, field: str, after: str) -> Line:
        span = (len(before), len(before) + len(field)) if field else None
        return attrs.evolve(self, text=before + field + after, span=span)

    def within(self, length: int) -> Line:
        """Cut the text to about `length` characters, around the field if there is one."""
        if len(self.text) <= length:
            return self
        before, field, after = self.pieces
        if len(before) > length // 2:
            before = f"{before[: length // 4]} ... {before[-(length // 4) :]}"
        room = length - len(before)
        if len(field) > room:
            field = f"{field[: room // 2]} ... {field[-(room // 2) :]}"
        room = max(room - len(field), 0)
        return self.with_pieces(before, field, after[:room] + "..." * (len(after) > room))


@attrs.frozen
class Evidence:
    probe: str
    line: int
    message: str
    """What is wrong. It is empty for a pass."""
    excerpt: tuple[Line, ...]
    field: str = ""
    """The path of the offending field. It is empty if the fault is in the whole line."""
    advice: str = ""

    @property
    def place(self) -> str:
        return f"{self.probe}, line {self.line}" + f", field {self.field}" * bool(self.field)


@attrs.frozen(kw_only=True)
class RuleResult:
    id: str
    level: Level
    verdict: Verdict
    summary: str
    advice: str
    page: str
    url: str = ""
    reason: str
    """Why it is not applicable or was not exercised."""
    observations: int
    failures: int
    evidence: tuple[Evidence, ...] = attrs.field(repr=False)
    """Up to three distinct failures, or one example of a pass."""
    required: bool
    """Whether its level is the report's, or a graver one."""
    known: bool = False
    """Whether the baseline lists it."""

    @property
    def fatal(self) -> bool:
        """Whether it makes the agent non-conformant."""
        return self.verdict == "fail" and self.required and not self.known

    @property
    def tally(self) -> str:
        return f"Failed {self.failures:,} of {counted(self.observations, 'time')}."

    def explain(self) -> str:
        """Describe the result in full, with the traffic around its first failure."""
        lines = [f"{self.id} ({self.level}): {self.summary}"]
        if self.verdict != "fail":
            return " ".join([*lines, self.reason or "It passed."])
        lines += [f"{e.place}: {e.message}" for e in self.evidence]
        for line in self.evidence[0].excerpt:
            lines.append(
                f"{'>' if line.subject else ' '} {line.t:8.3f} {line.sender:6} {line.text}"
            )
        return "\n".join([*lines, f"Advice: {self.advice}", f"See {self.url or self.page}"])


@attrs.frozen(kw_only=True)
class Failure:
    """One place where traffic breaks a rule."""

    index: int
    """The position of its line among the records, from 0."""
    rule: str
    level: Level
    side: str
    message: str
    field: str
    summary: str
    advice: str
    url: str


@attrs.frozen
class ProbeResult:
    name: str
    outcome: Literal["finished", "abandoned", "overran", "skipped"]
    detail: str = ""
    seconds: float = 0


@attrs.frozen(kw_only=True)
class Measures:
    messages: int
    startup_seconds: float | None
    cancel_seconds: float | None
    """The slowest cancel."""
    silence_seconds: float | None
    """The longest silence in a turn."""

    def __str__(self) -> str:
        times = {
            "start-up": self.startup_seconds,
            "slowest cancel": self.cancel_seconds,
            "longest silence": self.silence_seconds,
        }
        known = [f"{name} {value:.2f} s" for name, value in times.items() if value is not None]
        return ", ".join([counted(self.messages, "message"), *known])


@attrs.frozen(kw_only=True)
class Results:
    agent: str
    """The name and version that the agent gave."""
    client: str = ""
    side: Side = "agent"
    """Whose messages were judged."""
    protocol_version: int
    transport: str
    level: Level
    """The mildest level at which a failure counts."""
    rules: tuple[RuleResult, ...] = attrs.field(repr=False)
    blockers: tuple[str, ...]
    """What kept the agent from being judged: it is dead, wants a sign-in, and so on."""
    probes: tuple[ProbeResult, ...] = attrs.field(repr=False)
    measures: Measures
    seconds: float = 0
    partial: bool = False
    """Whether it rests on a recording or on chosen probes, and not on a whole run."""

    def __getitem__(self, rule_id: str) -> RuleResult:
        for result in self.rules:
            if result.id == rule_id:
                return result
        raise KeyError(f"v{self.protocol_version} has no rule {rule_id!r}.")

    @property
    def failures(self) -> list[RuleResult]:
        """Of every level, the gravest first."""
        failed = (result for result in self.rules if result.verdict == "fail")
        return sorted(failed, key=lambda r: (r.known, LEVELS.index(r.level)))

    @property
    def conformant(self) -> bool:
        """Whether the agent could be judged, and failed no required rule outside the baseline."""
        return not self.blockers and not any(result.fatal for result in self.rules)

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(result.verdict for result in self.rules)
        return {verdict: found[verdict] for verdict in VERDICTS}

    @property
    def subject(self) -> str:
        """Who was judged."""
        names = {"agent": self.agent, "client": self.client}
        return names.get(self.side, f"{self.client} with {self.agent}")

    @property
    def tone(self) -> Literal["pass", "warning", "fail"]:
        """A verdict is shown as all clear only if nothing at all failed."""
        return "fail" if not self.conformant else "warning" if self.failures else "pass"

    @property
    def headline(self) -> str:
        if self.blockers:
            who = "client" if self.side == "client" else "agent"
            return f"Not conformant: the {who} could not be judged."
        strictness = f" at level {self.level}" * (self.level != "must")
        fatal = [result for result in self.failures if result.fatal]
        levels = Counter(result.level for result in fatal or self.failures if not result.known)
        counts = ", ".join(counted(n, f"{level}-rule") for level, n in levels.items())
        if fatal:
            return f"Not conformant{strictness}: {counts} failed."
        scope = " as far as this traffic goes" * self.partial
        excused = ", but for the failures in the baseline" * any(r.known for r in self.failures)
        warnings = f", with warnings: {counts} failed" * bool(counts)
        return f"Conformant{strictness}{scope}{excused}{warnings}."

    def with_baseline(self, known: Collection[str]) -> Self:
        """Mark the rules whose failures are known. A baseline never excuses a blocker."""
        marked = tuple(attrs.evolve(result, known=result.id in known) for result in self.rules)
        return attrs.evolve(self, rules=marked)
