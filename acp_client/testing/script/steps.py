"""What a scripted agent can do. A step is plain data, so a script can cross to another process.

Any string in a step may hold `{{session}}`, `{{cwd}}`, `{{prompt}}`, `{{pid}}`, `{{n}}` (a repeat's
count, from 0), the `{{id}}` or `{{params}}` of the message being served, or a field of an earlier
answer from the client, such as `{{content}}` or `{{terminalId}}`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from ...base.paths import StrPath
from ...errors import INTERNAL_ERROR
from .fields import check_fields

Json: TypeAlias = Mapping[str, object]


class Step:
    """The base of every step."""

    __slots__ = ()

    def __attrs_post_init__(self) -> None:
        name = type(self).__name__
        check_fields(self, name)
        for field in ("seconds", "every", "times", "done"):
            if not (value := getattr(self, field, None) or 0) >= 0:
                raise ValueError(f"{name}: {field} must be zero or more, not {value!r}.")


def as_steps(steps: Iterable[Step | Json]) -> tuple[Step, ...]:
    """Check a list of steps, reading those that are in their JSON form."""
    if isinstance(steps, str | Step | Mapping):
        raise TypeError(f"A script is a list of steps, such as [Say('hi')], not {steps!r}.")
    return tuple([step if isinstance(step, Step) else _from_json(step) for step in steps])


def to_json(step: Any) -> dict[str, object]:
    """Return a step's JSON form, one level deep."""
    if Step not in type(step).__bases__:
        raise TypeError(f"A script holds only steps and JSON values, not {step!r}.")
    return {"step": type(step).__name__, **attrs.asdict(step, recurse=False)}


def _from_json(raw: object) -> Step:
    fields = dict(raw) if isinstance(raw, Mapping) else {}
    kind = globals().get(str(fields.pop("step", None)))
    if not (isinstance(kind, type) and Step in kind.__bases__):
        raise TypeError(f"{raw!r} is not a step. Use Say, CallTool or another of the testing kit.")
    step: Step = kind(**fields)
    return step


def _as_text(data: bytes | str) -> str:
    return data.decode(errors="surrogateescape") if isinstance(data, bytes | bytearray) else data


def _as_path(path: StrPath) -> str:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


@attrs.frozen
class Say(Step):
    """Send one chunk of the answer: `text`, `times` over."""

    text: str
    times: int = 1


@attrs.frozen
class Think(Step):
    text: str


@attrs.frozen
class CallTool(Step):
    """Open a tool call, run `steps` inside it, and end it with `status`. `None` leaves it open.

    With `ask`, a refusal fails the call and skips the steps. `diff` is the old and new text of
    `path`.
    """

    title: str
    steps: tuple[Step, ...] = attrs.field(default=(), converter=as_steps)
    kind: str = "other"
    id: str | None = None
    input: Json | None = None
    output: str | None = None
    path: str | None = attrs.field(default=None, converter=attrs.converters.optional(_as_path))
    diff: tuple[str | None, str] | None = None
    ask: bool = False
    status: str | None = "completed"

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.diff is not None and self.path is None:
            raise ValueError("A tool call with a diff needs the path that it changes.")


@attrs.frozen
class AskPermission(Step):
    """Ask, then run `allowed` or `refused`. `options` maps each option's id to its kind."""

    title: str = "Run a tool"
    allowed: tuple[Step, ...] = attrs.field(default=(), converter=as_steps)
    refused: tuple[Step, ...] = attrs.field(default=(), converter=as_steps)
    kind: str = "other"
    options: Mapping[str, str] | None = None


@attrs.frozen
class ReadFile(Step):
    """Read through the client, if it offers that. A relative path starts at the session's `cwd`."""

    path: str = attrs.field(converter=_as_path)
    line: int | None = None
    limit: int | None = None


@attrs.frozen
class WriteFile(Step):
    """Write through the client, if it offers that."""

    path: str = attrs.field(converter=_as_path)
    content: str


@attrs.frozen
class RunTerminal(Step):
    """Create a terminal, wait for it, fetch its output and release it, if the client offers it."""

    command: str = attrs.field(converter=_as_path)
    args: Sequence[str] = ()
    output_limit: int | None = None


@attrs.frozen
class Elicit(Step):
    """Ask for a form with these `properties`, or a visit to `url`, if the client offers that."""

    message: str
    properties: Json | None = None
    url: str | None = None


@attrs.frozen
class Plan(Step):
    """Report a plan, of which the first `done` entries are completed."""

    entries: Sequence[str]
    done: int = 0


@attrs.frozen
class Usage(Step):
    """Report the tokens in the context, and the session's cost so far in US dollars."""

    used: int
    size: int = 200_000
    cost: float | None = None


@attrs.frozen
class Sleep(Step):
    seconds: float


@attrs.frozen
class Stall(Step):
    """Do nothing until cancelled."""


@attrs.frozen
class WaitFor(Step):
    """Wait for a message of this method from the client. Each message lets one such step pass."""

    method: str


@attrs.frozen
class Repeat(Step):
    """Run `steps` `times` over, or for ever, sleeping `every` seconds before each round."""

    steps: tuple[Step, ...] = attrs.field(converter=as_steps)
    times: int | None = None
    every: float = 0.0


@attrs.frozen
class Flood(Step):
    """Send `times` chunks as fast as the client reads them. They are left out of a replay."""

    times: int
    text: str = "{{n}} "


@attrs.frozen
class Background(Step):
    """Start `steps` beside the rest. They outlive the turn, and no cancel reaches them."""

    steps: tuple[Step, ...] = attrs.field(converter=as_steps)


@attrs.frozen
class Once(Step):
    """Run `steps` only the first time that any connection or process of the agent gets here."""

    steps: tuple[Step, ...] = attrs.field(converter=as_steps)


@attrs.frozen
class Stop(Step):
    """End the turn. Steps after this one trail it."""

    reason: str = "end_turn"


@attrs.frozen
class Fail(Step):
    """End the turn, or answer the request, with an error."""

    message: str = "Internal error"
    code: int = INTERNAL_ERROR
    data: object = None


@attrs.frozen
class Reply(Step):
    """Answer the request now: with `result` and nothing else, or as the agent normally does."""

    result: object = None


@attrs.frozen
class NoReply(Step):
    """Never answer the request, nor end its turn."""


@attrs.frozen
class IgnoreCancel(Step):
    """From here on, carry on when the turn or request is cancelled."""


@attrs.frozen
class StopReading(Step):
    """Leave the client's messages unread for `seconds`, while the next steps run."""

    seconds: float = math.inf


@attrs.frozen
class Crash(Step):
    """Exit at once, after what was already sent."""

    code: int = 1
    stderr: str = ""


@attrs.frozen
class SendUpdate(Step):
    """Send any session update, as it is, for this session or another."""

    update: Json
    session: str = "{{session}}"


@attrs.frozen
class SendRequest(Step):
    """Send any request, with the next id or this one."""

    method: str
    params: object = None
    id: int | str | None = None
    wait: bool = True


@attrs.frozen
class SendNotification(Step):
    method: str
    params: object = None


@attrs.frozen
class SendBytes(Step):
    """Write `data`, `times` over, to the client. No newline is added."""

    data: str = attrs.field(converter=_as_text)
    times: int = 1


@attrs.frozen
class WriteStderr(Step):
    text: str
    times: int = 1
