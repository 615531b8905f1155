"""The MCP servers of a session."""

from ...errors import INVALID_PARAMS
from .base import LINES, PROCESS, Area

mcp = Area("mcp", page="session-setup", needs="stdio MCP", on=LINES)

mcp.accepts(
    "must", "stdio-accepted", "A stdio MCP server is accepted. Every v1 agent has to support them."
)
mcp.observes(
    "should",
    "stdio-connected",
    "A stdio MCP server is started and initialized. Connect by the end of the first turn.",
    at="mcpServers",
)
mcp.observes(
    "should",
    "literal-args",
    "An MCP server gets its `args` as they are. Start it without a shell.",
    at="args",
)
mcp.observes(
    "should",
    "environment",
    "An MCP server gets its `env`. Lay the variables over your own.",
    at="env",
)
mcp.accepts(
    "must",
    "http-accepted",
    "An advertised HTTP MCP server is accepted. Implement it, or drop the capability.",
    needs="HTTP MCP",
)
mcp.observes(
    "should",
    "http-connected",
    "An HTTP MCP server is contacted. Connect by the end of the first turn.",
    needs="HTTP MCP",
    at="mcpServers",
)
mcp.observes(
    "should",
    "http-headers",
    "An HTTP MCP server gets its `headers`. Send them with every request.",
    needs="HTTP MCP",
    at="headers",
)
mcp.refuses(
    "must",
    "unknown-transport",
    INVALID_PARAMS,
    "An MCP server of an unsupported type gets -32602. Do not skip it silently.",
    only=2,
    page="schema",
    needs="sessions",
)
mcp.observes(
    "should",
    "secrets-off-the-wire",
    "MCP environment and header values never come back in a message. Redact server settings.",
)
mcp.observes(
    "should",
    "secrets-out-of-logs",
    "MCP environment and header values never reach stderr. Redact requests before logging them.",
    on=PROCESS,
)


mcp.refuses(
    "should",
    "duplicate-names",
    None,
    "Two MCP servers with one name are refused. Answer -32602, rather than dropping one.",
    only=2,
)
