"""Results and errors as JSON. Our own keys are in snake case, and the agent's values as it sent."""

from __future__ import annotations

from ...errors import AcpError, RequestTimeout, RpcError
from ...protocol.convert import encode
from ...state.result import TurnResult
from .ending import describe


def result_record(result: TurnResult) -> dict[str, object]:
    return {
        "stop_reason": result.stop_reason,
        "text": result.text,
        "tool_calls": [
            {"id": call.tool_call_id, "title": call.title, "kind": call.kind, "status": call.status}
            for call in result.tool_calls
        ],
        "usage": result.usage and encode(result.usage),
        "cost": result.cost and encode(result.cost),
    }


def error_record(error: AcpError) -> dict[str, object]:
    """Return the error, and the turn so far."""
    details: dict[str, object] = {"type": type(error).__name__, "message": describe(error)}
    if isinstance(error, RequestTimeout):
        # Not the advice about flags, since a batch's line may have set the timer.
        details |= {"message": str(error), "reason": error.reason, "timeout_ms": error.timeout_ms}
    elif isinstance(error, RpcError):
        details["code"] = error.code
    return {"error": details, **result_record(error.partial)}
