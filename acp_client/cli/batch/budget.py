"""`--max-cost`: says when no more may be sent. No I/O."""

from __future__ import annotations

from decimal import Decimal

from ...base.text import excerpt
from .tally import Money, Tally, shown_money, total_cost
from .trials import Key, Trial


class Budget:
    """It counts what the trials have cost in earlier runs too."""

    def __init__(self, limit: float, trials: list[Trial], tallies: dict[Key, Tally]) -> None:
        self._limit = Decimal(str(limit))
        self._counted: dict[Key, Money] = {}
        self._spent: Money = {}
        self._priced: dict[str, bool] = {}
        for trial in trials:
            if trial.key in tallies:
                self.count(trial, tallies[trial.key])

    def count(self, trial: Trial, tally: Tally) -> None:
        before = {key: -amount for key, amount in self._counted.get(trial.key, {}).items()}
        self._spent = total_cost([self._spent, before, tally.cost])
        self._counted[trial.key] = tally.cost
        # A turn that failed may well have had no price.
        if tally.cost or tally.status not in ("not_sent", "interrupted", "failed", "timeout"):
            self._priced[trial.agent] = self._priced.get(trial.agent) or bool(tally.cost)

    def objection(self) -> str | None:
        for agent, priced in self._priced.items():
            if not priced:
                return f"{excerpt(agent)} reports no cost, so --max-cost cannot be kept."
        if len(self._spent) > 1:
            return f"The cost is {shown_money(self._spent)}, and --max-cost needs one currency."
        if sum(self._spent.values()) >= self._limit:
            return f"--max-cost is reached: the batch has cost {shown_money(self._spent)}."
        return None
