"""Shows a turn as it runs: as text for a person, or as JSON Lines for a program.

Output is written once for each batch of updates, and reading waits for it, so a slow reader of
stdout holds the agent's timer rather than filling memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

import trio

from ... import models
from ...base.text import excerpt
from ...errors import AcpError
from ...protocol.convert import encode
from ...state.entries import ToolCallState
from ..base.output import OUTPUT, json_line
from ..base.tasks import beside
from ..base.verdict import remarks
from .diffs import diff_lines
from .screen import DIFF_COLOURS, Screen

if TYPE_CHECKING:
    from ...api.session import Session
    from ...protocol.prompt import Prompt
    from ...state.result import TurnResult

_TICK_SECONDS = 0.2
_DIFF_LINES = 40
_OUTPUT_LINES = 10
_LINE_LENGTH = 500
_STATUS_COLOURS = {"completed": "green", "failed": "red"}
_STEP_MARKS = {"completed": "x", "in_progress": ">", "cancelled": "-"}


class View:
    """The answer on stdout and, with `progress`, the agent's work on stderr."""

    def __init__(self, screen: Screen, *, progress: bool, advice: str = "") -> None:
        """`advice` follows a list of refusals."""
        self._advice = advice
        self.screen = screen
        self._progress = progress
        self._heard_at = 0.0
        self._calls: dict[str, ToolCallState] = {}
        self._open: dict[str, ToolCallState] = {}
        self._shown_diffs: dict[str, int] = {}
        self._plan: list[tuple[str, str]] = []
        self._messages: dict[str | None, list[str]] = {}
        self._thinking = False
        self._message_id: str | None = None
        self._begun_calls: set[str] = set()
        self._drawers: dict[str, Callable[[Any], None]] = {
            "agent_message": self._draw_whole_message,
            "notice": self._draw_notice,
            "tool_call": self._note_tool_call,
            "tool_call_update": self._note_tool_call,
        }
        if progress:
            self._drawers |= {
                "tool_call": self._draw_tool_call,
                "tool_call_update": self._draw_tool_call,
                "tool_call_content_chunk": self._add_tool_content,
                "plan": self._draw_plan,
                "plan_update": lambda update: self._draw_plan(update.plan),
            }

    async def follow(
        self, session: Session, prompt: Prompt, schema: dict[str, object] | None = None
    ) -> TurnResult:
        """Run one turn, and show it. Its last lines are left for the caller to flush.

        The turn's deadline also bounds the wait for whoever reads our output.
        """
        result = partial = None
        self.heard()
        OUTPUT.give_up_in(session.timeouts.deadline.seconds)
        try:
            if self._progress and self.screen.is_live:
                result = await beside(
                    lambda: self._stream(session, prompt, schema),
                    lambda: self._keep_status(session),
                )
            else:
                result = await self._stream(session, prompt, schema)
        except AcpError as error:
            partial = error.partial
            raise
        finally:
            self._draw_end(result)
            if ended := result or partial:
                for remark in remarks(ended, self._advice):
                    self.screen.note(remark, fg="yellow")
        assert result is not None
        return result

    def heard(self) -> None:
        """Start the count of silence again."""
        self._heard_at = trio.current_time()

    def draw_diffs(self, call: ToolCallState, most: int = _DIFF_LINES) -> bool:
        """Draw the call's diffs, unless just those were drawn before, and say if it has any."""
        lines = diff_lines(call.content)
        shown = list(islice(lines, most))
        if shown and self._shown_diffs.get(call.tool_call_id) != hash(tuple(shown[:_DIFF_LINES])):
            self._shown_diffs[call.tool_call_id] = hash(tuple(shown[:_DIFF_LINES]))
            for line in shown:
                cut = f" ... ({len(line):,} characters)" * (len(line) > _LINE_LENGTH)
                self.screen.note(f"    {line[:_LINE_LENGTH]}{cut}", fg=DIFF_COLOURS.get(line[:1]))
            if more := sum(1 for _ in lines):
                self.screen.note(f"    ... and {more:,} more lines", dim=True)
        return bool(shown)

    async def _stream(
        self, session: Session, prompt: Prompt, schema: dict[str, object] | None
    ) -> TurnResult:
        async with session.stream(prompt, output=schema) as turn:
            while batch := await turn.next_batch():
                try:  # `async with` would cost a pass of the loop for each batch
                    self.screen.turn.acquire_nowait()
                except trio.WouldBlock:
                    await self.screen.turn.acquire()
                try:
                    self._draw(batch)
                    await self.screen.flush()
                finally:
                    self.screen.turn.release()
                self.heard()
        return turn.result

    def _draw(self, batch: list[models.SessionUpdate]) -> None:
        chunk_class, text_class = models.AgentMessageChunk, models.TextContent
        run: list[str] = []
        message_id = None
        for update in batch:
            if type(update) is chunk_class:
                if update.message_id != message_id:
                    self._draw_text(message_id, run)
                    message_id = update.message_id
                if type(content := update.content) is text_class:
                    run.append(content.text)
                else:
                    self._draw_text(message_id, run)
                    self._draw_block(content)
            elif drawer := self._drawers.get(getattr(update, "session_update", "")):
                self._draw_text(message_id, run)
                drawer(update)
        self._draw_text(message_id, run)
        self._thinking = getattr(batch[-1], "session_update", "").startswith("agent_thought")

    def _draw_text(self, message_id: str | None, run: list[str]) -> None:
        if run:
            text = "".join(run)
            run.clear()
            self._note_message(message_id, text)
            self.screen.answer(text)
            if message_id is not None:
                self._messages.setdefault(message_id, []).append(text)

    def _note_message(self, message_id: str | None, text: str) -> None:
        if text and message_id is not None:
            if self._message_id not in (None, message_id):
                self.screen.part_answer()
            self._message_id = message_id

    def _note_tool_call(self, update: models.ToolCall | models.ToolCallUpdate) -> None:
        if update.tool_call_id not in self._begun_calls:
            self._begun_calls.add(update.tool_call_id)
            self.screen.part_answer()

    def _draw_block(self, block: models.ContentBlock) -> None:
        kind = getattr(block, "type", "content")
        uri = getattr(getattr(block, "resource", block), "uri", None)
        self.screen.note(f"[{kind}] {excerpt(uri or 'not shown: --json has it')}", dim=True)

    def _draw_whole_message(self, update: models.AgentMessage) -> None:
        if update.content is models.UNSET:
            return
        blocks = update.content or []
        text = "".join([block.text for block in blocks if isinstance(block, models.TextContent)])
        before = "".join(self._messages.pop(update.message_id, []))
        self._messages[update.message_id] = [text]
        self._note_message(update.message_id, text.removeprefix(before))
        if not text.startswith(before):
            self.screen.end_answer()
            self.screen.note("The agent replaced that message.", dim=True)
        self.screen.answer(text.removeprefix(before))

    def _draw_notice(self, notice: models.Notice) -> None:
        text = ": ".join(filter(None, [notice.title, notice.description]))
        self.screen.note(f"[{excerpt(notice.severity)}] {excerpt(text, 2000)}", fg="yellow")

    def _draw_tool_call(self, update: models.ToolCall | models.ToolCallUpdate) -> None:
        self._note_tool_call(update)
        key = update.tool_call_id
        before = self._calls.get(key)
        was_open = before is None or before.is_open
        call = self._calls[key] = before or ToolCallState(key)
        call.apply(update)
        if call.is_open:
            self._open[key] = call
            return
        self._open.pop(key, None)
        if was_open:
            self._draw_outcome(call, call.status)
            self._draw_output(call)
        self.draw_diffs(call)
        call.content, call.raw_input, call.raw_output = [], None, None

    def _add_tool_content(self, update: models.ToolCallContentChunk) -> None:
        if call := self._open.get(update.tool_call_id):
            call.content.append(update.content)

    def _draw_outcome(self, call: ToolCallState, status: str) -> None:
        title = excerpt(call.title or call.name or call.kind)
        title += f" (exit code {call.exit_code})" * (call.exit_code is not None)
        self.screen.note(f"[{status}] {title}", fg=_STATUS_COLOURS.get(status, "yellow"))

    def _draw_output(self, call: ToolCallState) -> None:
        """Draw why the call failed, or the end of what its command printed."""
        is_command = call.kind == "execute" or call.exit_code is not None
        lines = (call.failure or (call.output if is_command else "")).rstrip().split("\n")
        if len(lines) > _OUTPUT_LINES:
            self.screen.note(f"    ... {len(lines) - _OUTPUT_LINES:,} earlier lines", dim=True)
        for line in filter(None, lines[-_OUTPUT_LINES:]):
            self.screen.note(f"    {line[:_LINE_LENGTH]}", dim=True)

    def _draw_plan(self, plan: models.Plan | models.PlanUpdateContent) -> None:
        if isinstance(plan, models.PlanMarkdown):
            self.screen.note(f"Plan:\n{plan.content}", fg="cyan")
        elif not isinstance(plan, models.Unknown):
            steps = [(entry.status, entry.content) for entry in plan.entries]
            if steps and steps != self._plan:
                lines = [f"  [{_STEP_MARKS.get(state, ' ')}] {excerpt(t)}" for state, t in steps]
                self.screen.note("\n".join(["Plan:", *lines]), fg="cyan")
            self._plan = steps

    def _draw_end(self, result: TurnResult | None) -> None:
        self.screen.status("")
        self.screen.end_answer()
        for call in self._open.values():
            self._draw_outcome(call, "unfinished")
        for held in (self._calls, self._open, self._shown_diffs, self._messages, self._begun_calls):
            held.clear()
        self._message_id = None

    async def _keep_status(self, session: Session) -> None:
        while True:
            await trio.sleep(_TICK_SECONDS)
            async with self.screen.turn:
                self.screen.status(self._status(session))
                await self.screen.flush()

    def _status(self, session: Session) -> str:
        parts = ["Thinking."] * self._thinking
        if (silent := int(trio.current_time() - self._heard_at)) >= 1:
            limit = (session.timeouts.tool if self._open else session.timeouts.silence).seconds
            parts.append(f"Silent for {silent} s{f' of {limit:g}' * (limit < math.inf)}.")
        if self._open:
            parts.append(f"Running: {excerpt(next(reversed(self._open.values())).title)}")
        return " ".join(parts)


class ValueView(View):
    """The checked answer on stdout, as a line of JSON, and none of the agent's words."""

    def _draw_text(self, message_id: str | None, run: list[str]) -> None:
        run.clear()

    def _draw_whole_message(self, update: models.AgentMessage) -> None:
        pass

    def _draw_end(self, result: TurnResult | None) -> None:
        super()._draw_end(result)
        if result is not None:
            self.screen.data(json_line(result.output))


class JsonView(View):
    """Each update as a line of JSON on stdout."""

    def _draw(self, batch: list[models.SessionUpdate]) -> None:
        lines = [json_line({"type": "update", "update": encode(update)}) for update in batch]
        self.screen.data("".join(lines))
