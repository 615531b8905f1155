"""Moves a session to a new agent, for `Client.restart` and for the pool.

It is set up there under a stand-in, which takes the replay. Only once that has the old settings
does the user's `Session` take its place, so no prompt can run in a mode that nobody chose.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable
from functools import partial

from ..base.runtime import Tasks
from ..base.text import excerpt
from ..errors import AcpError, AuthRequired, ConnectionClosed, RpcError, SessionClosed
from ..protocol.dialect import Setup
from ..state.session_state import SessionState
from .defaults import SessionDefaults
from .options import SessionOptions
from .services import Services
from .session import Session
from .setup import discard, set_up

logger = logging.getLogger("acp_client")

_AT_ONCE = 64  # each waits for stray replay, and some agents start a process for each


def lost(session: Session, reason: str) -> SessionClosed:
    return SessionClosed(
        f"The agent of session {excerpt(session.id)} was replaced, and {reason} Nothing was sent. "
        "Start a new session."
    )


async def restore(session: Session, services: Services, defaults: SessionDefaults) -> None:
    """Raise `SessionClosed` if the agent cannot or will not have the session as it was."""
    old = session._core
    try:
        stand_in = await _set_up_again(session, services, defaults)
    except AuthRequired:
        raise
    except RpcError as error:
        raise lost(session, f"the new one refused to restore it: {error}.") from error
    core = stand_in._core
    if core.closed is not None or session._recipe is None:  # either may have closed meanwhile
        discard(stand_in)
        core.check_open()
    core.take_over(old)
    session._services, session._core = services, core
    session._setup_result = stand_in._setup_result
    if session._tracking is not None:
        session._tracking.watch(core, services.driver)


async def restore_all(
    sessions: Iterable[Session],
    services: Services,
    defaults: SessionDefaults,
    ended: dict[str, SessionClosed],
) -> None:
    """End those that cannot be restored, and say why in `ended`.

    If the fault is the agent's as a whole it is raised, and the rest can be tried again.
    """
    waiting, runtime = deque(sessions), services.runtime
    faults: list[AcpError] = []
    finished: list[None] = []

    async def work() -> None:
        try:
            while waiting and not faults:
                await attempt(waiting.popleft())
        finally:
            finished.append(None)
            changed.wake()

    async def attempt(session: Session) -> None:
        try:
            if session._core.is_interrupted:
                await restore(session, services, defaults)
        except (ConnectionClosed, AuthRequired) as fault:
            faults.append(fault)
        except Exception as error:
            if not session._core.is_interrupted:
                return
            if not isinstance(why := error, SessionClosed):
                why = lost(session, f"it could not be set up as it was: {error}")
                why.__cause__ = error
            logger.warning("%s", why)
            session._core.end(ended.setdefault(session.id, why))

    tasks, changed = Tasks(runtime, own=True), runtime.waiter()
    count = min(len(waiting), _AT_ONCE)
    try:
        for _ in range(count):
            tasks.start(work)
        await runtime.wait(changed, lambda: len(finished) == count)
    finally:
        await tasks.aclose()
    if faults:
        raise faults[0]


async def _set_up_again(session: Session, services: Services, defaults: SessionDefaults) -> Session:
    if session._recipe is None:
        raise SessionClosed(f"Session {excerpt(session.id)} is closed.")
    (cwd, options, began_empty), state = session._recipe, session.state
    changed: SessionOptions = {"track_changes": False, "config_options": {}}
    options = options | changed
    options["mode"] = state.mode or options.get("mode")
    attempt = partial(set_up, services, defaults, configure=partial(_copy_settings, state))
    supports = services.dialect.supports
    way: Setup | None = "resume" if supports("resume") else "load" if supports("load") else None
    # Most agents save a session at its first prompt. Until then, a new one is as good.
    is_empty = began_empty and not state.history.turn
    if way is not None:
        try:
            return await attempt(way, cwd, options, {"sessionId": session.id})
        except RpcError:
            if not is_empty:
                raise
    elif not is_empty:
        raise lost(session, "it can neither resume nor load a session.")
    return await attempt("new", cwd, options, {})


async def _copy_settings(old: SessionState, session: Session) -> None:
    """The model comes first, since the other options and the modes may depend on it."""
    state = session.state
    if old.model is not None and old.model != state.model:
        await session.set_model(old.model, unlisted=True)
    apart = [option.id for option in map(old.select_option, ("mode", "model")) if option]
    for option_id, value in old.config_values.items():
        if option_id not in apart and state.config_values.get(option_id, value) != value:
            await session.set_config_option(option_id, value, unlisted=True)
