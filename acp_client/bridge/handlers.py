"""Moves the user's handlers, among a call's options, to the user's side of a bridge.

Our own policies and services stay on trio, and so does anything that the core will refuse.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import trio

from ..base.limits import Limits
from ..host.permissions import allow_all, deny_all, detour
from .crossing import Bridge, settled

Options = TypeVar("Options", bound=Mapping[str, object])


def carried(bridge: Bridge, options: Options) -> Options:
    moved: dict[str, Any] = dict(options)
    for name in ("permissions", "elicit_form", "elicit_url", "sign_in"):
        if moved.get(name):
            moved[name] = _function(bridge, moved[name])
    if handlers := moved.get("handlers"):
        moved["handlers"] = {method: bridge.outward(f) for method, f in handlers.items()}
    if _has_methods(moved.get("files"), "read_text"):
        moved["files"] = _files(bridge, moved["files"])
    if _has_methods(terminals := moved.get("terminals"), "start", "stop"):
        moved["terminals"] = _terminals(bridge, terminals)
    return cast(Options, moved)


def _has_methods(value: object, *names: str) -> bool:
    found = all(callable(getattr(value, name, None)) for name in names)
    return found and not isinstance(value, type) and not hasattr(value, "__fspath__")


def _function(bridge: Bridge, function: Any) -> Any:
    if function is None or function is allow_all or function is deny_all:
        return function
    from ..host.rules import Rules
    from ..host.sign_in import sign_in_here

    if type(function) is Rules:
        return _rules(bridge, function)
    if function is sign_in_here or not callable(function):
        return function

    def with_detour(request: object) -> object:
        detour.set(partial(_detour, bridge))
        return function(request)

    return bridge.outward(with_detour)


def _detour(bridge: Bridge, ours: Any, request: object) -> object:
    """Serve a handler that calls `Rules` or `sign_in_here`, which work only on trio."""
    if trio.lowlevel.in_trio_run():  # in a copy of the handler's context
        detour.set(None)
        return ours(request)
    from ..host.rules import Rules

    moved = _rules(bridge, ours) if isinstance(ours, Rules) else ours
    return bridge.call_back(lambda: settled(moved(request)))


def _rules(bridge: Bridge, rules: Any) -> Any:
    from ..host.rules import Rules

    return Rules(rules.rules, ask=_function(bridge, rules.ask), ask_timeout_ms=rules.ask_timeout_ms)


def _files(bridge: Bridge, files: Any) -> object:
    from ..host.files import LocalFiles

    if type(files) is LocalFiles:
        return files
    moved = SimpleNamespace(read_text=bridge.outward(files.read_text))
    if hasattr(files, "write_text") and not (isinstance(files, LocalFiles) and files.read_only):
        moved.write_text = bridge.outward(files.write_text)
    return moved


def _terminals(bridge: Bridge, terminals: Any) -> object:
    # If `stop` overtook a cancelled `start`, it would find nothing and the command would run on.
    start = bridge.outward(terminals.start, settle_seconds=Limits().exit_seconds)
    return SimpleNamespace(start=start, stop=bridge.outward(terminals.stop))
