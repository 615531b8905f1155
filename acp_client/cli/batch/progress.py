"""Shows how far a batch is. It never waits for a reader: the results depend on nobody watching."""

from __future__ import annotations

import re

import trio

from ...base.text import duration, excerpt
from ..base.output import OUTPUT
from ..terminal.screen import Screen
from .tally import Record, Tally
from .trials import Trial

_BAR_WIDTH = 24


class Progress:
    def __init__(self, screen: Screen, total: int, *, name_agents: bool) -> None:
        self._screen = screen
        self._total = total
        self._name_agents = name_agents
        self._finished = self._unsuccessful = 0
        self._began = trio.current_time()
        self._draw_bar()

    def add(self, trial: Trial, outcome: Record, status: str) -> None:
        tally = Tally(status, outcome.get("passed"))
        self._finished += 1
        self._unsuccessful += not tally.succeeded
        name = excerpt(str(trial.job.id)) + f" on {excerpt(trial.agent, 60)}" * self._name_agents
        text = f"[{self._finished}/{self._total}] {name}: {tally.outcome.replace('_', ' ')}"
        if not tally.succeeded:
            self._screen.note(f"{text}: {excerpt(_cause(outcome), 300)}", fg="red")
        elif not self._screen.is_live:
            self._screen.note(text)
        self._draw_bar()

    def end(self) -> None:
        if self._finished < self._total:
            self._screen.note("The batch was stopped. Run the same command again to resume it.")
        self._screen.status("")

    def _draw_bar(self) -> None:
        finished, total, bad = self._finished, self._total, self._unsuccessful
        bar = ("#" * (_BAR_WIDTH * finished // total)).ljust(_BAR_WIDTH, "-")
        text = f"[{bar}] {finished}/{total}" + f", {bad} without success" * bool(bad)
        if finished:
            left = (trio.current_time() - self._began) * (total - finished) / finished
            text += f", about {duration(left)} left"
        self._screen.status(text)
        OUTPUT.start()


def _cause(outcome: Record) -> str:
    if error := outcome.get("error"):
        return re.split(r"\n(?! )", error["message"])[0]  # with the lines that it quotes
    if outcome["stop_reason"] != "end_turn":
        return str(outcome["stop_reason"])
    if check := outcome.get("check"):
        last: str = check["output"].strip().rpartition("\n")[2]
        return last or f"It exited with {check['exit_code']}."
    return ""
