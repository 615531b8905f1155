"""What is kept in memory of a result, and the totals of many. No I/O."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import attrs

from ...base.text import duration
from ...protocol.raw import dig

Record = dict[str, Any]
Money = dict[str, Decimal]
"""An amount of each currency. Ten times 0.1 has to reach a limit of 1, so these are no floats."""


@attrs.frozen
class Tally:
    """A trial's latest attempt, with the tokens and the cost of all its attempts."""

    status: str
    passed: bool | None = None
    duration_ms: float | None = None
    files: int | None = None
    tokens: int | None = None
    cost: Money = attrs.Factory(dict)
    attempts: int = 0
    offset: int = 0

    @classmethod
    def of(cls, record: Record, offset: int) -> Tally:
        amount, changes = _number(dig(record, "cost.amount")), record.get("changes")
        return cls(
            record["status"],
            record.get("passed"),
            _number(record.get("duration_ms")),
            len(changes) if isinstance(changes, list) else None,
            _number(dig(record, "usage.totalTokens")),
            {} if amount is None else {str(dig(record, "cost.currency")): Decimal(str(amount))},
            record["attempt"],
            offset,
        )

    def followed_by(self, newer: Tally) -> Tally:
        # A retry that was never sent does not undo the attempt that was.
        return attrs.evolve(
            self if newer.status == "not_sent" and self.was_sent else newer,
            tokens=_known_sum([self.tokens, newer.tokens]),
            cost=total_cost([self.cost, newer.cost]),
            attempts=max(self.attempts, newer.attempts),
        )

    @property
    def was_sent(self) -> bool:
        return self.status != "not_sent"

    @property
    def outcome(self) -> str:
        """The status, unless a check has had the last word."""
        if self.status == "unasked" or self.passed is None:
            return self.status
        return "passed" if self.passed else "check_failed" if self.status == "done" else self.status

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("done", "passed")

    @property
    def can_retry(self) -> bool:
        """A turn that was done has had its chance, whatever the check made of it."""
        return self.status != "done" and not self.succeeded


NOT_RUN = Tally("not_sent")


def total_cost(amounts: Iterable[Money]) -> Money:
    total: Money = {}
    for money in amounts:
        for currency, amount in money.items():
            total[currency] = total.get(currency, 0) + amount
    return total


def totals_table(by_agent: dict[str, list[Tally]], *, checked: bool) -> list[list[str]]:
    """Return a heading, and a row for each agent. What nobody reported is a dash, never a zero."""
    heading = ["Agent", "Prompts", "Passed" if checked else "Done", "Others"]
    rows = [[*heading, "Time", "Median", "Tokens", "Cost", "Files"]]
    for agent, tallies in by_agent.items():
        times = [each.duration_ms for each in tallies if each.duration_ms is not None]
        # A prompt that we cut off, or never sent, says nothing about the agent.
        judged = sum(each.status not in ("not_sent", "interrupted") for each in tallies)
        good = sum(each.succeeded for each in tallies)
        rows.append(
            [
                agent,
                shown_count(len(tallies)),
                f"{good:,} ({round(100 * good / judged, 1):g}%)" if judged else "0",
                shown_outcomes(each for each in tallies if not each.succeeded) or "-",
                shown_time(_known_sum(times)),
                shown_time(statistics.median(times) if times else None),
                shown_count(_known_sum(each.tokens for each in tallies)),
                shown_money(total_cost(each.cost for each in tallies)),
                shown_count(_known_sum(each.files for each in tallies)),
            ]
        )
    return rows


def shown_outcomes(tallies: Iterable[Tally]) -> str:
    counts = Counter(each.outcome for each in tallies).most_common()
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in counts)


def shown_count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def shown_time(ms: float | None) -> str:
    return "-" if ms is None else duration(ms / 1000)


def shown_money(money: Money) -> str:
    parts = [f"{n:,.{2 if n >= 1 else 4}f} {currency}" for currency, n in sorted(money.items())]
    return " + ".join(parts) or "-"


def _number(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 <= value < 1e18 else None


def _known_sum(numbers: Iterable[Any]) -> Any:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None
