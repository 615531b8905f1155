"""Puts an agent's questions to the person at the terminal, one at a time.

Nothing is approved but by an answer typed after the question was shown.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import trio

from ...base.text import excerpt
from ..base.output import pruned

if TYPE_CHECKING:
    from ...api.options import ClientOptions
    from ...host.elicitation import FormAnswer, FormRequest, FormValue, UrlAnswer, UrlRequest
    from ...host.permissions import Answer, PermissionRequest
    from .keyboard import Keyboard
    from .view import View

_CATCH_UP_SECONDS = 0.05
_DIFF_LINES = 400
_INPUT_LENGTH = 4000
_YES_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class Person:
    def __init__(self, view: View, keyboard: Keyboard) -> None:
        self._view = view
        self._screen = view.screen
        self._keyboard = keyboard

    def handlers(self) -> ClientOptions:
        return {
            "permissions": self._permit,
            "elicit_form": self._fill_in,
            "elicit_url": self._visit,
        }

    async def _permit(self, request: PermissionRequest) -> Answer:
        note, call = self._screen.note, request.tool_call
        async with self._attention(f"Permission: {excerpt(request.title, _INPUT_LENGTH)}"):
            if request.description:
                note(f"    {excerpt(request.description, _INPUT_LENGTH)}")
            if not self._view.draw_diffs(call, _DIFF_LINES) and call.raw_input:
                shown = json.dumps(pruned(call.raw_input), ensure_ascii=False)
                hidden = len(shown) - _INPUT_LENGTH
                note(f"    {shown[:_INPUT_LENGTH]}{f' ... and {hidden:,} more' * (hidden > 0)}")
            # A "y" is for this once, so it picks neither a standing approval nor one of several.
            can_allow = request.allow() is not None
            choices: dict[str, Answer] = {"": False}
            choices |= {word: yes for word, yes in _YES_NO.items() if can_allow or not yes}
            for number, option in enumerate(request.options, 1):
                choices[str(number)] = option
                kind = excerpt(option.kind).replace("_", " ")
                note(f"  {number}. {excerpt(option.name)} ({kind})")
            while True:
                typed = await self._ask(
                    f"A number, {'y to allow, ' * can_allow}or Enter to refuse: "
                )
                if (typed := (typed or "").strip().lower()) in choices:
                    return choices[typed]

    async def _fill_in(self, form: FormRequest) -> FormAnswer:
        async with self._attention(f"{excerpt(form.agent_name)} asks: {form.message}"):
            if not await self._agrees("Answer it? [Y/n] ", default=True):
                return "decline"
            values: dict[str, FormValue] = {}
            for name in form.fields:
                if not await self._fill_field(form, name, values):
                    return "cancel"
            return values if await self._agrees("Send this? [Y/n] ", default=True) else "decline"

    async def _visit(self, request: UrlRequest) -> UrlAnswer:
        async with self._attention(f"{excerpt(request.agent_name)} asks: {request.message}"):
            self._screen.note(f"    {request.url}\n    The host is {request.host}.")
            for warning in request.warnings:
                self._screen.note(f"    {warning}", fg="red")
            agrees = await self._agrees("Will you open it in your browser? [y/N] ", default=False)
            return "accept" if agrees else "decline"

    @asynccontextmanager
    async def _attention(self, heading: str) -> AsyncIterator[None]:
        await trio.sleep(_CATCH_UP_SECONDS)  # the updates that led to the question come first
        async with self._screen.turn:
            self._screen.note(heading, bold=True)
            self._keyboard.forget_typed()
            try:
                yield
            except trio.Cancelled:
                self._screen.note("(withdrawn)", dim=True)
                raise
            finally:
                self._view.heard()

    async def _ask(self, question: str) -> str | None:
        self._screen.note(question, end="", bold=True)
        typed = await self._keyboard.line(show=self._screen.flush)
        if typed is None or not self._keyboard.is_person:
            self._screen.note("")
        return typed

    async def _agrees(self, question: str, *, default: bool) -> bool:
        choices = {"": default, **_YES_NO}
        while (typed := await self._ask(question)) is not None:
            if (choice := choices.get(typed.strip().lower())) is not None:
                return choice
        return False

    async def _fill_field(self, form: FormRequest, name: str, values: dict[str, FormValue]) -> bool:
        field, default = form.fields[name], form.defaults.get(name)
        kind, offered = getattr(field, "type", "string"), _offered(field)
        if description := getattr(field, "description", None):
            self._screen.note(f"  {excerpt(description, 1000)}", dim=True)
        for number, title in enumerate(offered.values(), 1):
            self._screen.note(f"  {number}. {excerpt(title)}")
        hints = {
            "y/n": kind == "boolean",
            "separate with commas": kind == "array",
            f"Enter for {excerpt(str(default))}": default is not None,
            "optional": default is None and name not in form.required,
        }
        hint = ", ".join(text for text, holds in hints.items() if holds)
        label = excerpt(getattr(field, "title", None) or name) + f" ({hint})" * bool(hint)
        while (typed := await self._ask(f"{label}: ")) is not None:
            value = _read_value(typed.strip(), kind, list(offered)) if typed.strip() else default
            answer = {} if value is None else {name: value}
            if problem := form.problems(answer).get(name):
                self._screen.note(f"  It {problem}.", fg="red")
            else:
                values |= answer
                return True
        return False


def _offered(field: Any) -> dict[str, str]:
    """Return the title of each value that the field is limited to."""
    holder = getattr(field, "items", field)
    titled = getattr(holder, "one_of", None) or getattr(holder, "any_of", None) or ()
    plain = {value: value for value in getattr(holder, "enum", None) or ()}
    return plain or {option.const: option.title for option in titled}


def _read_value(typed: str, kind: str, offered: list[str]) -> FormValue:
    """Read what was typed as `kind`. If it is not, the text is returned, and fails the check."""
    numbered = {str(number): value for number, value in enumerate(offered, 1)}
    if kind == "array":
        return [numbered.get(word, word) for word in map(str.strip, typed.split(",")) if word]
    if kind == "boolean":
        return _YES_NO.get(typed.lower(), typed)
    if kind in ("integer", "number"):
        with suppress(ValueError):
            return int(typed) if kind == "integer" else float(typed)
    return numbered.get(typed, typed)
