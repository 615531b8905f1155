"""Waits for descriptors, or for a bell that any thread may ring.

A blocking call pays for this twice, and `selectors` would add a tenth to a short turn. The bell
stays open, since a late ringer must never write to a descriptor that has been reused.
"""

from __future__ import annotations

import os
import select
import socket
import sys
from functools import partial

from ..base.runtime import Callback

_LONGEST_WAIT_SECONDS = 86_400


class Poller:
    def __init__(self) -> None:
        self.ring: Callback
        """Raises `BlockingIOError` if it is ringing already, and cannot ring louder."""
        self._callbacks: dict[int, Callback] = {}
        self._was_rung = False
        if sys.platform == "linux":
            self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self.ring = partial(os.eventfd_write, self._bell, 1)
            self._silence: Callback = partial(os.eventfd_read, self._bell)
        else:
            bell, push = socket.socketpair()
            bell.setblocking(False)
            push.setblocking(False)
            self._bell = bell.fileno()
            self.ring, self._silence = partial(push.send, b"\0"), partial(bell.recv, 4096)
        if sys.platform != "win32":
            # Unlike epoll and kqueue, this has no descriptor for a forked child to share.
            self._poll = select.poll()
            self._poll.register(self._bell, select.POLLIN)

    def watch(self, fd: int, writing: bool, callback: Callback | None) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("Pipes cannot be polled here.")
        elif callback is not None:
            self._callbacks[fd] = callback
            self._poll.register(fd, select.POLLOUT if writing else select.POLLIN)
        elif self._callbacks.pop(fd, None):
            self._poll.unregister(fd)

    def silence(self) -> None:
        """Call this before the last look at the mail, not first: by then the agent is at work."""
        if self._was_rung:
            self._was_rung = False
            self._silence()

    def wait(self, seconds: float) -> None:
        """Wait until something is ready, and call its callback."""
        seconds = min(seconds, _LONGEST_WAIT_SECONDS) if seconds > 0 else 0
        if sys.platform == "win32":
            self._was_rung = bool(select.select([self._bell], [], [], seconds)[0])
        else:
            for fd, _ in self._poll.poll(seconds * 1000):
                if fd == self._bell:
                    self._was_rung = True
                elif callback := self._callbacks.get(fd):
                    callback()
