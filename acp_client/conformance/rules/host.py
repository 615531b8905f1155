"""What a v1 agent asks of the client's files and terminals."""

from collections.abc import Iterator

from ...protocol.raw import is_absolute, is_inside, items, show, string
from ..traffic.events import Event, Exchange
from ..traffic.transcript import Transcript
from .base import Area, Findings, relative
from .tools import contents

fs = Area("fs", page="file-system", only=1)
terminal = Area("terminal", page="terminals", only=1)

_READ, _WRITE = "fs/read_text_file", "fs/write_text_file"
_CREATE, _RELEASE = "terminal/create", "terminal/release"
TERMINAL_USES = ("terminal/output", "terminal/wait_for_exit", "terminal/kill", _RELEASE)

fs.gate("read-gate", f"`{_READ}` is called", "fs.readTextFile", lambda t: t.named(_READ))
fs.gate("write-gate", f"`{_WRITE}` is called", "fs.writeTextFile", lambda t: t.named(_WRITE))
fs.shape("read-shape", f"`{_READ}` matches", _READ)
fs.shape("write-shape", f"`{_WRITE}` matches", _WRITE)


def _paths(t: Transcript) -> list[Event]:
    return [*t.named(_READ), *t.named(_WRITE)]


def _within_roots(t: Transcript, events: list[Event], key: str) -> Findings:
    for event in events:
        path, setup = string(event.params.get(key)), t.sessions.get(event.session)
        if setup and is_absolute(path):
            roots = [setup.params.get("cwd"), *items(setup.params.get("additionalDirectories"))]
            outside = not any(is_inside(path, string(root)) for root in roots)
            yield event, outside and f"{show(path)} is outside the session's folders."


@fs.rule("must", at="path")
def absolute_paths(t: Transcript) -> Findings:
    """A file's path is absolute. Resolve the model's path against the session's `cwd`."""
    return ((event, relative(event.params.get("path"))) for event in _paths(t))


@fs.rule("should", at="line")
def lines_from_one(t: Transcript) -> Findings:
    """A read's `line` counts from 1. Leave it out to start at the top."""
    for event in t.named(_READ):
        if event.params.get("line") is not None:
            yield event, event.params["line"] == 0 and "line is 0."


@fs.rule("should", page="session-setup", at="path")
def inside_roots(t: Transcript) -> Findings:
    """Files are within the session's folders. Keep your own files out of the client's hands."""
    return _within_roots(t, _paths(t), "path")


fs.survives(
    "must",
    "errors-handled",
    "A turn ends although the client fails its file and terminal requests. Fail the tool call.",
    page="overview",
)

terminal.gate(
    "gate",
    "`terminal/*` is called",
    "terminal",
    lambda t: [event for method in (_CREATE, *TERMINAL_USES) for event in t.named(method)],
)
terminal.shape("create-shape", f"`{_CREATE}` matches", _CREATE)
terminal.shape("request-shape", "The other terminal requests match", *TERMINAL_USES)


def _created(t: Transcript) -> dict[str, Exchange]:
    return {string(each.result.get("terminalId")): each for each in t.requests(_CREATE) if each.ok}


def _releases(t: Transcript) -> dict[str, Event]:
    return {_id(event): event for event in reversed(t.named(_RELEASE))}


def _id(event: Event) -> str:
    return string(event.params.get("terminalId"))


def _uses(t: Transcript) -> Iterator[Event]:
    return (request.request for request in t.requests(*TERMINAL_USES))


@terminal.rule("must", at="cwd")
def absolute_cwd(t: Transcript) -> Findings:
    """A terminal's `cwd` is absolute. Resolve it against the session's."""
    for event in t.named(_CREATE):
        if event.params.get("cwd") is not None:
            yield event, relative(event.params["cwd"])


@terminal.rule("should", page="session-setup", at="cwd")
def cwd_inside_roots(t: Transcript) -> Findings:
    """A command runs within the session's folders. Default to the session's `cwd`."""
    return _within_roots(t, t.named(_CREATE), "cwd")


@terminal.rule("should", at="terminalId")
def id_known(t: Transcript) -> Findings:
    """A request names a terminal that was created. Use the id in the `terminal/create` result."""
    created = _created(t)
    for event in _uses(t):
        yield event, _id(event) not in created and f"There is no terminal {show(_id(event))}."


@terminal.rule("should", at="terminalId")
def unused_after_release(t: Transcript) -> Findings:
    """A released terminal is not used again. Fetch its output first, and release it once."""
    releases, created = _releases(t), _created(t)
    for event in _uses(t):
        if (release := releases.get(_id(event))) and (made := created.get(_id(event))):
            late = made.last.index < release.index < event.index
            yield event, late and f"{event.method} follows the release."


@terminal.rule("must", at="terminalId")
def released(t: Transcript) -> Findings:
    """Every terminal is released, killed ones too. Release it in a `finally`."""
    releases = _releases(t)
    ended = {request for turn in t.turns if turn.end for request in turn.requests}
    # A command that still runs may be meant to outlast its turn.
    stopped = {
        _id(each.request)
        for each in t.requests(*TERMINAL_USES)
        if each.ok and (each.method != "terminal/output" or each.result.get("exitStatus"))
    }
    for name, request in _created(t).items():
        if name in releases or (request in ended and name in stopped):
            yield request.last, name not in releases and f"{show(name)} was never released."


@terminal.rule("must", page="schema", at="terminalId")
def shown_before_release(t: Transcript) -> Findings:
    """A terminal is put in a tool call before its release. Embed it as soon as it is created."""
    releases, seen = _releases(t), set()
    for event, item in contents(t, "terminal"):
        name = string(item.get("terminalId"))
        if name in releases and name not in seen and not event.replayed:
            yield event, releases[name].index < event.index and f"{show(name)} is released."
        seen.add(name)


@terminal.rule("should", page="schema", at="terminalId")
def shown_exists(t: Transcript) -> Findings:
    """A tool call shows only terminals from `terminal/create`. Send other output as text."""
    created = _created(t)
    for event, item in contents(t, "terminal"):
        if not event.replayed:
            name = string(item.get("terminalId"))
            yield event, name not in created and f"The client made no terminal {show(name)}."
