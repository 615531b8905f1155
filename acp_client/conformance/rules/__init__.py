"""Every rule, in the order of reports. An id, once released, keeps its meaning."""

from . import (
    catalogue,
    connection,
    elicitation,
    errors,
    extensions,
    hints,
    host,
    lifecycle,
    mcp,
    progress,
    replay,
    rpc,
    sessions,
    settings,
    subagents,
    tools,
    transport,
    turns,
    unstable,
)
from .base import LEVELS, SITE, Area, Level, Rule, Side
from .client import CLIENT_RULES

__all__ = ["CLIENT_RULES", "LEVELS", "RULES", "SITE", "Level", "Rule", "Side", "rules_for"]

_MODULES = (
    *(transport, rpc, errors, extensions, connection, sessions, mcp, catalogue, replay, turns),
    *(tools, host, elicitation, settings, progress, subagents, lifecycle, unstable, hints),
)

RULES: tuple[Rule, ...] = tuple(
    rule
    for module in _MODULES
    for area in vars(module).values()
    if isinstance(area, Area)
    for rule in area.rules
)
"""Those for an agent."""


def rules_for(side: Side) -> tuple[Rule, ...]:
    sides = {"agent": RULES, "client": CLIENT_RULES, "both": RULES + CLIENT_RULES}
    if side not in sides:
        raise ValueError(f"side must be one of {', '.join(sides)}, not {side!r}.")
    return sides[side]
