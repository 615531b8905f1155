"""Results and errors as JSON. Our own keys are in snake case, and the agent's values as it sent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...errors import AcpError, RequestTimeout, RpcError
from ...protocol.convert import encode
from ...state.entries import ToolCallState
from ...state.result import TurnResult
from .ending import describe

if TYPE_CHECKING:
    from ...state.changes import FileChange

_FAILURE_CHARACTERS = 2000


def result_record(result: TurnResult) -> dict[str, object]:
    return {
        "stop_reason": result.stop_reason,
        "text": result.text,
        "answer": result.answer,
        **({} if result.output is None else {"output": result.output}),
        "tool_calls": list(map(_call_record, result.tool_calls)),
        "refused": list(map(_call_record, result.refused)),
        "unasked": list(map(_call_record, result.unasked)),
        "usage": result.usage and encode(result.usage),
        "cost": result.cost and encode(result.cost),
    }


def _call_record(call: ToolCallState) -> dict[str, object]:
    named = {"id": call.tool_call_id, "title": call.title, "kind": call.kind, "status": call.status}
    known = {
        "paths": list(call.paths) or None,
        "exit_code": call.exit_code,
        "failure": call.failure[-_FAILURE_CHARACTERS:] or None,
    }
    return {**named, **{key: value for key, value in known.items() if value is not None}}


def changes_record(files: Sequence[FileChange], with_diff: bool) -> dict[str, object]:
    """A diff takes time, so ask for one on a thread."""
    record: dict[str, object] = {"changes": [{"path": f.name, "kind": f.kind} for f in files]}
    if with_diff:
        from ...changes.unified import diff_of

        record["diff"] = "".join(diff_of(each, exact_after=str) for each in files)
    return record


def error_record(error: AcpError) -> dict[str, object]:
    """Return the error, and the turn so far."""
    details: dict[str, object] = {"type": type(error).__name__, "message": describe(error)}
    if isinstance(error, RequestTimeout):
        # Not the advice about flags, since a batch's line may have set the timer.
        details |= {"message": str(error), "reason": error.reason, "timeout_ms": error.timeout_ms}
    elif isinstance(error, RpcError):
        details["code"] = error.code
    return {"error": details, **result_record(error.partial)}
