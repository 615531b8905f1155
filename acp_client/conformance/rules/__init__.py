"""Every rule, in the order of reports. An id, once released, keeps its meaning."""

from . import (
    connection,
    elicitation,
    host,
    lifecycle,
    progress,
    replay,
    rpc,
    sessions,
    settings,
    subagents,
    tools,
    transport,
    turns,
)
from .base import LEVELS, Area, Level, Rule

__all__ = ["LEVELS", "RULES", "Level", "Rule"]

_MODULES = (transport, rpc, connection, sessions, replay, turns, tools, host, elicitation)

RULES: tuple[Rule, ...] = tuple(
    rule
    for module in (*_MODULES, settings, progress, subagents, lifecycle)
    for area in vars(module).values()
    if isinstance(area, Area)
    for rule in area.rules
)
