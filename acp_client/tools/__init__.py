"""A user's Python functions, served to an agent as the tools of an MCP server."""
