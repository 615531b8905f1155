"""The sessions that an agent has saved: listing them, and opening one again."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ..errors import ProtocolError
from ..protocol.dialect import Dialect, Setup, decode_result
from ..protocol.raw import Raw
from .defaults import SessionDefaults
from .options import SessionOptions, StrPath
from .services import Services
from .session import Session
from .setup import set_up

if TYPE_CHECKING:
    from .. import models
    from ..protocol.unstable import models as unstable

Saved: TypeAlias = "str | models.SessionInfo | unstable.SessionInfo"
"""A session's id, or its entry in the agent's list."""


async def listed(
    dialect: Dialect, call: Callable[[str, Raw], Awaitable[Any]], page_class: Any, params: Raw
) -> AsyncIterator[Any]:
    dialect.require("list", "listing sessions")
    seen: set[str | None] = set()
    while True:
        page = decode_result(page_class, "session/list", await call("session/list", params))
        for info in page.sessions:
            yield info
        if not dialect.has_more_pages(page.next_cursor):
            return
        if page.next_cursor in seen:
            raise ProtocolError("The agent repeated a session/list cursor, so it would not end.")
        seen.add(page.next_cursor)
        params = {**params, "cursor": page.next_cursor}


async def reopen(
    services: Services,
    defaults: SessionDefaults,
    setup: Setup,
    saved: Saved,
    cwd: StrPath | None,
    options: SessionOptions,
) -> Session:
    if isinstance(saved, str):
        return await set_up(services, defaults, setup, cwd, options, {"sessionId": saved})
    if not hasattr(saved, "session_id"):
        raise TypeError(f"Name a session by its id or its SessionInfo, not by {saved!r}.")
    # The list's other folders are the agent's word, and so do not widen the roots.
    fields = {"sessionId": saved.session_id}
    session = await set_up(services, defaults, setup, cwd or saved.cwd, options, fields)
    state = session.state
    state.updated_at = state.updated_at or saved.updated_at
    state.set_title(state.title or saved.title)
    return session
