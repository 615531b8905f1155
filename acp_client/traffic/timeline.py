"""Folds the lines of a recording into the steps that a person would name.

A request and its answer are one step, as are a tool call and its updates, and a run of chunks.
Every line belongs to exactly one step. Secrets are masked here, since an editor's log has them;
making text safe for a terminal or a page is left to whoever draws it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import attrs
import orjson

from ..base.text import counted, duration
from ..protocol.raw import Raw, obj, session_id_of
from ..recording import Direction, Masker, Record
from . import wording
from .wording import words

if TYPE_CHECKING:
    from ..conformance import Failure

Kind = Literal["prompt", "end", "text", "tool", "question", "call", "notice", "noise", "silence"]

SILENCE_SECONDS = 5.0

_QUESTIONS = {"session/request_permission": "permission", "elicitation/create": "question"}
_SPEECH = {"agent_message": "says", "agent_thought": "thinks", "user_message": "user"}
_HIDDEN = b"(A chunk of a text that holds a secret.)"
_UNFINISHED = ("pending", "in_progress")


@attrs.define(eq=False)
class Step:
    kind: Kind
    name: str
    direction: Direction
    session: str | None
    start: float
    end: float
    lines: list[int] = attrs.Factory(list)
    """The positions of its records."""
    pieces: list[str] = attrs.Factory(list)
    outcome: str = ""
    went_wrong: bool = False
    failures: list[Failure] = attrs.Factory(list)
    closing: Step | None = None
    """For a prompt, the step that ended its turn."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def took(self) -> str:
        seconds = (self.closing or self).end - self.start
        return duration(seconds) if seconds >= 0.001 else ""

    @property
    def sender(self) -> str:
        return "" if self.kind == "silence" else "agent" if self.direction == "in" else "client"


@attrs.frozen
class Timeline:
    name: str
    records: list[Record]
    steps: list[Step]
    sessions: dict[str | None, int]
    """Each session's number, from 1, in order of appearance."""

    @property
    def seconds(self) -> float:
        return max((step.end for step in self.steps), default=0)

    @property
    def failures(self) -> list[Failure]:
        return sorted((f for step in self.steps for f in step.failures), key=lambda f: f.index)

    def of_kind(self, kind: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]

    def summary(self) -> str:
        counts = {
            "message": len(self.records),
            "session": len(self.sessions),
            "turn": len(self.of_kind("prompt")),
            "tool call": len(self.of_kind("tool")),
            "question": len(self.of_kind("question")),
            "silence": len(self.of_kind("silence")),
        }
        text = ", ".join(counted(number, noun) for noun, number in counts.items())
        return text + (f", in {duration(self.seconds)}" if self.seconds else ", no times")


def build(
    name: str,
    records: Iterable[Record],
    failures: Iterable[Failure] = (),
    silence_seconds: float = SILENCE_SECONDS,
) -> Timeline:
    masker, builder = Masker(str), _Builder(silence_seconds)
    masked = [_masked(record, masker) for record in records]
    step_of = [builder.add(index, record) for index, record in enumerate(masked)]
    for failure in failures:
        step_of[failure.index].failures.append(failure)
    for step in builder.steps:
        if len(step.pieces) > 1:
            whole = step.text
            step.pieces = [masker.text(whole)]
            for index in step.lines if step.text != whole else ():
                masked[index] = attrs.evolve(masked[index], message=None, raw=_HIDDEN)
    ids = dict.fromkeys(step.session for step in builder.steps if step.session is not None)
    return Timeline(name, masked, builder.steps, {key: n for n, key in enumerate(ids, 1)})


def _masked(record: Record, masker: Masker) -> Record:
    if record.message is not None and masker.can_pass(record.direction, record.raw):
        return record
    raw, is_object = masker.clean(record.direction, record.raw)
    if raw == record.raw:
        return record
    return Record(record.t, record.direction, orjson.loads(raw) if is_object else None, raw)


@attrs.define
class _Session:
    """What is under way in one session, or outside any."""

    last_t: float = 0
    last_step: Step | None = None
    run: object = None
    """What the next update must have in common with `last_step` to be part of it."""
    prompts: list[Step] = attrs.Factory(list)
    requests: dict[Step, None] = attrs.Factory(dict)
    tools: dict[str, Step] = attrs.Factory(dict)
    running: dict[Step, None] = attrs.Factory(dict)

    def awaited(self) -> str:
        """Say who owes what, or nothing if nobody does."""
        if request := next(reversed(self.requests), None):
            side = "client" if request.direction == "in" else "agent"
            return f"waiting for the {side} to answer {request.name}"
        if self.prompts and (tool := next(reversed(self.running), None)):
            return f"nothing from the agent during: {tool.text}"
        return "nothing from the agent, and no tool call is open" if self.prompts else ""


class _Builder:
    def __init__(self, silence_seconds: float) -> None:
        self.steps: list[Step] = []
        self._silence_seconds = silence_seconds
        self._sessions: dict[str | None, _Session] = defaultdict(_Session)
        self._asked: dict[tuple[Direction, str], tuple[Step, str, Raw]] = {}
        self._record = Record(0, "in", None, b"")
        self._session_id: str | None = None
        self._session = _Session()

    def add(self, index: int, record: Record) -> Step:
        self._record, message = record, obj(record.message)
        method, params = message.get("method"), obj(message.get("params"))
        if method == "initialize":  # another connection
            self._sessions.clear()
            self._asked.clear()
        if isinstance(method, str):
            self._enter(session_id_of(params))
            if "id" in message:
                step = self._request(method, params, message["id"])
            elif method == "session/update" and isinstance(params.get("update"), dict):
                step = self._update(params["update"])
            else:
                step = self._new("notice", method, wording.of_request(method, params))
        elif "result" in message or "error" in message:
            step = self._response(message)
        else:
            # Stray output is no sign of life, so it ends no silence.
            self._session_id, self._session = None, _Session()
            step = self._new("noise", "not JSON-RPC", record.raw.decode(errors="backslashreplace"))
        step.lines.append(index)
        step.end = record.t
        return step

    def _enter(self, session_id: str | None) -> None:
        t = self._record.t
        self._session_id = session_id
        self._session = session = self._sessions[session_id]
        if t - session.last_t >= self._silence_seconds and (awaited := session.awaited()):
            self._new("silence", "silence", awaited).start = session.last_t
        session.last_t = t

    def _new(self, kind: Kind, name: str, text: str) -> Step:
        record, session = self._record, self._session
        step = Step(kind, name, record.direction, self._session_id, record.t, record.t, [], [text])
        self.steps.append(step)
        session.last_step, session.run = step, None
        return step

    def _request(self, method: str, params: Raw, request_id: object) -> Step:
        text = wording.of_request(method, params)
        if method == "session/prompt":
            step = self._new("prompt", "prompt", text)
            self._session.prompts.append(step)
        else:
            if method in _QUESTIONS and (tool := self._session.tools.get(text)):
                text = tool.text  # it named the call by its id alone
            kind: Kind = "question" if method in _QUESTIONS else "call"
            step = self._new(kind, _QUESTIONS.get(method, method), text)
            self._session.requests[step] = None
        step.outcome = "never ended" if step.kind == "prompt" else "never answered"
        step.went_wrong = True
        self._asked[step.direction, words([request_id])] = step, method, params
        return step

    def _response(self, message: Raw) -> Step:
        asker: Direction = "out" if self._record.direction == "in" else "in"
        error, result = message.get("error"), obj(message.get("result"))
        asked = self._asked.pop((asker, words([message.get("id")])), None)
        self._enter(asked[0].session if asked else None)
        if not asked:
            step = self._new("call", "answer", f"to no open request: id {words(message.get('id'))}")
            step.outcome, step.went_wrong = "" if error is None else wording.of_error(error), True
            return step
        step, method, params = asked
        if step.kind == "prompt":
            # In v2 the answer is a receipt, and an update ends the turn.
            is_receipt = error is None and "messageId" in result and "stopReason" not in result
            return step if is_receipt or step.closing else self._end_turn(step, result, error)
        self._session.requests.pop(step, None)
        step.session = session_id_of(result) or step.session
        step.went_wrong = error is not None
        step.outcome = (
            wording.of_error(error)
            if step.went_wrong
            else wording.of_result(method, params, result)
        )
        return step

    def _end_turn(self, prompt: Step, result: Raw, error: object) -> Step:
        self._session.prompts.remove(prompt)
        self._session.running.clear()
        end = prompt.closing = self._new("end", "turn ends", "")
        end.outcome = words(result.get("stopReason")) if error is None else wording.of_error(error)
        end.went_wrong = end.outcome not in ("end_turn", "cancelled")
        prompt.outcome, prompt.went_wrong = "", False
        return end

    def _update(self, update: Raw) -> Step:
        session, kind = self._session, words(update.get("sessionUpdate"))
        if name := _SPEECH.get(kind.removesuffix("_chunk")):
            run = kind, update.get("messageId")
            return self._extend("text", name, wording.of_content(update.get("content")), run)
        if kind.startswith("tool_call"):
            return self._tool(update, is_new=kind == "tool_call")
        if kind == "terminal_output_chunk":
            return self._extend("notice", "terminal output", "", (kind, update.get("terminalId")))
        if kind == "state_update" and update.get("state") == "idle" and session.prompts:
            return self._end_turn(session.prompts[0], update, update.get("error"))
        name = kind.removesuffix("_update").replace("_", " ") or "update"
        return self._new("notice", name, wording.of_update(update))

    def _extend(self, kind: Kind, name: str, text: str, run: object) -> Step:
        session = self._session
        if (step := session.last_step) is not None and session.run == run:
            step.pieces.append(text)
        else:
            step, session.run = self._new(kind, name, text), run
        return step

    def _tool(self, update: Raw, is_new: bool) -> Step:
        session, call_id = self._session, words(update.get("toolCallId"))
        step = session.tools.get(call_id)
        if step is None or (is_new and step.outcome not in _UNFINISHED):
            step = session.tools[call_id] = self._new("tool", "tool", call_id)
            step.outcome = "pending"
        session.run = None
        if title := words(update.get("title")):
            step.pieces = [title]
        if kind := words(update.get("kind")):
            step.name = f"tool: {kind}"
        step.outcome = words(update.get("status")) or step.outcome
        step.went_wrong = step.outcome == "failed"
        if step.outcome in _UNFINISHED:
            session.running[step] = None
        else:
            session.running.pop(step, None)
        return step
