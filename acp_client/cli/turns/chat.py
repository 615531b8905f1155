"""`acp-client chat`: a conversation at the terminal. Ctrl-C cancels a turn, not the chat."""

from __future__ import annotations

import math
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from ...base.text import excerpt
from ...errors import AcpError, AuthRequired, ConnectionClosed, SessionClosed, SessionStuck
from ..base.ending import DONE, describe, run, status_of
from ..base.output import OUTPUT
from ..base.tasks import beside
from ..base.verdict import judge
from ..flags.subcommand import AgentCommand
from ..terminal.keyboard import Keyboard
from ..terminal.person import Person
from ..terminal.screen import Screen
from ..terminal.view import View
from .conversation import Conversation, conversation_flags
from .undo import UndoStack

if TYPE_CHECKING:
    from ...api.client import Client
    from ...api.session import Session

_PROMPT = "> "
_HELP = """\
/diff [all]    Show the latest turn's changes to files, or the whole chat's.
/undo [FILE]   Take those changes back, or one file's. Repeat it to go further back.
/model [NAME]  List the models, or switch to one.
/mode [ID]     List the modes, or switch to one.
/exit          Leave, as Ctrl-D does.
Ctrl-C cancels a turn. A second Ctrl-C, or one between turns, leaves."""


@click.command("chat", cls=AgentCommand, shared=conversation_flags("ask in a terminal, else deny"))
@click.option("--no-undo", is_flag=True, help="Keep no copy of the folder for /diff and /undo.")
def command(no_undo: bool, **given: Any) -> None:
    """Talk with an agent. Ctrl-C cancels the turn, and Ctrl-D leaves."""
    conversation = Conversation(given)
    with closing(Keyboard()) as keyboard:
        keyboard.start_editing()
        chat = _Chat(conversation, keyboard, no_undo)
        run(chat.run, chat.interrupt)


class _Chat:
    def __init__(self, conversation: Conversation, keyboard: Keyboard, no_undo: bool) -> None:
        self._conversation = conversation
        self._keyboard = keyboard
        self._no_undo = no_undo
        self._screen = Screen()
        self._undo = UndoStack(self._screen, conversation.target)
        advice = conversation.grants.advice(keyboard.is_person)
        self._view = View(self._screen, progress=True, advice=advice)
        self._busy: Session | None = None

    async def run(self) -> int:
        conversation, screen = self._conversation, self._screen
        can_ask = self._keyboard.is_person or conversation.grants.permissions == "ask"
        asked = Person(self._view, self._keyboard).handlers() if can_ask else None
        try:
            async with conversation.connect(asked) as client:
                if not self._no_undo:  # which takes seconds in a large folder
                    screen.status("Copying the folder for /undo. --no-undo starts sooner.")
                    await screen.flush()
                session = await conversation.open(client, "no" if self._no_undo else "try")
                try:
                    return await self._converse(client, session)
                finally:
                    if advice := conversation.advice(session):
                        screen.note(advice, dim=True)
        finally:
            screen.status("")

    async def interrupt(self) -> bool:
        """Cancel the running turn, unless there is none or it was cancelled already."""
        session, self._busy = self._busy, None
        if session is None or session.closed:
            return False
        await session.cancel()
        return True

    async def _converse(self, client: Client, session: Session) -> int:
        name = excerpt(client.agent_info.name) if client.agent_info else "the agent"
        self._screen.note(f"Talking with {name} in {session.cwd}. /help lists commands.", dim=True)
        if self._conversation.untracked:  # better known before the agent edits than after
            self._screen.note(f"There is no /undo here. {self._conversation.untracked}", dim=True)
        status = DONE
        while (line := await self._next_line(client)) not in (None, "/exit", "/quit"):
            try:
                if line and not await self._obey(session, line):
                    status = await self._take_turn(session, line) or status
            except (AuthRequired, ConnectionClosed, SessionClosed, SessionStuck):
                raise
            except AcpError as error:
                self._screen.note(f"Error: {describe(error)}", fg="red")
                status = status_of(error)
        # A person has seen what went wrong and gone on. A script has only the status.
        return DONE if self._keyboard.is_person else status

    async def _next_line(self, client: Client) -> str | None:
        """Wait for a line, but not beyond the agent's end."""
        keyboard = self._keyboard
        if keyboard.is_person:
            self._screen.note("\n" if keyboard.has_editor else f"\n{_PROMPT}", end="", bold=True)
        await self._screen.flush()
        OUTPUT.give_up_in(math.inf)  # the last turn's deadline is over
        line = None
        try:
            if keyboard.has_line:  # a second task would slow a run of short, piped turns
                line = await keyboard.line()
            else:
                line = await beside(lambda: keyboard.line(_PROMPT), client.wait_closed)
        finally:
            if line is None and keyboard.is_person:
                self._screen.note("")
        if client.error is not None:
            raise client.error
        return line and line.strip()

    async def _take_turn(self, session: Session, line: str) -> int:
        self._busy = session
        try:
            result = await self._view.follow(session, self._undo.with_news(line))
        except AcpError as error:
            self._undo.add(error.partial)
            raise
        finally:
            self._busy = None
        self._undo.add(result)
        return judge(result).exit_status

    async def _obey(self, session: Session, line: str) -> bool:
        """Run one of the chat's own commands. Any other line is for the agent."""
        word, _, choice = line.partition(" ")
        state, choice = session.state, choice.strip()
        if word == "/help":
            self._screen.note(_HELP)
            for offered in state.commands:
                self._screen.note(excerpt(f"/{offered.name}: {offered.description}", 100), dim=True)
        elif word in ("/diff", "/undo"):
            if not (why_not := "--no-undo is set." * self._no_undo or self._conversation.untracked):
                await (self._undo.diff if word == "/diff" else self._undo.undo)(session, choice)
            elif any(offered.name == word[1:] for offered in state.commands):
                return False
            else:
                raise AcpError(f"There is no {word} here. {why_not}")
        elif word not in ("/model", "/mode"):
            return False
        elif choice:
            await self._conversation.choose(session, **{word[1:]: choice})
        else:
            names, current = (
                (state.model_choices, state.model)
                if word == "/model"
                else (state.modes, state.mode)
            )
            lines = [
                f"{'*' if k == current else ' '} {excerpt(f'{k}: {v}')}" for k, v in names.items()
            ]
            self._screen.note("\n".join(lines) or "The agent offers no choice.")
        return True
