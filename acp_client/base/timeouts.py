"""Timer settings: their validation, their precedence, and where each value came from."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Mapping
from typing import Literal, TypedDict, cast

import attrs

logger = logging.getLogger("acp_client")

Activity = Literal["connection", "session"]

VARIABLE = "ACP_CLIENT_TIMEOUT_MS"
DEFAULT_MS = 900_000
LONGEST_DEFAULT_STARTUP_MS = 120_000


class TimerOptions(TypedDict, total=False):
    """The timer options of a client, a session and a call. `None` inherits."""

    timeout_ms: float | None
    tool_timeout_ms: float | None
    deadline_ms: float | None
    activity: Activity | None


def check_names(taker: str, options: Mapping[str, object], known: type) -> None:
    """Refuse keyword arguments that the TypedDict `known` does not have."""
    for name in options.keys() - known.__annotations__.keys():
        names = ", ".join(known.__annotations__)
        raise TypeError(f"{taker} has no option {name!r}. Its options are: {names}.")


def timers_in(options: TimerOptions) -> TimerOptions:
    """Pick the timer options out of a wider set."""
    return cast(
        TimerOptions, {k: v for k, v in options.items() if k in TimerOptions.__annotations__}
    )


def check_ms(option: str, value: object) -> float:
    """Return `value` if it is a usable number of milliseconds."""
    advice = "Use math.inf to switch the timer off."
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{option} must be a number of milliseconds, not {value!r}. {advice}")
    if not value > 0:
        raise ValueError(f"{option} must be above zero, not {value!r}. {advice}")
    return value if value < 1e300 else math.inf


def parse_ms(option: str, text: str) -> float:
    """Read milliseconds as they are written in a variable, a flag or a file."""
    if text.strip().lower() == "off":
        return math.inf
    try:
        value = check_ms(option, float(text))
    except ValueError:
        raise ValueError(
            f"{option} must be a number of milliseconds above zero, not {text!r}. "
            'Use "off" to switch the timer off.'
        ) from None
    return int(value) if value % 1 == 0 else value


@attrs.frozen
class Setting:
    """One timer's value, with the words that tell a person where to change it."""

    option: str
    ms: float
    source: str

    @property
    def seconds(self) -> float:
        return self.ms / 1000

    def __str__(self) -> str:
        value = "off" if self.ms == math.inf else f"{self.ms:.15g}"
        return f"{self.option}={value}, {self.source}"


@attrs.frozen
class Timeouts:
    """The timers in force. Each layer of settings makes a new one from the layer beneath."""

    silence: Setting = Setting("timeout_ms", DEFAULT_MS, "the default")
    deadline: Setting = Setting("deadline_ms", math.inf, "the default")
    activity: Activity = "connection"
    activity_source: str = "the default"
    _tool: Setting | None = None
    _startup: Setting | None = None

    @property
    def tool(self) -> Setting:
        """The silence allowed while a tool call is open."""
        if self._tool is not None and self._tool.ms > self.silence.ms:
            return self._tool
        return self.silence

    @property
    def startup(self) -> Setting:
        """The silence allowed during `initialize`."""
        if self._startup is not None:
            return self._startup
        if self.silence.ms <= LONGEST_DEFAULT_STARTUP_MS:
            return Setting("startup_timeout_ms", self.silence.ms, f"from {self.silence}")
        return Setting("startup_timeout_ms", LONGEST_DEFAULT_STARTUP_MS, "the default")

    def for_startup(self) -> Timeouts:
        # A deadline that was chosen for turns must not cut off a slow start.
        deadline = max(self.deadline, self.startup, key=lambda setting: setting.ms)
        return Timeouts(self.startup, deadline)

    def override(
        self,
        source: str,
        /,
        *,
        timeout_ms: float | None = None,
        tool_timeout_ms: float | None = None,
        deadline_ms: float | None = None,
        activity: Activity | None = None,
        startup_timeout_ms: float | None = None,
    ) -> Timeouts:
        """Validate the values that are set, and lay them over these."""

        def setting(option: str, value: float | None) -> Setting | None:
            return None if value is None else Setting(option, check_ms(option, value), source)

        given = timeout_ms, tool_timeout_ms, deadline_ms, activity, startup_timeout_ms
        if all(value is None for value in given):
            return self
        if activity not in (None, "connection", "session"):
            raise ValueError(f'activity must be "connection" or "session", not {activity!r}.')
        return Timeouts(
            setting("timeout_ms", timeout_ms) or self.silence,
            setting("deadline_ms", deadline_ms) or self.deadline,
            activity or self.activity,
            source if activity else self.activity_source,
            setting("tool_timeout_ms", tool_timeout_ms) or self._tool,
            setting("startup_timeout_ms", startup_timeout_ms) or self._startup,
        )

    def for_call(self, options: TimerOptions) -> Timeouts:
        if not options:
            return self
        check_names("The call", options, TimerOptions)
        return self.override("set on the call", **options)

    def with_environment(self) -> Timeouts:
        """Lay the environment variable over these. A malformed one is logged and passed over."""
        if text := os.environ.get(VARIABLE):
            try:
                return self.override(f"set by {VARIABLE}", timeout_ms=parse_ms(VARIABLE, text))
            except ValueError as error:
                logger.warning("%s It is ignored.", error)
        return self
