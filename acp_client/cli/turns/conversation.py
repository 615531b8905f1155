"""Which session `prompt` and `chat` work in: a new one, or one that an earlier run left."""

from __future__ import annotations

import os
import shlex
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any, Literal

import attrs
import click

from ...base.text import excerpt
from ...changes.errors import TrackingError
from ...errors import NOT_FOUND, RpcError
from ..base.ending import BadInput, checking_input, describe
from ..base.output import say
from ..flags.access import grant_flags, read_grants
from ..flags.opening import signed_in
from ..flags.settings import Settings, read_settings, settings_flags
from ..flags.target import Target, agent_flags, read_target, remote_paths_flag
from .bookmarks import Bookmark, Shelf

if TYPE_CHECKING:
    from ...api.client import Client
    from ...api.options import ClientOptions
    from ...api.session import Session


def conversation_flags(default_permissions: str) -> list[click.Option]:
    return [
        *grant_flags(default_permissions),
        click.Option(
            ["--name"], help="Keep the session under this name, for this folder, or go on with it."
        ),
        click.Option(
            ["--continue", "-c", "last"],
            is_flag=True,
            help="Go on with this folder's last session, with its agent, model and mode.",
        ),
        click.Option(["--session"], metavar="ID", help="Go on with this session."),
        *settings_flags(),
        remote_paths_flag(),
        *agent_flags(),
    ]


def _find(shelf: Shelf, given: dict[str, Any]) -> Bookmark | None:
    name, last, session_id = given["name"], given["last"], given["session"]
    agent = Target(given["agent"] or given["argv"], {}).shown or None
    if last and session_id:
        raise click.UsageError("Pass --continue or --session, not both.")
    if name is not None and not name.strip():
        raise click.UsageError("--name is empty.")
    named = None if name is None else shelf.named(name)
    if named and agent not in (None, named.shown_agent):
        raise BadInput(
            f"The session {excerpt(name)} belongs to {excerpt(named.shown_agent)}. Leave "
            "the agent out, or choose another name."
        )
    if named and session_id not in (None, named.session_id):
        raise BadInput(f"Another session is named {excerpt(name)}. Choose another name.")
    if name is not None and not (named or agent or last):
        raise BadInput(
            f"No session is named {excerpt(name)} in {shelf.folder}. To begin one, name an agent."
        )
    if named or not last:
        return named or (shelf.of_session(agent, session_id) if agent and session_id else None)
    if (found := shelf.last(agent)) is None:
        whose = f" with {excerpt(agent)}" if agent else ""
        raise BadInput(f"There is no session{whose} to continue in {shelf.folder}.")
    return found


def _as_left(bookmark: Bookmark, given: dict[str, Any]) -> dict[str, Any]:
    """Return the flags, with the bookmark's for whatever they leave open."""
    saved = bookmark.flags | {"model": bookmark.model, "mode": bookmark.mode}
    given = given | {flag: value for flag, value in saved.items() if given[flag] is None}
    if given["argv"] or given["agent"]:
        return given
    if bookmark.agent is None:
        raise BadInput(
            f"That session's agent has a key in it, which was not saved. Name it again: "
            f"{excerpt(bookmark.shown_agent)}"
        )
    return given | {"argv" if isinstance(bookmark.agent, list) else "agent": bookmark.agent}


def _worth_keeping(given: dict[str, Any]) -> dict[str, object]:
    flags = {flag: given[flag] for flag in ("protocol_version", "remote_paths")}
    for flag in ("config", "registry"):
        if (value := given[flag]) and "://" not in value:
            flags[flag] = os.path.abspath(os.path.expanduser(value))
        elif value and Target(value, {}).shown == value:
            flags[flag] = value
    return {flag: value for flag, value in flags.items() if value is not None}


class Conversation:
    def __init__(self, given: dict[str, Any]) -> None:
        """Check the values of `conversation_flags`."""
        self._name: str | None = given["name"]
        self._shelf = Shelf(os.path.realpath(given["cwd"] or "."))
        if bookmark := _find(self._shelf, given):
            given = _as_left(bookmark, given)
        self.target, self.grants = read_target(given), read_grants(given)
        if bookmark and not (given["session"] and given["cwd"]):
            self.target = attrs.evolve(self.target, folder=bookmark.cwd)
        self._settings, self._flags = read_settings(given), _worth_keeping(given)
        self._session_id: str | None = bookmark.session_id if bookmark else given["session"]
        self._knows_folder = bool(bookmark or given["cwd"])
        self._can_go_on = False
        self._folder = "."
        self.untracked = ""
        """Why changes are not tracked, if that was asked for."""

    def connect(self, asked: ClientOptions | None) -> AbstractAsyncContextManager[Client]:
        """Open the agent. `asked` has a person's handlers, if any."""
        return signed_in(self.target, self.grants.options(self.target, [self.target.folder], asked))

    async def open(self, client: Client, track: Literal["must", "try", "no"]) -> Session:
        """Set the session up."""
        self._can_go_on = client.supports("resume") or client.supports("load")
        if self._name is not None and not self._can_go_on:
            raise BadInput("This agent can neither resume nor load a session, so --name is no use.")
        folder = self.target.folder
        if self._session_id is not None and not self._knows_folder:
            folder = await self._own_folder(client) or folder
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
        has_key = shown != (agent if isinstance(agent, str) else shlex.join(agent))
        bookmark = Bookmark(
            session_id=session.id,
            cwd=self._folder,
            shown_agent=shown,
            agent=None if has_key else agent,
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

    async def _own_folder(self, client: Client) -> str | None:
        if not client.supports("list"):
            return None
        with suppress(RpcError):
            async for listed in client.list_sessions():
                if listed.session_id == self._session_id:
                    is_other = os.path.realpath(listed.cwd) != os.path.realpath(self.target.folder)
                    if is_other and self.grants.sandbox:
                        raise BadInput(
                            f"That session works in {excerpt(listed.cwd, 1000)}, which is outside "
                            "the sandbox. Name the folder with --cwd."
                        )
                    return listed.cwd
        return None
