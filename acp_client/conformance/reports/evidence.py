"""Turns a finding into what a report may show: a few lines, cut short and without secrets."""

from __future__ import annotations

import functools

from ...base.text import MASK, mask, printable
from ...recording import Masker as Masker
from ..traffic.credentials import IN_URL, KEY
from ..traffic.events import Event
from ..traffic.transcript import Transcript
from .results import Evidence, Line

_BEFORE, _AFTER = 6, 2
_LINE_CHARACTERS = 1200
_NEARBY_LINE_CHARACTERS = 300
_SETUP = ("initialize", "session/new", "session/load", "session/resume", "auth/status")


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
        return printable(self._masker.clean("in", printable(text).encode())[0].decode())

    def evidence(self, event: Event, fault: str) -> Evidence:
        """A pass, which has no fault, shows only its own line."""
        shown = [event]
        if fault:
            shown = self._t.events[max(0, event.index - _BEFORE) : event.index + _AFTER + 1]
            causes = [each for each in self._causes.get(event, ()) if each and each not in shown]
            shown = causes + shown
        lines = tuple(self._line(each, each is event, bool(fault)) for each in shown)
        return Evidence(self._t.name, event.index + 1, fault and self.clean(fault), lines)

    def _masked(self, event: Event) -> str:
        line, _ = self._masker.clean("in" if event.inbound else "out", event.line)
        return line[: _LINE_CHARACTERS * 4].decode(errors="backslashreplace")

    def _shown(self, event: Event, is_subject: bool, is_failure: bool) -> Line:
        limit = _LINE_CHARACTERS if is_subject and is_failure else _NEARBY_LINE_CHARACTERS
        whole = self._text(event)
        # What a terminal would act on may be the very fault, so it is spelled out, not dropped.
        if not (text := whole[:limit]).isprintable():
            text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        if len(whole) > limit:
            text += f"... ({len(event.line):,} bytes)"
        label = event.kind or event.method or event.form
        if event.form == "response" and event.method:
            label += " error" if event.message.get("error") is not None else " result"
        sender = "agent" if event.inbound else "client"
        label = self.clean(label)[:60]
        return Line(event.index + 1, round(event.t, 4), sender, label, text, is_subject)
