"""OpenTelemetry spans for requests, turns and tool calls. They hold no content, only kinds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

try:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as error:
    raise ImportError("Tracing needs the otel extra: install acp-client-sdk[otel].") from error

from ..base.version import __version__
from ..engine.session import Session
from ..engine.turn import Turn
from ..errors import AcpError, RpcError

if TYPE_CHECKING:
    from ..models import SessionUpdate
    from ..rpc.call import Call


class _ToolSpans:
    """Listens to one turn, and keeps a span open for each of its open tool calls."""

    def __init__(self, tracer: trace.Tracer, session: Session, parent: trace.Span) -> None:
        self._tracer = tracer
        self._calls = session.state.history.tool_calls
        self.session = session
        self._context = trace.set_span_in_context(parent)
        self._spans: dict[str, trace.Span | None] = {}

    def put(self, update: SessionUpdate, size: int) -> None:
        call = self._calls.get(getattr(update, "tool_call_id", ""))
        if call is None:
            return
        if call.tool_call_id not in self._spans:
            self._spans[call.tool_call_id] = self._tracer.start_span("tool call", self._context)
        if span := self._spans[call.tool_call_id]:
            span.set_attributes(
                {
                    "acp.tool_call.id": call.tool_call_id,
                    "acp.tool_call.kind": call.kind,
                    "acp.tool_call.status": call.status,
                }
            )
            if call.status == "failed":
                span.set_status(trace.StatusCode.ERROR)
            if not call.is_open:
                span.end()
                self._spans[call.tool_call_id] = None

    def end(self, error: AcpError | None = None) -> None:
        for span in filter(None, self._spans.values()):
            span.end()
        self._spans.clear()


class Tracing:
    def __init__(
        self, provider: trace.TracerProvider | None, session_of: Callable[[Any], Session]
    ) -> None:
        self._session_of = session_of
        self._tracer = trace.get_tracer("acp_client", __version__, provider)
        self._propagator = TraceContextTextMapPropagator()
        self._open: dict[Call, tuple[trace.Span, _ToolSpans | None]] = {}

    def begun(self, call: Call, params: Any) -> Any:
        span = self._tracer.start_span(call.method, kind=trace.SpanKind.CLIENT)
        span.set_attributes(
            {"rpc.system": "jsonrpc", "rpc.method": call.method, "rpc.jsonrpc.request_id": call.id}
        )
        if isinstance(call.key, str):
            span.set_attribute("acp.session.id", call.key)
        tools = None
        if isinstance(call, Turn):
            tools = _ToolSpans(self._tracer, self._session_of(call.key), span)
            tools.session.attach(tools)
        self._open[call] = span, tools
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier, trace.set_span_in_context(span))
        if carrier and isinstance(params, dict):
            return {**params, "_meta": {**carrier, **(params.get("_meta") or {})}}
        return params

    def finished(self, call: Call) -> None:
        if call not in self._open:
            return
        span, tools = self._open.pop(call)
        if isinstance(call, Turn) and tools is not None:
            tools.session.detach(tools)
            tools.end()
            if call.result and call.result.stop_reason:
                span.set_attribute("acp.stop_reason", call.result.stop_reason)
            if call.result and (usage := call.result.usage):
                span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        if call.error is not None:
            # An error's message may quote the agent, so only its kind is recorded.
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(call.error).__name__)
            if isinstance(call.error, RpcError):
                span.set_attribute("rpc.jsonrpc.error_code", call.error.code)
        span.end()
