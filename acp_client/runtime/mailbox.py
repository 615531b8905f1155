"""A loop that has a thread only while it has work, and that other threads reach by mail.

Sending takes no lock, so it is safe in a signal handler and wherever Ctrl-C cuts it short. Whoever
holds the baton runs the loop, and looks at the mail once more after letting go of it. So a sender
who sees the baton held need only wake the loop, and one who sees it free finds it a thread.
"""

from __future__ import annotations

import logging
import threading
from abc import ABC, abstractmethod
from queue import SimpleQueue

from ..base.collector import no_collection
from ..base.runtime import Callback


class MailboxLoop(ABC):
    thread_name: str

    def __init__(self) -> None:
        self._mail: SimpleQueue[Callback] = SimpleQueue()
        self._baton: dict[None, int] = {}
        """Its holder. Unlike with a lock, taking it and saying who has it are one step."""
        self._reports: list[Callback] = []
        """Kept back until the loop sleeps or has ended, so the last caller finds nothing left."""
        self._leaving: threading.Thread | None = None

    def post(self, callback: Callback) -> None:
        self._mail.put(callback)
        self.nudge()

    def nudge(self) -> None:
        self._wake() if self._baton else self._find_leader()

    def is_this_thread(self) -> bool:
        return self._baton.get(None) == threading.get_ident()

    def may_wait_for(self, thread: threading.Thread) -> bool:
        """Say whether `thread` runs this loop or may be joined, and so must wait for no loop."""
        return self._baton.get(None) == thread.ident or thread is self._leaving

    def see_out(self) -> None:
        """Join the last thread, if it has run out of work."""
        if (thread := self._leaving) is not None and thread is not threading.current_thread():
            thread.join()

    @abstractmethod
    def _wake(self) -> None:
        """From any thread: have the running loop read its mail."""

    @abstractmethod
    def _run(self) -> bool:
        """Run the loop until it has no work. Return False if another thread took it over."""

    def _find_leader(self) -> None:
        self._start(threading.Thread(target=self._take_over, name=self.thread_name, daemon=True))

    @staticmethod
    def _start(thread: threading.Thread) -> None:
        with no_collection():  # a finalizer there could wait for us, while we wait for it to start
            thread.start()

    def _take_baton(self) -> bool:
        me = threading.get_ident()
        return self._baton.setdefault(None, me) == me

    def _take_over(self) -> None:
        if self._take_baton():
            self._lead()

    def _lead(self) -> None:
        self._leaving = None
        if self._run():
            reports, self._reports = self._reports, []
            self._leaving = threading.current_thread()
            self._baton.clear()
            for report in reports:
                report()
            if not self._mail.empty():
                self.nudge()

    def _read_mail(self) -> None:
        for _ in range(self._mail.qsize()):
            try:
                self._mail.get()()
            except Exception:
                logging.getLogger("acp_client").exception("A callback failed.")

    def _send_reports(self) -> None:
        reports, self._reports = self._reports, []
        for report in reports:
            report()
