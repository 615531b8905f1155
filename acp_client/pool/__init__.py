"""Agents that are shared, replaced when they fail, and given many prompts at a time."""

from .candidates import AgentSource, Fallback
from .outcomes import Outcome, Outcomes, Task
from .pool import Pool, PoolOptions, open_pool
from .session import PooledSession

__all__ = [
    "AgentSource",
    "Fallback",
    "Outcome",
    "Outcomes",
    "Pool",
    "PoolOptions",
    "PooledSession",
    "Task",
    "open_pool",
]
