"""How one method of ours is served to the peer."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Handler(NamedTuple):
    """A function from a request's raw params to its raw result, and the rules for running it.

    A function that returns its result is run inline, and must not block. One that returns an
    awaitable is run in a task, and holds the peer's timers until it is answered. `RpcError`
    becomes that error response; any other exception is logged and answered with -32603.
    """

    function: Callable[[Any], Any]
    watchdog_seconds: float
    """When the function is cancelled and the request answered. `math.inf` for never."""
    abandoned: Any = None
    """The result to send if the request is cancelled or given up. `None` sends an error."""
    holds_timers: bool = True
    """False for a function that finds out whose request it is, and then holds only those."""
