"""Asking the user for input, by a form or a web page."""

import re
from collections.abc import Iterator
from urllib.parse import SplitResult, urlsplit

from ...agents.entry import is_local_http
from ...protocol.raw import Raw, items, obj, show, string, strings
from ..traffic.credentials import IN_URL
from ..traffic.events import Event
from ..traffic.transcript import Transcript, id_key
from .base import Area, Findings

elicitation = Area("elicitation", page="elicitation")

CREATE, _COMPLETE = "elicitation/create", "elicitation/complete"
_SECRET_FIELD = re.compile(r"password|passphrase|api.?key|access.?token|private.?key|cvv", re.I)


def _in_mode(t: Transcript, mode: str) -> list[Event]:
    return [event for event in t.named(CREATE) if event.params.get("mode") == mode]


def _fields(t: Transcript) -> Iterator[tuple[Event, str, Raw]]:
    for event in _in_mode(t, "form"):
        for name, field in obj(obj(event.params.get("requestedSchema")).get("properties")).items():
            yield event, name, obj(field)


def _urls(t: Transcript) -> Iterator[tuple[Event, SplitResult]]:
    for event in _in_mode(t, "url"):
        try:
            yield event, urlsplit(string(event.params.get("url")))
        except ValueError:
            yield event, urlsplit("")


elicitation.gate(
    "form-gate", "A form is sent", "elicitation.form", lambda t: _in_mode(t, "form"), at="mode"
)
elicitation.gate(
    "url-gate", "A URL is sent", "elicitation.url", lambda t: _in_mode(t, "url"), at="mode"
)
elicitation.shape("request-shape", f"`{CREATE}` matches", CREATE)
elicitation.shape("complete-shape", f"`{_COMPLETE}` matches", _COMPLETE)


@elicitation.rule("must", at="properties")
def flat_form(t: Transcript) -> Findings:
    """A form has no nested objects. Flatten them to strings, numbers, booleans and enums."""
    for event, name, field in _fields(t):
        nested = "object" in (field.get("type"), obj(field.get("items")).get("type"))
        yield event, nested and f"{show(name)} holds an object."


@elicitation.rule("should", at="required")
def required_fields_exist(t: Transcript) -> Findings:
    """A form requires only fields that it has. Otherwise it can never be submitted."""
    for event in _in_mode(t, "form"):
        form = obj(event.params.get("requestedSchema"))
        for name in items(form.get("required")):
            missing = string(name) not in obj(form.get("properties"))
            yield event, missing and f"{show(name)} is not a field."


@elicitation.rule("should", at="default")
def default_is_a_choice(t: Transcript) -> Findings:
    """An enum's default is one of its values. Clients fill it in as it is."""
    for event, name, field in _fields(t):
        choices = items(field.get("enum")) + strings(field.get("oneOf"), "const")
        if choices and field.get("default") is not None:
            yield event, field["default"] not in choices and f"The default of {show(name)} is not."


# The specification says MUST NOT, but a field's name is only a hint of what it is for.
@elicitation.rule("should", at="properties")
def no_secret_fields(t: Transcript) -> Findings:
    """A form does not ask for a secret. Use URL mode, or do without."""
    for event, name, field in _fields(t):
        secret = field.get("type") == "string" and _SECRET_FIELD.search(name)
        yield event, bool(secret) and f"{show(name)} looks like a credential."


@elicitation.rule("note", at="message")
def no_links_in_forms(t: Transcript) -> Findings:
    """A form holds no link to follow. Use URL mode, where the user sees and approves the host."""
    for event in _in_mode(t, "form"):
        linked = re.search(r"https?://", string(event.params.get("message")))
        yield event, bool(linked) and "Its message has a URL."


@elicitation.rule("should", at="url")
def https(t: Transcript) -> Findings:
    """An elicitation's URL uses HTTPS. Plain HTTP is for the loopback address only."""
    for event, url in _urls(t):
        is_safe = url.scheme == "https" or is_local_http(url)
        yield event, not is_safe and f"Its scheme is {show(url.scheme)}."


@elicitation.rule("must", at="url")
def no_credentials_in_url(t: Transcript) -> Findings:
    """An elicitation's URL holds no credential. Identify the user on the page itself."""
    for event in _in_mode(t, "url"):
        leaks = bool(IN_URL.search(string(event.params.get("url"))))
        yield event, leaks and "It has a password, key or token."


@elicitation.rule("must", at="elicitationId")
def id_unique(t: Transcript) -> Findings:
    """Open elicitations have distinct ids. Generate a random one for each."""
    open_until: dict[str, int] = {}
    requests = {request.request: request for request in t.requests(CREATE)}
    for event in sorted((*requests, *t.named(_COMPLETE)), key=lambda event: event.index):
        if name := string(event.params.get("elicitationId")):
            if request := requests.get(event):
                clash = open_until.get(name, -1) > event.index
                yield event, clash and f"{show(name)} is still open."
                over = request.response and request.result.get("action") != "accept"
                open_until[name] = request.last.index if over else len(t.events)
            else:
                open_until.pop(name, None)


@elicitation.rule("must", at="elicitationId")
def completes_known_id(t: Transcript) -> Findings:
    """A completion names a URL elicitation of this client. Send the id that the request had."""
    known = {string(event.params.get("elicitationId")) for event in _in_mode(t, "url")}
    for event in t.named(_COMPLETE):
        name = string(event.params.get("elicitationId"))
        yield event, name not in known and f"{show(name)} was never requested."


@elicitation.rule("should", at="requestId")
def scope_exists(t: Transcript) -> Findings:
    """An elicitation's `requestId` names a request of the client. Otherwise use `sessionId`."""
    ids = {id_key(call.request.message["id"]) for call in t.sent}
    for event in t.named(CREATE):
        given = event.params.get("requestId")
        unknown = given is not None and id_key(given) not in ids
        yield event, unknown and f"The client sent no request {show(given)}."


elicitation.survives(
    "must", "decline-handled", "A turn ends after the user declines. Go on without the answer."
)
elicitation.survives(
    "must", "cancel-handled", "A turn ends after the user dismisses a form. There is no `content`."
)
elicitation.survives(
    "must",
    "error-handled",
    "A turn ends after an elicitation fails. Treat the error as a dismissal.",
)
elicitation.survives(
    "must",
    "unknown-action-handled",
    "A turn ends after an action that the agent does not know. Treat it as a dismissal.",
    page="schema",
)
