"""OpenTelemetry spans for requests, turns and tool calls. They hold no content, only kinds.

Names follow the semantic conventions for JSON-RPC and for generative AI.
"""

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
    from ..models import SessionUpdate, Usage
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
        tool = call.name or call.kind  # never the title, which quotes the arguments
        name = f"execute_tool {tool}"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call.tool_call_id,
            "acp.tool_call.kind": call.kind,
            "acp.tool_call.status": call.status,
        }
        if call.tool_call_id not in self._spans:
            started = self._tracer.start_span(name, self._context, attributes=attributes)
            self._spans[call.tool_call_id] = started
        if span := self._spans[call.tool_call_id]:
            span.update_name(name)
            span.set_attributes(attributes)
            if call.status == "failed":
                _fail(span, "tool_error")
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
        # Given at the start, where a sampler sees them.
        attributes = {
            "rpc.system.name": "jsonrpc",
            "rpc.method": call.method,
            "jsonrpc.protocol.version": "2.0",
            "jsonrpc.request.id": str(call.id),
        }
        if isinstance(call.key, str):
            attributes["gen_ai.conversation.id"] = call.key
        name, tools = call.method, None
        session = self._session_of(call.key) if isinstance(call, Turn) else None
        if session:
            agent = session.counterpart.dialect.agent_name
            name = f"invoke_agent {agent}"
            attributes |= {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": "acp",
                "gen_ai.agent.name": agent,
            }
            if model := session.state.model:
                attributes["gen_ai.request.model"] = model
        span = self._tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=attributes)
        if session:
            session.attach(tools := _ToolSpans(self._tracer, session, span))
        self._open[call] = span, tools
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier, trace.set_span_in_context(span))
        if carrier and isinstance(params, dict):
            return {**params, "_meta": {**carrier, **(params.get("_meta") or {})}}
        return params

    def finished(self, call: Call, error: BaseException | None) -> None:
        if call not in self._open:
            return
        span, tools = self._open.pop(call)
        if isinstance(call, Turn) and tools is not None:
            tools.session.detach(tools)
            tools.end()
            if call.result and call.result.stop_reason:
                span.set_attribute("gen_ai.response.finish_reasons", [call.result.stop_reason])
            if call.result and call.result.usage:
                span.set_attributes(_tokens(call.result.usage))
        # An error's message may quote the agent, so only its kind is recorded.
        if isinstance(error, RpcError):
            span.set_attribute("rpc.status_code", str(error.code))
            _fail(span, str(error.code))
        elif error is not None:
            _fail(span, type(error).__name__)
        span.end()


def _fail(span: trace.Span, kind: str) -> None:
    span.set_status(trace.StatusCode.ERROR)
    span.set_attribute("error.type", kind)


def _tokens(usage: Usage) -> dict[str, int]:
    """Count cached tokens in the input and thoughts in the output, once each.

    Some agents have done so already and some have not. Their total shows which.
    """
    cached = (usage.cached_read_tokens or 0) + (usage.cached_write_tokens or 0)
    thoughts = usage.thought_tokens or 0
    apart = usage.total_tokens - usage.input_tokens - usage.output_tokens
    if apart != cached + thoughts:
        if apart != cached and cached <= usage.input_tokens:
            cached = 0
        if apart != thoughts and thoughts <= usage.output_tokens:
            thoughts = 0
    counts = {
        "input_tokens": usage.input_tokens + cached,
        "output_tokens": usage.output_tokens + thoughts,
        "cache_read.input_tokens": usage.cached_read_tokens,
        "cache_write.input_tokens": usage.cached_write_tokens,
        "reasoning.output_tokens": usage.thought_tokens,
    }
    return {f"gen_ai.usage.{key}": count for key, count in counts.items() if count is not None}
