"""What a session is equipped with, and the verdict on its tools, changes, answers and events."""

import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from acp_client import Message
from acp_client.state.view import StateView

from ..interfaces import done, each
from .agent import EDITED
from .orders import Order, Outcome

_SHARE_WITH_TOOLS = 0.25
_SHARE_TRACKED = 0.08


@attrs.frozen
class Answer:
    tag: str


def shout(text: str, seconds: float) -> str:
    """Return the text in capitals, after a while."""
    time.sleep(seconds)
    return text.upper()


def equipment(chance: random.Random, folder: Path, can_call_tools: bool) -> dict[str, Any]:
    """Return options for a new session."""
    options: dict[str, Any] = {}
    if can_call_tools and chance.random() < _SHARE_WITH_TOOLS:
        options["tools"] = [shout]
    if chance.random() < _SHARE_TRACKED:
        options |= {"cwd": Path(tempfile.mkdtemp(dir=folder)), "track_changes": True}
    return options


def features_of(options: dict[str, Any]) -> list[str]:
    needs = {"tool": "tools", "edit": "track_changes"}
    return [feature for feature, option in needs.items() if option in options]


def faults_in_feature(order: Order, outcome: Outcome) -> Iterator[str]:
    result = outcome.error.partial if outcome.error else outcome.result
    if result is None:
        return
    is_whole = outcome.error is None and result.stop_reason == "end_turn"
    heard = (result.meta or {}).get("heard")
    if order.feature == "tool" and is_whole and heard != order.tag.upper():
        yield f"its tool gave {heard!r}"
    if order.feature == "typed" and is_whole and result.output != Answer(order.tag):
        yield f"its answer is {result.output!r}"
    # The edit comes before the first chunk.
    if order.feature == "edit" and result.text:
        changed = [(change.name, change.new) for change in result.changes or ()]
        if changed != [(EDITED, order.tag.encode())]:
            yield f"its changes are {changed}"


async def faults_in_reverting(changes: Any) -> list[str]:
    await done(changes.revert())
    found = [(one.old, one.path.read_bytes() if one.path.exists() else None) for one in changes]
    return [f"a revert left {now!r}, and not {old!r}" for old, now in found if now != old]


async def faults_in_events(events: Any, session: Any) -> list[str]:
    """A view that is built from a closed session's events must have what its state has."""
    view = StateView()
    async for event in each(events):
        view.apply(event)
    seen, held = (
        [entry.text for entry in entries if isinstance(entry, Message)]
        for entries in (view.entries.values(), session.state.entries)
    )
    return [] if seen == held else [f"its events gave {seen}, but its state has {held}"]
