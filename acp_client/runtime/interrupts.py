"""Keeps Ctrl-C out of the engine while that runs on the main thread, where it could land anywhere.

It is held back until the work is done. A handler of the program's own is never swapped, since that
would reset the flags that it was set with.
"""

from __future__ import annotations

import os
import threading
import time

# The wrappers in `signal` turn each result into an enum, which takes a tenth of a short turn.
from _signal import (  # type: ignore[import-not-found]
    SIGINT,
    default_int_handler,
    getsignal,
    signal,
    valid_signals,
)
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_OTHER_SIGNALS = tuple(valid_signals() - {SIGINT})
_STUCK_SECONDS = 1

_held: list[float] = []
_harmless: list[object] = []  # the other signals' handlers, when last found to have no function


def ctrl_c_lands_here() -> bool:
    """Say whether Python's own handler would raise on this thread."""
    return getsignal(SIGINT) is default_int_handler and _is_main_thread()


def own_handlers_run_here() -> bool:
    """Say whether a signal handler of the program's may run on this thread."""
    if not _is_main_thread():
        return False
    if (others := [*map(getsignal, _OTHER_SIGNALS)]) != _harmless:
        if any(map(callable, others)):
            return True
        _harmless[:] = others
    return (handler := getsignal(SIGINT)) is not default_int_handler and callable(handler)


def uninterrupted(pass_on: Callable[[BaseException], object], work: Callable[[], T]) -> T:
    """Do brief `work`, and only then give a Ctrl-C that came meanwhile to `pass_on`."""
    if not ctrl_c_lands_here():
        return work()
    _held.clear()
    signal(SIGINT, _hold)
    try:
        return work()
    finally:
        _let_go()
        if _held:
            pass_on(KeyboardInterrupt())


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _hold(number: int, frame: object) -> None:
    _held.append(time.monotonic())
    if _held[-1] - _held[0] > _STUCK_SECONDS:  # in a tap that blocks, for one
        _let_go()
        raise KeyboardInterrupt


def _let_go() -> None:
    if getsignal(SIGINT) is _hold:
        signal(SIGINT, default_int_handler)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
