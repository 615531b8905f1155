"""A stretch of turns on one client or pool, and the signals that are sent to its agents."""

import contextlib
import random
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import psutil

from acp_client import Limits

from .orders import GRACE_SECONDS, HARMFUL, TIMEOUT_SECONDS, Order

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
OPTIONS: dict[str, object] = {
    "timeout_ms": TIMEOUT_SECONDS * 1000,
    "startup_timeout_ms": 5000,
    "activity": "session",
    "permissions": lambda request: True,
    "limits": Limits(cancel_grace_seconds=GRACE_SECONDS, exit_seconds=0.3, terminate_seconds=0.3),
}


@attrs.define
class Episode:
    label: str
    """The last word of its agents' argv."""
    stormy: bool
    folder: Path
    turns_left: Iterator[int] = attrs.field(init=False)
    harmed: bool = False
    signallers: list[threading.Timer] = attrs.Factory(list)

    def note(self, order: Order, chance: random.Random) -> None:
        """Do the part of an order that is not the agent's or the caller's."""
        self.harmed |= order.fault in HARMFUL
        if order.fault in ("kill", "freeze"):
            self.signal_soon(order.fault, order.delay, chance)

    def signal_soon(self, fault: str, delay: float, chance: random.Random) -> None:
        self.harmed = True
        timer = threading.Timer(delay, self._signal, (fault, random.Random(chance.random())))
        self.signallers.append(timer)
        timer.start()

    def calm_down(self) -> None:
        for timer in self.signallers:
            timer.join()

    def _signal(self, fault: str, chance: random.Random) -> None:
        children = psutil.Process().children(recursive=True)
        chance.shuffle(children)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.cmdline()[-1:] == [self.label]:
                    child.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
                    if fault == "freeze" and chance.random() < 0.5:
                        time.sleep(chance.uniform(0, 1.5 * TIMEOUT_SECONDS))
                        child.resume()
                    return
