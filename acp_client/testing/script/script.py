"""All that a scripted agent is told, and its JSON form."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ...protocol.features import PATHS, Feature
from .fields import check_fields
from .steps import Say, Step, as_steps, to_json

Steps = Sequence[Step]
Config = Mapping[str, Sequence[str] | bool]

DEFAULT_TURN = (Say("This is a scripted agent. "), Say("You said: {{prompt}}"))
DEFAULT_CONFIG: Config = {"mode": ("ask", "code"), "model": ("small", "large")}


def _each(scripts: Sequence[Steps]) -> list[Steps]:
    return [as_steps(steps) for steps in scripts]


def _by_key(scripts: Mapping[str, Steps]) -> dict[str, Steps]:
    if not isinstance(scripts, Mapping):
        raise TypeError(f"prompts and methods map a text to a list of steps. Got {scripts!r}.")
    return {key: as_steps(steps) for key, steps in scripts.items()}


@attrs.frozen(kw_only=True)
class Script:
    turns: list[Steps] = attrs.field(default=(DEFAULT_TURN,), converter=_each)
    prompts: dict[str, Steps] = attrs.field(factory=dict, converter=_by_key)
    methods: dict[str, Steps] = attrs.field(factory=dict, converter=_by_key)
    without: Sequence[Feature] = ()
    versions: Sequence[int] = (1, 2)
    config: Mapping[str, Sequence[str] | bool] = DEFAULT_CONFIG
    auth: bool = False
    name: str = "scripted-agent"
    sessions: str | None = None

    def __attrs_post_init__(self) -> None:
        check_fields(self, "ScriptedAgent")
        if not self.turns:
            raise ValueError("turns needs at least one list of steps.")
        if not self.versions or not set(self.versions) <= {1, 2}:
            raise ValueError(f"versions must list 1, 2 or both, not {self.versions!r}.")
        if not set(self.without) <= PATHS.keys():
            raise ValueError(
                f"without={self.without!r} is not a list of features. "
                f"Choose from: {', '.join(PATHS)}."
            )
        for key, values in self.config.items():
            if not isinstance(values, bool) and not values:
                raise ValueError(f"config[{key!r}] must be a list of choices, True or False.")
        self._as_json()

    def turn(self, number: int, prompt: str) -> Steps:
        """Return the steps of a session's turn, counting from 0."""
        for text, steps in self.prompts.items():
            if text in prompt:
                return steps
        return self.turns[min(number, len(self.turns) - 1)]

    def save(self, path: Path) -> None:
        path.write_text(self._as_json(indent=1) + "\n", encoding="utf-8")

    @staticmethod
    def load(path: Path) -> Script:
        return Script(**json.loads(path.read_text(encoding="utf-8-sig")))

    def _as_json(self, indent: int | None = None) -> str:
        return json.dumps(attrs.asdict(self, recurse=False), default=to_json, indent=indent)
