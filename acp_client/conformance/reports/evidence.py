"""Turns a finding into what a report may show: a few lines, cut short and without secrets."""

from __future__ import annotations

import functools
import re
from itertools import takewhile
from typing import Literal

from ...base.text import MASK, mask, printable
from ...protocol.raw import show
from ...recording import Masker
from ..rules import Rule
from ..traffic.credentials import IN_URL, KEY
from ..traffic.events import Event
from ..traffic.fields import Flaw, Path, dotted, span_of, walk
from ..traffic.transcript import Transcript
from .results import Evidence, Line

_BEFORE, _AFTER = 6, 2
_LINE_CHARACTERS = 1200
_NEARBY_LINE_CHARACTERS = 300
_MESSAGE_CHARACTERS = 4000
_SETUP = ("initialize", "session/new", "session/load", "session/resume", "auth/status")
_UNDECODED = re.compile("[\udc80-\udcff]")


def _name(path: Path) -> str:
    """A tool's own input and output may use any name, and mean something else by it."""
    keys = [step for step in path if isinstance(step, str)]
    return "" if "rawInput" in keys or "rawOutput" in keys else keys[-1]


def field_of(rule: Rule, event: Event, fault: str) -> Path:
    """Return the field that a failure is about, or nothing if it is about the whole line."""
    if isinstance(fault, Flaw):
        return fault.path
    if not rule.fields:
        return ()
    message = event.message
    named = [(path, value) for path, value in walk(message) if _name(path) in rule.fields]
    # Of several fields with such a name, it is the one whose value the fault quotes.
    if quoted := [path for path, value in named if type(value) is str and show(value) in fault]:
        return quoted[-1]
    for name in rule.fields:
        if paths := [path for path, _ in named if path[-1] == name]:
            rivals = [path for path in paths if len(path) == len(paths[0])]
            shared = takewhile(lambda steps: len(set(steps)) == 1, zip(*rivals, strict=True))
            return tuple(steps[0] for steps in shared)  # with no telling which, what holds them all
    body = next((key for key in ("params", "error", "result") if key in message), None)
    return (*filter(None, [body, event.kind and "update"]), rule.fields[0])


class Excerpter:
    def __init__(self, transcript: Transcript) -> None:
        self._t = transcript
        self._masker = Masker(self._mask)
        self._text = functools.cache(self._masked)
        self._line = functools.cache(self._shown)
        exchanges = transcript.sent + transcript.asked
        self._causes: dict[Event | None, tuple[Event | None, ...]]
        self._causes = {call.response: (call.request,) for call in exchanges}
        self._causes |= {turn.end: (turn.call.request, turn.cancel) for turn in transcript.turns}
        for call in transcript.calls(*_SETUP):  # the masker learns from these what to look for
            self._text(call.request)
            self._text(call.last)

    def _mask(self, text: str) -> str:
        return IN_URL.sub(MASK, KEY.sub(MASK, mask(text, self._t.secrets)))

    def clean(self, text: str) -> str:
        """Mask first and cut afterwards, since a cut could split a secret."""
        text = printable(self._masker.clean("in", printable(text).encode())[0].decode())
        return text if len(text) <= _MESSAGE_CHARACTERS else text[:_MESSAGE_CHARACTERS] + "..."

    def example(self, event: Event) -> Evidence:
        """A pass shows only its own line."""
        return Evidence(self._t.name, event.index + 1, "", (self._line(event, True),))

    def evidence(self, rule: Rule, event: Event, fault: str) -> Evidence:
        path = field_of(rule, event, fault)
        near = self._t.events[max(0, event.index - _BEFORE) : event.index + _AFTER + 1]
        causes = [each for each in self._causes.get(event, ()) if each and each not in near]
        lines = tuple(
            self._shown(each, True, path) if each is event else self._line(each, False)
            for each in causes + near
        )
        field, advice = self.clean(dotted(path)), rule.advice_on(fault)
        return Evidence(self._t.name, event.index + 1, self.clean(fault), lines, field, advice)

    def _masked(self, event: Event) -> str:
        line, _ = self._masker.clean("in" if event.inbound else "out", event.line)
        return line.decode(errors="surrogateescape")

    def _shown(self, event: Event, is_subject: bool, path: Path | None = None) -> Line:
        """`path` is given for the line of a failure."""
        label = event.kind or event.method or event.form
        if event.form == "response" and event.method:
            label += " error" if event.message.get("error") is not None else " result"
        sender: Literal["agent", "client"] = "agent" if event.inbound else "client"
        text = self._text(event)
        span = span_of(text, path) if path else None
        if path == () and (bad := _UNDECODED.search(text)):
            span = bad.span()
        label = self.clean(label)[:60]
        line = Line(event.index + 1, round(event.t, 4), sender, label, text, is_subject, span)
        line = line.within(_NEARBY_LINE_CHARACTERS if path is None else _LINE_CHARACTERS)
        return line.with_pieces(*map(_spelled, line.pieces))


def _spelled(text: str) -> str:
    """What a terminal would act on may be the very fault, so it is spelled out, not dropped."""
    if text.isprintable():
        return text
    text = _UNDECODED.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
