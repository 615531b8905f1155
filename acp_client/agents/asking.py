"""Which mode makes an agent ask before it changes anything. No I/O.

Most agents start in a mode that edits unasked, where a permission policy is never consulted.
"""

from collections.abc import Collection

from ..base.text import excerpt
from ..errors import NotSupported
from .quirks import quirks_of

# Ids are compared in lower case, by their letters alone.
_ASKING = ("ask", "alwaysask", "manual", "approve", "readonly")
"""The ids that agents give to a mode that asks, the clearest first."""
_STRICTER = frozenset(["plan", "planning", "architect", "chat"])
_LOOSE = frozenset(
    [
        "acceptedits",
        "auto",
        "autoapprove",
        "autoedit",
        "bypasspermissions",
        "fullaccess",
        "fullauto",
        "yolo",
    ]
)


def asking_mode(agent_name: str, current: str | None, offered: Collection[str]) -> str | None:
    """Return the mode to switch to, or None if the agent is to stay as it is.

    Raise `NotSupported` if a known agent has left out the mode that its asking depends on.
    """
    known = quirks_of(agent_name)
    if not offered or known.asks_by_variable:
        return None
    now = _plain(current or "")
    if current in (*known.stricter_modes, known.asking_mode or "") or now in _STRICTER:
        return None
    if known.asking_mode in offered:
        return known.asking_mode
    if now in _ASKING:
        return None
    by_plain_id = {_plain(mode): mode for mode in offered}
    # "default" says nothing by itself, but next to a mode that approves all it is the one to ask.
    for wanted in (*_ASKING, "default") if now in _LOOSE else _ASKING:
        if wanted in by_plain_id:
            return by_plain_id[wanted]
    if known.asking_mode:
        raise NotSupported(
            f"{excerpt(agent_name)} asks before it edits in its mode {known.asking_mode!r}, but "
            f"offers only: {excerpt(', '.join(offered), 1000)}. The permission policy would not "
            "hold. Choose one of those with mode=.",
            "modes",
        )
    return None


def mode_not_taken(wanted: str, current: str | None, refusal: Exception | None) -> NotSupported:
    said = f" It answered: {refusal}" if refusal else ""
    return NotSupported(
        f"The agent stayed in its mode {excerpt(current or '')!r} when it was told to switch to "
        f"{excerpt(wanted)!r}, so the session was closed: it might have edited without asking. To "
        f"accept the mode that it starts in, name that with mode=.{said}",
        "modes",
    )


def _plain(mode: str) -> str:
    return "".join(filter(str.isalpha, mode.lower()))
