"""Those who are told of each change to one session's state."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from .events import Event

Listener: TypeAlias = "Callable[[Event, int], object]"
"""Takes an event and about how many bytes it holds. It must not raise or change the state."""

_EVENT_SIZE = 100


class Listeners(list[Listener]):
    """False while nobody listens, so that a change need not even build its event."""

    def tell(self, name: str, *fields: object, size: int = 0) -> None:
        """Send the event of that name. Its module is left out of start-up until one is wanted."""
        if self:
            event = _event_class(name)(*fields)
            for listener in self[:]:
                listener(event, size + _EVENT_SIZE)


@cache
def _event_class(name: str) -> Callable[..., Event]:
    from . import events

    cls: Callable[..., Event] = getattr(events, name)
    return cls
