"""Which session `prompt` and `chat` work in: a new one, or one that an earlier run left."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import attrs
import click

from ...base.text import excerpt
from ...changes.errors import TrackingError
from ...errors import NOT_FOUND, RpcError
from ..base.ending import BadInput, checking_input, describe
from ..base.output import say
from ..flags.settings import Settings, settings_flags, take_settings
from ..flags.subcommand import AgentCommand
from ..flags.target import Target, read_target, remote_paths_flag
from .bookmarks import Bookmark, Shelf

if TYPE_CHECKING:
    from ...api.client import Client
    from ...api.session import Session


class ConversationCommand(AgentCommand):
    """A subcommand whose function gets the agent and the session as one `conversation`."""

    def shared_flags(self) -> list[click.Option]:
        return [
            click.Option(
                ["--name"],
                help="Keep the session under this name, for this folder, or go on with it.",
            ),
            click.Option(
                ["--continue", "-c", "last"],
                is_flag=True,
                help="Go on with this folder's last session, with its agent, model and mode.",
            ),
            click.Option(["--session"], metavar="ID", help="Go on with this session."),
            *settings_flags(),
            remote_paths_flag(),
            *super().shared_flags(),
        ]

    def read_shared(self, given: dict[str, Any], argv: list[str]) -> dict[str, Any]:
        name, last, session_id = given.pop("name"), given.pop("last"), given.pop("session")
        settings, shelf = take_settings(given), Shelf(os.path.realpath(given["cwd"] or "."))
        target = read_target(given, argv) if argv or given["agent"] else None
        bookmark = _find(shelf, target, name, last, session_id)
        if bookmark is not None:
            settings = settings.over(Settings(bookmark.model, bookmark.mode))
            given |= {flag: value for flag, value in bookmark.flags.items() if given[flag] is None}
            if target is None and bookmark.agent is None:
                raise BadInput(
                    f"That session's agent has a key in it, which was not saved. Name it again: "
                    f"{excerpt(bookmark.shown_agent)}"
                )
            if target is None and isinstance(bookmark.agent, list):
                argv = bookmark.agent
            elif target is None:
                given["agent"] = bookmark.agent
            target = read_target(given, argv)
            if not (session_id and given["cwd"]):
                target = attrs.evolve(target, folder=bookmark.cwd)
        return {
            "conversation": Conversation(
                target or read_target(given, argv),
                settings,
                shelf,
                name,
                bookmark.session_id if bookmark else session_id,
                knows_folder=bool(bookmark or given["cwd"]),
                flags=_worth_keeping(given),
            )
        }


def _find(
    shelf: Shelf, target: Target | None, name: str | None, last: bool, session_id: str | None
) -> Bookmark | None:
    if last and session_id:
        raise click.UsageError("Pass --continue or --session, not both.")
    if name is not None and not name.strip():
        raise click.UsageError("--name is empty.")
    named = None if name is None else shelf.named(name)
    if named and target and target.shown != named.shown_agent:
        raise BadInput(
            f"The session {excerpt(name or '')} belongs to {excerpt(named.shown_agent)}. Leave "
            "the agent out, or choose another name."
        )
    if named and session_id not in (None, named.session_id):
        raise BadInput(f"Another session is named {excerpt(name or '')}. Choose another name.")
    if name is not None and not (named or target or last):
        raise BadInput(
            f"No session is named {excerpt(name)} in {shelf.folder}. To begin one, name an agent."
        )
    if named or not last:
        return named or (
            shelf.of_session(target.shown, session_id) if target and session_id else None
        )
    if (found := shelf.last(target.shown if target else None)) is None:
        whose = f" with {excerpt(target.shown)}" if target else ""
        raise BadInput(f"There is no session{whose} to continue in {shelf.folder}.")
    return found


def _worth_keeping(given: dict[str, Any]) -> dict[str, object]:
    flags = {flag: given[flag] for flag in ("protocol_version", "remote_paths")}
    for flag in ("config", "registry"):
        if (value := given[flag]) and "://" not in value:
            flags[flag] = os.path.abspath(os.path.expanduser(value))
        elif value and Target(value, {}).shown == value:
            flags[flag] = value
    return {flag: value for flag, value in flags.items() if value is not None}


@attrs.define
class Conversation:
    target: Target
    _settings: Settings
    _shelf: Shelf
    _name: str | None
    _session_id: str | None
    _knows_folder: bool
    _flags: dict[str, object]
    untracked: str = attrs.field(default="", init=False)
    """Why changes are not tracked, if that was asked for."""
    _can_go_on: bool = attrs.field(default=False, init=False)
    _folder: str = attrs.field(default=".", init=False)

    async def open(
        self, client: Client, *, confined: bool, track: Literal["must", "try", "no"]
    ) -> Session:
        """Set the session up. An agent that is `confined` can work only in the target's folder."""
        self._can_go_on = client.supports("resume") or client.supports("load")
        if self._name is not None and not self._can_go_on:
            raise BadInput("This agent can neither resume nor load a session, so --name is no use.")
        folder = self.target.folder
        if self._session_id is not None and not self._knows_folder:
            folder = await self._own_folder(client, confined) or folder
        is_elsewhere = not self.target.shares_files and folder.startswith("/")
        self._folder = folder = folder if is_elsewhere else os.path.realpath(folder)
        try:
            session = await self._start(client, track != "no")
        except TrackingError as error:
            if track == "must":
                raise
            self.untracked = describe(error)
            session = await self._start(client, False)
        except RpcError as error:
            if error.code != NOT_FOUND or not self._name or not self._shelf.named(self._name):
                raise
            raise BadInput(
                f"The agent has lost the session {excerpt(self._name)}. Choose another name or, to "
                f"use this one anew, delete {self._shelf.file_of(self._name)}."
            ) from None
        if self._session_id is not None and folder != self._shelf.folder and not is_elsewhere:
            say(f"The session goes on in its own folder, {excerpt(folder, 1000)}.")
        await self.choose(session, model=self._settings.model)
        return session

    async def _start(self, client: Client, track_changes: bool) -> Session:
        options = self._settings.options
        options["track_changes"] = track_changes
        with checking_input():
            if self._session_id is None:
                return await client.new_session(self._folder, **options)
            reopen = client.resume_session if client.supports("resume") else client.load_session
            return await reopen(self._session_id, self._folder, **options)

    async def choose(
        self, session: Session, *, model: str | None = None, mode: str | None = None
    ) -> None:
        """Switch the model or the mode, for later runs too."""
        with checking_input():
            if model is not None:
                await session.set_model(model)
            if mode is not None:
                await session.set_mode(mode)
        # Only what the user chose is kept. The mode that a policy chose is no choice of theirs.
        self._settings = Settings(model, mode).over(self._settings)
        agent, shown = self.target.agent, self.target.shown
        bookmark = Bookmark(
            session_id=session.id,
            cwd=self._folder,
            shown_agent=shown,
            agent=agent
            if shown == (agent if isinstance(agent, str) else shlex.join(agent))
            else None,
            flags=self._flags,
            model=self._settings.model,
            mode=self._settings.mode,
        )
        self._shelf.keep(bookmark, self._name)

    def advice(self, session: Session) -> str | None:
        """Return how to go on with the session in a later run, if the agent can."""
        if self._name is not None:
            return f"To continue: --name {excerpt(shlex.quote(self._name))}"
        if self._can_go_on:
            return f"To continue: --continue, or --session {excerpt(session.id)}"
        return None

    async def _own_folder(self, client: Client, confined: bool) -> str | None:
        if not client.supports("list"):
            return None
        with suppress(RpcError):
            async for listed in client.list_sessions():
                if listed.session_id == self._session_id:
                    if confined and os.path.realpath(listed.cwd) != os.path.realpath(
                        self.target.folder
                    ):
                        raise BadInput(
                            f"That session works in {excerpt(listed.cwd, 1000)}, which is outside "
                            "the sandbox. Name the folder with --cwd."
                        )
                    return listed.cwd
        return None
