"""Keeps Ctrl-C out of the engine while that runs on the main thread, where it could land anywhere.

It is held back until the work is done. Only Python's own handler is ever swapped.
"""

from __future__ import annotations

import ctypes
import os
import sys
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
from typing import Any, TypeVar

T = TypeVar("T")

_OTHER_SIGNALS = tuple(valid_signals() - {SIGINT})
_STUCK_SECONDS = 1

# A library or a host program may have put its own handler beneath Python's. A swap drops that.
_sigaction: Any = (lambda *_: 0) if sys.platform == "win32" else ctypes.PyDLL(None).sigaction
_native = ctypes.create_string_buffer(256)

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
    _take_hold()
    try:
        return work()
    finally:
        _let_go()
        if _held:
            pass_on(KeyboardInterrupt())


def interruptibly(handler: Callable[..., T], /, *args: object) -> T:
    """From such work: call a handler so that Ctrl-C can end it, should it block on `input()`."""
    if getsignal(SIGINT) is not _hold or not _is_main_thread():
        return handler(*args)
    try:
        _let_go()
        if _held:
            raise KeyboardInterrupt
        return handler(*args)
    finally:
        if ctrl_c_lands_here():
            _take_hold()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _take_hold() -> None:
    _held.clear()
    _sigaction(SIGINT, None, _native)
    signal(SIGINT, _hold)


def _hold(number: int, frame: object) -> None:
    _held.append(time.monotonic())
    if _held[-1] - _held[0] > _STUCK_SECONDS:  # in a tap that blocks, for one
        _let_go()
        raise KeyboardInterrupt


def _let_go() -> None:
    if getsignal(SIGINT) is _hold:
        try:
            signal(SIGINT, default_int_handler)
        finally:
            _sigaction(SIGINT, _native, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
