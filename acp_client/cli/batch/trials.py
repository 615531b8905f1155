"""A trial is one line of a batch on one agent. This says which results count as its own."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import attrs

from ..flags.settings import Settings
from ..flags.target import Target
from .jobs import Job, folder_of

Key = tuple[str, str, str | None]
"""A line's id and digest, and its setup. A result of version 1 has no setup."""


@attrs.frozen
class Trial:
    job: Job
    agent: str
    settings: Settings
    folder: str
    setup: str

    @property
    def key(self) -> Key:
        return str(self.job.id), self.job.digest, self.setup


@attrs.frozen
class Plan:
    """What the flags ask for."""

    targets: dict[str, Target]
    """By the name that results give them."""
    settings: Settings
    results: Path
    isolate: bool = False
    check: str | None = None
    schema: dict[str, object] | None = None

    def trials(self, jobs: list[Job]) -> list[Trial]:
        """The agents take turns, so a batch that is cut short can still compare them."""
        setups: dict[object, tuple[Settings, str, str]] = {}
        trials = []
        for job in jobs:
            for agent, target in self.targets.items():
                own = agent, job.cwd, job.settings, job.attach
                if own not in setups:
                    settings, folder = job.settings.over(self.settings), folder_of(job, target)
                    setups[own] = settings, folder, self.setup(agent, settings, folder, job.attach)
                trials.append(Trial(job, agent, *setups[own]))
        return trials

    def setup(
        self, agent: str, settings: Settings, folder: str, attach: tuple[str, ...] = ()
    ) -> str:
        """Return a digest of all, besides the prompt, that makes a result mean something else.

        Timers, permissions, variables and headers are left out: they are what one mends before
        resuming. The command counts whole, since what is masked in it may be a setting.
        """
        if self.targets[agent].shares_files:
            folder = os.path.realpath(folder)
            with suppress(ValueError):  # on another drive
                # From the results, so that a project can be moved or checked out elsewhere.
                folder = Path(os.path.relpath(folder, self.results.resolve().parent)).as_posix()
        servers = sorted(getattr(server, "name", "") for server in settings.mcp_servers)
        asked = [settings.model, settings.mode, settings.system_prompt, servers, attach]
        parts: list[object] = [self.targets[agent].agent, folder, *asked, self.isolate, self.check]
        parts += [] if self.schema is None else [self.schema]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def version_1_run(self) -> str | None:
        """This run's digest, if version 1 could have made it."""
        (agent, target), *others = self.targets.items()
        if others or self.isolate or self.check or self.schema or self.settings.options:
            return None
        return self.setup(agent, self.settings, target.folder)
