"""Serves an agent's questions to the user: a form to fill in, or a URL to visit.

Nothing is opened or fetched here, and no answer is sent that breaks the form's own schema.
"""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

import attrs

from .. import models
from ..base.runtime import resolved
from ..base.text import excerpt
from ..errors import INVALID_PARAMS, RpcError
from ..protocol.raw import dig
from ..rpc.handler import Handler
from .workspace import decode_params

FormValue: TypeAlias = str | int | float | bool | list[str]
Refusal: TypeAlias = Literal["decline", "cancel"]
FormAnswer: TypeAlias = Mapping[str, FormValue | datetime.date] | Refusal
UrlAnswer: TypeAlias = Literal["accept"] | Refusal
FormHandler: TypeAlias = Callable[["FormRequest"], FormAnswer | Awaitable[FormAnswer]]
UrlHandler: TypeAlias = Callable[["UrlRequest"], UrlAnswer | Awaitable[UrlAnswer]]

_CANCEL = {"action": "cancel"}
_MAX_OPEN_URLS = 1000
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_EXAMPLES = {"date": ", such as 2030-12-31", "date-time": ", such as 2030-12-31 17:30"}
_PARSERS: dict[str, Callable[[str], object]] = {
    "date": datetime.date.fromisoformat,
    "date-time": lambda value: (
        _RFC_3339.fullmatch(value) and datetime.datetime.fromisoformat(value)
    ),
    "email": lambda value: "@" in value[1:-1],
    "uri": lambda value: urlsplit(value).scheme,
}


@attrs.frozen
class FormRequest:
    """Answer with the values, or with "decline" or "cancel"."""

    agent_name: str
    message: str
    fields: dict[str, models.ElicitationPropertySchema]
    required: list[str]
    session_id: str | None
    request: models.ElicitationFormMode

    @property
    def defaults(self) -> dict[str, FormValue]:
        given = {name: getattr(field, "default", None) for name, field in self.fields.items()}
        return {name: value for name, value in given.items() if value is not None}

    def problems(self, values: Mapping[str, object]) -> dict[str, str]:
        """Return what is wrong with `values`, by field. Only an answer with none is sent."""
        found = {name: "is required" for name in self.required if name not in values}
        for name, value in self._as_sent(values).items():
            if name not in self.fields:
                found[name] = "is not in the form"
            elif problem := next(_problems(self.fields[name], value), None):
                found[name] = problem
        return found

    def _as_sent(self, values: Mapping[str, object]) -> dict[str, object]:
        return {name: _formatted(self.fields.get(name), value) for name, value in values.items()}


@attrs.frozen
class UrlRequest:
    """Show `url` and `host`, and ask before opening. Answer "accept", "decline" or "cancel"."""

    agent_name: str
    message: str
    url: str
    host: str
    warnings: list[str]
    """Reasons to distrust the URL, to be shown beside it."""
    session_id: str | None
    request: models.ElicitationUrlMode
    completion: Future[None] = attrs.Factory(Future)
    """Done when the agent reports the visit complete, and cancelled if it never can."""


def _formatted(field: object, value: object) -> object:
    """Return a date or a time as RFC 3339 spells it, and anything else as it is."""
    kind = getattr(field, "format", None)
    if kind in ("date", "date-time") and isinstance(value, str | datetime.date):
        text = str(value).strip().upper()
        with suppress(ValueError, OverflowError, OSError):
            if kind == "date":
                return datetime.date.fromisoformat(text).isoformat()
            if _RFC_3339.fullmatch(text):
                return text
            moment = datetime.datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.astimezone()).isoformat()
    return value


def _problems(field: Any, value: Any) -> Iterator[str]:
    def outside(size: float, low: float | None, high: float | None, unit: str) -> Iterator[str]:
        if low is not None and size < low:
            yield f"must be at least {low:g}{unit}"
        if high is not None and size > high:
            yield f"must be at most {high:g}{unit}"

    def unlisted(values: list[str], plain: Any, titled: Any) -> Iterator[str]:
        allowed = plain or [option.const for option in titled or ()]
        if allowed and not set(values) <= set(allowed):
            yield f"must be among: {excerpt(', '.join(allowed))}"

    kind = getattr(field, "type", None)
    if kind == "string" and isinstance(value, str):
        yield from outside(len(value), field.min_length, field.max_length, " characters")
        yield from unlisted([value], field.enum, field.one_of)
        # `pattern` is left to the agent: its regular expression could run for ever in this process.
        try:
            if not _PARSERS.get(field.format, lambda _: True)(value):
                raise ValueError
        except ValueError:
            yield f"must be a valid {field.format}{_EXAMPLES.get(field.format, '')}"
    elif kind in ("number", "integer") and type(value) in (int, float) and math.isfinite(value):
        if kind == "integer" and value % 1:
            yield "must be a whole number"
        yield from outside(value, field.minimum, field.maximum, "")
    elif kind == "array" and isinstance(value, list) and all(isinstance(v, str) for v in value):
        yield from outside(len(value), field.min_items, field.max_items, " items")
        items = field.items
        yield from unlisted(value, getattr(items, "enum", None), getattr(items, "any_of", None))
    elif kind is not None and not (kind == "boolean" and isinstance(value, bool)):
        yield "must be a list of strings" if kind == "array" else f"must be of type {kind}"


def _inspect_url(url: str) -> tuple[str, list[str]]:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
        raise RpcError(INVALID_PARAMS, "An elicitation's URL must be a valid http or https URL")
    host = parts.hostname
    doubts = {
        "The connection is not encrypted.": parts.scheme == "http",
        "The host has international characters, and may imitate another.": (
            not host.isascii() or "xn--" in host
        ),
        "The part before the @ is not the host.": "@" in parts.netloc,
        "A browser reads the backslash as the end of the host.": "\\" in parts.netloc,
    }
    return host, [doubt for doubt, holds in doubts.items() if holds]


class ElicitationService:
    def __init__(
        self,
        form: FormHandler | None,
        url: UrlHandler | None,
        agent_name: Callable[[], str],
        is_cancelled: Callable[[Any], bool],
        asking: Callable[[Any], AbstractContextManager[object]],
    ) -> None:
        self._asking = asking
        self._form = form
        self._url = url
        self._agent_name = agent_name
        self._is_cancelled = is_cancelled
        self._open: dict[str, Future[None]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {"elicitation/create": Handler(self._create, math.inf, _CANCEL)}

    def complete(self, params: Any, size: int) -> None:
        if isinstance(key := dig(params, "elicitationId"), str):
            completion = self._open.pop(key, None)
            if completion is not None and completion.set_running_or_notify_cancel():
                completion.set_result(None)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].cancel()

    async def _create(self, params: Any) -> dict[str, Any]:
        if self._is_cancelled(params):
            return _CANCEL
        mode = dig(params, "mode")
        if mode == "form" and self._form is not None:
            with self._asking(params):
                return await self._ask_form(self._form, params)
        if mode == "url" and self._url is not None:
            with self._asking(params):
                return await self._ask_url(self._url, params)
        raise RpcError(INVALID_PARAMS, "This elicitation mode was not advertised")

    async def _ask_form(self, handler: FormHandler, params: Any) -> dict[str, Any]:
        asked = decode_params(models.ElicitationFormMode, params)
        schema = asked.requested_schema
        fields, required = schema.properties, schema.required or []
        request = FormRequest(
            self._agent_name(), asked.message, fields, required, asked.session_id, asked
        )
        values: FormAnswer = await resolved(handler(request))
        if not isinstance(values, Mapping):
            return _action(values, ("decline", "cancel"))
        if problems := request.problems(values):
            listed = "; ".join(f"{excerpt(name)} {problem}" for name, problem in problems.items())
            raise ValueError(f"The form's answer was not sent: {listed}.")
        return {"action": "accept", "content": request._as_sent(values)}

    async def _ask_url(self, handler: UrlHandler, params: Any) -> dict[str, Any]:
        asked = decode_params(models.ElicitationUrlMode, params)
        host, warnings = _inspect_url(asked.url)
        request = UrlRequest(
            self._agent_name(), asked.message, asked.url, host, warnings, asked.session_id, asked
        )
        if len(self._open) >= _MAX_OPEN_URLS:
            self._open.pop(next(iter(self._open))).cancel()
        self._open[asked.elicitation_id] = request.completion
        choice: object = None
        try:
            choice = await resolved(handler(request))
        finally:
            if choice != "accept":
                self._open.pop(asked.elicitation_id, request.completion).cancel()
        return _action(choice, ("accept", "decline", "cancel"))


def _action(choice: object, allowed: tuple[str, ...]) -> dict[str, Any]:
    if choice not in allowed:
        kind = type(choice).__name__
        raise ValueError(f"An elicitation handler returned a {kind} that is none of {allowed}.")
    return {"action": choice}
