"""Permission requests, as a policy sees them, and the answers that it may give.

Options are chosen by their kind, never by id or name, and a refusal never becomes an approval.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

if TYPE_CHECKING:
    from ..models import PermissionOption
    from ..state.entries import ToolCallState

Answer: TypeAlias = "PermissionOption | str | bool | None"
"""An option or its id, True to allow once, False to refuse, or None for `cancelled`."""
Policy: TypeAlias = "Callable[[PermissionRequest], Answer | Awaitable[Answer]]"

CANCELLED = {"outcome": {"outcome": "cancelled"}}

detour: ContextVar[Callable[[Any, Any], Any] | None] = ContextVar("detour", default=None)
"""Set while a handler runs outside trio: `detour(ours, request)` calls one of ours back on it."""

_PATH_KEYS = frozenset(
    [
        "path",
        "paths",
        "filepath",
        "filepaths",
        "absolutepath",
        "dirpath",
        "notebookpath",
        "directory",
        "cwd",
        "oldpath",
        "newpath",
        "source",
        "destination",
    ]
)


@attrs.define(weakref_slot=False)
class PermissionRequest:
    session_id: str
    title: str
    tool_call: ToolCallState
    """The tool call as merged so far. Its id is empty if the request is about no tool call."""
    options: list[PermissionOption]
    cwd: Path | None = None
    roots: tuple[Path, ...] = ()
    description: str | None = None
    meta: dict[str, object] | None = None

    @property
    def paths(self) -> list[str]:
        """The paths that the call names in its locations, its diffs and its raw input."""
        call = self.tool_call
        items: list[object] = [*call.locations, *call.content]
        items += [change for item in call.content for change in getattr(item, "changes", ())]
        named: list[object] = [getattr(i, k, None) for i in items for k in ("path", "old_path")]
        for key, value in call.raw_input.items() if isinstance(call.raw_input, dict) else ():
            if key.replace("_", "").lower() in _PATH_KEYS:
                named += value if isinstance(value, list) else [value]
        return list(dict.fromkeys(path for path in named if path and isinstance(path, str)))

    def allow(self, *, always: bool = False) -> PermissionOption | None:
        """Return the option that approves, or None if the agent offers none."""
        return self._option("allow_once", "allow_always", always)

    def deny(self, *, always: bool = False) -> PermissionOption | None:
        """Return the option that refuses, or None, which refuses too."""
        return self._option("reject_once", "reject_always", always)

    def _option(self, once: str, standing: str, always: bool) -> PermissionOption | None:
        for kind in (standing, once) if always else (once, standing):
            for option in self.options:
                if option.kind == kind:
                    return option
        return None


def allow_all(request: PermissionRequest) -> PermissionOption | None:
    """Approve every request, one time only where the agent offers that."""
    return request.allow()


def deny_all(request: PermissionRequest) -> PermissionOption | None:
    """Refuse every request."""
    return request.deny()


def answer(request: PermissionRequest, choice: Any) -> Any:
    """Return the wire result for a policy's choice, or an awaitable of it."""
    if hasattr(choice, "__await__"):
        return _answer_later(request, choice)
    if isinstance(choice, bool):
        choice = request.allow() if choice else request.deny()
    if choice is None:
        return CANCELLED
    option_id = getattr(choice, "option_id", choice)
    kinds = [option.kind for option in request.options if option.option_id == option_id]
    if not kinds:
        raise ValueError(
            "A permission policy must return one of request.options, its id, True, False or None, "
            f"not {choice!r}."
        )
    if len(kinds) > 1 and len({kind.startswith("allow") for kind in kinds}) > 1:
        return CANCELLED  # the agent could read the id either way
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


async def _answer_later(request: PermissionRequest, choice: Awaitable[Any]) -> Any:
    return answer(request, await choice)
