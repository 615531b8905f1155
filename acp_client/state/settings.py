"""A session's mode, model and options, from the several forms in which agents give them. No I/O."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import attrs

from .. import models

OPTION_SETTINGS = (
    "config_options",
    "config_values",
    "mode",
    "modes",
    "mode_descriptions",
    "model",
    "model_choices",
)


def choices(option: models.SessionConfigSelect) -> list[models.SessionConfigSelectOption]:
    """Return the values that a select option offers, out of their groups."""
    flat: list[models.SessionConfigSelectOption] = []
    for item in option.options:
        flat += item.options if isinstance(item, models.SessionConfigSelectGroup) else [item]
    return flat


class Settings(ABC):
    def __init__(self) -> None:
        self.config_options: list[models.SessionConfigOption] = []
        self.mode_state: models.SessionModeState | None = None
        self._mode_id: str | None = None
        self._legacy_model: str | None = None  # of agents that are older than config options
        self._legacy_models: dict[str, str] = {}

    @property
    def mode(self) -> str | None:
        option = self.select_option("mode")
        return self._mode_id or (option.current_value if option else None)

    @property
    def modes(self) -> dict[str, str]:
        """The name of each mode on offer, by id."""
        if self.mode_state is not None:
            return {mode.id: mode.name for mode in self.mode_state.available_modes}
        return self._names("mode")

    @property
    def mode_descriptions(self) -> dict[str, str]:
        """What each mode does, by id, for those that the agent describes."""
        option = self.select_option("mode")
        modes = self.mode_state.available_modes if self.mode_state else []
        pairs = [(c.value, c.description) for c in (choices(option) if option else [])]
        pairs += [(mode.id, mode.description) for mode in modes]
        offered = self.modes
        return {key: text for key, text in pairs if text and key in offered}

    @property
    def model(self) -> str | None:
        option = self.select_option("model")
        return option.current_value if option else self._legacy_model

    @property
    def model_choices(self) -> dict[str, str]:
        """The name of each model on offer, by id."""
        return self._names("model") or self._legacy_models.copy()

    @property
    def config_values(self) -> dict[str, str | bool]:
        """The present value of each of `config_options`, by id."""
        options = self.config_options
        return {o.id: o.current_value for o in options if not isinstance(o, models.Unknown)}

    def select_option(self, category: str) -> models.SessionConfigSelect | None:
        """Return the select option of that category or, failing that, with that id."""
        selects = [o for o in self.config_options if isinstance(o, models.SessionConfigSelect)]
        found = [o for o in selects if o.category == category]
        # Some agents put their choice of provider in the category "model" too.
        return min(
            found or [o for o in selects if o.id == category],
            key=lambda o: (o.id != category, "provider" in f"{o.id} {o.name}".lower()),
            default=None,
        )

    def set_modes(self, modes: models.SessionModeState | None) -> None:
        self.mode_state, self._mode_id = modes, modes.current_mode_id if modes else None
        self._publish(*OPTION_SETTINGS)

    def set_mode(self, mode_id: str) -> None:
        self._mode_id = mode_id
        self._publish("mode")

    def set_legacy_model(self, model: str | None, offered: Mapping[str, str] | None = None) -> None:
        self._legacy_model = model
        if offered is not None:
            self._legacy_models = dict(offered)
        self._publish("model", "model_choices")

    def set_config_options(self, options: list[models.SessionConfigOption]) -> None:
        before = self.select_option("mode")
        self.config_options = options
        after = self.select_option("mode")
        # Agents that offer the mode both ways may report a change in only one.
        if after and (before is None or before.current_value != after.current_value):
            self._mode_id = None
        self._publish(*OPTION_SETTINGS)

    def set_config_value(
        self, option_id: str, value: Any, listed: list[models.SessionConfigOption]
    ) -> None:
        """Note that the agent took `value`. `listed` is its new list, which some leave empty."""
        option = self.select_option("mode")
        if option is not None and option.id == option_id:
            self._mode_id = None
        self.set_config_options(
            listed
            or [
                attrs.evolve(o, current_value=value)
                if not isinstance(o, models.Unknown) and o.id == option_id
                else o
                for o in self.config_options
            ]
        )

    def _names(self, category: str) -> dict[str, str]:
        option = self.select_option(category)
        return {choice.value: choice.name for choice in choices(option)} if option else {}

    @abstractmethod
    def _publish(self, *names: str) -> None:
        """Hear that these attributes may have changed."""
