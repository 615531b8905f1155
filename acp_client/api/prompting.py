"""What can be done about prompts besides sending one: adding to a turn, and withdrawing one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..base.text import as_text, excerpt
from ..engine import session, turn
from ..errors import NoTurnRunning, ProtocolError
from ..protocol.prompt import Prompt, prepare
from ..protocol.raw import dig
from .home import at_home
from .options import CallOptions, apply_options

if TYPE_CHECKING:
    from ..models import ContentBlock


class QueuedPromptView:
    """The part that never waits, and so is the same under `sync`."""

    _call: turn.Turn

    @property
    def text(self) -> str:
        return self._call.prompt.text

    @property
    def attachments(self) -> list[ContentBlock]:
        """The blocks that are not text."""
        return self._call.prompt.attachments[:]


class QueuedPrompt(QueuedPromptView):
    """A prompt that waits behind the running turn."""

    def __init__(self, core: session.Session, call: turn.Turn) -> None:
        self._runtime = core.counterpart.peer.runtime
        self._call = call

    def __repr__(self) -> str:
        return f"<QueuedPrompt {excerpt(self.text, 40)!r}>"

    @at_home
    async def withdraw(self) -> bool:
        """End it unsent, as "cancelled". False means that it has left the queue already."""
        await self._runtime.check_cancelled()
        if is_waiting := self._call.phase is turn.QUEUED:
            self._call.cancel()
        return is_waiting


async def steer(core: session.Session, prompt: Prompt, options: CallOptions) -> None:
    def too_late() -> NoTurnRunning:
        return NoTurnRunning("No turn is running, so nothing was added. Send it as a prompt.")

    def note(result: Any) -> None:
        outcome = dig(result, "outcome")
        if outcome == "promptRequired":
            raise too_late()
        # An agent that does not know `idleBehavior` starts a turn of its own.
        if outcome not in ("injected", "startedNewTurn"):
            said = excerpt(core.counterpart.peer.mask(as_text(result)))
            raise ProtocolError(f"The agent did not take the message. It answered: {said}")
        if not dialect.echoes_prompts:
            core.state.history.add_aside(prepared.text, prepared.attachments, prepared.size)

    dialect = core.counterpart.dialect
    dialect.require("steer", "steering a turn", "Send it as a prompt, which waits for the turn.")
    params, timeouts = apply_options({"sessionId": core.id}, core.timeouts, options)
    prepared = prepare(prompt, params, dialect)
    method, params = dialect.steering_request(params)
    call = core.turn
    while call is not None and call.phase is turn.QUEUED:  # it is about to be sent
        await call.changed.wait()
    core.check_open()
    if call is None or call.phase is not turn.RUNNING:
        raise too_late()
    await core.counterpart.call(
        method, params, timeouts, None if method == "session/prompt" else note
    )
