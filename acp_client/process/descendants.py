"""Finds and signals all that a command has started, on POSIX systems.

A reused pid is never signalled. The command's pid is the id of its group and its session, and
nobody else's while the command is unreaped or the session has a process. Other processes are known
by their start time too.
"""

import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress

import trio

from .listing import ListedProcess, list_processes

assert sys.platform != "win32"

_LISTING_SECONDS = 5  # reading the environment of a process that is stuck in the kernel can block


class Descendants:
    """The processes in the command's session, those with its marker, and their children.

    A wrapper is bubblewrap. As it stands, this serves for a command that has only just lost its
    parent. The parent itself knows more, and says so in `_is_unreaped` and `_is_running`.
    """

    _is_orphan = True

    def __init__(self, pid: int | None, marker: str, *, is_wrapper: bool) -> None:
        self.session = pid
        """The command's pid, until it may have become someone else's."""
        self._marker = marker
        self._is_wrapper = is_wrapper
        self._known: list[ListedProcess] | None = None
        self._unended = 0

    async def refresh(self) -> None:
        with trio.move_on_after(_LISTING_SECONDS):
            was_ours = self._is_unreaped() or (self._is_orphan and self._known is None)
            everyone = await list_processes(any_age=self._is_orphan)
            known = {listed.process for listed in self._known or ()}
            if not was_ours:
                fellows = [listed for listed in everyone if listed.session == self.session]
                leaders = {x.process for x in fellows if x.process.pid == self.session}
                if not fellows or leaders - known:
                    self.session = None
            children = defaultdict(list)
            found = []
            for listed in everyone:
                if (
                    self._marker in listed.markers
                    or listed.process in known
                    or listed.session == self.session
                ):
                    found.append(listed)
                else:
                    children[listed.parent].append(listed)
            for listed in found:
                found += children.pop(listed.process.pid, ())
            self._known, self._unended = found, len(found)

    def signal(self, *, force: bool) -> None:
        targets, group = self._known or [], self.session if self._is_unreaped() else None
        if self._is_wrapper and targets and not force:
            # bubblewrap would die at once, and take the command's exit status with it.
            targets, group = [x for x in targets if x.process.pid != self.session], None
        if group:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL if force else signal.SIGTERM)
        for listed in targets:
            # Many programs take a second SIGTERM as an order to skip their clean-up.
            if force or not _is_in_group(listed, group):
                listed.stop(force=force)

    def has_ended(self) -> bool:
        while self._known and self._unended and not self._known[self._unended - 1].is_alive():
            self._unended -= 1
        return not self._unended and not self._is_running()

    def command_has_ended(self) -> bool:
        return not any(x.process.pid == self.session and x.is_alive() for x in self._known or ())

    def survivors(self) -> list[int]:
        return [listed.process.pid for listed in self._known or () if listed.is_alive()]

    def _is_unreaped(self) -> bool:
        return False

    def _is_running(self) -> bool:
        return False


def _is_in_group(listed: ListedProcess, group: int | None) -> bool:
    with suppress(OSError):
        return os.getpgid(listed.process.pid) == group
    return False
