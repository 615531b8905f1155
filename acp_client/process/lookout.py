"""Keeps a running sandbox's hidden files hidden, on Linux.

bubblewrap hides a file with a mount, which needs the file to exist and goes when it is replaced.
Landlock cannot help: it only grants, and to a folder with all that will ever be in it. So a thread
hears of each new name through inotify, and covers it from within the sandbox's namespaces.
"""

import ctypes
import errno
import fcntl
import logging
import math
import os
import select
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

assert sys.platform == "linux"
# ruff: noqa: E402 - mypy must not read the next imports for another system

from .pipes import unread_bytes
from .sandbox import Sandbox

_WAIT_SECONDS = 1
_EVENT = struct.Struct("iIII")  # the watch, what happened, a cookie, and the length of the name
_IN_MOVED_TO, _IN_CREATE, _IN_Q_OVERFLOW, _IN_IGNORED = 0x80, 0x100, 0x4000, 0x8000
_PIDFD_OPEN = 434  # some builds of Python, such as conda's, have no os.pidfd_open
_NS_GET_USERNS = 0xB701
_MS_REMOUNT, _MS_BIND = 0x20, 0x1000
_MS_SHUT = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC

_libc = ctypes.CDLL(None, use_errno=True)
_setns, _mount = _libc.setns, _libc.mount  # looked up now, since a forked child must take no lock
_mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_void_p]


class Lookout:
    """Pass `watch` to `Sandbox.layout`, so that no name is missed. Then `guard` or `close`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._folders: dict[int, str] = {}
        self._has_warned = False
        self._progress = threading.Condition()
        self._begun = 0
        self._finished = 0.0
        self._opened = ExitStack()
        self._events = -1
        if sandbox.hide:
            try:
                self._events = self._own(_libc.inotify_init1(os.O_CLOEXEC))
            except OSError as error:
                self._warn(f"{error}. Raise the sysctl fs.inotify.max_user_instances")
        self._watch_the_ways()

    def watch(self, folder: str) -> None:
        if self._events >= 0:
            wanted = _IN_CREATE | _IN_MOVED_TO
            if (number := _libc.inotify_add_watch(self._events, os.fsencode(folder), wanted)) >= 0:
                self._folders[number] = folder
            elif ctypes.get_errno() == errno.ENOSPC:
                self._warn("too many folders. Raise the sysctl fs.inotify.max_user_watches")

    def guard(self, pid: int) -> None:
        """Serve the sandbox whose first process is `pid`, for as long as that lives."""
        if self._events >= 0:
            try:
                self._ended = self._own(_libc.syscall(_PIDFD_OPEN, pid, 0))
                self._root = self._own(os.open(f"/proc/{pid}/root", os.O_PATH))
                self._mounts = self._own(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY))
                self._user = self._own(fcntl.ioctl(self._mounts, _NS_GET_USERNS))
                self._watch_the_ways()  # to where the links lead that the layout has found
                self._sandbox.lookouts.add(self._catch_up)
                threading.Thread(target=self._run, name="acp_client lookout", daemon=True).start()
                return
            except OSError as error:
                if os.path.exists(f"/proc/{pid}/root"):  # else the command has ended already
                    self._warn(error)
        self.close()

    def close(self) -> None:
        self._sandbox.lookouts.discard(self._catch_up)
        with self._progress:
            self._finished = math.inf
            self._progress.notify_all()
        self._opened.close()

    def _catch_up(self) -> None:
        with self._progress:
            if self._finished < math.inf:
                due = self._begun + bool(unread_bytes(self._events))
                self._progress.wait_for(lambda: self._finished >= due, _WAIT_SECONDS)

    def _run(self) -> None:
        poll = select.poll()
        for descriptor in (self._events, self._ended):
            poll.register(descriptor, select.POLLIN)
        try:
            while self._ended not in dict(poll.poll()):
                with self._progress:
                    self._begun += 1
                    events = os.read(self._events, unread_bytes(self._events))
                self._watch_the_ways()
                places = dict.fromkeys(self._places(events))
                found = {path for at in places for path in self._sandbox.hidden_at(at, self.watch)}
                if exposed := list(filter(self._is_exposed, found)):
                    self._watch_the_ways()
                    self._cover(exposed)
                with self._progress:
                    self._finished = self._begun
                    self._progress.notify_all()
        finally:
            self.close()

    def _watch_the_ways(self) -> None:
        for folder in sorted({str(up) for path in self._sandbox.anchors() for up in path.parents}):
            self.watch(folder)

    def _places(self, events: bytes) -> Iterator[str]:
        end = 0
        while end < len(events):
            number, what, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            if what & _IN_Q_OVERFLOW:
                yield "/"
            elif what & _IN_IGNORED:
                self._folders.pop(number, None)
            elif length and number in self._folders:
                name = os.fsdecode(events[end - length : end].rstrip(b"\0"))
                yield os.path.join(self._folders[number], name)

    def _is_exposed(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(path.stat(), os.stat(f".{path}", dir_fd=self._root))
        return False

    def _cover(self, paths: list[Path]) -> None:
        """Only a process with one thread may enter a namespace, so a fork does it."""
        try:
            if (child := os.fork()) == 0:
                code = errno.EINVAL
                try:
                    code = _cover_within(self._user, self._mounts, paths)
                finally:
                    os._exit(code)
            with suppress(ChildProcessError):  # the host reaps all children itself
                if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                    self._warn(f"it could not be covered: {os.strerror(code)}")
        except (OSError, RuntimeError) as error:
            self._warn(error)

    def _own(self, descriptor: int) -> int:
        if descriptor < 0:
            raise OSError(os.strerror(ctypes.get_errno()))
        self._opened.callback(os.close, descriptor)
        return descriptor

    def _warn(self, why: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("acp_client").warning(
                "The sandbox may not hide a file that appears while it runs: %s.", why
            )


def _cover_within(user: int, mounts: int, paths: list[Path]) -> int:
    """Cover `paths` as bubblewrap does, and return the number of any error."""
    _setns(user, 0)  # refused if it is ours already, as when root made the sandbox
    if _setns(mounts, 0):
        return ctypes.get_errno()
    code = 0
    for path in paths:
        name = os.fsencode(path)
        if os.path.isdir(name):
            failed = _mount(b"tmpfs", name, b"tmpfs", _MS_SHUT, None)
        else:
            failed = _mount(b"/dev/null", name, None, _MS_BIND, None) or _mount(
                None, name, None, _MS_REMOUNT | _MS_BIND | _MS_SHUT, None
            )
        # If it has gone or been replaced meanwhile, that is heard of next.
        if failed and ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            code = ctypes.get_errno()
    return code
